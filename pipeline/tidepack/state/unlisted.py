"""The optional kinds that the watcher has yet to list. That none of their objects is known then proves nothing."""

from tidepack.model.records import Kind
from tidepack.state.records import Records

NOT_LISTED = "The watcher has not been able to list this kind yet, so nodes that may depend on it are kept."
# These say which spare room is wanted, and what a node really costs.
_BEAR_ON_SAVINGS = Kind.CAPACITY_BUFFER, Kind.UPSTREAM_BUFFER, Kind.COMMITMENT, Kind.OVERLAY, Kind.KARPENTER_OVERLAY
_SHAPE_CHUNKS = Kind.POD_TEMPLATE, Kind.DEPLOYMENT, Kind.STATEFUL_SET


def is_unlisted(records: Records, *kinds: Kind) -> bool:
    return any(records.problems.get(f"{kind}/*", "").startswith(NOT_LISTED) for kind in kinds)


def is_unread(records: Records, *kinds: Kind) -> bool:
    """A kind that the watcher may not read counts too."""
    return any(f"{kind}/*" in records.problems for kind in kinds)


def savings_blocker(records: Records) -> str:
    """Why no node may be removed to save money now, or "" if one may."""
    if records.problems:
        for kind in _BEAR_ON_SAVINGS + (_SHAPE_CHUNKS if records.buffers else ()):
            if is_unlisted(records, kind):
                return f"the watcher has not listed the kind {kind} yet"
    return ""
