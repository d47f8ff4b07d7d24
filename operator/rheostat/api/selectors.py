"""Defines Kubernetes' label selector."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from rheostat.api.base import Model, ValidationRule

_Text = Annotated[str, Field(max_length=317)]


class Requirement(Model):
    """Holds one entry of a selector's `matchExpressions`."""

    cel_rules = (
        ValidationRule(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values; Exists and DoesNotExist take none",
            field="values",
        ),
    )

    key: _Text
    """This is the name of the label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """Says how the label relates to `values`."""
    values: Annotated[tuple[_Text, ...], Field(max_length=256)] = ()
    """The operators In and NotIn compare the label with these values."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


class LabelSelector(Model):
    """Selects objects by their labels."""

    match_labels: Annotated[dict[str, _Text], Field(max_length=64)] = Field(default_factory=dict)
    """All of these labels must be present with these values."""
    match_expressions: Annotated[tuple[Requirement, ...], Field(max_length=64)] = ()
    """All of these requirements must hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Returns whether the labels match. An empty selector matches everything."""
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    def __str__(self) -> str:
        """Returns the selector in the syntax of kubectl's `--selector` and the API's `labelSelector`."""
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
        return ",".join(
            [f"{key}={value}" for key, value in self.match_labels.items()]
            + [
                forms[requirement.operator].format(requirement.key, ",".join(requirement.values))
                for requirement in self.match_expressions
            ]
        )
