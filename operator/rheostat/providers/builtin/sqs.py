"""Implements the `sqs` provider, which counts the messages in Amazon SQS queues."""

import json
import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from yarl import URL

from rheostat.api.base import ValidationRule
from rheostat.api.rules import PolicyCompiler
from rheostat.metrics.policy import Metric, MetricSpec
from rheostat.metrics.sampler import parse_json
from rheostat.metrics.samples import FetchError
from rheostat.metrics.series import Series
from rheostat.providers.auth import TLS_FIELDS, AwsAuth, AwsName, SourceCredentials
from rheostat.providers.connected import ConnectedPoll, single
from rheostat.providers.http_client import HttpClient, Request
from rheostat.providers.http_response import HttpError
from rheostat.providers.interface import ProviderContext
from rheostat.providers.server import Name, Scheme
from rheostat.providers.signing import Signer
from rheostat.providers.url_client import HttpUrl, HttpUrlProvider

_COUNTS = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")
_MISSING = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")
_MISSING_OR_DENIED = "AWS says that its queue is missing or access is denied; check the name and IAM"
_NAME = r"[-\w]{1,80}(\.fifo)?"
_AWS_HOST = r"(?:.+?\.)??(?:sqs(?:-fips)?\.([-\w]+)|([-\w]+)\.queue|queue)\.(?:vpce\.)?(?:amazonaws|api)\..+"


class SqsMetric(MetricSpec):
    """Describes a metric that is the length of an SQS queue."""

    queue: Name | None = None
    """A queue's name or URL. The value is its visible messages plus those in flight."""


class SqsProvider(HttpUrlProvider):
    """Measures queues in Amazon SQS."""

    cel_rules = (ValidationRule("!(has(self.url) && has(self.urlFrom))", "give url or urlFrom, not both"),)

    default_interval = 10.0
    metric_model = SqsMetric
    library = "botocore.auth"
    schemes = {"https": Scheme(443, tls=True), "http": Scheme(80)}  # noqa: RUF012
    example_url = "https://sqs.eu-west-1.amazonaws.com"
    auth_fields = ("aws", *TLS_FIELDS)
    aws_service = lendable_service = "sqs"

    region: AwsName
    """The queues' region, such as eu-west-1."""
    url: HttpUrl | None = None
    """The endpoint. The default is the region's public one."""

    def check(self, compiler: PolicyCompiler, path: str) -> None:
        # The base class requires a URL, so it checks a copy that has one.
        named = self if self.url or self.url_from else self.model_copy(update={"url": self.example_url})
        HttpUrlProvider.check(named, compiler, path)
        if not (aws := self.auth and self.auth.aws):
            compiler.refuse(f"{path}.auth.aws", "is required; give keys, or {} for Rheostat's own identity")
        elif aws.region not in (None, self.region) or aws.service not in (None, "sqs"):
            compiler.refuse(f"{path}.auth.aws", "leave out region and service, which the provider sets")

    def compile_metric(self, compiler: PolicyCompiler, path: str, metric: Metric) -> Metric:
        queue = cast(SqsMetric, metric.spec).queue
        if queue is None or re.fullmatch(_NAME, queue, re.ASCII):
            return metric
        url = self.parse_url(queue)
        if url is None or url.user or url.password or not url.name:
            example = f"{self.example_url}/123456789012/jobs"
            compiler.refuse(f"{path}.queue", f"must be a queue's name, or a URL like {example}")
        elif host := re.fullmatch(_AWS_HOST, url.raw_host or ""):
            if (region := host[1] or host[2] or "us-east-1") != self.region:
                compiler.refuse(
                    f"{path}.queue", f"is in {region}, but the provider's region is {self.region}"
                )
        elif not (self.url or self.url_from):
            compiler.refuse(f"{path}.queue", "is not in AWS; give its server as the provider's url too")
        return metric

    def aws_settings(self, given: AwsAuth) -> AwsAuth:
        return given.model_copy(update={"region": self.region, "service": self.aws_service})

    async def run(self, context: ProviderContext) -> None:
        await _SqsPoll(context, self).until_cancelled()


@dataclass(slots=True, repr=False)
class _Session:
    """Holds a connection to the endpoint, and the URLs that it gave for queues' names."""

    url: URL
    http: HttpClient
    credentials: SourceCredentials
    queue_urls: dict[str, str] = field(default_factory=dict)


class _SqsPoll(ConnectedPoll[_Session, SqsMetric]):
    """Sends every request to the endpoint. A queue's URL is only a parameter, and is never dialled."""

    __slots__ = ("_provider",)

    def __init__(self, context: ProviderContext, provider: SqsProvider) -> None:
        super().__init__(context, context.policy.measured(SqsMetric))
        self._provider = provider

    async def connect(self, credentials: SourceCredentials) -> _Session:
        from rheostat.providers import aws

        provider = self._provider
        if provider.url or provider.url_from:
            url = provider.server(credentials).url.with_query(None)
        else:
            url = aws.endpoint(self.context, "sqs", provider.region)
        return _Session(url, HttpClient.of_url(url, self.context.address_filter), credentials)

    async def query(self, connection: _Session, query: SqsMetric) -> Series | str:
        from rheostat.providers import aws

        queue, known = query.queue or "", connection.queue_urls
        try:
            if "/" not in queue and queue not in known:
                known[queue] = (await self._call(connection, "GetQueueUrl", QueueName=queue))["QueueUrl"]
            answer = await self._call(
                connection, "GetQueueAttributes", QueueUrl=known.get(queue, queue), AttributeNames=_COUNTS
            )
        except HttpError as error:
            if (code := aws.error_code(error)) in _MISSING:
                known.pop(queue, None)
                # AWS hides a queue from a caller without access, which `ifAbsent` must not turn into zero.
                return _MISSING_OR_DENIED if b"not have access" in error.answer.body else {}
            if code == "AccessDenied":
                return "AWS denies access to its queue; allow sqs:GetQueueAttributes and sqs:GetQueueUrl"
            raise FetchError(aws.describe(error)) from None
        counts = [int(answer["Attributes"][name]) for name in _COUNTS]
        return single(sum(counts)) if min(counts) >= 0 else "the server gives a negative count"

    async def disconnect(self, connection: _Session) -> None:
        connection.http.close()

    def describe(self, error: Exception) -> str | None:
        strange = isinstance(error, LookupError | TypeError | ValueError | OverflowError)
        return "the answer is not one of SQS; check the URL" if strange else None

    async def _call(self, session: _Session, action: str, **parameters: object) -> Any:
        headers = {"Content-Type": "application/x-amz-json-1.0", "X-Amz-Target": f"AmazonSQS.{action}"}
        request = Request(session.url, headers, json.dumps(parameters).encode())
        send = partial(session.http.exchange, session.credentials)
        return parse_json((await cast(Signer, self.context.signer).send(request, send)).body)
