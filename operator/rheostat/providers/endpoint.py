"""A URL that is fetched again and again, over a connection that is kept."""

import asyncio
import contextlib
import os
import socket
import ssl
from functools import cache
from importlib.metadata import version

from yarl import URL

from rheostat.kube.pods import host_port
from rheostat.metrics.sampler import JSON_LIMIT
from rheostat.metrics.samples import FetchError
from rheostat.providers.connection import Connection, Sink, Unanswered
from rheostat.providers.guard import Guard
from rheostat.providers.keyring import Access
from rheostat.runtime.budget import Account

_AGENT = f"rheostat/{version('rheostat')}"
_WORTH_COMPRESSING = 2**18
"""Below this, gzip costs both ends more than it saves."""
_PATIENCE = 1.0
"""Seconds to wait for one of a host's addresses while there are others to try."""


class Endpoint:
    """Without a guard, `host` is an IP address that Kubernetes gave, and is dialled as it is."""

    __slots__ = (
        "_accept",
        "_access",
        "_connection",
        "_guard",
        "_host",
        "_large",
        "_path",
        "_port",
        "_secure",
    )

    def __init__(self, host: str, port: int, path: str, accept: str, *, secure: bool, guard: Guard | None):
        self._host, self._port, self._path, self._accept = host, port, path, accept
        self._secure, self._guard = secure, guard
        self._connection: Connection | None = None
        self._access: Access | None = None
        self._large = True

    @classmethod
    def of_json(cls, url: URL, guard: Guard) -> "Endpoint":
        host, port, secure = url.raw_host or "", url.port or 0, url.scheme == "https"
        return cls(host, port, url.raw_path_qs, "application/json", secure=secure, guard=guard)

    async def stream(self, access: Access, sink: Sink, account: Account) -> None:
        """Raises FetchError. The caller sets the time limit."""
        if access is not self._access:
            self.close()  # It was made with other certificates.
            self._access = access
        request, size = self._request(access), None
        if self._connection is not None:
            with contextlib.suppress(Unanswered):
                size = await self._connection.get(request, sink, account)
        if size is None:
            self._connection = await self._connect(access)
            size = await self._connection.get(request, sink, account)
        self._large = size > _WORTH_COMPRESSING

    async def read(self, access: Access, account: Account) -> bytes:
        body = bytearray()

        def collect(piece: bytes) -> None:
            if len(body) + len(piece) > JSON_LIMIT:
                raise FetchError(f"the answer is larger than the limit of {JSON_LIMIT // 2**20} MiB")
            body.extend(piece)

        await self.stream(access, collect, account)
        return bytes(body)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _request(self, access: Access) -> bytes:
        host = host_port(self._host, self._port).removesuffix(":443" if self._secure else ":80")
        headers = {"Host": host, "User-Agent": _AGENT, "Accept": self._accept}
        headers["Accept-Encoding"] = "gzip" if self._large else "identity"
        lines = [f"{name}: {value}\r\n" for name, value in (headers | access.headers).items()]
        return f"GET {self._path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode("latin-1")

    async def _connect(self, access: Access) -> Connection:
        *others, last = [self._host] if self._guard is None else await self._resolve(self._guard)
        for address in others:
            with contextlib.suppress(FetchError, TimeoutError):
                async with asyncio.timeout(_PATIENCE):
                    return await self._dial(address, access)
        return await self._dial(last, access)

    async def _resolve(self, guard: Guard) -> list[str]:
        """What is judged is what is dialled, so a name cannot change its address in between."""
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                self._host, self._port, type=socket.SOCK_STREAM
            )
        except (OSError, UnicodeError):
            raise FetchError(f"cannot resolve {self._host}; write a Service as NAME.NAMESPACE") from None
        addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
        if permitted := list(filter(guard.permits, addresses)):
            return permitted
        raise FetchError(
            f"the address {min(addresses)} is refused; an administrator can permit it with --allow-address"
        )

    async def _dial(self, address: str, access: Access) -> Connection:
        try:
            _, connection = await asyncio.get_running_loop().create_connection(
                Connection,
                address,
                self._port,
                ssl=(access.tls or _system_tls()) if self._secure else None,
                server_hostname=(access.server_name or self._host.rstrip(".")) if self._secure else None,
            )
        except ssl.SSLCertVerificationError as error:
            raise FetchError(
                f"the server's certificate is not trusted ({error.verify_message.rstrip('.')}); "
                "check auth.ca and auth.serverName"
            ) from None
        except ssl.SSLError as error:
            raise FetchError(f"TLS failed ({error.reason}); check the scheme and auth") from None
        except OSError as error:
            cause = os.strerror(error.errno).lower() if error.errno else "the connection was closed"
            raise FetchError(f"cannot connect to port {self._port}: {cause}") from None
        return connection


@cache
def _system_tls() -> ssl.SSLContext:
    return ssl.create_default_context()
