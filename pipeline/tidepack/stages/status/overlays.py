"""The conditions of NodeOverlays."""

from collections.abc import Iterator

from tidepack.manifests.common import Document
from tidepack.model.records import Kind
from tidepack.stages.nodeclaim.overlay_faults import describe_fault
from tidepack.stages.provisioning.karpenter import is_running
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState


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
            statuses[f"{kind}/{name}"] = problem, _status(problem, "Conflict", "" if problem else _fault(state, name))
    return statuses


def overlay_warnings(state: ClusterState) -> Iterator[str]:
    """For each overlay that does not do all that it says."""
    for name, conflict in state.overlays.conflicts.items():
        yield f"NodeOverlay {name}: {conflict}."
    for overlay, types, _ in state.overlays.in_force:
        if state.catalog.types and not any(types.values()):
            yield f"NodeOverlay {overlay.name}: spec.requirements: they match no instance type of any pool."
        elif fault := _fault(state, overlay.name):
            yield f"NodeOverlay {overlay.name}: {fault}"


def _fault(state: ClusterState, name: str) -> str:
    for _, fault in sorted(state.overlay_faults.items()):
        promise = state.overlays.promises(fault.pool, fault.instance_type).get(fault.resource)
        if promise and promise.overlay == name:
            return describe_fault(fault)
    return ""


def _status(problem: str, reason: str, fault: str = "") -> Document:
    """The first condition and its reasons are Karpenter's."""
    valid = "ValidationSucceeded"
    conditions = [
        {"type": valid, "status": str(not problem), "reason": reason if problem else valid, "message": problem}
    ]
    if fault:
        conditions.append({"type": "CapacityOffered", "status": "False", "reason": "CapacityMissing", "message": fault})
    return {"conditions": conditions}
