"""Defines how credentials that differ from one request to the next are added to a request."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TypeVar

from rheostat.providers.http_client import Request
from rheostat.providers.http_response import HttpError

T = TypeVar("T")

ISSUER_SHARE = 0.9
"""An issuer of credentials gets this part of a source's timeout, so that status can name it if it hangs."""


class Signer(ABC):
    """Adds short-lived credentials to requests. All queries of a source share one signer."""

    @abstractmethod
    async def sign(self, request: Request) -> Request:
        """Returns the request to send, or raises FetchError."""

    @abstractmethod
    def refused(self, signed: Request, status: int) -> bool:
        """Forgets the credentials of a request if the status blames them, and returns whether it does."""

    @abstractmethod
    def close(self) -> None:
        """Cancels a renewal that is under way."""

    async def send(self, request: Request, send: Callable[[Request], Awaitable[T]]) -> T:
        """Signs and sends a request. If its credentials are refused, it is sent once more with new ones."""
        signed = await self.sign(request)
        try:
            return await send(signed)
        except HttpError as error:
            if not self.refused(signed, error.status):
                raise
        return await send(await self.sign(request))
