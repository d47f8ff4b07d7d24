"""Gets tokens with OAuth 2.0's client credentials grant (RFC 6749), and adds them to requests."""

import asyncio
import base64
import contextlib
import re
import ssl
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlencode

from yarl import URL

from rheostat.metrics.sampler import parse_json
from rheostat.metrics.samples import FetchError
from rheostat.providers.auth import ANONYMOUS, OAuth2, SecretKey, SourceCredentials
from rheostat.providers.http_client import FORM, HttpClient, Request
from rheostat.providers.http_response import HttpError
from rheostat.providers.interface import ProviderContext
from rheostat.providers.renewing import Renewing
from rheostat.providers.signing import ISSUER_SHARE, Signer

OWN_PARAMETERS = ("grant_type", "client_id", "client_secret", "scope")

_UNKNOWN_LIFETIME = 300.0
_LONGEST_LIFETIME = 86400.0
_WRONG_CLIENT = "it refuses the client's ID or secret"
_CAUSES = {
    b"invalid_scope": "it refuses the scopes",
    b"invalid_resource": "it refuses the scopes",
    b"unauthorized_client": "it does not know the client, or does not let it use this grant",
    b"unsupported_grant_type": "it does not offer the client credentials grant",
    b"invalid_client": _WRONG_CLIENT,
}


class OAuth2Signer(Signer):
    """Keeps one source's token. `ca` is trusted for the token endpoint, beside the system's certificates."""

    def __init__(
        self, context: ProviderContext, settings: OAuth2, ca: SecretKey | None, default_scopes: Sequence[str]
    ) -> None:
        self._context, self._settings, self._ca = context, settings, ca
        self._scopes = settings.scopes or default_scopes
        self._header = Renewing(context.clock, self._fetch)
        self._loaded: SourceCredentials | None = None
        self._in_body = False

    async def sign(self, request: Request) -> Request:
        if (loaded := self._context.secrets.credentials) is not self._loaded:
            self._header.clear()
            self._loaded = loaded
        return replace(request, headers={**request.headers, "Authorization": await self._header.get()})

    def refused(self, signed: Request, status: int) -> bool:
        if status == 401 and signed.headers["Authorization"] == self._header.current:
            self._header.expire()
        return status == 401

    def close(self) -> None:
        self._header.clear()

    async def _fetch(self) -> tuple[str, float]:
        try:
            async with asyncio.timeout(ISSUER_SHARE * self._context.policy.timeout):
                return _read_token(parse_json(await self._ask()))
        except TimeoutError:
            cause = "it does not answer in time"
        except HttpError as error:
            cause = _cause(error)
        except FetchError as error:
            cause = str(error)
        raise FetchError(f"cannot get a token from auth.oauth2.tokenUrl: {cause}")

    async def _ask(self) -> bytes:
        """Servers want the client's secret either in a header or in the body, so both are tried."""
        url, loaded, trust = URL(self._settings.token_url), self._context.secrets.credentials, ANONYMOUS
        if self._ca and url.scheme == "https":
            pem = loaded.values[self._ca]
            trust = SourceCredentials(tls=await self._context.account.in_thread(lambda: _also_trusting(pem)))
        with contextlib.closing(HttpClient.of_url(url, self._context.address_filter)) as http:
            try:
                return (await http.exchange(trust, self._request(url, loaded, in_body=self._in_body))).body
            except HttpError as error:
                # A server that names another cause has understood who the client is.
                if error.status not in (400, 401, 403) or b"invalid_scope" in error.answer.body:
                    raise
            answer = await http.exchange(trust, self._request(url, loaded, in_body=not self._in_body))
            self._in_body = not self._in_body
            return answer.body

    def _request(self, url: URL, loaded: SourceCredentials, *, in_body: bool) -> Request:
        settings, headers = self._settings, {"Content-Type": FORM}
        client = loaded.text(settings.client_id_from) if settings.client_id_from else settings.client_id or ""
        secret = loaded.text(settings.client_secret)
        form = {"grant_type": "client_credentials", **(settings.parameters or {})}
        if self._scopes:
            form["scope"] = " ".join(self._scopes)
        if in_body:
            form |= {"client_id": client, "client_secret": secret}
        else:
            pair = f"{quote(client, safe='')}:{quote(secret, safe='')}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        return Request(url, headers, urlencode(form).encode())


def _also_trusting(pem: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_default_certs()
    context.load_verify_locations(cadata=pem.decode("ascii", errors="ignore"))
    return context


def _cause(error: HttpError) -> str:
    if error.status not in (400, 401, 403):
        return str(error)
    named = (cause for code, cause in _CAUSES.items() if code in error.answer.body)
    return next(named, _WRONG_CLIENT if error.status == 401 else str(error))


def _read_token(answer: Any) -> tuple[str, float]:
    """Returns the header's value and the token's lifetime, which some servers write as a string."""
    token = answer.get("access_token") if isinstance(answer, dict) else None
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]{1,16384}", token):
        raise FetchError("the answer has no access_token of up to 16 KiB")
    try:
        lifetime = float(answer["expires_in"])
    except (KeyError, TypeError, ValueError, OverflowError):
        lifetime = 0
    return f"Bearer {token}", min(lifetime, _LONGEST_LIFETIME) if lifetime > 0 else _UNKNOWN_LIFETIME
