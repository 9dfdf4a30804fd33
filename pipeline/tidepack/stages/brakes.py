"""What keeps tidepack from acting: a pause, a dry run, its scope, or a Karpenter in the same cluster."""

from functools import lru_cache

from tidepack.model import labels as keys
from tidepack.model.pods import PodShape, namespace_labels
from tidepack.model.pools import Pool
from tidepack.model.records import Brakes, Kind
from tidepack.model.requirements import Requirement, Term, equal_to, matches, term
from tidepack.model.taints import PREFER_NO_SCHEDULE, Taint, untolerated
from tidepack.planning.state import ClusterState
from tidepack.stages.tuning import Tuning, parse_selector

_selector = lru_cache(parse_selector)


def paused(state: ClusterState) -> Brakes:
    brakes: Brakes = next(iter(state.records[Kind.BRAKES].values()), Brakes())
    return brakes


def dry_run(state: ClusterState, tuning: Tuning) -> str:
    """Why plans are only reported, if so."""
    if tuning.dry_run:
        return "dryRun is set"
    for theirs in _karpenter_pools(state, tuning):
        for ours in state.pools_in_order():
            # Requirements do not part two pools: a pod with no selector suits both.
            if _barriers(ours) == _barriers(theirs):
                return f"Karpenter's pool {theirs.name} overlaps our pool {ours.name}"
    return ""


def contested(state: ClusterState, tuning: Tuning, shape: PodShape) -> str:
    """The Karpenter pool that would buy a node for this pod too, if any."""
    return next((pool.name for pool in _karpenter_pools(state, tuning) if could_serve(pool, shape)), "")


def in_scope(state: ClusterState, tuning: Tuning, shape: PodShape) -> bool:
    if not matches(_selector(tuning.pod_selector), shape.labels):
        return False
    wanted = _selector(tuning.namespace_selector)
    return not wanted or matches(wanted, namespace_labels(shape.namespace, state.records[Kind.NAMESPACE]))


def could_serve(pool: Pool, shape: PodShape) -> bool:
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


def _karpenter_pools(state: ClusterState, tuning: Tuning) -> list[Pool]:
    """A limit of zero is how Karpenter's users switch a pool off."""
    if tuning.allow_karpenter_overlap:
        return []
    pools: list[Pool] = [pool for _, pool in sorted(state.records[Kind.KARPENTER_POOL].items())]
    return [p for p in pools if not p.deleting and all(p.limits.get(r) != 0 for r in ("cpu", "memory", "nodes"))]


def _barriers(pool: Pool) -> set[Taint]:
    return {taint for taint in pool.taints if taint.effect != PREFER_NO_SCHEDULE}
