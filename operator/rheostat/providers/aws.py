"""Signs requests with AWS SigV4, with a source's own keys or Rheostat's, and optionally through a role.

botocore only computes signatures here. Its clients block, take megabytes each, and obey the environment's
endpoints and proxies, so Rheostat's own HTTP client carries the requests. This module is slow to import, and
`Provider.libraries` has it imported on a thread.
"""

import asyncio
import contextlib
import logging
import re
from dataclasses import replace
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.loaders import Loader
from yarl import URL

from rheostat.metrics.samples import FetchError
from rheostat.providers.auth import ANONYMOUS, AwsAuth, SourceCredentials
from rheostat.providers.cloud_identity import AwsKeys
from rheostat.providers.http_client import FORM, HttpClient, Request, host_header
from rheostat.providers.http_response import HttpError
from rheostat.providers.interface import ProviderContext
from rheostat.providers.renewing import Renewing
from rheostat.providers.signing import ISSUER_SHARE, Signer

logging.getLogger("botocore").setLevel(logging.CRITICAL + 1)  # It would log each request's session token.

_PARTITIONS = [
    (partition["regionRegex"], partition["outputs"]["dnsSuffix"], partition["outputs"]["dualStackDnsSuffix"])
    for partition in Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False).load_data(
        "partitions"
    )["partitions"]
]
_HOST_PREFIXES = {"aps": "aps-workspaces"}
_ROLE_LIFETIME = 3600
_SHORTEST_SESSION = 60.0
_WRONG_KEY = "AWS refuses the access key or its signature; check auth.aws and the region"
_EXPIRED = "the session token has expired"
_DENIED = "AWS denies the action; check the IAM policies"
_CAUSES = {
    "InvalidClientTokenId": _WRONG_KEY,
    "UnrecognizedClient": _WRONG_KEY,
    "InvalidSignature": _WRONG_KEY,
    "SignatureDoesNotMatch": _WRONG_KEY,
    "ExpiredToken": _EXPIRED,
    "AccessDenied": _DENIED,
    "RequestExpired": "AWS refuses the request's time; check the node's clock",
    "RequestThrottled": "AWS throttles the requests; raise the interval",
    "Throttling": "AWS throttles the requests; raise the interval",
}


class AwsSigner(Signer):
    """Signs one source's requests. `lendable` is the only service for which it may use Rheostat's keys."""

    def __init__(self, context: ProviderContext, settings: AwsAuth, lendable: str) -> None:
        self._context, self._settings, self._lendable = context, settings, lendable
        self._lent = None if settings.access_key_id else context.cloud_identity.lend_to(context.namespace)
        self._role = Renewing(context.clock, self._assume_role)
        self._loaded: SourceCredentials | None = None
        self._region, self._assumed_at = "", 0.0

    async def sign(self, request: Request) -> Request:
        settings, url = self._settings, request.url
        if (loaded := self._context.secrets.credentials) is not self._loaded:
            self._role.clear()
            self._loaded = loaded
        self._region = settings.region or region_of(url)
        if not self._region:
            raise FetchError("the URL's host names no region; give auth.aws.region")
        if self._lent and not self._may_receive_lent_keys(url):
            raise FetchError(
                f"Rheostat's own identity is sent only to AWS's endpoint for {self._lendable} in the "
                "source's region, over https; for another server, give auth.aws keys"
            )
        keys = await (self._role.get() if settings.role_arn else self._keys())
        return _signed(request, keys, settings.service or "", self._region)

    def refused(self, signed: Request, status: int) -> bool:
        """A role's sessions may have been revoked. But a missing permission must not flood STS."""
        age = self._context.clock.monotonic() - self._assumed_at
        if not self._settings.role_arn or status != 403 or age < _SHORTEST_SESSION:
            return False
        self._role.expire()
        return True

    def close(self) -> None:
        self._role.clear()

    def _may_receive_lent_keys(self, url: URL) -> bool:
        return self._settings.service == self._lendable and (
            url.origin() == self._context.cloud_identity.endpoint
            or is_endpoint(url, self._lendable, self._region)
        )

    async def _keys(self) -> AwsKeys:
        if self._lent:
            return await self._lent.get()
        settings, loaded = self._settings, self._context.secrets.credentials
        access_key, secret_key, token = (
            loaded.text(key).strip() if key else ""
            for key in (settings.access_key_id, settings.secret_access_key, settings.session_token)
        )
        return AwsKeys(access_key, secret_key, token or None)

    async def _assume_role(self) -> tuple[AwsKeys, float]:
        """The external ID names the namespace, so that a role's trust policy can tell tenants apart."""
        context = self._context
        self._assumed_at = context.clock.monotonic()
        form = {
            "Action": "AssumeRole",
            "Version": "2011-06-15",
            "RoleArn": self._settings.role_arn,
            "RoleSessionName": f"rheostat-{context.namespace}"[:64],
            "ExternalId": f"rheostat:{context.namespace}",
            "DurationSeconds": _ROLE_LIFETIME,
        }
        try:
            url = endpoint(context, "sts", self._region)
            request = Request(url, {"Content-Type": FORM}, urlencode(form).encode())
            with contextlib.closing(HttpClient.of_url(url, context.address_filter, "text/xml")) as http:
                async with asyncio.timeout(ISSUER_SHARE * context.policy.timeout):
                    signed = _signed(request, await self._keys(), "sts", self._region)
                    return _read_keys((await http.exchange(ANONYMOUS, signed)).body), _ROLE_LIFETIME
        except TimeoutError:
            cause = "STS does not answer in time"
        except FetchError as error:
            cause = describe(error)
        raise FetchError(f"cannot assume auth.aws.roleArn: {cause}")


def endpoint(context: ProviderContext, service: str, region: str) -> URL:
    """Returns a service's public endpoint in a region, or raises FetchError."""
    if not (domains := _domains(region)):
        raise FetchError(f"{region} is not the name of an AWS region")
    return context.cloud_identity.endpoint or URL(f"https://{service}.{region}.{domains[0]}")


def is_endpoint(url: URL, service: str, region: str) -> bool:
    """Returns whether AWS itself serves a URL for this service: in public, with FIPS, or in a VPC.

    The domain alone proves nothing, because anyone can have a bucket, a gateway or a machine under it.
    """
    if url.scheme != "https" or url.port != 443 or not (domains := _domains(region)):
        return False
    name = rf"{_HOST_PREFIXES.get(service, service)}(-fips)?\.{region}"
    domain = "|".join(map(re.escape, domains))
    hosts = rf"({name}|vpce-[-a-z0-9]+\.{name}\.vpce)\.({domain})\.?"
    return re.fullmatch(hosts, url.raw_host or "") is not None


def region_of(url: URL) -> str:
    """Returns the region that a URL's host names, or an empty string."""
    return next(filter(_domains, reversed((url.raw_host or "").split("."))), "")


def error_code(error: HttpError) -> str:
    """Returns the code of an error in JSON or in XML. The server wrote it, so status must not show it."""
    found = re.search(rb'(?:<Code>|"__type"\s*:\s*"(?:[\w.]*#)?)([\w.]+)', error.answer.body)
    return found[1].decode().removesuffix("Exception") if found else ""


def describe(error: FetchError) -> str:
    return _CAUSES.get(error_code(error), str(error)) if isinstance(error, HttpError) else str(error)


def _domains(region: str) -> list[str]:
    return next((domains for pattern, *domains in _PARTITIONS if re.fullmatch(pattern, region)), [])


def _signed(request: Request, keys: AwsKeys, service: str, region: str) -> Request:
    """Encodes the query strictly, because botocore signs it as written, and AWS refuses + for a space."""
    url = request.url
    query = urlencode(list(url.query.items()), quote_via=quote)
    url = URL(f"{url.origin()}{url.raw_path}{'?' if query else ''}{query}", encoded=True)
    headers = {
        **request.headers,
        "Host": host_header(url.raw_host or "", url.port or 0, url.scheme == "https"),
    }
    signed = AWSRequest(request.method, str(url), headers, request.body)
    (S3SigV4Auth if service == "s3" else SigV4Auth)(keys, service, region).add_auth(signed)
    return replace(request, url=url, headers=dict(signed.headers))


def _read_keys(body: bytes) -> AwsKeys:
    with contextlib.suppress(ElementTree.ParseError, LookupError, ValueError):
        answer = ElementTree.fromstring(body)
        access_key, secret_key, token = (
            answer.findtext(f".//{{*}}{name}") for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
        )
        if access_key and secret_key and token:
            return AwsKeys(access_key, secret_key, token)
    raise FetchError("the answer of STS holds no keys")
