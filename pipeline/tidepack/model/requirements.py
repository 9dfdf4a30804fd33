"""One value type, closed under intersection, for every selector operator."""

import re
from collections.abc import Iterable, Mapping

from tidepack.model.base import InputError, Value

_INTEGER = re.compile(r"[+-]?\d{1,18}", re.ASCII)


class Requirement(Value, frozen=True):
    """The values that one label may have."""

    key: str
    values: frozenset[str] = frozenset()
    excludes: bool = False  # `values` are the forbidden ones
    optional: bool = False  # the label may be absent
    above: int | None = None
    below: int | None = None

    @classmethod
    def of(cls, key: str, operator: str, values: Iterable[str] = ()) -> "Requirement":
        listed = frozenset(values)
        if operator in ("In", "NotIn"):
            return cls(key, listed, excludes=operator == "NotIn", optional=operator == "NotIn")
        if operator in ("Exists", "DoesNotExist"):
            return cls(key, excludes=operator == "Exists", optional=operator == "DoesNotExist")
        if operator not in ("Gt", "Gte", "Lt", "Lte"):
            raise InputError(f"operator {operator!r} on {key} is not In, NotIn, Exists, DoesNotExist, Gt or Lt")
        if len(listed) != 1 or not _INTEGER.fullmatch(min(listed)):
            raise InputError(f"operator {operator} on {key} takes exactly one integer")
        bound, inclusive = int(min(listed)), operator.endswith("e")
        if operator.startswith("G"):
            return cls(key, excludes=True, above=bound - inclusive)
        return cls(key, excludes=True, below=bound + inclusive)

    def allows(self, value: str | None) -> bool:
        if value is None:
            return self.optional
        if (value in self.values) == self.excludes:
            return False
        if self.above is None and self.below is None:
            return True
        if not _INTEGER.fullmatch(value):
            return False
        return (self.above is None or int(value) > self.above) and (self.below is None or int(value) < self.below)

    def __and__(self, other: "Requirement") -> "Requirement":
        optional = self.optional and other.optional
        if not (self.excludes and other.excludes):
            both = frozenset(v for v in self.values | other.values if self.allows(v) and other.allows(v))
            return Requirement(self.key, both, optional=optional)
        above = max((bound for bound in (self.above, other.above) if bound is not None), default=None)
        below = min((bound for bound in (self.below, other.below) if bound is not None), default=None)
        return Requirement(self.key, self.values | other.values, True, optional, above, below)

    def example(self) -> str | None:
        """A value that it allows, if there is one."""
        if not self.excludes:
            return min(self.values, default=None)
        start = 0 if self.above is None else self.above + 1
        return next((str(n) for n in range(start, start + len(self.values) + 1) if self.allows(str(n))), None)

    def __str__(self) -> str:
        listed = ", ".join(sorted(self.values))
        if not self.excludes:
            return f"{self.key} In [{listed}]" if listed or not self.optional else f"{self.key} DoesNotExist"
        parts = [f"NotIn [{listed}]"] if listed else []
        parts += [f"{name} {bound}" for name, bound in (("Gt", self.above), ("Lt", self.below)) if bound is not None]
        return f"{self.key} {' and '.join(parts) or 'Exists'}"


Term = tuple[Requirement, ...]  # all must hold
Clause = tuple[Term, ...]  # one must hold

NOTHING: Term = (Requirement("selector"),)


def term(requirements: Iterable[Requirement]) -> Term:
    """One requirement a key, in key order."""
    by_key: dict[str, Requirement] = {}
    for requirement in requirements:
        known = by_key.get(requirement.key)
        by_key[requirement.key] = known & requirement if known else requirement
    return tuple(by_key[key] for key in sorted(by_key))


def equal_to(labels: Mapping[str, str]) -> Term:
    return tuple(Requirement(key, frozenset((value,))) for key, value in sorted(labels.items()))


def matches(requirements: Term, labels: Mapping[str, str]) -> bool:
    return all(requirement.allows(labels.get(requirement.key)) for requirement in requirements)


def satisfies(clauses: Iterable[Clause], labels: Mapping[str, str]) -> bool:
    return all(any(matches(option, labels) for option in clause) for clause in clauses)


def anchors(selector: Term) -> list[tuple[str, str]] | None:
    """Labels of which every match has one, for looking matches up. None if the selector names none."""
    for requirement in selector:
        if not requirement.excludes and not requirement.optional:
            return [(requirement.key, value) for value in sorted(requirement.values)]
    return None


def describe(requirements: Term) -> str:
    return "nothing" if requirements == NOTHING else " and ".join(map(str, requirements)) or "anything"
