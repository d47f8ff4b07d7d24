"""Converts the triggers `kafka` and `apache-kafka`."""

from rheostat.api.base import Json
from rheostat.authoring.importer import window
from rheostat.authoring.importer.fields import Unconvertible
from rheostat.authoring.importer.triggers import connection
from rheostat.authoring.importer.triggers.trigger import KedaTrigger, WakingTrigger

_MECHANISMS = {
    "none": "",
    "plaintext": "PLAIN",
    "scram_sha256": "SCRAM-SHA-256",
    "scram_sha512": "SCRAM-SHA-512",
}
_OLD_MODES = {"sasl_ssl": "scram_sha512", "sasl_ssl_plain": "plaintext"}
"""In KEDA 1, these values of `authMode` turn TLS on too. The others are a mechanism after `sasl_`."""


def convert(trigger: KedaTrigger) -> WakingTrigger:
    settings = trigger.settings
    settings.skip("version", "fullMetadata")  # These only tune KEDA's client.
    trigger.refuse_if_set(
        "excludePersistentLag", "limitToPartitionsWithLag", "ensureEvenDistributionOfPartitions"
    )
    topic = trigger.text("topic", default="").strip()
    if not topic or "," in topic:
        raise settings.error("a metric measures one topic; give each topic a trigger of its own", "topic")
    metric = {"topic": topic, "group": trigger.text("consumerGroup")}
    metric["offsetReset"] = settings.text("offsetResetPolicy", "latest")
    if settings.flag("scaleToZeroOnInvalidOffset"):
        message = "a partition without a committed offset may keep the target awake"
        trigger.draft.changed(trigger.path("scaleToZeroOnInvalidOffset"), message)
    source: Json = {"kafka": _servers(trigger) | _sign_in(trigger), "metrics": [metric]}
    target, activation = trigger.target("lagThreshold", 10), settings.number("activationLagThreshold", 0)
    if settings.flag("allowIdleConsumers"):
        return trigger.measure(source, target, activation)
    # KEDA asks for no more consumers than there are partitions. Their number is the sum over the average.
    name = trigger.draft.identifier(f"{trigger.name}-per-partition")
    source["metrics"].append({"name": name} | metric | {"reduce": "avg"})
    total, average, most = f"metrics.{trigger.name}", f"metrics.{name}", window.double(target)
    capped = f"({average} > {most} ? math.round({total} / {average}) * {most} : {total})"
    return trigger.measure(source, target, activation, capped)


def _servers(trigger: KedaTrigger) -> Json:
    value = trigger.require("bootstrapServers", "brokerList", "brokers")
    if value.text is None or not connection.is_public(value.text):
        connection.note_secret_hosts(trigger, value)
        return {"bootstrapServersFrom": trigger.secret(value, "servers")}
    servers = [server.strip().rpartition("://")[2] for server in value.text.split(",") if server.strip()]
    for host in dict.fromkeys(server.partition(":")[0] for server in servers):
        connection.note_short_host(trigger, value, host)
    return {"bootstrapServers": servers}


def _sign_in(trigger: KedaTrigger) -> Json:
    given = trigger.find("sasl", "authMode")
    username = trigger.find("username")
    password = trigger.find("password")
    mode = (given.known or "").strip() if given else "none"
    if given and given.known is None:
        # SCRAM does not reveal the password to a server that wants something else.
        mode = "scram_sha512" if password else "none"
        message = f"the mechanism is in {given.origin}; import that Secret too, or check kafka.mechanism"
        trigger.draft.lost(given.path, message)
    if mode in _OLD_MODES:
        auth = {"tls": True} | connection.certificates(trigger, secure=True)
    else:
        auth = connection.tls(trigger, "tls")
    mechanism = _MECHANISMS.get(_OLD_MODES.get(mode, mode.removeprefix("sasl_")) or "none")
    if given and mechanism is None:
        raise Unconvertible(given.path, f"{given.origin} must be one of {', '.join(_MECHANISMS)}")
    if not mechanism:
        return connection.with_auth({}, auth)
    if username is None or password is None:
        raise trigger.fields.error("SASL needs the parameters username and password")
    provider = {"mechanism": mechanism} | ({"username": username.text} if username.text else {})
    return provider | {
        "auth": connection.basic(trigger, None if username.text else username, password) | auth
    }
