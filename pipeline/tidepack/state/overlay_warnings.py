"""What keeps a NodeOverlay from doing all that it says."""

from collections.abc import Iterator

from tidepack.model.overlays import describe_fault
from tidepack.state.cluster import ClusterState


def overlay_warnings(state: ClusterState) -> Iterator[str]:
    for name, conflict in state.overlays.conflicts.items():
        yield f"NodeOverlay {name}: {conflict}."
    for overlay, types, _ in state.overlays.in_force:
        if state.catalog.types and not any(types.values()):
            yield f"NodeOverlay {overlay.name}: spec.requirements: they match no instance type of any pool."
        elif fault := standing_fault(state, overlay.name):
            yield f"NodeOverlay {overlay.name}: {fault}"


def standing_fault(state: ClusterState, name: str) -> str:
    for _, fault in sorted(state.overlay_faults.items()):
        promise = state.overlays.promises(fault.pool, fault.instance_type).get(fault.resource)
        if promise and promise.overlay == name:
            return describe_fault(fault)
    return ""
