"""A trigger's credentials, from a TriggerAuthentication that takes them from Secrets."""

from rheostat.api.base import Json
from rheostat.authoring.importer.draft import Draft, Fields, Unusable


def credentials(draft: Draft, trigger: Fields, settings: Fields, modes_field: str) -> Json:
    """`{"auth": ...}`, or nothing."""
    modes = {each.strip().lower() for each in settings.text(modes_field, "").split(",")} - {""}
    pairs = (each.partition("=") for each in settings.text("customHeaders", "").split(",") if each.strip())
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


def _secrets(draft: Draft, reference: Fields) -> dict[str, Json]:
    """By parameter."""
    kind, name = reference.text("kind", "TriggerAuthentication"), reference.text("name")
    if kind != "TriggerAuthentication":
        raise Unusable(
            reference.path, "a source reads Secrets of its own namespace only; copy them there and add auth"
        )
    if (found := draft.other(kind, name)) is None:
        raise Unusable(reference.path, f"import the manifest of TriggerAuthentication {name} too")
    try:
        spec = Fields(found.body.get("spec"), ("spec",))
        entries = spec.children("secretTargetRef")
        secrets = {
            each.text("parameter"): {"name": each.text("name"), "key": each.text("key")} for each in entries
        }
    except Unusable:
        raise Unusable(
            reference.path, f"TriggerAuthentication {name} has a malformed secretTargetRef"
        ) from None
    if other := next(spec.unread(), None):
        raise Unusable(
            reference.path,
            f"TriggerAuthentication {name} uses {other[-1]}, and only secretTargetRef converts",
        )
    return secrets


def _add_secrets(
    auth: Json, modes: set[str], settings: Fields, secrets: dict[str, Json], reference: Fields
) -> None:
    def secret(*names: str) -> Json:
        for name in names:
            if name in secrets:
                return secrets.pop(name)
        raise Unusable(reference.path, f"its TriggerAuthentication gives no {names[0]} from a Secret")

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
                raise Unusable(
                    reference.path, "a client certificate must be tls.crt and tls.key of one Secret"
                )
            auth["clientCertificate"] = {"name": key["name"]}
        else:
            raise Unusable(reference.path, f"this use of the mode {mode} has no equal; set auth.headers")
    if secrets:
        raise Unusable(reference.path, f"the parameter {next(iter(secrets))} has no equal")
