"""Works out the target layout of one scan."""

from collections.abc import Iterator, Sequence

from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.lasting_surplus import find_surplus, is_large
from tidepack.planning.disruption.method import ScanContext
from tidepack.planning.disruption.paid import PaidCapacity
from tidepack.planning.disruption.pod_summary import summary_of
from tidepack.planning.disruption.target import Prospect, TargetLayout, shedding_order
from tidepack.planning.disruption.waste import IdealPrices
from tidepack.planning.headroom.chunks import is_chunk
from tidepack.state.gangs import running_gang

_NEXT_SHARE = 0.5  # of the price of the nodes that stay


def target_layout(scan: ScanContext, candidates: Sequence[Candidate], closed: frozenset[str]) -> TargetLayout:
    """Nodes in `closed` take no pod, and are no part of the layout."""
    prospects = [found for c in candidates if c.name not in closed and (found := _prospect(scan, c))]
    paid, evictable = PaidCapacity(scan.scheduling), {p.candidate.name for p in prospects if p.evictable}
    free = {c.name for c in candidates if c.pods and paid.is_free(c)}
    prospects = [p._replace(billed=paid.billed(p.candidate)) for p in prospects if p.candidate.name not in free]
    ordered, known = shedding_order(prospects, scan.targets or {}), scan.known_trials
    # The key leaves the incumbents' advantage out, or each scan's result would make the next one start again.
    key = tuple(candidate.name for candidate in shedding_order(prospects, {})), closed
    if key not in known.surplus or is_large(ordered):
        known.surplus = {key: find_surplus(scan, ordered, closed)}
    surplus, ideal, waste = set(known.surplus[key]), IdealPrices(scan.scheduling), {}
    surplus = {candidate.name for candidate in paid.worth_removing(c for c in ordered if c.name in surplus)}
    for candidate in candidates:
        name, price = candidate.name, candidate.state_node.price
        if name not in known.waste:
            known.waste[name] = ideal.waste(candidate)
        if known.waste[name] >= scan.thresholds.min_saving * price and not candidate.pool.static and name not in free:
            waste[name] = known.waste[name]
    staying = [candidate for candidate in ordered if candidate.name not in surplus]
    next_to_go = list(_cheapest_to_lose(staying)) if surplus or scan.state.commands else []
    pinned = {c.name for c in candidates if c.name not in closed} - evictable
    return TargetLayout([c for c in ordered if c.name in surplus], waste, next_to_go, pinned, free)


def _cheapest_to_lose(staying: Sequence[Candidate]) -> Iterator[str]:
    """The scheduler fills the emptiest node first. While the load falls, that is the one which should go next."""
    left = _NEXT_SHARE * sum(candidate.state_node.price for candidate in staying)
    for candidate in staying:
        if (left := left - candidate.state_node.price) > 0:
            yield candidate.name


def _prospect(scan: ScanContext, candidate: Candidate) -> Prospect | None:
    """None for a node that will stay whatever tidepack does. Its room should be filled first."""
    if candidate.pool.consolidate_after is None or running_gang(scan.state, candidate.state_node):
        return None
    known = summary_of(scan.state.node_pods(candidate.state_node))
    if known.guarded_until > scan.now or not known.owned:
        lasting = (pod for pod in candidate.pods if not (pod.finite or is_chunk(pod)))
        if any(pod.protected_until > scan.now or not pod.shape.owner for pod in lasting):
            return None
    never_evicts = candidate.pool.consolidation_policy == "WhenEmpty"
    blocked = never_evicts or scan.pod_blocker(candidate) or scan.restarts.blocker(candidate)
    return Prospect(candidate, scan.restarts.of(candidate), evictable=not (candidate.pods and blocked))
