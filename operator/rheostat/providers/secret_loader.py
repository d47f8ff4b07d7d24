"""Reads the Secrets that a source refers to.

They are read again from time to time, so that a rotation is picked up. They are fetched by name and are never
listed or watched, so no role needs more than the `get` verb.
"""

import asyncio
import base64
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from rheostat.api.base import Model
from rheostat.api.status import Problem, ProblemError, Waiting
from rheostat.kube.resources import SECRETS
from rheostat.kube.waiting import Backoff, Trigger
from rheostat.metrics.samples import FetchError
from rheostat.providers.auth import (
    ANONYMOUS,
    USE_LABEL,
    Auth,
    SecretValues,
    SourceCredentials,
    invalid_secret,
    secret_keys,
)

if TYPE_CHECKING:
    from rheostat.kube.client import Client

_RELOAD_EVERY = 15.0


class SecretLoader:
    """Keeps the credentials of one source current, and calls `loaded` after each attempt to read them."""

    def __init__(self, client: "Client", namespace: str, settings: Model, loaded: Callable[[], object]):
        self.problem: Problem | None = None
        self.reload_soon = Trigger()
        """A poll calls this after a failed fetch, because a Secret may have been rotated."""
        self._client, self._namespace, self._loaded = client, namespace, loaded
        self._auth: Auth | None = getattr(settings, "auth", None)
        self._keys = tuple(secret_keys(settings))
        self._credentials = None if self._auth or self._keys else ANONYMOUS

    @property
    def credentials(self) -> SourceCredentials:
        """Returns the current credentials, or raises FetchError if there are none."""
        if self._credentials is None:
            raise FetchError(self.problem.message if self.problem else "its Secrets have not been read yet")
        return self._credentials

    async def keep_current(self) -> None:
        """Reloads every 15 seconds, and sooner after a failed fetch. It backs off while nothing changes."""
        backoff = Backoff(first=1, longest=_RELOAD_EVERY / 3)
        while self._credentials is not ANONYMOUS:
            await asyncio.sleep(pause := backoff.delay())
            if self.problem is None:
                await self.reload_soon.wait(_RELOAD_EVERY - pause)
            before = self._credentials
            await self.load()
            if self._credentials is not before:
                backoff.reset()

    async def load(self) -> None:
        from rheostat.kube.client import ApiError  # The Kubernetes client is slow to import.

        if self._credentials is ANONYMOUS:
            return
        try:
            values = await self._read_values()
            if self._credentials is None or values != self._credentials.values:
                self._credentials = SourceCredentials.build(self._auth, values)
            self.problem = None
        except ProblemError as error:
            self.problem, self._credentials = error.problem, None
        except ApiError as error:
            # Known credentials are kept through an outage of the API server, so that scraping goes on.
            if self._credentials is None or error.status == 403:
                self.problem = Waiting("SecretUnreadable", f"cannot read a Secret: {error}")
                self._credentials = None
        self._loaded()

    async def _read_values(self) -> SecretValues:
        secrets: dict[str, Mapping[str, str]] = {}
        values = {}
        for reference in self._keys:
            if reference.name not in secrets:
                secrets[reference.name] = await self._read_secret(reference.name)
            if reference.key not in secrets[reference.name]:
                raise invalid_secret(f"the Secret {reference.name} has no key {reference.key}")
            values[reference] = base64.b64decode(secrets[reference.name][reference.key] or "")
        return values

    async def _read_secret(self, name: str) -> Mapping[str, str]:
        """Returns a Secret's data. One without the label is reported as missing, to hide that it exists."""
        secret = await self._client.find(SECRETS.path(self._namespace, name))
        if secret is None or secret["metadata"].get("labels", {}).get(USE_LABEL) != "true":
            message = f'this namespace has no Secret {name} with the label {USE_LABEL}: "true"'
            raise ProblemError(Waiting("SecretNotFound", message))
        return secret.get("data") or {}
