"""Gives a converter the settings of one trigger, and adds what it measures to the draft.

KEDA takes a setting from the trigger's `metadata`, from its TriggerAuthentication, or from a variable of the
workload. A policy gets only what is not secret, and otherwise refers to the Secret. If a credential is in no
Secret that can be used as it is, the policy names a new one, and a note says what to put there.
"""

import re
from dataclasses import dataclass

from rheostat.api.base import Json, field_path
from rheostat.api.documents import FieldPath
from rheostat.authoring.importer import window
from rheostat.authoring.importer.draft import ImportDraft
from rheostat.authoring.importer.environment import VARIABLE_NAME, ContainerVariables, Value
from rheostat.authoring.importer.fields import FieldReader, Unconvertible, as_flag
from rheostat.authoring.importer.triggers import authentication

ALWAYS_INACTIVE = "true"
"""A cron trigger has this condition, because an open schedule keeps the target awake by itself."""

_FUNCTION_BINDING = ("type", "direction", "name", "dataType")
"""Azure Functions' tools copy these fields into a trigger, and KEDA does not read them."""
_MISPLACED = ("metricType", "activationThreshold", "pollingInterval", "cooldownPeriod", "minReplicaCount")
_IGNORED_PARAMETERS = re.compile(
    r"host|address|connection|username|password|token|bearerToken|apiKey|awsAccessKeyID|awsSecretAccessKey"
    r"|.*[-_.].*"
)
"""A converter takes these parameters wherever KEDA does, and none of KEDA's has punctuation in its name. If
one is left over, it serves another trigger or none."""


@dataclass(frozen=True)
class WakingTrigger:
    """Describes a converted trigger that can wake a target."""

    name: str
    """A formula calls the trigger by this name."""
    value: str
    """This CEL gives the trigger's value."""
    inactive: str
    """This CEL is true while the trigger is inactive."""


def target_type(fields: FieldReader) -> str:
    if (given := fields.text("metricType", "AverageValue")) not in ("AverageValue", "Value"):
        raise fields.error("must be AverageValue or Value", "metricType")
    return given


class KedaTrigger:
    """Reads one trigger's settings, wherever they are given."""

    def __init__(
        self,
        draft: ImportDraft,
        fields: FieldReader,
        kind: str,
        environment: ContainerVariables,
        *,
        for_formula: bool,
    ) -> None:
        self.draft, self.fields, self.kind, self.for_formula = draft, fields, kind, for_formula
        self.settings = fields.child("metadata")
        self.given_name = fields.text("name", "")
        self.is_keda_1 = draft.origin.group == "keda.k8s.io"
        self._environment = environment
        self._name = ""
        # A source fetches only once in each interval, and KEDA itself names its metrics.
        fields.skip("useCachedMetrics")
        self.settings.skip("metricName")
        reference = fields.child("authenticationRef")
        self.authentication = authentication.Authentication(reference.path)
        self.lacks_authentication = bool(reference)
        """This is true if the trigger names a TriggerAuthentication that cannot be read."""
        if reference:
            with draft.part(reference):
                self.authentication = authentication.read(draft, reference, environment)
                self.lacks_authentication = False

    @property
    def name(self) -> str:
        """Returns the name of the trigger's metric and rule."""
        default = "http" if self.kind == "metrics-api" else self.kind
        self._name = self._name or self.draft.identifier(self.given_name or default)
        return self._name

    def path(self, name: str) -> FieldPath:
        return (*self.settings.path, name)

    def find(self, *names: str, variable_in_keda_1: bool = False, auth_first: bool = False) -> Value | None:
        """Takes a setting that has any of these names. In KEDA 1, some settings name a variable."""
        from_env = [f"{name}FromEnv" for name in names]
        parameters, settings = self.authentication.parameters, self.settings
        look_ups = [parameters.pop(name) for name in names if name in parameters]
        given = [(name, settings.text(name)) for name in names if name in settings]
        variables = [(name, settings.text(name)) for name in from_env if name in settings]
        if self.is_keda_1 and variable_in_keda_1:
            variables += [pair for pair in given if VARIABLE_NAME.fullmatch(pair[1])]
            given = [pair for pair in given if pair not in variables]
        if look_ups and (auth_first or not given):
            return look_ups[0]()
        for name, text in given:
            return Value(self.path(name), field_path(self.path(name)), text)
        for name, variable in variables:
            return self.variable(name, variable)
        return None

    def variable(self, setting: str, name: str) -> Value:
        return self._environment.look_up(self.path(setting), name)

    def require(self, *names: str, variable_in_keda_1: bool = False, auth_first: bool = False) -> Value:
        if (value := self.find(*names, variable_in_keda_1=variable_in_keda_1, auth_first=auth_first)) is None:
            raise self.missing(names[0])
        return value

    def missing(self, name: str) -> Unconvertible:
        hint = "; its TriggerAuthentication may have it" if self.lacks_authentication else ""
        return self.settings.error(f"is missing{hint}", name)

    def text(self, *names: str, default: str | None = None) -> str:
        """Takes a setting that is written into the policy. Without a default, it is required."""
        value = self.require(*names) if default is None else self.find(*names)
        if value is None:
            return default or ""
        if value.text is None:
            message = f"{names[0]} is in {value.origin}, and a Secret's value is never copied"
            raise Unconvertible(value.path, f"{message}; write it in the trigger's metadata")
        return value.text

    def text_for(self, field: str, value: Value | None) -> Json:
        """Returns an optional field of a provider. If its value is secret, the owner has to add it."""
        if value is not None and value.text is None:
            self.draft.lost(value.path, f"a Secret's value is never copied; set {field} to {value.origin}")
        return {field.rpartition(".")[2]: value.text} if value and value.text else {}

    def switch(self, *names: str) -> bool:
        """Takes a setting that turns TLS on. If it is in a Secret that is not given, it counts as on."""
        if (value := self.find(*names)) is None:
            return False
        if value.known is None:
            self.draft.changed(value.path, f"TLS is on; remove auth.tls if {value.origin} turns it off")
            return True
        if (is_on := as_flag(value.known or "false")) is None:
            raise Unconvertible(value.path, f"{value.origin} must be true, false, enable or disable")
        return is_on

    def secret(self, value: Value, purpose: str) -> Json:
        """Returns the Secret key that holds a credential."""
        return value.secret or self.new_secret(value.path, purpose, f"the value of {value.origin}")

    def new_secret(self, path: FieldPath, purpose: str, content: str) -> Json:
        """Returns a key of a new Secret, and asks the owner to put `content` there."""
        name, key = self.draft.new_secret(""), f"{self.name}-{purpose}"
        self.draft.to_do(path, f"create the Secret {name}, and in its key {key} put {content}")
        return {"name": name, "key": key}

    def target(self, name: str, default: float | None = None) -> float:
        """Takes the amount for one replica. A formula has a target of its own, so this may be left out."""
        if self.for_formula and default is None:
            self.settings.skip(name)
            return 1
        return self.settings.positive(name, default)

    def measure(self, source: Json, target: float, activation: float, value: str = "") -> WakingTrigger:
        """Adds a source whose first metric is the trigger's. `value` is CEL that replaces it in the rule."""
        kind, metric = target_type(self.fields), f"metrics.{self.name}"
        first, *others = source["metrics"]
        source = source | {"metrics": [{"name": self.name} | first, *others]}
        self.draft.add_source(self.fields.path, self.name.lower(), source)
        if not self.for_formula:
            window.add_rule(self.draft, self.name, value or metric, kind, target)
        return WakingTrigger(self.given_name, value or metric, f"{metric} <= {window.double(activation)}")

    def refuse_if_set(self, *names: str) -> None:
        """Reports the options that Rheostat lacks, unless they are turned off."""
        for name in names:
            if self.settings.flag(name):
                self.draft.lost(self.path(name), "Rheostat has no such setting")

    def report_unused(self) -> None:
        self.settings.skip(*_FUNCTION_BINDING)
        for name in _MISPLACED:
            if self.settings.take(name) is not None:
                self.draft.changed(self.path(name), "KEDA does not read this setting here, so it is left out")
        left = self.authentication
        for name in left.parameters:
            if _IGNORED_PARAMETERS.fullmatch(name):
                self.draft.changed(
                    left.path, f"KEDA does not read the parameter {name} here, so it is left out"
                )
            else:
                self.draft.lost(left.path, f"the parameter {name} has no equal")
        if left.identity:
            self.draft.lost(left.path, f"the pod identity {left.identity} has no equal here; use a Secret")
