"""Implements the `azureQueue` provider, which counts the messages in Azure Storage queues.

Azure's library reads connection strings and signs with an account's key. Rheostat's own HTTP client carries
the requests, because the library's would dial, follow redirects and read answers without Rheostat's limits.
"""

import contextlib
import re
from dataclasses import dataclass
from email.utils import format_datetime
from functools import partial
from typing import Any, cast

from yarl import URL

from rheostat.api.rules import PolicyCompiler
from rheostat.metrics.policy import Metric, MetricSpec
from rheostat.metrics.samples import FetchError
from rheostat.metrics.series import Series
from rheostat.providers.auth import TLS_FIELDS, SourceCredentials
from rheostat.providers.connected import ConnectedPoll, single
from rheostat.providers.http_client import HttpClient, Request
from rheostat.providers.http_response import HttpError
from rheostat.providers.interface import ProviderContext
from rheostat.providers.server import Name, Scheme
from rheostat.providers.url_client import HttpUrl, HttpUrlProvider

_API_VERSION = "2019-07-07"
"""This version has Entra ID, and is old enough for Azure Stack Hub and for emulators."""
_NO_PERMISSION = (
    "Azure denies access to its queue; give the role Storage Queue Data Reader, or a SAS with `r`"
)
_REFUSED = "Azure refuses the key, the SAS or the token; check auth, and the account's firewall"


class AzureQueueMetric(MetricSpec):
    """Describes a metric that is the length of an Azure Storage queue."""

    queue: Name | None = None
    """A queue's name. The value is its messages, visible or not."""


class AzureQueueProvider(HttpUrlProvider):
    """Measures queues in Azure Storage. `urlFrom` may also hold a connection string, or a URL with a SAS."""

    default_interval = 10.0
    metric_model = AzureQueueMetric
    library = "azure.storage.queue"
    schemes = {"https": Scheme(443, tls=True), "http": Scheme(80)}  # noqa: RUF012
    example_url = "https://myaccount.queue.core.windows.net"
    auth_fields = ("basic", "oauth2", *TLS_FIELDS)
    default_scopes = ("https://storage.azure.com/.default",)

    url: HttpUrl | None = None
    """The account's queue endpoint, such as https://myaccount.queue.core.windows.net."""

    def check_url(self, compiler: PolicyCompiler, path: str, text: str) -> None:
        super().check_url(compiler, path, text)
        if "?" in text:
            compiler.refuse(path, "must not hold a SAS; put the whole URL in a Secret and name it in urlFrom")

    def compile_metric(self, compiler: PolicyCompiler, path: str, metric: Metric) -> Metric:
        queue = cast(AzureQueueMetric, metric.spec).queue
        if queue is not None and not re.fullmatch(r"(?=.{3,63}$)[a-z0-9](-?[a-z0-9])+", queue):
            compiler.refuse(f"{path}.queue", "must be 3 to 63 lowercase letters, digits and single hyphens")
        return metric

    def account(self, credentials: SourceCredentials) -> tuple[URL, Any]:
        """Returns the endpoint with any SAS, and the library's policy that signs with a key, or None."""
        from azure.storage.queue import QueueServiceClient

        text = credentials.text(self.url_from).strip() if self.url_from else ""
        if re.match(r"\w+=", text):
            url, shared_key = self._read_connection_string(text)
        else:
            url, shared_key = self.server(credentials).url, None
        if self.auth and self.auth.oauth2:
            return url.with_query(None), None
        if (basic := self.auth and self.auth.basic) and basic.username:
            name, key = (credentials.text(part).strip() for part in (basic.username, basic.password))
            client = QueueServiceClient(self.example_url, {"account_name": name, "account_key": key})
            return url.with_query(None), client.credential
        return url, shared_key

    async def run(self, context: ProviderContext) -> None:
        await _AzureQueuePoll(context, self).until_cancelled()

    def _read_connection_string(self, text: str) -> tuple[URL, Any]:
        from azure.storage.queue import QueueServiceClient

        with contextlib.suppress(ValueError):
            client = QueueServiceClient.from_connection_string(text) if len(text) <= 8192 else None
            if client and (url := self.parse_url(client.url)):
                return url, client.credential
        raise FetchError("the connection string in urlFrom is malformed, or names no queue endpoint")


@dataclass(frozen=True, slots=True, repr=False)
class _Session:
    """Holds a connection to an account."""

    url: URL
    shared_key: Any
    http: HttpClient
    credentials: SourceCredentials


class _AzureQueuePoll(ConnectedPoll[_Session, AzureQueueMetric]):
    """Reads each queue's metadata. Unlike peeking, that also counts the messages that are being worked on."""

    __slots__ = ("_provider",)

    def __init__(self, context: ProviderContext, provider: AzureQueueProvider) -> None:
        super().__init__(context, context.policy.measured(AzureQueueMetric))
        self._provider = provider

    async def connect(self, credentials: SourceCredentials) -> _Session:
        url, shared_key = self._provider.account(credentials)
        http = HttpClient.of_url(url, self.context.address_filter, "application/xml")
        return _Session(url, shared_key, http, credentials)

    async def query(self, connection: _Session, query: AzureQueueMetric) -> Series | str:
        request, signer = self._request(connection, query.queue or ""), self.context.signer
        send = partial(connection.http.exchange, connection.credentials)
        try:
            answer = await (signer.send(request, send) if signer else send(request))
        except HttpError as error:
            code = error.answer.headers.get(b"x-ms-error-code")
            if code == b"QueueNotFound":
                return {}
            if code == b"AuthorizationPermissionMismatch":
                return _NO_PERMISSION
            if error.status in (401, 403) or code == b"InvalidAuthenticationInfo":
                raise FetchError(_REFUSED) from None
            raise
        count = answer.headers.get(b"x-ms-approximate-messages-count", b"").strip()
        if not re.fullmatch(rb"\d{1,19}", count):
            raise FetchError("the answer is not one of Azure's queue service; check the URL")
        return single(int(count))

    async def disconnect(self, connection: _Session) -> None:
        connection.http.close()

    def describe(self, error: Exception) -> str | None:
        from azure.core.exceptions import ClientAuthenticationError

        return "the account's key is not base64" if isinstance(error, ClientAuthenticationError) else None

    def _request(self, session: _Session, queue: str) -> Request:
        from azure.core.pipeline import PipelineContext, PipelineRequest
        from azure.core.rest import HttpRequest

        base = session.url
        path = base.raw_path.rstrip("/")
        if base.query:  # The portal gives a queue's SAS in a URL that already ends in the queue's name.
            path = path.removesuffix(f"/{queue}")
        url = base.with_path(f"{path}/{queue}", encoded=True, keep_query=True).update_query(comp="metadata")
        date = format_datetime(self.context.clock.now(), usegmt=True)
        request = HttpRequest("GET", str(url), headers={"x-ms-version": _API_VERSION, "x-ms-date": date})
        if session.shared_key is not None:
            session.shared_key.on_request(PipelineRequest(request, PipelineContext(None)))
        return Request(url, dict(request.headers))
