"""Builds the project's Dockerfile, and images of busybox and kube-scheduler, without Docker or a registry.

The base image is unpacked from Debian's packages. The machine's own pip fetches the wheels, so that its
proxies and certificates apply, and the build installs from that folder. Every step is cached.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rheostat.sandbox import binaries
from tests.e2e.harness import OUTPUT, PROJECT, HarnessError, versions
from tests.support import baseline

RHEOSTAT = "localhost/rheostat:e2e"
BASELINE = f"localhost/rheostat:{baseline.COMMIT}"
BUSYBOX = "localhost/busybox:e2e"
SCHEDULER = f"localhost/kube-scheduler:{versions.KUBERNETES}"
_IMAGES = (RHEOSTAT, BASELINE, BUSYBOX, SCHEDULER)

_SUITE, _PYTHON = "bookworm", "3.11"
_PACKAGES = "base-files,coreutils,dash,libstdc++6,python3,python3-pip,python3-venv"
_CACHE = binaries.cache_directory() / "images"
_BUILDAH = (
    "buildah",
    f"--root={_CACHE / 'storage'}",
    f"--runroot={_CACHE / 'run'}",
    "--storage-driver=overlay",
)


def build():
    """Returns an archive of the images."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    OUTPUT.mkdir(parents=True, exist_ok=True)
    print("building the image", file=sys.stderr)
    with (_CACHE / "lock").open("w") as lock, ThreadPoolExecutor() as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wheels = pool.submit(_wheels)
        base = _cached(f"localhost/base:{_digest(_SUITE, _PACKAGES)}", _fill_base, "--env=PIP_NO_INDEX=1")
        _cached(BUSYBOX, _fill_busybox, "--env=PATH=/bin", "--cmd=sleep inf")
        _cached(SCHEDULER, _fill_scheduler, "--env=PATH=/usr/local/bin")
        _buildah(
            *("bud", "--layers", "--isolation=chroot", "--pull-never", f"--tag={RHEOSTAT}"),
            *(f"--build-arg=BASE={base}", f"--volume={wheels.result()}:/wheels:ro", PROJECT),
        )
        _build_baseline()
        _buildah("rm", "--all")  # A failed build leaves a container in this storage, which holds its image.
        _buildah("rmi", "--prune")
        return _export()


def _build_baseline():
    """Builds today's image with the baseline's package in place of today's, so that they share the rest."""
    package = f"/opt/rheostat/lib/python{_PYTHON}/site-packages/rheostat"
    steps = [
        f"FROM {RHEOSTAT}",
        "USER 0",
        f"RUN rm -r {package}",
        f"COPY rheostat {package}",
        f"RUN python3 -m compileall -q {package}",
        "USER 65532:65532",
    ]
    with baseline.baseline() as folder:
        (folder / "operator/Containerfile").write_text("\n".join(steps))
        _buildah(
            "bud", "--layers", "--isolation=chroot", "--pull-never", f"--tag={BASELINE}", folder / "operator"
        )


def _cached(image, fill, *settings):
    if image not in _buildah("images", "--format={{.Name}}:{{.Tag}}").split():
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            root = Path(folder) / "root"
            fill(root)
            container = _buildah("from", "scratch")
            _buildah("add", container, root, "/")
            _buildah("config", *settings, container)
            _buildah("commit", "--rm", container, image)
    return image


def _fill_base(root):
    _run("mmdebstrap", "--variant=extract", f"--include={_PACKAGES}", _SUITE, root)
    for folder in ("doc", "locale", "man"):
        shutil.rmtree(root / "usr/share" / folder, ignore_errors=True)
    (root / "etc/pip.conf").write_text("[global]\nfind-links = /wheels\n")


def _fill_busybox(root):
    (root / "bin").mkdir(parents=True)
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    shutil.copy(shutil.which("busybox"), root / "bin/busybox")
    for applet in set(_run("busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")


def _fill_scheduler(root):
    """Adds kube-scheduler and the dynamic loader, which the program names though it needs no library."""
    for loader in Path("/").glob("lib*/ld-linux*.so.*"):
        folder = root / loader.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(loader, folder)
    (root / "usr/local/bin").mkdir(parents=True)
    shutil.copy(versions.find("kube-scheduler"), root / "usr/local/bin")


def _wheels():
    settings = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    project, constraints = settings["project"], PROJECT / "constraints.txt"
    extras = project["optional-dependencies"]
    wanted = project["dependencies"] + extras["envoy"] + extras["queues"]
    wanted += settings["build-system"]["requires"]
    # redis-py needs this before Python 3.11.3, and pip judges that by this machine's Python, not the image's.
    wanted.append("async-timeout")
    folder = _CACHE / "wheels"
    fetched = folder / f".{_digest(_PYTHON, *wanted, constraints.read_text())}"
    if not fetched.exists():
        _run(
            *(sys.executable, "-m", "pip", "download", f"--dest={folder}", f"--constraint={constraints}"),
            *(f"--python-version={_PYTHON}", "--only-binary=:all:", *wanted),
        )
        fetched.touch()
    return folder


def _export():
    """Writes the images to one OCI archive. It is not compressed, since it is unpacked at once."""
    archive, contents = OUTPUT / "images.tar", OUTPUT / "images.txt"
    identities = "\n".join(_buildah("images", "--quiet", image) for image in _IMAGES)
    if archive.exists() and contents.exists() and contents.read_text() == identities:
        return archive
    contents.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=_CACHE) as layout:
        for image in _IMAGES:
            _buildah("push", "--disable-compression", image, f"oci:{layout}:{image}")
        _run("tar", "--create", f"--file={archive}", f"--directory={layout}", *os.listdir(layout))
    contents.write_text(identities)
    return archive


def _digest(*parts):
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def _buildah(*arguments):
    return _run(*_BUILDAH, *arguments)


def _run(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        output = (result.stdout + result.stderr)[-4000:]
        raise HarnessError(f"{' '.join(map(str, command))} failed:\n{output}")
    return result.stdout.strip()
