"""Label selectors and tolerations, written apart from the planner's so that each can catch the other's mistakes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tidepack.manifests.common import Document, Expression, LabelSelector, NodeSelectorTerm, decode
from tidepack.model.taints import Taint, Toleration

Labels = Mapping[str, str]


def holds(expression: Expression, labels: Labels) -> bool:
    value, operator = labels.get(expression.key), expression.operator
    if operator in ("In", "NotIn"):
        return (value in expression.values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        difference = int(value or "") - int(expression.values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if operator == "Gt" else difference < 0


class Selector(NamedTuple):
    expressions: tuple[Expression, ...] | None  # None selects nothing, and no expression selects everything

    @classmethod
    def of(cls, selector: LabelSelector | None, more: Iterable[Expression] = ()) -> "Selector":
        if selector is None:
            return cls(None)
        equalities = (Expression(key, "In", [value]) for key, value in selector.match_labels.items())
        return cls((*equalities, *selector.match_expressions, *more))

    @classmethod
    def in_spec(cls, document: Document) -> "Selector":
        found = document["spec"].get("selector")
        return cls.of(None if found is None else decode(found, LabelSelector))

    def matches(self, labels: Labels) -> bool:
        return self.expressions is not None and all(holds(expression, labels) for expression in self.expressions)

    def index_values(self) -> list[str]:
        """Every match is filed under one of these by `label_values`."""
        if self.expressions is None:
            return []
        narrowing = next((expression for expression in self.expressions if expression.operator == "In"), None)
        return [f"{narrowing.key}={value}" for value in dict.fromkeys(narrowing.values)] if narrowing else ["*"]


def label_values(labels: Labels) -> list[str]:
    return ["*", *(f"{key}={value}" for key, value in labels.items())]


def matches_term(term: NodeSelectorTerm, name: str, labels: Labels) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(holds(expression, labels) for expression in term.match_expressions)
        and all(holds(expression, {"metadata.name": name}) for expression in term.match_fields)
    )


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
        for toleration in tolerations
    )
