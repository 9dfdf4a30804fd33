"""Karpenter's NodeOverlays as ours."""

from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.crds.changes import plain
from tidepack.manifests.crds.overlays import OverlaySpec, read_overlay
from tidepack.manifests.crds.strict import read_spec
from tidepack.manifests.foreign.cleaning import clean_metadata
from tidepack.manifests.kinds import OURS


def convert_overlay(document: Document) -> Document:
    read_overlay(document)
    metadata, spec = clean_metadata(decode(document, Object).metadata), plain(read_spec(document, OverlaySpec))
    return {"apiVersion": OURS, "kind": document["kind"], "metadata": metadata, "spec": spec}
