"""Reads a TriggerAuthentication or a ClusterTriggerAuthentication."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from rheostat.api.base import field_path
from rheostat.api.documents import FieldPath
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.environment import ContainerVariables, Value, from_config_map, from_secret
from rheostat.authoring.importer.fields import FieldReader, Unconvertible

_CLUSTER_KIND = "ClusterTriggerAuthentication"


@dataclass
class Authentication:
    """Holds what a trigger's `authenticationRef` leads to."""

    path: FieldPath
    parameters: dict[str, Callable[[], Value]] = field(default_factory=dict)
    """A parameter is looked up only if the trigger uses it, and is then removed."""
    identity: str = ""
    """This is the provider of `podIdentity`, until a converter has made use of it."""
    role: str = ""
    identity_owner: str = ""


def read(draft: ImportDraft, reference: FieldReader, environment: ContainerVariables) -> Authentication:
    kind, name = reference.text("kind", "TriggerAuthentication"), reference.text("name")
    if (found := draft.other(kind, name)) is None:
        raise reference.error(f"import the manifest of {kind} {name} too")
    path = reference.path
    result = Authentication(path)
    try:
        spec = FieldReader(found.body.get("spec"), ("spec",))
        for entry in spec.children("env"):
            result.parameters[entry.text("parameter")] = partial(
                environment.look_up, path, entry.text("name"), entry.text("containerName", "")
            )
        secret = _from_cluster_secret if kind == _CLUSTER_KIND else from_secret
        for listed, look_up in (("configMapTargetRef", from_config_map), ("secretTargetRef", secret)):
            for entry in spec.children(listed):
                result.parameters[entry.text("parameter")] = partial(
                    look_up, draft, path, entry.text("name"), entry.text("key")
                )
        identity = spec.child("podIdentity")
        result.identity = identity.text("provider", "").removeprefix("none")
        result.role, result.identity_owner = identity.text("roleArn", ""), identity.text("identityOwner", "")
        identity.skip("identityId", "identityTenantId", "identityAuthorityHost")  # These are only for Azure.
    except Unconvertible as error:
        raise reference.error(f"in {kind} {name}, {field_path(error.path)} {error}") from None
    if other := next(spec.unread(), None):
        raise reference.error(
            f"{kind} {name} uses {other[-1]}; put those values in a Secret, and name it there"
        )
    return result


def _from_cluster_secret(draft: ImportDraft, path: FieldPath, name: str, key: str) -> Value:
    """A source reads only Secrets of its own namespace, so the owner has to make a copy."""
    return Value(path, f"the key {key} of the Secret {name} in KEDA's namespace")
