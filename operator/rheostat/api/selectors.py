"""Kubernetes' label selector."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from rheostat.api.base import Model, ValidationRule

_Text = Annotated[str, Field(max_length=317)]


class Requirement(Model):
    cel_rules = (
        ValidationRule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values; Exists and DoesNotExist take none",
            field="values",
        ),
    )

    key: _Text
    """The label's name."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to `values`."""
    values: Annotated[tuple[_Text, ...], Field(max_length=256)] = ()
    """The values for In and NotIn."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


class LabelSelector(Model):
    match_labels: Annotated[dict[str, _Text], Field(max_length=64)] = Field(default_factory=dict)
    """Labels that must all be present with these values."""
    match_expressions: Annotated[tuple[Requirement, ...], Field(max_length=64)] = ()
    """Requirements that must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        """An empty selector matches everything."""
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    def __str__(self) -> str:
        """As kubectl's `--selector` and the API's `labelSelector` spell it."""
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
        return ",".join(
            [f"{key}={value}" for key, value in self.match_labels.items()]
            + [
                forms[requirement.operator].format(requirement.key, ",".join(requirement.values))
                for requirement in self.match_expressions
            ]
        )
