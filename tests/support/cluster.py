"""The Kubernetes client of the tests. It adds kubectl, waits and status checks to the sandbox's client."""

import contextlib
import copy
import os
import re
import secrets
import subprocess
import textwrap
from pathlib import Path

import urllib3
import yaml

from rheostat.sandbox import binaries
from rheostat.sandbox.client import ApiError, BlockingClient
from rheostat.sandbox.workspace import Workspace
from tests.support.status import check_status, condition, is_current
from tests.support.waiting import TIMEOUT, eventually


class Cluster(BlockingClient):
    """A client that checks the status of every policy that it reads against the kstatus rules.

    A name without a namespace refers to `self.namespace`. A body may be a dict, YAML text or a path.
    """

    def __init__(self, kubeconfig, namespace="default"):
        super().__init__(Path(kubeconfig), namespace)
        self.workspace = Workspace(self.kubeconfig.parent)

    def __str__(self):
        return self.namespace

    @property
    def name(self):
        """Returns the name of the default namespace."""
        return self.namespace

    def within(self, namespace):
        """Returns a client on the same connection with another default namespace."""
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def new_namespace(self, prefix="test", labels=None):
        """Creates a namespace in which pods can be created at once, and returns a client for it."""
        name = f"{prefix}-{secrets.token_hex(3)}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        scoped = self.within(name)
        scoped.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
        return scoped

    def label_namespace(self, labels):
        self.patch("Namespace", self.namespace, {"metadata": {"labels": labels}})

    def request(self, method, path, body=None, **options):
        answer = super().request(method, path, body, **options)
        if isinstance(answer, dict):
            for resource in answer.get("items") or [answer]:
                check_status(resource)
        return answer

    def apply(self, *bodies, **query):
        """Applies each document, and returns the last one as the server stored it."""
        apply = super().apply
        return [apply(document, **query) for document in _documents(bodies)][-1]

    def create(self, *bodies, **query):
        create = super().create
        return [create(document, **query) for document in _documents(bodies)][-1]

    def discard(self, kind, name, **options):
        """Deletes an object, and ignores any error from the API server."""
        with contextlib.suppress(ApiError):
            self.delete(kind, name, **options)

    def kubectl(self, *arguments, stdin=None, check=True):
        """Runs the real kubectl. With `check=False`, the caller inspects `.returncode` and `.stderr`."""
        __tracebackhide__ = True
        result = subprocess.run(
            [binaries.find("kubectl"), f"--namespace={self.namespace}", *map(str, arguments)],
            input=stdin and textwrap.dedent(stdin),
            env={**self.environment, "KUBECACHEDIR": str(self.kubeconfig.parent / "kubectl-cache")},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        if check and result.returncode:
            raise AssertionError(f"kubectl {' '.join(map(str, arguments))} failed: {result.stderr}")
        return result

    @property
    def environment(self):
        """Returns the environment for a subprocess that should use this cluster."""
        return {**os.environ, "KUBECONFIG": str(self.kubeconfig)}

    def status(self, kind, name):
        return self.get(kind, name).get("status", {})

    def wait_for(self, kind, name, type_="Ready", status=True, *, reason=None, timeout=TIMEOUT):
        """Waits for a condition of the current generation, and returns the condition."""
        __tracebackhide__ = True

        def reached():
            resource = self.get(kind, name)
            found = condition(resource, type_)
            seen = resource.get("status")
            assert found, seen
            assert found["status"] == str(status), seen
            assert reason in (None, found.get("reason")), seen
            assert "observedGeneration" not in seen or is_current(resource), seen
            return found

        wanted = f"{type_}={status}" + (f" ({reason})" if reason else "")
        return eventually(reached, f"{kind}/{name} to be {wanted}", timeout=timeout)

    def replicas(self, name, kind="Deployment"):
        return self.get(kind, name, subresource="scale")["spec"].get("replicas", 0)

    def scale(self, name, replicas, kind="Deployment"):
        self.patch(kind, name, {"spec": {"replicas": replicas}}, subresource="scale")

    def wait_for_replicas(self, name, count, kind="Deployment", *, timeout=TIMEOUT):
        __tracebackhide__ = True

        def reached():
            assert self.replicas(name, kind) == count
            return True

        eventually(reached, f"{kind}/{name} to be scaled to {count}", timeout=timeout)

    def ready_pods(self, labels=""):
        """Returns the pods that are Ready and are not being deleted, in order of name."""
        return [
            pod
            for pod in self.list("Pod", labels)
            if (condition(pod) or {}).get("status") == "True" and "deletionTimestamp" not in pod["metadata"]
        ]

    def wait_for_pods(self, labels, count, *, timeout=TIMEOUT):
        """Waits until exactly `count` pods are Ready, and returns them."""
        __tracebackhide__ = True

        def reached():
            pods = self.ready_pods(labels)
            names = [pod["metadata"]["name"] for pod in pods]
            assert len(names) == count
            return (pods,)

        return eventually(reached, f"{count} Ready pods with {labels}", timeout=timeout)[0]

    def events(self, name, reason=None):
        """Returns the Events about the objects that have this name."""
        found = self.list("Event", fields=f"involvedObject.name={name}")
        return [event for event in found if reason in (None, event.get("reason"))]

    def url(self, component, purpose="metrics"):
        """Returns the URL at which a component listens, as in `url("operator", "health")`."""
        return self.workspace.urls()[component][purpose]

    def metrics(self, component):
        """Fetches the metrics page of etcd, a scheduler or one of Rheostat's roles."""
        with urllib3.PoolManager(ca_certs=str(self.workspace.serving.authority), timeout=30) as pool:
            response = pool.request("GET", self.url(component))
        assert response.status == 200
        return response.data.decode()

    def metric(self, name, component="operator", **labels):
        """Returns the value of this namespace's series with that name and those labels, or None."""
        wanted = [f'{key}="{value}"' for key, value in {"namespace": self.namespace, **labels}.items()]
        for found, value in re.findall(rf"^{name}{{(.*)}} (\S+)$", self.metrics(component), re.MULTILINE):
            if set(wanted) <= set(found.split(",")):
                return float(value)
        return None

    def wait_for_scrapes(self, source, count=2):
        """Waits until the operator has scraped a MetricSource `count` more times.

        Call it before a check that nothing happens. The default covers one scrape that is already under way.
        """
        __tracebackhide__ = True

        def scrapes():
            return self.metric("rheostat_source_scrapes_total", source=source) or 0

        wanted = scrapes() + count
        eventually(lambda: scrapes() >= wanted, f"{count} more scrapes of MetricSource/{source}")

    def log(self, component="operator"):
        return self.workspace.log(component).read_text(errors="replace")


def _documents(bodies):
    for body in bodies:
        if isinstance(body, Path):
            yield from filter(None, yaml.safe_load_all(body.read_text()))
        elif isinstance(body, str):
            yield from filter(None, yaml.safe_load_all(textwrap.dedent(body)))
        else:
            yield body
