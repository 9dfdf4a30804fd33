"""A pool or node class on its way from another format to tidepack's."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from tidepack.manifests.common import Document
from tidepack.model import labels as keys

POOL, NODE_CLASS = "NodePool", "EC2NodeClass"
UNKNOWN = "(unknown)"  # for what a plan does not depend on
_ANY = [{"tags": {UNKNOWN: "*"}}]


class Origin(Enum):
    TIDEPACK = auto()
    KARPENTER = auto()
    AUTO_MODE = auto()
    EKSCTL = auto()


@dataclass
class Draft:
    """Its document has tidepack's fields, but has not been checked. Whatever is malformed is left for the readers."""

    file: str
    source: str  # the kind and name that the user knows it by
    origin: Origin
    document: Document
    losses: list[str] = field(default_factory=list)  # each names a field, and what to do instead
    notes: list[str] = field(default_factory=list)  # choices that were made, where nothing is lost
    obstacle: str = ""  # why it must not be applied; it is still close enough to plan with
    assumed: bool = False  # it stands in for a class that the files lack
    kubelet: Document = field(default_factory=dict)  # of a v1beta1 pool, until it has moved to the pool's class

    @property
    def kind(self) -> str:
        return str(self.document["kind"])

    @property
    def name(self) -> str:
        return name_of(self.document)

    @property
    def place(self) -> str:
        return f"{self.file}: {self.source}"

    @property
    def spec(self) -> Document:
        return map_at(self.document, "spec")

    @property
    def node_spec(self) -> Document:
        return map_at(self.spec, "template", "spec")

    @property
    def class_name(self) -> str:
        return str(map_at(self.node_spec, "nodeClassRef").get("name", ""))

    def use_class(self, name: str) -> None:
        self.node_spec["nodeClassRef"] = map_at(self.node_spec, "nodeClassRef") | {"name": name}


def new_object(kind: str, name: str, spec: Document) -> Document:
    return {"apiVersion": f"{keys.GROUP}/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def stand_in_spec() -> Document:
    """The least that a node class needs to be planned with."""
    terms = {"subnetSelectorTerms": _ANY, "securityGroupSelectorTerms": _ANY}
    return {"role": UNKNOWN, "amiSelectorTerms": [{"alias": "al2023@latest"}], **terms}


def group_of(document: Document) -> str:
    return str(document.get("apiVersion", "")).rpartition("/")[0]


def name_of(document: Document) -> str:
    return str(map_at(document, "metadata").get("name", ""))


def map_at(value: Any, *path: str) -> Document:
    """The map itself, so that it can be changed. Where there is none, an empty one that belongs to nothing."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def maps_in(holder: Document, name: str) -> list[Document]:
    listed = holder.get(name)
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []


def values_of(rule: Document) -> list[str]:
    listed = rule.get("values")
    return [str(value) for value in listed if value is not None] if isinstance(listed, list) else []


def requirement(key: str, operator: str, *values: object) -> Document:
    return {"key": key, "operator": operator} | ({"values": [str(value) for value in values]} if values else {})
