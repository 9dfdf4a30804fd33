"""Converts Karpenter's NodePools and EC2NodeClasses to tidepack's."""

from collections.abc import Iterable
from typing import Any

import msgspec

from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import PoolSpec, read_pool
from tidepack.manifests.crds.strict import read_spec
from tidepack.manifests.kinds import OURS
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.nodeclasses import NodeClassSpec

# Karpenter and kubectl keep their own state in these annotations.
_BOOKKEEPING = ("karpenter.sh/nodepool-hash", "karpenter.k8s.aws/ec2nodeclass-hash", "kubectl.kubernetes.io/")


def convert(objects: Iterable[tuple[str, Document]]) -> tuple[list[Document], list[str]]:
    """Returns the converted objects, and a line for each thing that could not be carried over."""
    converted, losses = [], list[str]()
    for file, document in objects:
        kind, lost = document["kind"], list[str]()
        if not str(document.get("apiVersion", "")).startswith(("karpenter.", keys.GROUP)) or kind == "NodeClaim":
            continue
        place = f"{file}: {kind}"
        try:
            meta = decode(document, Object).metadata
            place += f" {meta.name}"
            spec = _spec(document, lost)
        except InputError as error:
            losses.append(f"{place}: {error}; the whole object is left out")
            continue
        annotations = {key: value for key, value in meta.annotations.items() if not key.startswith(_BOOKKEEPING)}
        metadata = {
            field: value
            for field, value in {"name": meta.name, "labels": meta.labels, "annotations": annotations}.items()
            if value
        }
        converted.append({"apiVersion": OURS, "kind": kind, "metadata": metadata, "spec": spec})
        losses += [f"{place}: {line}" for line in lost]
    return converted, losses


def _spec(document: Document, lost: list[str]) -> Any:
    if document["kind"] == "EC2NodeClass":
        read_node_class(document, lost)
        return _plain(read_spec(document, NodeClassSpec))
    if document["kind"] != "NodePool":
        raise InputError("tidepack has no such kind")
    for requirement in read_pool(document, lost).requirements:
        if requirement.key == keys.CAPACITY_TYPE and "reserved" in requirement.values and not requirement.excludes:
            lost.append("capacity type `reserved`: tidepack launches spot and on demand only")
    spec = _plain(read_spec(document, PoolSpec))
    spec["template"]["spec"]["nodeClassRef"] |= {"group": keys.GROUP, "kind": "EC2NodeClass"}
    return spec


def _plain(spec: object) -> Any:
    """Encodes the parsed struct, so that each value has its proper type whether or not the file quoted it."""
    return msgspec.json.decode(msgspec.json.encode(spec))
