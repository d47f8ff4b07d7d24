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
from ipaddress import ip_address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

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
    """Creates a certificate for loopback servers and for clients, with a CA that signs nothing else."""
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = f"{name}-ca"
    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    authority = (
        _certificate(issuer, issuer, authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
    )
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ip_address(HOST))]
    usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    leaf = (
        _certificate(name, issuer, key)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), False)
    )
    folder.mkdir(parents=True, exist_ok=True)
    identity, pem = Identity(folder), serialization.Encoding.PEM
    identity.authority.write_bytes(authority.sign(authority_key, hashes.SHA256()).public_bytes(pem))
    identity.certificate.write_bytes(leaf.sign(authority_key, hashes.SHA256()).public_bytes(pem))
    # The API server cannot read a public key from a PKCS #8 file.
    sec1 = serialization.PrivateFormat.TraditionalOpenSSL
    _write_private(identity.key, key.private_bytes(pem, sec1, serialization.NoEncryption()).decode())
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


def _certificate(subject: str, issuer: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, issuer)]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(hours=1),
        not_valid_after=now + _LIFETIME,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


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
            raise SandboxError(
                f"cannot write to {self.directory}: {error.strerror}. Choose another folder"
            ) from error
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
