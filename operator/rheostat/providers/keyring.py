"""A source's `auth`, read from Secrets and read again so that a rotation is picked up.

Secrets are fetched by name and never listed or watched, so no role needs more than `get`.
"""

import asyncio
import base64
import re
import ssl
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from rheostat.api.metric_source import Auth, SecretKey
from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.kube.client import ApiError, Client
from rheostat.kube.resources import SECRETS
from rheostat.kube.waiting import Backoff, Trigger
from rheostat.metrics.samples import FetchError

USE_LABEL = "rheostat.dev/use"

_REREAD_EVERY = 15.0
_HEADER_VALUE = re.compile(rb"[\t\x20-\x7e\x80-\xff]{1,16384}")

_Values = Mapping[SecretKey, bytes]


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    headers: dict[str, str] = field(default_factory=dict)
    tls: ssl.SSLContext | None = None
    server_name: str | None = None


ANONYMOUS = Access()


class Keyring:
    def __init__(self, client: Client, namespace: str, auth: Auth | None, changed: Callable[[], object]):
        self.problem: Problem | None = None
        self.doubt = Trigger()
        """Call it when a fetch has failed, which may mean that a Secret has been rotated."""
        self._client, self._namespace, self._auth, self._changed = client, namespace, auth, changed
        self._access = None if auth else ANONYMOUS
        self._values: _Values | None = None

    @property
    def access(self) -> Access:
        if self._access is None:
            raise FetchError(self.problem.message if self.problem else "its Secrets have not been read yet")
        return self._access

    async def keep_current(self) -> None:
        """Every 15 seconds, and sooner after a failure; ever less so while that changes nothing."""
        backoff = Backoff(first=1, longest=_REREAD_EVERY / 3)
        while self._auth is not None:
            await asyncio.sleep(pause := backoff.delay())
            if self.problem is None:
                await self.doubt.wait(_REREAD_EVERY - pause)
            before = self._access
            await self.load()
            if self._access is not before:
                backoff.reset()

    async def load(self) -> None:
        if self._auth is None:
            return
        try:
            values = await self._read(self._auth)
            if values != self._values:
                self._access = Access(
                    _headers(self._auth, values), _tls(self._auth, values), self._auth.server_name
                )
                self._values = values
            self.problem = None
        except ProblemError as error:
            self.problem, self._access, self._values = error.problem, None, None
        except ApiError as error:
            if self._access is None or error.status == 403:  # An outage of the API server stops no scrape.
                self.problem = Waiting("SecretUnreadable", f"cannot read a Secret: {error}")
                self._access = self._values = None
        self._changed()

    async def _read(self, auth: Auth) -> _Values:
        secrets: dict[str, Mapping[str, str]] = {}
        values = {}
        for reference in _references(auth):
            if reference.name not in secrets:
                secrets[reference.name] = await self._data(reference.name)
            if reference.key not in secrets[reference.name]:
                raise ProblemError(
                    Waiting("SecretInvalid", f"the Secret {reference.name} has no key {reference.key}")
                )
            values[reference] = base64.b64decode(secrets[reference.name][reference.key] or "")
        return values

    async def _data(self, name: str) -> Mapping[str, str]:
        """A Secret without the label is reported as a missing one is, which gives nothing away."""
        secret = await self._client.find(SECRETS.path(self._namespace, name))
        if secret is None or secret["metadata"].get("labels", {}).get(USE_LABEL) != "true":
            raise ProblemError(
                Waiting(
                    "SecretNotFound",
                    f'this namespace has no Secret {name} with the label {USE_LABEL}: "true"',
                )
            )
        return secret.get("data") or {}


def _references(auth: Auth) -> Iterator[SecretKey]:
    yield from filter(None, (auth.bearer_token, auth.ca, *(each.value_from for each in auth.headers)))
    if auth.basic:
        yield from (auth.basic.username, auth.basic.password)
    yield from _key_pair(auth)


def _key_pair(auth: Auth) -> list[SecretKey]:
    secret = auth.client_certificate
    return [SecretKey(name=secret.name, key=key) for key in ("tls.crt", "tls.key")] if secret else []


def _headers(auth: Auth, values: _Values) -> dict[str, str]:
    def text(reference: SecretKey) -> str:
        value = values[reference].strip()  # `echo` and editors leave a newline.
        if not _HEADER_VALUE.fullmatch(value):
            raise ProblemError(
                Waiting(
                    "SecretInvalid",
                    f"the key {reference.key} of the Secret {reference.name} must hold "
                    "one line of up to 16 KiB",
                )
            )
        return value.decode("latin-1")

    headers = {
        each.name.title(): text(each.value_from) if each.value_from else each.value or ""
        for each in auth.headers
    }
    if auth.bearer_token:
        headers["Authorization"] = f"Bearer {text(auth.bearer_token)}"
    if auth.basic:
        pair = b":".join(values[each].rstrip(b"\r\n") for each in (auth.basic.username, auth.basic.password))
        headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    return headers


def _tls(auth: Auth, values: _Values) -> ssl.SSLContext | None:
    if auth.ca is None and auth.client_certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if auth.ca is None:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=values[auth.ca].decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise ProblemError(
                Waiting(
                    "SecretInvalid",
                    f"the key {auth.ca.key} of the Secret {auth.ca.name} is no PEM certificate",
                )
            ) from None
    if pair := _key_pair(auth):
        try:
            with tempfile.NamedTemporaryFile() as file:  # The ssl module reads a key only from a file.
                file.write(b"\n".join(values[each] for each in pair))
                file.flush()
                context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise ProblemError(
                Waiting(
                    "SecretInvalid",
                    f"tls.crt and tls.key of the Secret {pair[0].name} are not a "
                    "certificate and its plain key",
                )
            ) from None
    return context
