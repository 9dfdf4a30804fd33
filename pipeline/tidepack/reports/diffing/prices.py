"""Commitments and NodeOverlays as edits. They change what is bought, and drift no node."""

from tidepack.manifests.common import Document
from tidepack.manifests.crds.changes import plain
from tidepack.manifests.crds.commitments import COMMITMENT, CommitmentSpec
from tidepack.manifests.crds.overlays import KARPENTER_OVERLAY, OVERLAY, OverlaySpec, qualified_kind
from tidepack.manifests.crds.strict import read_spec
from tidepack.manifests.foreign.draft import group_of
from tidepack.model import labels as keys

SPECS: dict[str, type] = {COMMITMENT: CommitmentSpec, OVERLAY: OverlaySpec, KARPENTER_OVERLAY: OverlaySpec}


def sets_prices(document: Document) -> bool:
    kind = qualified_kind(document)
    return kind == KARPENTER_OVERLAY or (kind in SPECS and group_of(document) == keys.GROUP)


def price_fields(document: Document) -> Document:
    """The spec with typed values. It is never empty, so that a new object always differs from none."""
    kind = qualified_kind(document)
    return ({} if kind == COMMITMENT else {"weight": 0}) | plain(read_spec(document, SPECS[kind]))
