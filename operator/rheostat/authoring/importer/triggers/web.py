"""Converts the triggers that fetch over HTTP: `prometheus` and `metrics-api`."""

import json
import re
from urllib.parse import parse_qsl, urlencode

from rheostat.api.base import Json
from rheostat.authoring.importer.fields import FieldReader
from rheostat.authoring.importer.triggers import connection
from rheostat.authoring.importer.triggers.trigger import KedaTrigger, WakingTrigger

_SECRET_HEADER = re.compile(
    "auth|token|key|secret|pass|pwd|cookie|credential|jwt|session|signature", re.IGNORECASE
)
_SECRET_VALUE = re.compile(r"(bearer|basic|token)\s", re.IGNORECASE)
_PROMQL_GAPS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`)|(?:\s|#.*)+""")


def prometheus(trigger: KedaTrigger) -> WakingTrigger:
    settings = trigger.settings
    query = settings.text("query")
    if settings.flag("ignoreNullValues", default=True):
        trigger.draft.changed(
            trigger.path("query"),
            "KEDA reads an empty answer as 0, and NaN too; here they hold the count. If they mean that there "
            f"is no traffic, this query keeps KEDA's meaning:\n{_zero_for_nothing(query)}",
        )
    trigger.draft.changed_in_general(
        settings.path, "KEDA refuses an answer of several series; here they are summed"
    )
    parameters = _pairs(settings, "queryParameters")
    parameters += [("namespace", settings.text("namespace"))] if "namespace" in settings else []
    provider = _provider(trigger, "serverAddress", "authModes", parameters)
    source = {"prometheus": provider, "metrics": [{"query": query}]} | timeout(settings)
    return trigger.measure(source, trigger.target("threshold"), settings.number("activationThreshold", 0))


def metrics_api(trigger: KedaTrigger) -> WakingTrigger:
    settings = trigger.settings
    if (form := settings.text("format", "json")) not in ("json", "prometheus"):
        raise settings.error("the http provider reads only JSON and metrics pages", "format")
    if form == "json":
        metric = {"value": _value_at(settings)}
    else:
        metric = {"series": settings.text("valueLocation")}
        trigger.draft.changed_in_general(
            settings.path, "KEDA takes the first series of a page that matches; here they are summed"
        )
    trigger.refuse_if_set("aggregateFromKubeServiceEndpoints")
    source = {"http": _provider(trigger, "url", "authMode", []), "metrics": [metric]} | timeout(settings)
    return trigger.measure(source, trigger.target("targetValue"), settings.number("activationTargetValue", 0))


def timeout(settings: FieldReader) -> Json:
    """Returns a source's `timeout`. KEDA takes a duration, or a number of milliseconds."""
    text = settings.text("timeout", "")
    return {"timeout": f"{text}ms" if text.isdecimal() else text} if text else {}


def _zero_for_nothing(query: str) -> str:
    """Returns a query on one line that gives 0 in place of nothing, NaN and infinity, as KEDA does."""
    line = _PROMQL_GAPS.sub(lambda found: found[1] or " ", query[:4096]).strip()
    return f"({line}) > -Inf < Inf or on() vector(0)"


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
    if counted:
        return f"size({value})"
    return f"type({value}) == string ? quantity({value}).asApproximateFloat() : double({value})"


def _pairs(settings: FieldReader, name: str) -> list[tuple[str, str]]:
    """Reads a setting of the form `a=1,b=2`."""
    parts = (part.partition("=") for part in settings.text(name, "").split(",") if part.strip())
    return [(key.strip(), value.strip()) for key, _, value in parts]


def _provider(
    trigger: KedaTrigger, url_field: str, modes_field: str, parameters: list[tuple[str, str]]
) -> Json:
    address = trigger.require(url_field)
    modes = trigger.find(modes_field)
    if modes and modes.known is None:
        raise trigger.settings.error(f"is in {modes.origin}; import that Secret too", modes_field)
    chosen = {mode.strip().lower() for mode in ((modes and modes.known) or "").split(",")} - {"", "tls"}
    if trigger.lacks_authentication:
        chosen.clear()  # That is reported already, and the rest of the source is still of use.
    query = urlencode(parameters)
    addition = "the trigger's query parameters" if query else ""
    if "apikey" in chosen and trigger.settings.text("method", "header") == "query":
        chosen.remove("apikey")
        name = trigger.settings.text("keyParamName", "api_key")
        addition = f"the query parameter {name} set to {trigger.require('apiKey').origin}"
    if addition and not (query and address.text and connection.is_public(f"{address.text}?{query}")):
        content = f"the value of {address.origin}, with {addition}"
        provider: Json = {"urlFrom": trigger.new_secret(address.path, "url", content)}
    else:
        provider = connection.url(trigger, address)
        if query:
            parts = connection.split(address, provider["url"])
            provider["url"] = parts._replace(query="&".join(filter(None, (parts.query, query)))).geturl()
    secure = not (address.known or "").lstrip().startswith("http:")
    return connection.with_auth(
        provider, _auth(trigger, chosen) | connection.certificates(trigger, secure=secure)
    )


def _auth(trigger: KedaTrigger, modes: set[str]) -> Json:
    auth: Json = {}
    headers = _headers(trigger)
    for mode in sorted(modes):
        if mode == "bearer":
            auth["bearerToken"] = trigger.secret(trigger.require("bearerToken", "token"), "token")
        elif mode == "basic":
            auth |= connection.basic(trigger, trigger.require("username"), trigger.require("password"))
        elif mode == "apikey":
            key = trigger.secret(trigger.require("apiKey"), "key")
            headers.append({"name": trigger.settings.text("keyParamName", "X-API-KEY"), "valueFrom": key})
        elif mode == "custom":
            value = trigger.secret(trigger.require("customAuthValue"), "header")
            headers.append({"name": trigger.text("customAuthHeader"), "valueFrom": value})
        elif mode == "oauth":
            auth["oauth2"] = _oauth2(trigger)
        else:
            raise trigger.settings.error("one of its modes of authentication has no equal; set auth")
    if region := trigger.text("awsRegion", default=""):
        auth["aws"] = connection.aws(trigger) | {"region": region}
    return ({"headers": headers} if headers else {}) | auth


def _headers(trigger: KedaTrigger) -> list[Json]:
    settings, headers = trigger.settings, list[Json]()
    for name, value in _pairs(settings, "customHeaders"):
        if not re.fullmatch(r"[-\w]+", name, re.ASCII):  # It may include the value, so it is not quoted.
            raise settings.error("must have the form NAME=VALUE,NAME=VALUE", "customHeaders")
        if _SECRET_HEADER.search(name) or _SECRET_VALUE.match(value):
            content = f"the value of the header {name}"
            key = trigger.new_secret(trigger.path("customHeaders"), f"header-{len(headers)}", content)
            headers.append({"name": name, "valueFrom": key})
        else:
            headers.append({"name": name, "value": value})
    if tenant := settings.text(settings.first("cortexOrgID", "cortexOrgId"), ""):
        headers.append({"name": "X-Scope-OrgID", "value": tenant})
    return headers


def _oauth2(trigger: KedaTrigger) -> Json:
    client = trigger.require("clientID")
    oauth2: Json = {"tokenUrl": trigger.text("oauthTokenURI")}
    oauth2 |= {"clientId": client.text} if client.text else {"clientIdFrom": trigger.secret(client, "client")}
    oauth2["clientSecret"] = trigger.secret(trigger.require("clientSecret"), "client-secret")
    scopes = [scope.strip() for scope in trigger.text("scopes", default="").split(",") if scope.strip()]
    parameters = dict(parse_qsl(trigger.text("endpointParams", default="")))
    return (
        oauth2 | ({"scopes": scopes} if scopes else {}) | ({"parameters": parameters} if parameters else {})
    )
