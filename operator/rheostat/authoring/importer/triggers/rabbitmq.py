"""Converts the `rabbitmq` trigger.

KEDA reads RabbitMQ over AMQP or from its management API, and only the API has rates and unacknowledged
messages. A trigger that uses the API therefore becomes an `http` source on the same page.
"""

from dataclasses import replace
from urllib.parse import quote, unquote, urlencode

from rheostat.api.base import Json
from rheostat.authoring.importer import window
from rheostat.authoring.importer.environment import Value
from rheostat.authoring.importer.triggers import connection, web
from rheostat.authoring.importer.triggers.trigger import KedaTrigger, WakingTrigger
from rheostat.providers.builtin.rabbitmq import RabbitmqProvider

_OPERATIONS = {"sum": "{}.sum()", "max": "{}.max()", "avg": "{}.sum() / double(size(body.items))"}


def convert(trigger: KedaTrigger) -> WakingTrigger:
    settings = trigger.settings
    if (mode := settings.text("mode", "QueueLength")) not in ("QueueLength", "MessageRate"):
        raise settings.error("only QueueLength and MessageRate convert", "mode")
    unacked = settings.flag("includeUnacked")  # KEDA 1 then asks the management API at `apiHost`.
    settings.skip("host" if unacked else "apiHost")
    host = trigger.require("apiHost" if unacked else "host", variable_in_keda_1=True)
    given, address = trigger.find("protocol"), (host.known or "").lstrip()
    protocol = ((given and given.known) or "auto").strip()
    target = trigger.target(settings.first("value", "queueLength"), 20)
    activation = settings.number("activationValue", 0)
    trigger.find("tls")  # The URL's scheme decides whether TLS is used.
    auth = connection.basic(trigger, trigger.find("username"), trigger.find("password"))
    auth |= connection.certificates(trigger, secure=not address.startswith(("http:", "amqp:")))
    is_pattern, only_ready = settings.flag("useRegex"), settings.flag("excludeUnacknowledged")
    if (
        protocol == "http"
        or address.startswith("http")
        or mode != "QueueLength"
        or any((unacked, is_pattern, only_ready))
    ):
        source = {"http": _management_api(trigger, host, auth, is_pattern=is_pattern)} | web.timeout(settings)
        if (operation := settings.text("operation", "sum")) not in _OPERATIONS:
            raise settings.error(f"must be one of {', '.join(_OPERATIONS)}", "operation")
        if is_pattern:
            message = "KEDA reads a pattern that matches no queue as 0; here that is unknown"
            trigger.draft.changed(trigger.path("useRegex"), message)
        field = "messages_ready" if only_ready else "messages"
        return _measure_by_api(trigger, source, mode, field, operation * is_pattern, target, activation)
    if protocol != "amqp" and not address:
        message = (
            f"{host.origin} is taken to be an AMQP URL; if it is an HTTP one, set `protocol: http` first"
        )
        trigger.draft.changed(host.path, message)
    provider, vhost = connection.url(trigger, host), trigger.find("vhostName")
    connection.check_secret_url(trigger, host, RabbitmqProvider)
    if not _adds_nothing(vhost, host):
        provider |= trigger.text_for("rabbitmq.vhost", vhost)
    metrics = [{"queue": trigger.text("queueName")}]
    source = {"rabbitmq": connection.with_auth(provider, auth), "metrics": metrics}
    return trigger.measure(source, target, activation)


def _adds_nothing(vhost: Value | None, host: Value) -> bool:
    """Returns whether `vhostName` is missing, or names the virtual host that the URL has already."""
    return vhost is None or bool(host.known and _vhost_in(host) == (vhost.known or "").strip())


def _vhost_in(host: Value) -> str:
    return unquote(connection.split(host, host.known or "").path.removeprefix("/")) or "/"


def _management_api(trigger: KedaTrigger, host: Value, auth: Json, *, is_pattern: bool) -> Json:
    queue, vhost = trigger.text("queueName"), trigger.find("vhostName")
    listing = {
        "page": 1,
        "use_regex": "true",
        "name": queue,
        "page_size": trigger.settings.whole("pageSize", 100),
    }
    ending = f"?{urlencode(listing)}" if is_pattern else f"/{quote(queue, safe='')}"
    parts = connection.split(host, host.text) if host.text else None
    server = parts.netloc.rpartition("@")[2] if parts else ""
    if parts is None or "@" in parts.path + parts.query + parts.fragment or (vhost and vhost.text is None):
        connection.note_secret_hosts(trigger, host)
        name = quote(vhost.text, safe="") if vhost and vhost.text else "VHOST"
        content = (
            f"the value of {host.origin}, with /api/queues/{name}{ending} in place of its path's last step"
        )
        content += "" if name != "VHOST" else ". VHOST is the virtual host, or %2F for the default one"
        return connection.with_auth({"urlFrom": trigger.new_secret(host.path, "url", content)}, auth)
    if "@" in parts.netloc and "basic" not in auth:
        keys = {
            part: trigger.new_secret(host.path, part, f"the {part} from {host.origin}")
            for part in ("username", "password")
        }
        auth = {"basic": keys} | auth
    connection.note_short_host(trigger, host, parts.hostname or "")
    # The API may be served below a prefix, so only the last step of the path is the virtual host.
    prefix, _, last = parts.path.rpartition("/")
    name = quote(vhost.text if vhost and vhost.text else unquote(last) or "/", safe="")
    root = f"{parts.scheme}://{server}{prefix.rstrip('/')}"
    return connection.with_auth({"url": f"{root}/api/queues/{name}{ending}"}, auth)


def _measure_by_api(
    trigger: KedaTrigger,
    source: Json,
    mode: str,
    field: str,
    operation: str,
    target: float,
    activation: float,
) -> WakingTrigger:
    """`field` counts a queue's messages. `operation` is empty unless a pattern selects several queues."""
    count = _of_queues(f"{{0}}.{field}", operation)
    if mode == "QueueLength":
        return trigger.measure(source | {"metrics": [{"value": count}]}, target, activation)
    # A queue has no statistics until something is published, but it always has `messages`.
    rate = "{0}.messages >= 0.0 ? {0}.?message_stats.?publish_details.?rate.orValue(0.0) : 0.0"
    waiting = trigger.draft.identifier(f"{trigger.name}-messages")
    metrics = [{"value": _of_queues(rate, operation)}, {"name": waiting, "value": count}]
    signal = trigger.measure(source | {"metrics": metrics}, target, activation)
    # KEDA stays active while messages wait, even if none is being published.
    return replace(signal, inactive=f"{signal.inactive} && metrics.{waiting} <= {window.double(activation)}")


def _of_queues(template: str, operation: str) -> str:
    """Returns CEL for a number of one queue, or of all that match. `{0}` in the template is a queue."""
    if not operation:
        return template.format("body")
    total = _OPERATIONS[operation].format(f"body.items.map(queue, double({template.format('queue')}))")
    return f"body.page_count == 1.0 ? dyn({total}) : null"  # A sum over one page of several is too low.
