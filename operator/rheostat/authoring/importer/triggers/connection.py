"""Writes a provider's `url` or `urlFrom`, and its `auth`, from the settings that KEDA's scalers share."""

import contextlib
import ipaddress
import re
from urllib.parse import SplitResult, urlsplit

from rheostat.api.base import Json
from rheostat.authoring.importer.environment import Value
from rheostat.authoring.importer.fields import Unconvertible
from rheostat.authoring.importer.triggers.trigger import KedaTrigger
from rheostat.metrics.samples import FetchError
from rheostat.providers.auth import SecretKey, SourceCredentials
from rheostat.providers.server import UrlProvider, is_host

_CREDENTIALS = re.compile(
    r"@|(pass(word|wd)?|pwd|token|secret|key|jwt|credentials?|\b(sig|signature|code|auth))\s*=",
    re.IGNORECASE,
)
_SHORT_HOST = re.compile(r"[-\w]+")


def is_public(text: str) -> bool:
    """Returns whether an address may be copied. It errs on the side of seeing a credential."""
    return _CREDENTIALS.search(text) is None


def split(value: Value, text: str) -> SplitResult:
    """Parses a URL. The error does not quote it, since it may hold a password."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(text.strip())
        if is_host(parts.hostname or "") and parts.port != 0:
            return parts
    raise Unconvertible(value.path, f"{value.origin} is not an address")


def url(trigger: KedaTrigger, value: Value, scheme: str = "") -> Json:
    """Returns `url` or `urlFrom`. `scheme` is added to an address that has none."""
    if value.text is None or not is_public(value.text):
        note_secret_hosts(trigger, value)
        return {"urlFrom": trigger.secret(value, "url")}
    text = value.text.strip()
    text = text if "://" in text or not scheme else f"{scheme}://{text}"
    note_short_host(trigger, value, split(value, text).hostname or "")
    return {"url": text}


def host_and_port(host: Value, port: Value | None) -> str:
    """Joins two settings that are not secret."""
    name, number = (host.text or "").strip().strip("[]"), ((port and port.text) or "").strip()
    if not is_host(name):
        raise Unconvertible(host.path, f"{host.origin} is not the name of one host")
    if port and not re.fullmatch("[0-9]{1,5}", number):
        raise Unconvertible(port.path, f"{port.origin} is not the number of a port")
    return (f"[{name}]" if name.count(":") > 1 else name) + (f":{number}" if number else "")


def note_short_host(trigger: KedaTrigger, value: Value, host: str) -> None:
    if _is_loopback(host):
        message = f"Rheostat refuses loopback addresses; write the server's Service in place of {host}"
        trigger.draft.to_do(value.path, message)
    elif _SHORT_HOST.fullmatch(host):
        message = (
            f"the host {host} is looked up from Rheostat's namespace, not KEDA's; add its namespace to it"
        )
        trigger.draft.changed(value.path, message)


def note_secret_hosts(trigger: KedaTrigger, value: Value) -> None:
    """Checks the hosts of a URL, a list of servers or a connection string, and quotes none of them."""
    if value.known is None:
        trigger.draft.changed_in_general(
            value.path,
            "an address in a Secret that was not imported is not checked; write its host as NAME.NAMESPACE, "
            "because it is looked up from Rheostat's namespace",
        )
        return
    text = value.known.strip()
    if re.match(r"\w+\s*=", text):
        hosts = re.findall(r"\bhost\s*=\s*'?([^\s']+)", text)
    else:
        servers = re.split("[/?]", re.sub(r"\b\w+://", "", text).rpartition("@")[2])[0]
        hosts = [server.strip().partition(":")[0] for server in servers.split(",") if "=" not in server]
    if any(_is_loopback(host) or _SHORT_HOST.fullmatch(host) for host in hosts):
        trigger.draft.changed(
            value.path,
            f"a host in {value.origin} has no dot or is a loopback address, and Rheostat connects from its "
            "own namespace; write it as NAME.NAMESPACE",
        )


def check_secret_url(trigger: KedaTrigger, value: Value, provider: type[UrlProvider]) -> None:
    """Reports a URL that the provider would refuse once it runs. Validation does not see a Secret's value."""
    if not value.known or (value.text is not None and is_public(value.text) and "://" in value.text):
        return
    key = SecretKey(name="url", key="url")
    credentials = SourceCredentials({key: value.known.encode(errors="replace")})
    try:
        provider.model_construct(url_from=key).server(credentials)
    except FetchError as error:
        trigger.draft.to_do(value.path, f"Rheostat would refuse the value of {value.origin}: {error}")


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def basic(trigger: KedaTrigger, username: Value | None, password: Value | None) -> Json:
    if password is None or password.text == "":
        return {}
    user = {"username": trigger.secret(username, "username")} if username else {}
    return {"basic": user | {"password": trigger.secret(password, "password")}}


def certificates(trigger: KedaTrigger, *, secure: bool) -> Json:
    """Returns `ca` and `clientCertificate`. Without TLS, KEDA does not use them either."""
    authority, certificate, key = trigger.find("ca"), trigger.find("cert"), trigger.find("key")
    unchecked = trigger.settings.flag("unsafeSsl")
    if not secure:
        return {}
    if unchecked:
        trigger.draft.lost(trigger.path("unsafeSsl"), "certificates are always checked; give auth.ca")
    auth = {"ca": trigger.secret(authority, "ca")} if authority else {}
    if certificate and key:
        name = (certificate.secret or {}).get("name")
        if [certificate.secret, key.secret] != [
            {"name": name, "key": part} for part in ("tls.crt", "tls.key")
        ]:
            name = trigger.draft.new_secret(f"-{trigger.name.lower()}-tls")
            message = (
                f"create the Secret {name}, with {certificate.origin} as tls.crt and {key.origin} as tls.key"
            )
            trigger.draft.to_do(certificate.path, message)
        auth["clientCertificate"] = {"name": name}
    elif half := certificate or key:
        raise Unconvertible(half.path, "a client certificate needs both cert and key")
    return auth


def tls(trigger: KedaTrigger, *switches: str) -> Json:
    """Returns the TLS settings of a protocol for which one of these settings turns TLS on."""
    secure = trigger.switch(*switches)
    return ({"tls": True} if secure else {}) | certificates(trigger, secure=secure)


def aws(trigger: KedaTrigger) -> Json:
    """Returns `auth.aws`: a pair of keys, or Rheostat's own identity with an optional role."""
    given, draft = trigger.authentication, trigger.draft
    by_operator = trigger.settings.text("identityOwner", "pod") == "operator"
    role = trigger.find("awsRoleArn")
    auth = {"roleArn": given.role} if given.role else trigger.text_for("auth.aws.roleArn", role)
    keys = {
        "accessKeyId": ("awsAccessKeyID", "awsAccessKeyId"),
        "secretAccessKey": ("awsSecretAccessKey",),
        "sessionToken": ("awsSessionToken",),
    }
    if not (by_operator or role or given.identity.startswith("aws")):
        for field, names in keys.items():
            value = trigger.find(*names, variable_in_keda_1=True, auth_first=True)
            if value is None and field != "sessionToken":
                if not trigger.is_keda_1:
                    raise trigger.fields.error(f"it gives neither {names[0]} nor a pod identity")
                default = "AWS_ACCESS_KEY_ID" if field == "accessKeyId" else "AWS_SECRET_ACCESS_KEY"
                value = trigger.variable(names[0], default)
            auth |= {field: trigger.secret(value, field)} if value else {}
        return auth
    for name in (name for names in keys.values() for name in names):  # With an identity, KEDA uses no keys.
        given.parameters.pop(name, None)
        trigger.settings.skip(name, f"{name}FromEnv")
    of_workload = given.identity_owner == "workload" or given.identity in ("aws-eks", "aws-kiam")
    if of_workload and not (by_operator or auth):
        draft.to_do(given.path, "KEDA takes the workload's role; set auth.aws.roleArn to it")
    given.identity = "" if given.identity.startswith("aws") else given.identity
    draft.to_do(
        trigger.fields.path,
        "this uses Rheostat's own AWS identity in place of KEDA's; give it the same rights, and list this "
        "namespace in the chart's sources.cloudIdentityNamespaces",
    )
    return auth


def with_auth(settings: Json, auth: Json) -> Json:
    return settings | {"auth": auth} if auth else settings
