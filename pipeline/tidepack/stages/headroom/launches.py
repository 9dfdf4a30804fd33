"""Backs off when the nodes that were launched for a buffer cannot hold its chunks, as with an unexpected taint."""

from collections.abc import Container

from msgspec.structs import replace

from tidepack.model.buffers import BufferLaunches
from tidepack.state.cluster import ClusterState

_FIRST_WAIT, _LONGEST_WAIT = 60, 3600  # seconds; it doubles


def reviewed(
    state: ClusterState, launches: BufferLaunches, in_use: Container[str], patience: int, now: float
) -> BufferLaunches:
    """Judges the nodes that have finished starting. `in_use` are those with room for a chunk, of any buffer."""
    claims = [state.claims[name] for name in launches.claims if name in state.claims]
    launches = replace(launches, claims=tuple(claim.name for claim in claims if not claim.initialized))
    if not (started := [state.state_nodes[claim.name] for claim in claims if claim.initialized]):
        return launches
    if any(
        node.name in in_use or state.node_pods(node).movable or any(state.reserved_on(node.name)) for node in started
    ):
        return replace(launches, wasted=0, until=0)
    if (wasted := launches.wasted + 1) < patience:
        return replace(launches, wasted=wasted)
    return replace(
        launches, wasted=wasted, until=now + min(_FIRST_WAIT * 2 ** min(wasted - patience, 6), _LONGEST_WAIT)
    )
