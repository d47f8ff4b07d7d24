"""Provides a blocking Kubernetes client on raw JSON, to set up a sandbox and for scripts that use one."""

import base64
import builtins
import json
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3
import yaml

from rheostat.sandbox import SandboxError

Object = dict[str, Any]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


class ApiError(SandboxError):
    """Reports that the API server refused a request. `status` is 0 if the server did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def answers(url: str, authority: Path | None = None, timeout: float = 5) -> bool:
    """Returns whether a GET of the URL gives status 200. The request ignores proxy settings."""
    with urllib3.PoolManager(ca_certs=authority and str(authority), retries=False, timeout=timeout) as pool:
        try:
            return pool.request("GET", url).status == 200
        except urllib3.exceptions.HTTPError:
            return False


class BlockingClient:
    """Reads and writes objects by their kind, such as "Deployment". The kubeconfig must hold a token."""

    def __init__(self, kubeconfig: Path, namespace: str = "default") -> None:
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        if inline := cluster.get("certificate-authority-data"):
            authority = base64.b64decode(inline).decode()
        else:
            authority = (kubeconfig.parent / cluster["certificate-authority"]).read_text()
        self.kubeconfig = kubeconfig
        self.namespace = namespace
        self.server: str = cluster["server"]
        self._authorization = f"Bearer {config['users'][0]['user']['token']}"
        self._pool = urllib3.PoolManager(
            ssl_context=ssl.create_default_context(cadata=authority), maxsize=32, retries=False, timeout=60
        )
        self._kinds: dict[str, tuple[str, str, bool]] = {}

    def close(self) -> None:
        self._pool.clear()

    def get(self, kind: str, name: str, *, namespace: str | None = None, subresource: str = "") -> Object:
        return self._object("GET", self.path(kind, name, namespace, subresource))

    def find(self, kind: str, name: str, *, namespace: str | None = None) -> Object | None:
        """Returns an object, or None if it does not exist."""
        try:
            return self.get(kind, name, namespace=namespace)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def list(
        self, kind: str, labels: str = "", *, fields: str = "", namespace: str | None = None
    ) -> builtins.list[Object]:
        """Returns the objects that match the selectors. `namespace=""` lists all namespaces."""
        query = {"labelSelector": labels, "fieldSelector": fields}
        return [*self._object("GET", self.path(kind, "", namespace), query=query)["items"]]

    def create(self, body: Object, **query: str) -> Object:
        path = self.path(body["kind"], "", body["metadata"].get("namespace"))
        return self._object("POST", path, body, query={"fieldValidation": "Strict", **query})

    def apply(self, body: Object, **query: str) -> Object:
        """Does a server-side apply, which removes the fields that an earlier call set and this one omits."""
        path = self.path(body["kind"], body["metadata"]["name"], body["metadata"].get("namespace"))
        query = {"fieldManager": "rheostat-sandbox", "force": "true", **query}
        return self._object("PATCH", path, body, query=query, content_type="application/apply-patch+yaml")

    def patch(
        self,
        kind: str,
        name: str,
        body: object,
        *,
        namespace: str | None = None,
        subresource: str = "",
        how: str = "merge",
    ) -> Object:
        path = self.path(kind, name, namespace, subresource)
        return self._object("PATCH", path, body, content_type=_PATCH_TYPES[how])

    def delete(self, kind: str, name: str, *, namespace: str | None = None, **options: object) -> None:
        """Deletes an object. `options` are DeleteOptions, such as `gracePeriodSeconds=0`."""
        self.request("DELETE", self.path(kind, name, namespace), options)

    def serves(self, kind: str) -> bool:
        if kind not in self._kinds:
            self._discover()
        return kind in self._kinds

    def path(self, kind: str, name: str = "", namespace: str | None = None, subresource: str = "") -> str:
        if not self.serves(kind):
            raise ApiError(404, f"the API server has no kind {kind}")
        root, plural, namespaced = self._kinds[kind]
        namespace = self.namespace if namespace is None else namespace
        scope = f"namespaces/{namespace}" if namespaced and namespace else ""
        return "/".join(part for part in (root, scope, plural, name, subresource) if part)

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json, */*",
    ) -> Any:
        """Sends a request, and returns the response body: parsed if it is JSON, and otherwise as text."""
        url = self.server + path + (f"?{urlencode(query)}" if query else "")
        headers = {"Authorization": self._authorization, "Content-Type": content_type, "Accept": accept}
        encoded = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        try:
            response = self._pool.request(method, url, body=encoded, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        is_json = response.headers.get("Content-Type", "").startswith("application/json")
        answer: Any = response.json() if is_json else response.data.decode(errors="replace")
        if response.status >= 400:
            raise ApiError(
                response.status, f"{method} {path}: {answer.get('message') if is_json else answer}"
            )
        return answer

    def answers(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except ApiError:
            return False
        return True

    def _object(self, method: str, path: str, body: object = None, **options: Any) -> Object:
        answer: Object = self.request(method, path, body, **options)
        return answer

    def _discover(self) -> None:
        """Finds the path of each kind. The server lists its preferred versions first, so the first wins."""
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, accept=_DISCOVERY)["items"]:
                for version in group["versions"]:
                    path = "/".join(filter(None, (root, group["metadata"].get("name"), version["version"])))
                    for resource in version.get("resources", ()):
                        kind = resource.get("responseKind", {}).get("kind", "")
                        entry = (path, resource["resource"], resource["scope"] == "Namespaced")
                        self._kinds.setdefault(kind, entry)
