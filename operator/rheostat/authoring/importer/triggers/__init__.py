"""Converts the triggers of a ScaledObject. Each type has a function that takes a `KedaTrigger`."""

from collections.abc import Callable, Sequence

from rheostat.authoring.importer import window
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.environment import ContainerVariables
from rheostat.authoring.importer.fields import FieldReader
from rheostat.authoring.importer.triggers import cloud_queues, cron, databases, kafka, nats, rabbitmq, web
from rheostat.authoring.importer.triggers.description import placeholders, purpose
from rheostat.authoring.importer.triggers.trigger import KedaTrigger, WakingTrigger


def _resource(trigger: KedaTrigger) -> None:
    settings = trigger.settings
    target_type = trigger.fields.text("metricType", settings.text("type", ""))
    container = settings.text("containerName", "")
    target = settings.positive("value")
    window.add_resource(trigger.draft, trigger.fields, trigger.kind, target_type, target, container)


_CONVERTERS: dict[str, Callable[[KedaTrigger], WakingTrigger | None]] = {
    "apache-kafka": kafka.convert,
    "aws-sqs-queue": cloud_queues.sqs,
    "azure-queue": cloud_queues.azure_queue,
    "cpu": _resource,
    "cron": cron.convert,
    "kafka": kafka.convert,
    "memory": _resource,
    "metrics-api": web.metrics_api,
    "nats-jetstream": nats.convert,
    "postgresql": databases.postgres,
    "prometheus": web.prometheus,
    "rabbitmq": rabbitmq.convert,
    "redis": databases.redis_list,
    "redis-streams": databases.redis_stream,
}


def convert(
    draft: ImportDraft, triggers: Sequence[FieldReader], environment: ContainerVariables, *, for_formula: bool
) -> list[WakingTrigger]:
    """Adds the triggers to the draft, and returns those that can wake a target: all but cpu and memory."""
    signals = []
    for index, fields in enumerate(triggers):
        written = draft.origin.body["spec"]["triggers"][index]
        unfilled, effect = placeholders(written), purpose(written, draft.window["maxReplicas"])
        with draft.part(fields, f"{effect}. Also {unfilled}" if unfilled else effect):
            if (kind := fields.text("type")) not in _CONVERTERS:
                raise fields.error(
                    f"the type {kind} is not converted; docs/migrating.md lists those that are"
                )
            trigger = KedaTrigger(draft, fields, kind, environment, for_formula=for_formula)
            signals.append(_CONVERTERS[kind](trigger))
            trigger.report_unused()
            if unfilled:
                draft.to_do(trigger.settings.path, unfilled)
        # This must come before `idle` is set, because a lost field makes zero unsafe.
        draft.lose_unread(fields)
    return list(filter(None, signals))
