"""Keeps the webhook server's TLS certificate current.

The certificate comes either from a folder that another tool renews, or from a Secret that the operator
rotates itself. The Secret holds the pair that is served now and the pair that will be served next. The API
server is told to trust both, and also the previous one. Every certificate in use is therefore trusted, no
matter whether a replica or the API server learns of a rotation first.
"""

import asyncio
import base64
import logging
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from rheostat.api.base import Json, Key
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import SECRETS, Collection
from rheostat.kube.waiting import Backoff, Trigger
from rheostat.runtime.clock import Clock
from rheostat.runtime.process import CannotStart, Process
from rheostat.runtime.tls import CLOCK_SKEW, KeyPair, ServerTls, self_signed

log = logging.getLogger(__name__)

_SecretData = Mapping[str, bytes]

_PERIODS_VALID = 3
"""A certificate waits for one period and is served for one. The third is spare, in case no operator runs."""
_CONFIGURATIONS = tuple(
    Collection("admissionregistration.k8s.io/v1", f"{kind}webhookconfigurations")
    for kind in ("validating", "mutating")
)


def _pair(files: _SecretData, name: str) -> KeyPair:
    return KeyPair(files.get(f"{name}.crt", b""), files.get(f"{name}.key", b""))


def rotate(files: _SecretData, hosts: Sequence[str], period: timedelta, now: datetime) -> _SecretData:
    """Returns what the Secret should hold at `now`. This is `files` itself if nothing has to change."""
    current, upcoming = _pair(files, "tls"), _pair(files, "next")
    current_age, upcoming_age = (_age(pair, hosts, now) for pair in (current, upcoming))
    if current_age is not None and upcoming_age is not None and upcoming_age < period:
        if all(pair.certificate in files.get("ca.crt", b"") for pair in (current, upcoming)):
            return files
        return {**files, "ca.crt": current.certificate + upcoming.certificate}
    lifetime = period * _PERIODS_VALID
    if upcoming_age is None:
        upcoming = self_signed(hosts, now, lifetime) if current_age is None else current
    following = self_signed(hosts, now, lifetime)
    trusted = [*([] if current_age is None else [current]), upcoming, following]
    return {
        "tls.crt": upcoming.certificate,
        "tls.key": upcoming.key,
        "next.crt": following.certificate,
        "next.key": following.key,
        "ca.crt": b"".join(dict.fromkeys(pair.certificate for pair in trusted)),
    }


def _age(pair: KeyPair, hosts: Sequence[str], now: datetime) -> timedelta | None:
    """Returns the pair's age, or None if it is damaged, names other hosts or is close to its expiry."""
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate)
        key = serialization.load_pem_private_key(pair.key, None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, x509.ExtensionNotFound):
        return None
    made, expires = certificate.not_valid_before_utc + CLOCK_SKEW, certificate.not_valid_after_utc
    usable = (
        key.public_key() == certificate.public_key()
        and set(hosts) <= {str(name.value) for name in names}
        and certificate.not_valid_before_utc <= now < expires - (expires - made) / 10
    )
    return now - made if usable else None


def _load_folder(tls: ServerTls, folder: Path) -> str | None:
    """Serves the folder's tls.crt and tls.key, as cert-manager names them. Returns a message on failure."""
    try:
        tls.use(KeyPair((folder / "tls.crt").read_bytes(), (folder / "tls.key").read_bytes()))
    except (OSError, ssl.SSLError) as error:
        return f"cannot use tls.crt and tls.key in {folder}: {error}"
    return None


def from_folder(process: Process, folder: Path) -> ServerTls:
    """Serves a folder's certificate, and reads it again every two seconds so that a renewal is picked up."""

    async def follow() -> None:
        while True:
            await asyncio.sleep(2)
            if problem := _load_folder(tls, folder):
                log.warning("%s; still serving the last good pair", problem)

    if problem := _load_folder(tls := ServerTls(), folder):
        raise CannotStart(problem)
    process.spawn("certificates", follow())
    return tls


@dataclass(frozen=True)
class SecretSettings:
    """Says where the operator stores its own certificates, which host they name and how often they rotate."""

    secret: Key
    host: str
    configuration: str
    """This is the name of both the validating and the mutating webhook configuration."""
    period: timedelta


class CertificateRotator:
    """Creates and rotates the webhook's Secret, and serves the certificate in it.

    Any replica may write the Secret, so that none has to wait for a leader before it is ready. Only the
    leader writes `caBundle` in the webhook configurations.
    """

    def __init__(self, settings: SecretSettings, leader: Client, any_replica: Client, clock: Clock) -> None:
        self.loaded = asyncio.Event()
        self.tls = ServerTls()
        self._settings = settings
        self._key = settings.secret
        self._leader = leader
        self._any_replica = any_replica
        self._clock = clock
        self._files: _SecretData = {}
        self.trigger = Trigger()
        self._secrets = self._watch(SECRETS, self._key)
        configuration = Key("", settings.configuration)
        self._configurations = [self._watch(collection, configuration) for collection in _CONFIGURATIONS]

    async def run(self) -> None:
        """Reconciles after every change, and periodically because certificates age by the wall clock."""
        await self._secrets.synced.wait()
        backoff = Backoff(longest=5)
        while True:
            delay = min(self._settings.period.total_seconds() / 10, 60)
            try:
                await self._reconcile_secret()
                await self._reconcile_bundles()
                backoff.reset()
            except NotLeader:
                pass
            except ApiError as error:
                if not error.conflict:
                    log.warning("cannot keep the webhook's certificate: %s", error)
                delay = backoff.delay()
            await self.trigger.wait(delay)

    def _watch(self, collection: Collection, key: Key) -> Informer[Json]:
        by_name = f"metadata.name={key.name}"
        watch = ListWatch(self._leader, collection, namespaces=[key.namespace], fields=by_name)
        informer: Informer[Json] = Informer(watch, dict)
        informer.listen(self.trigger)
        return informer.start()

    async def _reconcile_secret(self) -> None:
        secret = self._secrets.items.get(self._key)
        stored = {name: base64.b64decode(data) for name, data in (secret or {}).get("data", {}).items()}
        hosts, period = [self._settings.host], self._settings.period
        # A deleted Secret is restored from memory, because the API server still trusts those certificates.
        files = rotate(stored or self._files, hosts, period, self._clock.now())
        if files != stored:
            data = {name: base64.b64encode(content).decode() for name, content in files.items()}
            if secret is None:
                body = {"metadata": {"name": self._key.name}, "type": "kubernetes.io/tls", "data": data}
                await self._any_replica.create(SECRETS.path(self._key.namespace), body)
            else:
                await self._any_replica.replace(SECRETS.path(*self._key), secret | {"data": data})
            log.info("wrote the webhook's certificates to Secret %s", self._key)
        self._files = files
        self.tls.use(_pair(files, "tls"))
        self.loaded.set()

    async def _reconcile_bundles(self) -> None:
        """Makes every webhook of both configurations trust the certificates in the Secret."""
        bundle = base64.b64encode(self._files["ca.crt"]).decode()
        for informer in self._configurations:
            for key, body in tuple(informer.items.items()):
                patch = [
                    {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
                    for index, hook in enumerate(body.get("webhooks", ()))
                    if hook["clientConfig"].get("caBundle") != bundle
                ]
                if patch:
                    version = body["metadata"]["resourceVersion"]
                    patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
                    await self._leader.patch(informer.watch.collection.path(*key), patch)
