"""The policies of some files, to be picked by name."""

from collections.abc import Iterable
from pathlib import Path

from rheostat.authoring.files import BadFiles, read_all
from rheostat.authoring.validation import Loaded, load_all
from rheostat.cel.errors import suggestion
from rheostat.metrics import policy as metrics


class NoSuchPolicy(Exception):
    pass


class Shelf:
    def __init__(self, paths: Iterable[Path]) -> None:
        manifests, unreadable = read_all(paths)
        self._all, flaws = load_all(manifests)
        if unreadable or flaws:
            raise BadFiles(*unreadable, *flaws)

    def of_kind(self, kind: str) -> list[Loaded]:
        return [each for each in self._all if each.manifest.kind.lower() == kind.lower()]

    def pick(self, kind: str, name: str | None) -> Loaded:
        """`name` may start with a namespace and a slash. None stands for the only one of its kind."""
        every = self.of_kind(kind)
        found = [each for each in every if name in (None, each.resource.key.name, str(each.resource.key))]
        if len(found) == 1:
            return found[0]
        if found:
            places = (f"{each.resource.key} ({each.manifest.file})" for each in found[:10])
            raise NoSuchPolicy(f"{len(found)} could be meant: {', '.join(places)}")
        if name is None:
            raise NoSuchPolicy(f"there is no {kind}")
        hint = suggestion(name, [each.resource.key.name for each in every])
        raise NoSuchPolicy(f"there is no {kind} named {name!r}; {hint}")

    def sources_of(self, reader: Loaded) -> dict[str, metrics.Policy]:
        """Those that it names and that are here. A file that names no namespace may go into any."""
        names, namespace = getattr(reader.resource.spec, "sources", ()), reader.resource.key.namespace
        return {
            key.name: each.policy
            for each in sorted(
                self.of_kind("MetricSource"), key=lambda each: each.resource.key.namespace == namespace
            )
            if (key := each.resource.key).name in names
            and (not namespace or key.namespace in ("", namespace))
        }
