"""Converts KEDA's ScaledObjects, with their triggers and the credentials in their TriggerAuthentications."""

import itertools
import json
import re
from collections.abc import Callable
from datetime import datetime, timedelta

from cronsim import CronSim, CronSimError

from rheostat.api.base import Json
from rheostat.api.units import format_duration
from rheostat.authoring.importer import hpa
from rheostat.authoring.importer.draft import Draft, FieldReader, Unconvertible

_HPA_PERIOD = 15
_PAUSE = "autoscaling.keda.sh/paused"

Inactive = str | None
"""This CEL is true while a trigger is inactive. It is None if the trigger cannot wake a target from zero."""

_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_ORIGIN = datetime(2024, 1, 1)
_OPENINGS = 1500
"""For a daily schedule, this many openings cover every length of month and a leap year."""


def convert(draft: Draft) -> None:
    spec = draft.spec()
    reference, advanced = spec.child("scaleTargetRef"), spec.child("advanced")
    reference.take("envSourceContainerName")  # The settings that use it are reported separately.
    hpa.set_target(draft, reference)
    if "scalingModifiers" in advanced:
        message = "it replaces the triggers' targets; write its formula as a rule"
        raise advanced.error(message, "scalingModifiers")
    least = spec.whole("minReplicaCount", 0)
    draft.window |= {"minReplicas": max(least, 1), "maxReplicas": spec.whole("maxReplicaCount", 100)}
    inactive = []
    for trigger in spec.children("triggers"):
        with draft.part(trigger):
            inactive.append(_add_trigger(draft, trigger))
        draft.lose_unread(trigger)  # This must come first, because a lost field makes zero unsafe.
    interval = _set_interval(draft, spec)
    _set_idle(draft, spec, least, inactive)
    _set_fallback(draft, spec, interval)
    autoscaler = advanced.child("horizontalPodAutoscalerConfig")
    autoscaler.take("name")  # There is no HPA to name.
    hpa.set_behavior(draft, autoscaler)
    _note_pauses(draft)
    draft.finish()


def refuse_job(draft: Draft) -> None:
    raise Unconvertible(("kind",), "Rheostat scales what has /scale, and starts no Jobs")


def _add_trigger(draft: Draft, trigger: FieldReader) -> Inactive:
    kind = trigger.text("type")
    if kind not in _TRIGGERS:
        message = f"there is no {kind} provider; the triggers that convert are {', '.join(_TRIGGERS)}"
        raise trigger.error(message)
    trigger.take("useCachedMetrics")  # A source always fetches only once in each interval.
    return _TRIGGERS[kind](draft, trigger, trigger.child("metadata"))


def _resource(draft: Draft, trigger: FieldReader, settings: FieldReader, resource: str) -> Inactive:
    if settings.take("containerName"):
        raise settings.error("usage is measured per pod, not per container", "containerName")
    trigger.take("name")
    target_type = trigger.text("metricType", settings.text("type", ""))
    hpa.add_resource(draft, trigger, resource, target_type, settings.positive("value"))
    return None


def _cron(draft: Draft, trigger: FieldReader, settings: FieldReader) -> Inactive:
    rule = {"schedule": _schedule(draft, settings), "replicas": settings.whole("desiredReplicas")}
    draft.rules.append({"name": draft.identifier(trigger.text("name", "cron"))} | rule)
    return "true"  # An open schedule keeps the target awake by itself.


def _prometheus(draft: Draft, trigger: FieldReader, settings: FieldReader) -> Inactive:
    settings.take("metricName")  # KEDA ignores it too.
    if settings.text("ignoreNullValues", "true").lower() != "false":
        draft.changed(
            settings.path,
            "KEDA reads an empty answer as 0; here it holds the count, unless you add ifAbsent: 0",
        )
    draft.changed(settings.path, "KEDA refuses an answer of several series; here they are summed")
    provider = {"url": settings.text("serverAddress")} | _credentials(draft, trigger, settings, "authModes")
    source = {"prometheus": provider, "metrics": [{"query": settings.text("query")}]}
    return _measured(
        draft, trigger, source, settings.positive("threshold"), settings.number("activationThreshold", 0)
    )


def _metrics_api(draft: Draft, trigger: FieldReader, settings: FieldReader) -> Inactive:
    if settings.text("format", "json") != "json":
        raise settings.error("the http provider reads only JSON", "format")
    draft.changed(
        settings.path,
        'KEDA also takes a quantity such as "10Mi" from the answer; here it must be a plain number',
    )
    provider = {"url": settings.text("url")} | _credentials(draft, trigger, settings, "authMode")
    source = {"http": provider, "metrics": [{"value": _value_at(settings)}]}
    return _measured(
        draft, trigger, source, settings.positive("targetValue"), settings.number("activationTargetValue", 0)
    )


_TRIGGERS: dict[str, Callable[[Draft, FieldReader, FieldReader], Inactive]] = {
    "prometheus": _prometheus,
    "cron": _cron,
    "cpu": lambda draft, trigger, settings: _resource(draft, trigger, settings, "cpu"),
    "memory": lambda draft, trigger, settings: _resource(draft, trigger, settings, "memory"),
    "metrics-api": _metrics_api,
}


def _measured(draft: Draft, trigger: FieldReader, source: Json, target: float, activation: float) -> Inactive:
    target_type = trigger.text("metricType", "AverageValue")
    if target_type not in ("AverageValue", "Value"):
        raise trigger.error("must be AverageValue or Value", "metricType")
    name = draft.identifier(trigger.text("name", next(iter(source))))
    source["metrics"] = [{"name": name} | source["metrics"][0]]
    draft.sources[name.lower()] = source
    hpa.add_rule(draft, name, target_type, target)
    return f"metrics.{name} <= {hpa.double(activation)}"


def _value_at(settings: FieldReader) -> str:
    """Converts a GJSON path of keys and indexes to CEL. A final `#` means the length of a list."""
    location = settings.text("valueLocation")
    steps = re.findall(r"(?:\\.|[^.\\])+", location)
    counted = steps[-1:] == ["#"]
    value = "body"
    for step in steps[:-1] if counted else steps:
        if re.search(r"[#*?|@!\[{(]", re.sub(r"\\.", "", step)):
            message = "only a path of keys and indexes converts; write the rest in CEL"
            raise settings.error(message, "valueLocation")
        key = re.sub(r"\\(.)", r"\1", step)
        value += (
            f"[{int(key)}]" if re.fullmatch("[0-9]{1,9}", key) else f"[{json.dumps(key, ensure_ascii=False)}]"
        )
    return f"size({value})" if counted else f"double({value})"


def _set_interval(draft: Draft, spec: FieldReader) -> int:
    """Gives the sources the shorter of KEDA's two intervals, and returns it.

    KEDA polls at `pollingInterval` to wake and to sleep, and its HPA reads the metrics every 15 seconds.
    """
    polling = spec.whole("pollingInterval", 30)
    interval = min(polling, _HPA_PERIOD) or 1
    for source in draft.sources.values():
        if "resources" not in source:
            source["interval"] = f"{interval}s"
            draft.changed(
                (*spec.path, "pollingInterval"), f"one interval, {interval}s, serves both waking and scaling"
            )
    return interval


def _set_idle(draft: Draft, spec: FieldReader, least: int, inactive: list[Inactive]) -> None:
    cooldown, idles = spec.whole("cooldownPeriod", 300), "idleReplicaCount" in spec
    if idles and spec.whole("idleReplicaCount"):
        draft.lost((*spec.path, "idleReplicaCount"), "an idle target goes to 0 or stays as its rules ask")
        idles = False
    conditions = [condition for condition in inactive if condition]
    if not (idles or least == 0) or not conditions:
        return
    if any(note.field.startswith("spec.triggers") and not note.warning for note in draft.notes):
        draft.lost(
            (*spec.path, "minReplicaCount"),
            "with part of a trigger left out, zero is not safe; add idle once that is mended",
        )
        return
    when = " && ".join(condition for condition in conditions if condition != "true") or "true"
    draft.window["idle"] = {"when": when, "for": f"{cooldown}s"}
    path = (*spec.path, "cooldownPeriod")
    draft.changed(
        path, "the cooldown must be observed in full, so it starts again after a failed fetch or a restart"
    )
    draft.changed(path, "the target wakes to what the rules ask, not first to the minimum")
    if "true" in conditions:
        draft.changed(path, "an idle target sleeps as soon as a schedule closes, with no cooldown")


def _set_fallback(draft: Draft, spec: FieldReader, interval: int) -> None:
    if "fallback" not in spec:
        return
    fallback = spec.child("fallback")
    failures, replicas = fallback.whole("failureThreshold"), fallback.whole("replicas")
    fallback.take("behavior")
    draft.changed(
        fallback.path, "whatever its behavior was, a fallback only raises the count, and never lowers it"
    )
    if replicas:
        draft.window["fallback"] = {"after": f"{failures * interval}s", "replicas": replicas}


def _note_pauses(draft: Draft) -> None:
    match draft.origin.body:
        case {"metadata": {"annotations": dict(annotations)}}:
            for name, value in annotations.items():
                if name == _PAUSE:
                    draft.window["suspend"] = str(value).lower() != "false"
                elif name.startswith(_PAUSE):
                    draft.lost(
                        ("metadata", "annotations", name),
                        "set spec.suspend, or a behavior's selectPolicy to Disabled",
                    )


def _schedule(draft: Draft, settings: FieldReader) -> Json:
    """Converts a pair of cron expressions, one that opens and one that closes, to a schedule."""
    start, end, zone = settings.text("start"), settings.text("end"), settings.text("timezone")
    if len(start.split()) != 5 or len(end.split()) != 5:
        raise settings.error("start and end must be cron expressions of five fields")
    try:
        openings = list(itertools.islice(CronSim(start, _ORIGIN), _OPENINGS))
        lengths = {next(CronSim(end, opening)) - opening for opening in openings}
    except (CronSimError, StopIteration, ValueError) as error:
        raise settings.error(f"start or end names no time: {error}") from None
    if len(lengths) != 1:
        message = "the time from start to end is not always the same; write a schedule for each length"
        raise settings.error(message)
    length, first = lengths.pop(), openings[0]
    weekly = start.split()[2:4] == ["*", "*"] and len({opening.time() for opening in openings}) == 1
    if weekly and length < timedelta(days=1):
        days = [_DAYS[day] for day in sorted({opening.weekday() for opening in openings})]
        times = {"from": f"{first:%H:%M}", "to": f"{first + length:%H:%M}", "timeZone": zone}
        return ({"days": days} if len(days) < len(_DAYS) else {}) | times
    draft.changed(
        settings.path, "it stays open for a duration, so across a change of the clocks it closes an hour off"
    )
    return {"cron": start, "duration": format_duration(length.total_seconds()), "timeZone": zone}


def _credentials(draft: Draft, trigger: FieldReader, settings: FieldReader, modes_field: str) -> Json:
    """Returns `{"auth": ...}` for a provider's settings, or an empty dict if the trigger needs none."""
    modes = {mode.strip().lower() for mode in settings.text(modes_field, "").split(",")} - {""}
    pairs = (
        header.partition("=") for header in settings.text("customHeaders", "").split(",") if header.strip()
    )
    auth: Json = {"headers": [{"name": name.strip(), "value": value.strip()} for name, _, value in pairs]}
    if settings.text("unsafeSsl", "false").lower() == "true":
        draft.lost((*settings.path, "unsafeSsl"), "certificates are always checked; give auth.ca")
    if "authenticationRef" in trigger:
        reference = trigger.child("authenticationRef")
        with draft.part(reference):
            _add_secrets(auth, modes, settings, _secrets(draft, reference), reference)
            draft.changed(
                reference.path, 'a Secret is read only if it has the label rheostat.dev/use: "true"'
            )
    elif modes:
        draft.lost(
            (*settings.path, modes_field), "credentials come only from Secrets; add auth to the MetricSource"
        )
    auth = {name: value for name, value in auth.items() if value}
    return {"auth": auth} if auth else {}


def _secrets(draft: Draft, reference: FieldReader) -> dict[str, Json]:
    """Returns the Secret keys that a TriggerAuthentication refers to, by the name of their parameter."""
    kind, name = reference.text("kind", "TriggerAuthentication"), reference.text("name")
    if kind != "TriggerAuthentication":
        message = "a source reads Secrets of its own namespace only; copy them there and add auth"
        raise reference.error(message)
    if (found := draft.other(kind, name)) is None:
        raise reference.error(f"import the manifest of TriggerAuthentication {name} too")
    try:
        spec = FieldReader(found.body.get("spec"), ("spec",))
        entries = spec.children("secretTargetRef")
        secrets = {
            entry.text("parameter"): {"name": entry.text("name"), "key": entry.text("key")}
            for entry in entries
        }
    except Unconvertible:
        raise reference.error(f"TriggerAuthentication {name} has a malformed secretTargetRef") from None
    if other := next(spec.unread(), None):
        message = f"TriggerAuthentication {name} uses {other[-1]}, and only secretTargetRef converts"
        raise reference.error(message)
    return secrets


def _add_secrets(
    auth: Json, modes: set[str], settings: FieldReader, secrets: dict[str, Json], reference: FieldReader
) -> None:
    def secret(*names: str) -> Json:
        for name in names:
            if name in secrets:
                return secrets.pop(name)
        raise reference.error(f"its TriggerAuthentication gives no {names[0]} from a Secret")

    if "ca" in secrets:
        auth["ca"] = secret("ca")
    for mode in sorted(modes):
        if mode == "bearer":
            auth["bearerToken"] = secret("bearerToken", "token")
        elif mode == "basic":
            auth["basic"] = {"username": secret("username"), "password": secret("password")}
        elif mode == "apikey" and settings.text("method", "header") == "header":
            auth["headers"].append(
                {"name": settings.text("keyParamName", "X-API-KEY"), "valueFrom": secret("apiKey")}
            )
        elif mode == "tls":
            certificate, key = secret("cert"), secret("key")
            if (certificate["key"], key["key"], key["name"]) != ("tls.crt", "tls.key", certificate["name"]):
                raise reference.error("a client certificate must be tls.crt and tls.key of one Secret")
            auth["clientCertificate"] = {"name": key["name"]}
        else:
            raise reference.error(f"this use of the mode {mode} has no equal; set auth.headers")
    if secrets:
        raise reference.error(f"the parameter {next(iter(secrets))} has no equal")
