"""Adds up what each policy's target has used, and compares that with holding each day's peak."""

import asyncio
import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from itertools import groupby

from rheostat.api.base import Json, Key
from rheostat.api.explanation import Cell
from rheostat.authoring.display import table
from rheostat.kube import history
from rheostat.kube.client import Client
from rheostat.kube.owned import Owner, Unreadable
from rheostat.kube.resources import LEASES, key_of
from rheostat.kube.scale import Discovery
from rheostat.oncall.history import reaches_the_present
from rheostat.oncall.policies import WINDOWS
from rheostat.scaling.changelog import ChangeLog, Usage, midnight

METHOD = (
    "Baseline: each target held at its own peak of each day (UTC), for the time that was recorded on that "
    "day. Used: the count that it was set to, multiplied by the requests in its pod template. Saved is the "
    "difference. Time without a record is in neither, so it counts as no saving, and so does a whole day at "
    "zero. Requests that are saved cost less only if nodes are then removed or put to other use."
)
RESOURCES = ("replica", "cpu", "memory", "gpu")
"""Prices and figures are for an hour of one replica, one core, one GiB or one GPU."""
_PER_HOUR = (3600, 3600, 3600 * 2**30, 3600)
_HEADINGS = ("replica-hours", "cpu-hours", "GiB-hours", "gpu-hours")


@dataclass(frozen=True)
class Row:
    """Holds the totals of one policy, or of several. Usage is multiplied by seconds."""

    key: Key
    recorded: float = 0
    unrecorded: float = 0
    used: Usage = field(default_factory=Usage)
    baseline: Usage = field(default_factory=Usage)

    @classmethod
    def of(cls, key: Key, log: ChangeLog, first_day: date, span: float) -> "Row":
        days = [totals for day, totals in log.days.items() if day >= first_day]
        recorded = sum(day.seconds for day in days)
        baseline = Usage.total(day.peak.times(day.seconds) for day in days)
        return cls(key, recorded, max(span - recorded, 0), Usage.total(day.used for day in days), baseline)

    @classmethod
    def total(cls, key: Key, rows: Sequence["Row"]) -> "Row":
        times = sum(row.recorded for row in rows), sum(row.unrecorded for row in rows)
        return cls(
            key, *times, Usage.total(row.used for row in rows), Usage.total(row.baseline for row in rows)
        )

    def figures(self, prices: Mapping[str, float]) -> dict[str, dict[str, float]]:
        """Returns the hours of each resource that were used and saved, and their cost if there are prices."""
        hours = {
            name: (used / unit, baseline / unit)
            for name, used, baseline, unit in zip(RESOURCES, self.used, self.baseline, _PER_HOUR, strict=True)
        }
        if prices:
            cost = [sum(price * hours[name][side] for name, price in prices.items()) for side in (0, 1)]
            hours["cost"] = cost[0], cost[1]
        return {
            name if name == "cost" else f"{name}Hours": {
                "used": round(used, 6),
                "baseline": round(baseline, 6),
                "saved": round(max(baseline - used, 0.0), 6),
            }
            for name, (used, baseline) in hours.items()
        }


@dataclass(frozen=True)
class Savings:
    """Holds the report for a span of whole days that ends now."""

    first_day: date
    policies: Sequence[Row]
    """These are in order of namespace and name."""
    prices: Mapping[str, float]
    warnings: Sequence[str]

    @property
    def namespaces(self) -> list[Row]:
        groups = groupby(self.policies, lambda row: row.key.namespace)
        return [Row.total(Key(namespace, ""), list(rows)) for namespace, rows in groups]

    @property
    def total(self) -> Row:
        return Row.total(Key("", ""), self.policies)


async def fetch(client: Client, namespace: str, first_day: date, prices: Mapping[str, float]) -> Savings:
    """Returns the savings in one namespace, or in all if it is empty."""
    logs: dict[Key, ChangeLog] = {}
    warnings, discovery = [], Discovery(client)
    async for page in client.pages(LEASES.path(namespace), {"labelSelector": history.LABEL}):
        for lease in page["items"]:
            try:
                logs[key_of(lease)] = history.read_history(lease, entries=False)
            except Unreadable as error:
                warnings.append(f"namespace {key_of(lease).namespace}: {error}")

    now = datetime.now(UTC)

    async def row(policy: Json) -> Row:
        key, metadata = key_of(policy), policy["metadata"]
        log = logs.get(history.lease_of(Owner(key, metadata["uid"]))) or ChangeLog()
        if await reaches_the_present(client, discovery, policy, log):
            log.advance(now)
        start = max(midnight(first_day), datetime.fromisoformat(metadata["creationTimestamp"]))
        return Row.of(key, log, first_day, (now - start).total_seconds())

    rows = await asyncio.gather(*map(row, await client.items(WINDOWS.path(namespace))))
    return Savings(first_day, sorted(rows, key=lambda row: row.key), prices, warnings)


def as_json(savings: Savings) -> Json:
    def entry(row: Row) -> Json:
        names = {part: name for part, name in row.key._asdict().items() if name}
        return {**names, **_coverage(row), **row.figures(savings.prices)}

    return {
        "since": savings.first_day.isoformat(),
        "method": METHOD,
        "prices": dict(savings.prices),
        "policies": list(map(entry, savings.policies)),
        "namespaces": list(map(entry, savings.namespaces)),
        "total": entry(savings.total),
    }


def as_csv(savings: Savings) -> str:
    """Returns one row for each policy, and no totals, so that a spreadsheet can add the rows up."""

    def numbers(row: Row) -> dict[str, float]:
        figures = row.figures(savings.prices).items()
        return _coverage(row) | {
            name + side.title(): sides[side] for name, sides in figures for side in sides
        }

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["namespace", "policy", *numbers(savings.total)])
    for row in savings.policies:
        # An apostrophe keeps a spreadsheet from reading a name such as 1e3 as a number or a formula.
        names = (name if name[0].isalpha() else f"'{name}" for name in row.key)
        writer.writerow([*names, *(f"{number:.6f}" for number in numbers(row).values())])
    return text.getvalue()


def as_text(savings: Savings) -> Iterator[str]:
    yield f"Saved since {savings.first_day}, 00:00 UTC. Each cell is what was saved, and then what was used."
    recorded = [row for row in savings.policies if row.recorded]
    totals = [*savings.namespaces, savings.total] if len(savings.namespaces) > 1 else savings.namespaces
    for rows in (recorded, totals) if recorded else ():
        yield from ("", *table(list(_cells(rows, savings))))
    if steady := len(savings.policies) - len(recorded):
        yield from ("", f"Policies with no record in this time: {steady:,}.")


def _cells(rows: Iterable[Row], savings: Savings) -> Iterator[dict[str, Cell]]:
    overall = savings.total.figures(savings.prices)
    for row in rows:
        cells: dict[str, Cell] = {"namespace": row.key.namespace or "(all)", "policy": row.key.name}
        cells["recorded"] = f"{row.recorded / (row.recorded + row.unrecorded or 1):.0%}"
        for heading, (name, sides) in zip(
            (*_HEADINGS, "cost"), row.figures(savings.prices).items(), strict=False
        ):
            if overall[name]["baseline"]:
                cells[heading.lower()] = f"{_amount(sides['saved'])} / {_amount(sides['used'])}"
        cells["saved"] = (
            f"{max(1 - row.used.replicas / row.baseline.replicas, 0):.0%}" if row.baseline.replicas else "0%"
        )
        yield cells


def _amount(number: float) -> str:
    return f"{number:,.2f}" if number >= 1 or not number else f"{number:.4f}"


def _coverage(row: Row) -> dict[str, float]:
    return {
        "recordedHours": round(row.recorded / 3600, 6),
        "unrecordedHours": round(row.unrecorded / 3600, 6),
    }
