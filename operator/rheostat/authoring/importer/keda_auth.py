"""A trigger's credentials, from a TriggerAuthentication that takes them from Secrets."""

from rheostat.api.base import Json
from rheostat.authoring.importer.draft import Draft, FieldReader, Unconvertible


def credentials(draft: Draft, trigger: FieldReader, settings: FieldReader, modes_field: str) -> Json:
    """`{"auth": ...}`, or nothing."""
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
    """By parameter."""
    kind, name = reference.text("kind", "TriggerAuthentication"), reference.text("name")
    if kind != "TriggerAuthentication":
        raise Unconvertible(
            reference.path, "a source reads Secrets of its own namespace only; copy them there and add auth"
        )
    if (found := draft.other(kind, name)) is None:
        raise Unconvertible(reference.path, f"import the manifest of TriggerAuthentication {name} too")
    try:
        spec = FieldReader(found.body.get("spec"), ("spec",))
        entries = spec.children("secretTargetRef")
        secrets = {
            entry.text("parameter"): {"name": entry.text("name"), "key": entry.text("key")}
            for entry in entries
        }
    except Unconvertible:
        raise Unconvertible(
            reference.path, f"TriggerAuthentication {name} has a malformed secretTargetRef"
        ) from None
    if other := next(spec.unread(), None):
        raise Unconvertible(
            reference.path,
            f"TriggerAuthentication {name} uses {other[-1]}, and only secretTargetRef converts",
        )
    return secrets


def _add_secrets(
    auth: Json, modes: set[str], settings: FieldReader, secrets: dict[str, Json], reference: FieldReader
) -> None:
    def secret(*names: str) -> Json:
        for name in names:
            if name in secrets:
                return secrets.pop(name)
        raise Unconvertible(reference.path, f"its TriggerAuthentication gives no {names[0]} from a Secret")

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
                raise Unconvertible(
                    reference.path, "a client certificate must be tls.crt and tls.key of one Secret"
                )
            auth["clientCertificate"] = {"name": key["name"]}
        else:
            raise Unconvertible(reference.path, f"this use of the mode {mode} has no equal; set auth.headers")
    if secrets:
        raise Unconvertible(reference.path, f"the parameter {next(iter(secrets))} has no equal")
