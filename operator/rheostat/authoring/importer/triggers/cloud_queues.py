"""Converts the triggers `aws-sqs-queue` and `azure-queue`."""

from rheostat.api.base import Json
from rheostat.authoring.importer.triggers import connection
from rheostat.authoring.importer.triggers.trigger import KedaTrigger, WakingTrigger


def sqs(trigger: KedaTrigger) -> WakingTrigger:
    provider: Json = {"region": trigger.text("awsRegion")}
    if endpoint := trigger.find("awsEndpoint"):
        provider |= connection.url(trigger, endpoint)
    provider["auth"] = {"aws": connection.aws(trigger)}
    if not trigger.settings.flag("scaleOnInFlight", default=True):
        trigger.draft.changed(trigger.path("scaleOnInFlight"), "messages in flight count too")
    trigger.refuse_if_set("scaleOnDelayed")
    return _measure(trigger, {"sqs": provider}, trigger.text("queueURL"))


def azure_queue(trigger: KedaTrigger) -> WakingTrigger:
    settings = trigger.settings
    if trigger.authentication.identity or settings.flag("useAAdPodIdentity"):
        raise trigger.fields.error("an Azure identity cannot be used; give the trigger a connection string")
    # A connection string names the account and its cloud.
    settings.skip("accountName", "cloud", "endpointSuffix")
    value = trigger.find("connection", variable_in_keda_1=True, auth_first=True)
    if value is None and not trigger.is_keda_1:
        raise trigger.missing("connectionFromEnv")
    value = value or trigger.variable("connection", "AzureWebJobsStorage")
    if settings.text("queueLengthStrategy", "all").lower() != "all":
        trigger.draft.changed(trigger.path("queueLengthStrategy"), "invisible messages count too")
    provider = {"urlFrom": trigger.secret(value, "connection")}
    return _measure(trigger, {"azureQueue": provider}, trigger.text("queueName"))


def _measure(trigger: KedaTrigger, source: Json, queue: str) -> WakingTrigger:
    activation = trigger.settings.number("activationQueueLength", 0)
    return trigger.measure(
        source | {"metrics": [{"queue": queue}]}, trigger.target("queueLength", 5), activation
    )
