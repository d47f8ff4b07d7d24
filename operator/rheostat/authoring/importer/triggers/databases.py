"""Converts the triggers that measure a database: `redis`, `redis-streams` and `postgresql`."""

import re
from urllib.parse import quote

from rheostat.api.base import Json
from rheostat.authoring.importer.environment import Value
from rheostat.authoring.importer.fields import Unconvertible
from rheostat.authoring.importer.triggers import connection
from rheostat.authoring.importer.triggers.trigger import KedaTrigger, WakingTrigger
from rheostat.providers.builtin.postgres import PostgresProvider
from rheostat.providers.builtin.redis import RedisProvider

_IGNORED_SETTINGS = re.compile(
    r"[?&](password|user|dbname|host|port)=|\b(options|search_path|role|timezone|sslrootcert|sslcert)\s*=",
    re.IGNORECASE,
)
"""The provider skips these parts of a connection string, though they change a query or the sign-in."""
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


def redis_list(trigger: KedaTrigger) -> WakingTrigger:
    source = {"redis": _redis(trigger), "metrics": [{"list": trigger.text("listName")}]}
    activation = trigger.settings.number("activationListLength", 0)
    return trigger.measure(source, trigger.target("listLength", 5), activation)


def redis_stream(trigger: KedaTrigger) -> WakingTrigger:
    settings, draft = trigger.settings, trigger.draft
    metric, target = {"stream": trigger.text("stream")}, "streamLength"
    if group := trigger.text("consumerGroup", default=""):
        metric["group"], target = group, "lagCount" if "lagCount" in settings else "pendingEntriesCount"
        counted = "unread" if target == "lagCount" else "pending"
        message = f"KEDA counts only the group's {counted} entries; here the unread and the pending are added"
        draft.changed(trigger.path(target), message)
    draft.changed_in_general(
        trigger.path("stream"),
        "a Redis stream or group that does not exist is unknown, so it holds the count and wakes nothing",
    )
    amount = trigger.target(target, 5)
    settings.skip("streamLength", "lagCount", "pendingEntriesCount")  # KEDA uses only one of them.
    source = {"redis": _redis(trigger), "metrics": [metric]}
    return trigger.measure(source, amount, settings.number("activationLagCount", 0))


def _redis(trigger: KedaTrigger) -> Json:
    address = trigger.find("address", "addresses", variable_in_keda_1=True)
    host = trigger.find("host", "hosts", variable_in_keda_1=True)
    port = trigger.find("port", "ports", variable_in_keda_1=True)
    if address:
        provider = connection.url(trigger, address, "redis")
        connection.check_secret_url(trigger, address, RedisProvider)
    elif host is None:
        raise trigger.missing("address")
    elif host.text is not None and (port is None or port.text is not None):
        provider = connection.url(
            trigger, Value(host.path, host.origin, connection.host_and_port(host, port)), "redis"
        )
    elif port is None or (port.known or "").strip() == "6379":
        provider = connection.url(trigger, host, "redis")
    else:
        content = f"HOST:PORT, from {host.origin} and {port.origin}"
        provider = {"urlFrom": trigger.new_secret(host.path, "url", content)}
    if database := trigger.settings.whole("databaseIndex", 0):
        provider["database"] = database
    username, password = trigger.find("username"), trigger.find("password", variable_in_keda_1=True)
    if username and username.text and "url" in provider:
        provider["url"] = provider["url"].replace("://", f"://{quote(username.text, safe='')}@", 1)
        username = None
    auth = connection.basic(trigger, username, password) | connection.tls(trigger, "enableTLS", "tls")
    return connection.with_auth(provider, auth)


def postgres(trigger: KedaTrigger) -> WakingTrigger:
    whole = trigger.find("connection", variable_in_keda_1=True, auth_first=True)
    parts = {
        name: value
        for name in ("host", "port", "userName", "dbName", "sslmode", "password")
        if (value := trigger.find(name, variable_in_keda_1=name == "password", auth_first=True))
    }
    if whole is None:
        provider = _postgres_from_parts(trigger, parts)
    elif whole.text is not None and "://" not in whole.text:
        connection.note_secret_hosts(trigger, whole)
        provider = {"urlFrom": trigger.secret(whole, "url")}  # Only a Secret may hold `host=... user=...`.
    else:
        provider = connection.url(trigger, whole)
    if whole:
        connection.check_secret_url(trigger, whole, PostgresProvider)
        if _IGNORED_SETTINGS.search(whole.known or ""):
            trigger.draft.changed(
                whole.path,
                f"of the further parameters in {whole.origin}, only sslmode is used; name a table's schema "
                "in the query, and give credentials and certificates in auth",
            )
    trigger.draft.changed_in_general(trigger.path("query"), "a PostgreSQL query runs read-only")
    if "urlFrom" in provider or re.search("sslmode=(require|verify-ca)", provider["url"]):
        trigger.draft.changed_in_general(
            trigger.settings.path,
            "with sslmode require or verify-ca, PostgreSQL's certificate and its name are checked; give "
            "auth.ca if a private authority signed it",
        )
    source = {"postgres": provider, "metrics": [{"query": trigger.text("query")}]}
    activation = trigger.settings.number("activationTargetQueryValue", 0)
    return trigger.measure(source, trigger.target("targetQueryValue"), activation)


def _postgres_from_parts(trigger: KedaTrigger, parts: dict[str, Value]) -> Json:
    if (host := parts.get("host")) is None:
        raise trigger.missing("connection")
    password, user = parts.pop("password", None), parts.get("userName")
    if secret_user := user if password and user and user.text is None else None:
        del parts["userName"]
    texts = {name: value.text for name, value in parts.items() if value.text is not None}
    if len(texts) < len(parts):
        origins = ", ".join(f"{name} from {value.origin}" for name, value in parts.items())
        content = f"postgresql://userName@host:port/dbName?sslmode=sslmode, with {origins}"
        provider: Json = {"urlFrom": trigger.new_secret(host.path, "url", content)}
    else:
        if texts.get("sslmode", "disable") not in _SSL_MODES:
            raise Unconvertible(parts["sslmode"].path, f"sslmode must be one of {', '.join(_SSL_MODES)}")
        text = "postgresql://" + (f"{quote(texts['userName'], safe='')}@" if "userName" in texts else "")
        text += (
            f"{connection.host_and_port(host, parts.get('port'))}/{quote(texts.get('dbName', ''), safe='')}"
        )
        provider = {"url": text + (f"?sslmode={texts['sslmode']}" if "sslmode" in texts else "")}
        connection.note_short_host(trigger, host, texts["host"])
    return connection.with_auth(provider, connection.basic(trigger, secret_user, password))
