"""The Query: a command that a user asks through the API server, and a launch worker answers in its status."""

import msgspec

from tidepack.manifests.common import Document, Object, Wire
from tidepack.manifests.kinds import OURS, api_path
from tidepack.model.labels import GROUP

PLURAL = "queries"


class QuerySpec(Wire):
    command: str = ""
    arguments: dict[str, object] = {}
    installation: str = ""  # only the tidepack in this namespace may answer; empty is any


class QueryStatus(Wire):
    worker: str = ""  # the one that has taken it
    answer: bytes = b""  # JSON, compressed with gzip


class QueryObject(Object, kw_only=True):
    spec: QuerySpec = msgspec.field(default_factory=QuerySpec)
    status: QueryStatus = msgspec.field(default_factory=QueryStatus)


def query_path(name: str = "") -> str:
    return api_path(OURS, PLURAL, name=name)


def query_definition() -> Document:
    """It is cluster-scoped because answers name pods of every namespace."""
    text = {"type": "string", "maxLength": 253}
    # The arguments are open, so that the API server cannot drop a newer client's flag in silence.
    arguments = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = {"command": text, "arguments": arguments, "installation": text}
    parts = {
        "spec": {"type": "object", "properties": spec, "required": ["command"]},
        "status": {"type": "object", "properties": {"worker": text, "answer": {"type": "string", "format": "byte"}}},
    }
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "properties": parts, "required": ["spec"]}},
    }
    names = {"kind": "Query", "plural": PLURAL}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Cluster", "names": names, "versions": [version]},
    }
