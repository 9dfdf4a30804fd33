"""When a batching window closes."""

from collections.abc import Mapping

from tidepack.model.assignments import PodAssignment
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState

# A pool is growing steadily if it bought nodes in each of the last periods. One burst is over sooner.
_PERIOD_SECONDS, _PERIODS = 20, 3


def closing_time(
    state: ClusterState, settings: PipelineSettings, pool: str, waiting: Mapping[str, PodAssignment]
) -> tuple[float, str]:
    """Returns the moment, and the rule that sets it."""
    arrivals = [assignment.since for assignment in waiting.values()]
    opened = min(arrivals)
    idle, age = (max(arrivals) + settings.batch_idle_seconds, "idle"), (opened + settings.batch_max_seconds, "age")
    if idle < age and "batch_idle_seconds" not in settings.model_fields_set:
        return age if _is_growing(state, pool, waiting, opened) else idle
    return min(idle, age)


def _is_growing(state: ClusterState, pool: str, waiting: Mapping[str, PodAssignment], opened: float) -> bool:
    """More pods will follow these. Planned one by one, they would each get a tiny node with its own overhead.

    Pods that run to completion are better off on small nodes, and a pod that is planned again has waited enough.
    """
    pods = (pod for uid in waiting if (pod := state.pods.get(uid)))
    if any(pod.finite or pod.created < opened - _PERIOD_SECONDS for pod in pods):
        return False
    bought = (claim.created for claim in state.claims.values() if claim.pool == pool and claim.batch)
    return {max(opened - created, 0) // _PERIOD_SECONDS for created in bought} >= set(range(_PERIODS))
