"""Moves a CapacityBuffer from SIG Autoscaling's API group into ours, where no other autoscaler acts on it."""

from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.crds.buffers import BUFFER_GROUP, BUFFER_KIND, read_buffer_spec
from tidepack.manifests.crds.changes import plain
from tidepack.manifests.foreign.cleaning import clean_metadata
from tidepack.manifests.foreign.draft import group_of
from tidepack.manifests.kinds import OURS
from tidepack.model import labels as keys
from tidepack.model.resources import parse_resources


def is_buffer(document: Document) -> bool:
    return document["kind"] == BUFFER_KIND and group_of(document) in (BUFFER_GROUP, keys.GROUP)


def convert_buffer(document: Document) -> Document:
    meta, spec = decode(document, Object).metadata, read_buffer_spec(document)
    parse_resources(spec.limits, "spec.limits")
    # Without a namespace in the file, `kubectl apply -n` still chooses it.
    namespace = {"namespace": meta.namespace} if document.get("metadata", {}).get("namespace") else {}
    return {"apiVersion": OURS, "kind": BUFFER_KIND, "metadata": clean_metadata(meta) | namespace, "spec": plain(spec)}
