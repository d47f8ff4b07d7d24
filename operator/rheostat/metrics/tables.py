"""A fleet as the rows of an explanation."""

from rheostat.api.explanation import Cell
from rheostat.metrics.fleet import Fleet

Row = dict[str, Cell]


def value_rows(fleet: Fleet) -> list[Row]:
    readings = {name: fleet.reading(name) for name in fleet.policy.metrics}
    return [
        {"metric": name, "value": each.value, "partial": each.partial, "why": each.why}
        for name, each in readings.items()
    ]


def sample_rows(fleet: Fleet, now: float) -> list[Row]:
    """Columns are named as CEL reads them, so that no metric can take the name of another column."""
    return [
        {
            **({target.kind: target.name} if target.name else {}),
            "ageSeconds": None if target.answered_at is None else round(now - target.answered_at, 3),
            **{f"metrics.{name}": target.sample.metrics.get(name) for name in fleet.policy.metrics},
            **{
                f"sets.{name}": ",".join(target.sample.sets[name]) if name in target.sample.sets else None
                for name in fleet.policy.sets
            },
            "error": target.error if target.uid in fleet.targets else "it is shutting down",
        }
        for target in sorted(
            (*fleet.targets.values(), *fleet.draining.values()), key=lambda target: target.name
        )
    ]
