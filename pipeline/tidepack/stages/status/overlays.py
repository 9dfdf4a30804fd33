"""The conditions of NodeOverlays."""

from tidepack.manifests.common import Document
from tidepack.model.records import Kind
from tidepack.stages.provisioning.karpenter import is_running
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState
from tidepack.state.overlay_warnings import standing_fault


def overlay_statuses(state: ClusterState, settings: PipelineSettings, now: float) -> dict[str, tuple[str, Document]]:
    """By `kind/name`, why each is not Ready, and the rest of its status. A running Karpenter keeps its own."""
    kinds = {Kind.OVERLAY: state.own_overlays}
    if state.has_karpenter_overlays and not is_running(state, settings, now):
        kinds[Kind.KARPENTER_OVERLAY] = state.karpenter_overlays
    statuses = {}
    for kind, overlays in kinds.items():
        for name, problem in state.problems_of(kind).items():
            statuses[f"{kind}/{name}"] = problem, _status(problem, "RuntimeValidation")
        for name in overlays:
            if kind is Kind.KARPENTER_OVERLAY and name in state.own_overlays:
                problem = "metadata.name: the NodeOverlay of this name in tidepack.dev applies instead"
            else:
                problem = state.overlays.conflicts.get(name, "")
            statuses[f"{kind}/{name}"] = (
                problem,
                _status(problem, "Conflict", "" if problem else standing_fault(state, name)),
            )
    return statuses


def _status(problem: str, reason: str, fault: str = "") -> Document:
    """The first condition and its reasons are Karpenter's."""
    valid = "ValidationSucceeded"
    conditions = [
        {"type": valid, "status": str(not problem), "reason": reason if problem else valid, "message": problem}
    ]
    if fault:
        conditions.append({"type": "CapacityOffered", "status": "False", "reason": "CapacityMissing", "message": fault})
    return {"conditions": conditions}
