"""What `plan` and `explain` say about gangs."""

from collections.abc import Iterator

from tidepack.model.gangs import REQUEST, gang_name
from tidepack.model.pods import Pod
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import Gang, gang_of, is_undeclared


def gang_warnings(state: ClusterState) -> Iterator[str]:
    """For files: the gangs that a plan had to leave out, or to take for ordinary pods."""
    for name, request in sorted(state.provisioning_requests.items()):
        if not request.finished and (gang := Gang(state, f"{REQUEST}/{name}")).problem:
            yield f"{gang.name} is left out: {gang.problem}."
    for key, pods in sorted(state.gang_pods.items()):
        if any(pod.pending and is_undeclared(state, pod.shape) for pod in pods.values()):
            yield f"{gang_name(key)} is not given, or is another controller's, so its pods are not planned as a gang."


def why_gang_waits(state: ClusterState, pod: Pod) -> str:
    """Ends a sentence that starts with the pending pod's name. It is empty for a pod of no gang."""
    if not (key := gang_of(state, pod.shape)):
        return ""
    status, assignment = state.gangs.get(key), state.assignments.get(pod.uid)
    where = f", and has room on {assignment.node}" if assignment and assignment.node else ""
    progress = (assignment and assignment.reason) or (status and status.message)
    return f"belongs to {gang_name(key)}{where}. {progress or 'It waits for its scheduler and its other pods'}"
