"""Finds the programs that the sandbox and the tests run, and installs them from conda-forge on first use."""

import fcntl
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from rheostat.sandbox import SandboxError
from rheostat.sandbox.components import spawn

KUBERNETES = "1.34.3"

_SERVER = f"kubernetes-server={KUBERNETES}"
_NODE = f"kubernetes-node={KUBERNETES}"
_PACKAGES = {
    "etcd": "etcd=3.4.16",
    "etcdctl": "etcd=3.4.16",
    "helm": "kubernetes-helm=4.2.0",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-proxy": _NODE,
    "kube-scheduler": _SERVER,
    "kubectl": f"kubernetes-client={KUBERNETES}",
    "kubelet": _NODE,
    "prometheus": "prometheus=2.34.0",
}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "rheostat"


def prefix(package: str) -> Path:
    """Returns a package's own folder. Installing one package then never disturbs another that is running."""
    return cache_directory() / package.replace("=", "-")


def marker(package: str) -> Path:
    """Returns the file that is written last, so that an interrupted installation is not taken as complete."""
    return prefix(package) / ".installed"


def find(program: str) -> Path:
    """Returns the path of a program, and installs the program first if it is missing."""
    install(program)
    return prefix(_PACKAGES[program]) / "bin" / program


def install(*programs: str) -> None:
    """Installs the programs that are missing. A file lock makes concurrent callers wait for one download."""
    if not _missing(programs):
        return
    if importlib.util.find_spec("rattler") is None:
        raise SandboxError(
            "the sandbox installs Kubernetes with py-rattler, which is missing. Install Rheostat with its "
            "`sandbox` extra (in a clone: pip install '.[sandbox]'), or run: pip install py-rattler"
        )
    cache = cache_directory()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        lock = (cache / "install.lock").open("w")
    except OSError as error:
        message = f"cannot write to {cache}: {error.strerror}. Set XDG_CACHE_HOME to a folder of your own"
        raise SandboxError(message) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if packages := _missing(programs):
            _download(packages)


def _missing(programs: tuple[str, ...]) -> list[str]:
    return sorted({_PACKAGES[name] for name in programs if not marker(_PACKAGES[name]).exists()})


def _download(packages: list[str]) -> None:
    child = spawn([sys.executable, "-P", "-m", "rheostat.sandbox.download", *packages], subprocess.PIPE, None)
    try:
        reason, _ = child.communicate()
    finally:
        child.kill()
    if child.returncode:
        raise SandboxError(
            f"could not install {', '.join(packages)} from conda-forge: {reason.decode().strip()}\n"
            "The first run needs the network; behind a proxy, set HTTPS_PROXY."
        )
