"""Checks the names that a policy reads against those that its sources define."""

from collections.abc import Iterable, Mapping, Sequence

from rheostat.api.status import Waiting
from rheostat.cel.errors import suggestion
from rheostat.metrics.policy import Policy

Path = Sequence[str]
"""One of `cel.Program.reads`."""


def check_names(sources: Mapping[str, Policy], reads: Iterable[Path]) -> Waiting | None:
    owners: dict[str, dict[str, str]] = {"metrics": {}, "sets": {}}
    for source, policy in sources.items():
        for root, names in (("metrics", policy.metrics), ("sets", policy.sets)):
            for name in names:
                if (first := owners[root].setdefault(name, source)) != source:
                    return Waiting(
                        "MetricClash",
                        f"the MetricSources {first} and {source} both define {root}.{name}; rename one",
                    )
    for path in sorted(map(tuple, reads)):
        root, name = (*(path[1:] if path[0] == "target" else path), "", "")[:2]
        if root in owners and name and name not in owners[root]:
            hint = suggestion(name, owners[root]) if sources else "name a MetricSource in spec.sources"
            return Waiting("UnknownMetric", f"no source defines {root}.{name}; {hint}")
    return None
