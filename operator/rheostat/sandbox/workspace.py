"""Manages a sandbox's folder and the credentials in it.

The folder holds `kubeconfig` and `bin/kubectl` for the user, and the private `state/`. Certificates and
tokens are new for each run, so that other users of the machine cannot access the cluster.
"""

import base64
import contextlib
import datetime
import fcntl
import json
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from rheostat.runtime.tls import self_signed
from rheostat.sandbox import SandboxError
from rheostat.sandbox.components import HOST

_LIFETIME = datetime.timedelta(days=365)


@dataclass(frozen=True)
class Identity:
    """Locates `tls.crt`, `tls.key` and `ca.crt` in a folder that is laid out like a mounted TLS Secret."""

    folder: Path

    @property
    def certificate(self) -> Path:
        return self.folder / "tls.crt"

    @property
    def key(self) -> Path:
        return self.folder / "tls.key"

    @property
    def authority(self) -> Path:
        return self.folder / "ca.crt"

    @property
    def bundle(self) -> str:
        """Returns the CA certificate in base64, as a kubeconfig or a `caBundle` field holds it."""
        return base64.b64encode(self.authority.read_bytes()).decode()


def create_identity(folder: Path, name: str) -> Identity:
    """Creates a self-signed certificate for loopback servers and for clients. It is its own CA."""
    pair = self_signed(["localhost", HOST], datetime.datetime.now(datetime.UTC), _LIFETIME, client=name)
    folder.mkdir(parents=True, exist_ok=True)
    identity = Identity(folder)
    identity.authority.write_bytes(pair.certificate)
    identity.certificate.write_bytes(pair.certificate)
    _write_private(identity.key, pair.key.decode())
    return identity


def create_user(tokens: Path, kubeconfig: Path, user: str, group: str, server: str, bundle: str) -> None:
    """Adds a user to the API server's token file, and writes a kubeconfig for that user."""
    token = secrets.token_hex(24)
    with tokens.open("a") as file:
        file.write(f"{token},{user},{user},{group}\n")
    name = "rheostat-sandbox"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": bundle}}],
        "users": [{"name": user, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
        "current-context": name,
    }
    _write_private(kubeconfig, yaml.safe_dump(config))


def _write_private(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(text)


class Workspace:
    """Knows the paths in a sandbox's folder, and locks the folder for one run at a time."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self.kubeconfig = self.directory / "kubeconfig"
        self.kubectl = self.directory / "bin" / "kubectl"
        self.state = self.directory / "state"
        self.logs = self.state / "logs"
        self.etcd = self.state / "etcd"
        self.role_kubeconfig = self.state / "rheostat.kubeconfig"
        self.serving = Identity(self.state / "serving")
        self._lock = self.state / "rheostat-sandbox.lock"
        self._urls = self.state / "urls.json"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks and clears the folder for one run. It replaces only files that an earlier sandbox made."""
        try:
            self._refuse_foreign_files()
            for folder in (self.kubectl.parent, self.state):
                folder.mkdir(parents=True, exist_ok=True)
            self.state.chmod(0o700)
            lock = self._lock.open("w")
        except OSError as error:
            message = f"cannot write to {self.directory}: {error.strerror}. Choose another folder"
            raise SandboxError(message) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SandboxError(
                    f"a sandbox is already running in {self.directory}. Stop it, or choose another folder"
                ) from None
            self._clear(self._lock)
            self.logs.mkdir()
            try:
                yield
            finally:
                self._clear(self._lock, self.logs)

    def log(self, component: str) -> Path:
        return self.logs / f"{component}.log"

    def urls(self) -> dict[str, dict[str, str]]:
        """Returns each component's URLs from `urls.json`, so that other processes can find them too."""
        return json.loads(self._urls.read_text()) if self._urls.exists() else {}

    def publish(self, component: str, urls: dict[str, str]) -> None:
        self._urls.write_text(json.dumps({**self.urls(), component: urls}, indent=2))

    def _refuse_foreign_files(self) -> None:
        if self._lock.exists():
            return
        for path in (self.kubeconfig, self.kubectl, self.state):
            if path.exists() or path.is_symlink():
                raise SandboxError(f"{path} exists and no sandbox made it. Choose another folder")

    def _clear(self, *kept: Path) -> None:
        with contextlib.suppress(FileNotFoundError):  # The user may have removed the folder already.
            for path in set(self.state.iterdir()).difference(kept):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
