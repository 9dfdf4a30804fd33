"""Which pods tidepack serves, and which pools could serve a pod."""

from functools import lru_cache

from tidepack.model import labels as keys
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape, namespace_labels
from tidepack.model.requirements import Requirement, Term, equal_to, matches, term
from tidepack.model.taints import untolerated
from tidepack.stages.settings import PipelineSettings, parse_selector
from tidepack.state.cluster import ClusterState

_selector = lru_cache(parse_selector)


def in_scope(state: ClusterState, settings: PipelineSettings, shape: PodShape) -> bool:
    if not matches(_selector(settings.pod_selector), shape.labels):
        return False
    wanted = _selector(settings.namespace_selector)
    return not wanted or matches(wanted, namespace_labels(shape.namespace, state.namespaces))


def could_serve(pool: NodePool, shape: PodShape) -> bool:
    """By taints and selectors alone; sizes and prices are the planner's business."""
    if untolerated(pool.taints, shape.tolerations):
        return False
    own = {r.key: r for r in term(pool.requirements + equal_to(pool.labels | {keys.POOL: pool.name}))}

    def possible(requirement: Requirement) -> bool:
        if requirement.key not in own:
            return requirement.optional or keys.is_well_known(requirement.key)
        both = own[requirement.key] & requirement
        return both.optional or both.example() is not None

    def open_to(option: Term) -> bool:
        return all(map(possible, option))

    return all(any(map(open_to, clause)) for clause in shape.node_affinity)
