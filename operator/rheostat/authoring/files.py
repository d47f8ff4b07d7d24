"""Finds the objects in files, folders and standard input, each with its place."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rheostat.api import documents
from rheostat.api.base import Json, Key
from rheostat.api.errors import field_path
from rheostat.authoring.terminal import printable

SUFFIXES = (".yaml", ".yml", ".json")
STDIN = "-"


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    field: str
    message: str
    warning: bool = False

    def __str__(self) -> str:
        parts = (f"{self.file}:{self.line}", "warning" if self.warning else "", self.field, self.message)
        return "\n    ".join(map(printable, ": ".join(filter(None, parts)).split("\n")))


@dataclass(frozen=True)
class Manifest:
    file: str
    body: Json
    document: documents.Document
    prefix: documents.Path = ()
    """Where it is in the document, if that is a List."""

    @property
    def api_version(self) -> str:
        return str(self.body.get("apiVersion") or "")

    @property
    def kind(self) -> str:
        return str(self.body.get("kind") or "")

    @property
    def key(self) -> Key:
        metadata = self.body.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        return Key(str(metadata.get("namespace") or ""), str(metadata.get("name") or ""))

    def repeats(self) -> list[Finding]:
        """kubectl lets these pass, and others' charts have them, so they are reported only of a policy."""
        size = len(self.prefix)
        return [
            self.finding(path[size:], text)
            for path, text in self.document.repeats
            if path[:size] == self.prefix
        ]

    def finding(self, path: documents.Path, message: str, *, warning: bool = False) -> Finding:
        line = self.document.line_of((*self.prefix, *path))
        return Finding(self.file, line, field_path(path), message, warning)


def read_all(paths: Iterable[Path]) -> tuple[list[Manifest], list[Finding]]:
    """Every map at the top of a document or in a List, and a finding for each file that cannot be read."""
    manifests: list[Manifest] = []
    findings = []
    for path in find(paths):
        name = "<stdin>" if str(path) == STDIN else str(path)
        try:
            for document in documents.read(read_bytes(path), allow_repeats=True):
                manifests += _unpack(name, document, document.value, ())
        except documents.Unreadable as error:
            findings.append(Finding(name, error.line, "", str(error)))
        except OSError as error:
            findings.append(Finding(name, 1, "", f"cannot be read: {error.strerror}"))
    return manifests, findings


def find(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and the YAML and JSON files below folders, without hidden ones. Each comes once."""
    found: dict[Path, Path] = {}
    for path in paths:
        for file in below(path, _is_manifest) if path.is_dir() and str(path) != STDIN else [path]:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def read_bytes(path: Path) -> bytes:
    """At most one byte past the size limit, so that an endless input is refused too."""
    if str(path) == STDIN:
        return sys.stdin.buffer.read(documents.SIZE_LIMIT + 1)
    with path.open("rb") as file:
        return file.read(documents.SIZE_LIMIT + 1)


def _is_manifest(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def below(folder: Path, wanted: Callable[[str], object]) -> Iterator[Path]:
    """The files with a wanted name, in order, without hidden files and folders."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if wanted(name) and not name.startswith("."):
                yield Path(parent, name)


def _unpack(
    file: str, document: documents.Document, value: object, prefix: documents.Path
) -> Iterator[Manifest]:
    if not isinstance(value, dict):
        return
    if str(value.get("kind")).endswith("List") and isinstance(value.get("items"), list):
        for index, item in enumerate(value["items"]):
            yield from _unpack(file, document, item, (*prefix, "items", index))
    else:
        yield Manifest(file, value, document, prefix)
