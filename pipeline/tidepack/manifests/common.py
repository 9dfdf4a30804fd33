"""Metadata, selectors, times and durations."""

import re
from collections.abc import Iterable
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from typing import Any, TypeVar

import msgspec

from tidepack.manifests.conform import conform, type_info
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.requirements import NOTHING, Clause, Requirement, Term, equal_to, term

T = TypeVar("T")
Document = dict[str, Any]
Source = Document | bytes | msgspec.Raw  # from a file, or undecoded from the API server

_DURATION = re.compile(r"(\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})(h|ms|m|s|us|µs|ns)", re.ASCII)
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


class Wire(msgspec.Struct, rename="camel", gc=False):
    """The fields that we read of a Kubernetes object; the decoder skips the rest."""


class Owner(Wire):
    kind: str
    name: str
    uid: str = ""
    controller: bool = False


class Metadata(Wire):
    name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Owner] = []
    finalizers: list[str] = []
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None

    def __post_init__(self) -> None:
        self.namespace = self.namespace or "default"

    @property
    def controller(self) -> str:
        for owner in self.owner_references:
            if owner.controller:
                return f"{owner.kind}/{owner.name}"
        return ""


class Object(Wire):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Condition(Wire):
    type: str
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None


class Expression(Wire):
    key: str
    operator: str = "In"
    values: list[str] = []


class LabelSelector(Wire):
    match_labels: dict[str, str] = {}
    match_expressions: list[Expression] = []


class NodeSelectorTerm(Wire):
    match_expressions: list[Expression] = []
    match_fields: list[Expression] = []


class NodeSelector(Wire):
    node_selector_terms: list[NodeSelectorTerm] = []


def decode(source: Source, kind: type[T]) -> T:
    try:
        try:
            if isinstance(source, dict):
                return msgspec.convert(source, kind, strict=False)
            return msgspec.json.decode(source, type=kind, strict=False)
        except msgspec.ValidationError:
            document = source if isinstance(source, dict) else msgspec.json.decode(source)
            return msgspec.convert(conform(document, type_info(kind)), kind, strict=False)
    except msgspec.DecodeError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise InputError(f"{path.strip('.`')}: {problem}" if path else problem) from None


class _Prefix:
    """Prefixes the message of an InputError. It runs for every pod, where @contextmanager would be too slow."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            raise InputError(f"{self._prefix}{error}") from None


def at(place: str) -> _Prefix:
    """Adds the place to any InputError that is raised in the block."""
    return _Prefix(f"{place}: ")


def within(field: str) -> _Prefix:
    """Adds a parent field to the path of any InputError that is raised in the block."""
    return _Prefix(f"{field}.")


def label_selector(selector: LabelSelector | None) -> Term:
    if selector is None:
        return NOTHING
    expressions = (Requirement.of(e.key, e.operator, e.values) for e in selector.match_expressions)
    return term((*equal_to(selector.match_labels), *expressions))


def node_term(expressions: Iterable[Expression]) -> Term:
    requirements = []
    for expression in expressions:
        try:
            requirements.append(Requirement.of(keys.canonical(expression.key), expression.operator, expression.values))
        except InputError:
            # The API server accepts any single value for Gt and Lt. To the scheduler that term matches no node.
            if expression.operator in ("Gt", "Lt") and len(expression.values) == 1:
                return NOTHING
            raise
    return term(requirements) or NOTHING


def node_clause(selector: NodeSelector) -> Clause:
    return tuple(node_term(t.match_expressions + t.match_fields) for t in selector.node_selector_terms)


def timestamp(text: str | None) -> float:
    if not text:
        return 0
    try:
        moment = datetime.fromisoformat(text)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        if moment.year in (MINYEAR, MAXYEAR):  # an offset can take it out of the years that can be written back
            format_time(seconds)
    except ValueError:
        raise InputError(f"{text[:40]!r} is not a timestamp such as 2026-01-31T12:00:00Z") from None
    return seconds


def format_time(seconds: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def duration(text: str) -> float | None:
    """Seconds, or None for `Never`."""
    if text == "Never":
        return None
    if text != "0" and (not text or _DURATION.sub("", text)):
        raise InputError(f"{text[:40]!r} is not a duration such as 30s, 10m or 1h30m")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _DURATION.findall(text))
