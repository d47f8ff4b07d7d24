"""Reads the API server's audit log, which shows independently of Rheostat who wrote what and when."""

import json
from dataclasses import dataclass
from datetime import datetime

_WRITES = ["create", "update", "patch", "delete"]


@dataclass(frozen=True)
class Entry:
    """One request that succeeded."""

    at: float
    user: str
    verb: str
    resource: str
    namespace: str
    name: str
    version: int = 0
    replicas: int | None = None
    """The count in the response to a /scale request, whose resourceVersion is in `version`."""


class Audit:
    """Configures the audit log for the given users, and reads it as it grows."""

    def __init__(self, folder, users):
        self._policy, self.log = folder / "audit-policy.json", folder / "audit.log"
        scale = {"group": "apps", "resources": ["deployments/scale"]}
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "RequestResponse", "resources": [scale]},
                {"level": "Metadata", "users": list(users), "verbs": _WRITES},
            ],
        }
        self._policy.write_text(json.dumps(policy))
        self._entries = []
        self._offset = 0

    @property
    def flags(self):
        return [f"--audit-policy-file={self._policy}", f"--audit-log-path={self.log}"]

    def entries(self):
        """Returns the requests that succeeded, in order of arrival."""
        with self.log.open("rb") as log:
            log.seek(self._offset)
            whole, newline, _ = log.read().rpartition(b"\n")
        self._offset += len(whole + newline)
        self._entries += filter(None, map(_entry, whole.splitlines()))
        return sorted(self._entries, key=lambda entry: entry.at)

    def scalings(self):
        """Yields each write of /scale with the replica count that it replaced."""
        counts = {}
        answers = [entry for entry in self.entries() if entry.replicas is not None]
        for entry in sorted(answers, key=lambda entry: (entry.version, entry.verb == "get")):
            if entry.verb != "get":
                yield entry, counts.get(entry.name, 1)
            counts[entry.name] = entry.replicas


def _entry(line):
    event = json.loads(line[line.rfind(b'{"kind":"Event"') :])  # A killed server may leave half a line.
    if event.get("responseStatus", {}).get("code", 500) >= 300:
        return None
    subject, scale = event["objectRef"], event.get("responseObject")
    return Entry(
        datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp(),
        event["user"]["username"],
        event["verb"],
        "/".join(filter(None, (subject["resource"], subject.get("subresource")))),
        subject.get("namespace", ""),
        subject.get("name", ""),
        *((int(scale["metadata"]["resourceVersion"]), scale["spec"].get("replicas", 0)) if scale else ()),
    )
