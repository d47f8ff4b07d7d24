"""Converts the HTTPScaledObjects of KEDA's HTTP add-on. A DispatchPolicy takes the interceptor's place."""

from rheostat.api.base import Json
from rheostat.authoring.importer import window
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.fields import FieldReader, dig


def convert(draft: ImportDraft) -> None:
    spec = draft.spec()
    reference, replicas = spec.child("scaleTargetRef"), spec.child("replicas")
    window.set_target(draft, reference, reference.first("name", "deployment"))
    least = replicas.whole("min", 0)
    draft.window |= {"minReplicas": max(least, 1), "maxReplicas": replicas.whole("max", 100)}
    requests = _backends(draft, reference) | {"wake": draft.window_name}
    router = draft.add_dispatch_policy(
        f"{draft.origin.key.name}-router", {"dryRun": True, "requests": requests}
    )
    draft.add_source(spec.path, "router", {"router": {"dispatchPolicy": router}})
    _add_rule(draft, spec)
    cooldown = spec.whole("scaledownPeriod", 300)
    if not least:
        quiet = "metrics.arrivals == 0.0 && metrics.waiting + metrics.inFlight == 0.0"
        draft.window["idle"] = {"when": quiet, "for": f"{cooldown}s"}
    if spec.whole("initialCooldownPeriod", 0):
        draft.changed((*spec.path, "initialCooldownPeriod"), "a new policy waits only for its usual cooldown")
    window.set_behavior(draft, FieldReader({"scaleUp": {}}, spec.path))
    spec.skip("host", "hosts")
    for name in ("pathPrefixes", "headers"):
        if spec.take(name):
            draft.to_do(
                (*spec.path, name), "match these in your ingress, since the router takes every request"
            )
    draft.to_do(
        spec.path,
        f"end the dry run of the DispatchPolicy {router} too, and then send the traffic to port 80 of the "
        "Service of that name in place of the interceptor. Until then the policy sees no requests",
    )
    draft.finish()


def _backends(draft: ImportDraft, reference: FieldReader) -> Json:
    """Returns the pods and the port behind the Service, to which the router connects directly."""
    name = reference.text("service")
    asked = reference.whole("port") if "port" in reference else reference.text("portName")
    service = found.body if (found := draft.other("Service", name)) else {}
    selector, ports = dig(service, "spec", "selector"), dig(service, "spec", "ports")
    for port in ports if selector and isinstance(ports, list) else ():
        if asked in (dig(port, "port"), dig(port, "name")):
            return {"selector": {"matchLabels": selector}, "port": port.get("targetPort", port.get("port"))}
    draft.changed(
        reference.path, f"the pods' port {asked} is a guess; check it, or import the Service {name} too"
    )
    return {"selector": window.pod_selector(draft), "port": asked}


def _add_rule(draft: ImportDraft, spec: FieldReader) -> None:
    metric, pending = spec.child("scalingMetric"), spec.positive("targetPendingRequests", 100)
    if "requestRate" in metric:
        rate = metric.child("requestRate")
        rate.skip("granularity")  # The router is read every second.
        window.add_rule(draft, "rate", "metrics.arrivals", "AverageValue", rate.positive("targetValue", 100))
        draft.rules[-1]["window"] = rate.text("window", "1m")
    else:
        target = metric.child("concurrency").positive("targetValue", pending)
        window.add_rule(draft, "concurrency", "(metrics.waiting + metrics.inFlight)", "AverageValue", target)
