"""Builds the policies, pods and scheduler Leases that the tests of pod dispatch use."""

import contextlib
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

from rheostat.sandbox.client import ApiError
from tests.support import workloads

ENABLED = {"rheostat.dev/dispatch": "enabled"}
TOKEN = "rheostat.dev/dispatch-token"

_EMPTY_SUBSCRIPTION = SimpleNamespace(problem=lambda reads: None, explain=lambda now: [], close=lambda: None)
NO_SOURCES = SimpleNamespace(subscribe=lambda *_: _EMPTY_SUBSCRIPTION)


def policy(name="batch", schedulers=("batch-a", "batch-b"), pods=None, **spec):
    """Returns a DispatchPolicy for pods.

    `schedulers` holds names or whole entries. `pods` is added to spec.pods, and other arguments to spec.
    """
    entries = [{"name": entry} if isinstance(entry, str) else entry for entry in schedulers]
    return {
        "apiVersion": "rheostat.dev/v1alpha1",
        "kind": "DispatchPolicy",
        "metadata": {"name": name},
        "spec": {"pods": {"schedulers": entries, **(pods or {})}, **spec},
    }


def pod(name=None, labels=None, metadata=None, **spec):
    """Returns a pod. Without a name it has only a generateName, as a controller's pod does at admission."""
    body = workloads.pod(name, labels or {}, spec)
    body["metadata"] = {"name": name} if name else {"generateName": "work-"}
    body["metadata"] |= ({"labels": labels} if labels else {}) | (metadata or {})
    return body


def owned_by(kind, api_version="apps/v1"):
    owner = {"apiVersion": api_version, "kind": kind, "name": "owner", "uid": "1", "controller": True}
    return {"ownerReferences": [owner]}


def job(name, labels=None):
    template = workloads.deployment(name, labels=labels, spec={"restartPolicy": "Never"})["spec"]["template"]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"template": template},
    }


def only(scheduler, soft=False):
    return [{"name": "only", "expression": f"target.name == '{scheduler}'", "soft": soft}]


def start(namespace, body, reason="Dispatching"):
    namespace.apply(body)
    namespace.wait_for("DispatchPolicy", body["metadata"]["name"], reason=reason)


def scheduler_of(namespace, body, **query):
    """Creates the pod, and returns the scheduler that it was given."""
    return namespace.create(body, **query)["spec"]["schedulerName"]


class IdleSchedulers(contextlib.AbstractContextManager):
    """Renews Leases in a test's namespace as schedulers do, but binds no pods, so backlogs stay constant.

    A load is counted over the whole cluster, so each scheduler's name begins with the namespace's name.
    """

    def __init__(self, namespace, letters="ab", duration=60):
        self.names = [f"{namespace.name}-{letter}" for letter in letters]
        self.holders = {name: f"{name}_1" for name in self.names}
        self._namespace = namespace
        self._duration = duration
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_renewing)

    def __enter__(self):
        self._renew()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def entries(self, **labels):
        """Returns the entries for spec.pods.schedulers. `a={"gpu": "true"}` labels the first one."""
        return [
            {"name": name, "lease": {"namespace": self._namespace.name}, "labels": labels.get(name[-1], {})}
            for name in self.names
        ]

    def stop(self, name):
        """Releases the Lease, as a scheduler does on SIGTERM."""
        self.holders[name] = ""

    def _keep_renewing(self):
        while not self._stopped.wait(0.4):
            with contextlib.suppress(ApiError):
                self._renew()

    def _renew(self):
        for name, holder in list(self.holders.items()):
            spec = {
                "holderIdentity": holder,
                "leaseDurationSeconds": self._duration,
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            }
            self._namespace.apply(
                {
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": {"name": name},
                    "spec": spec,
                }
            )
            if not holder:
                del self.holders[name]
