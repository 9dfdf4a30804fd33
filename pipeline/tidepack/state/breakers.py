"""What tripped breakers allow a plan to launch."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import ResolvedNodeClass
from tidepack.model.nodepools import NodePool
from tidepack.model.safeguards import Breaker


def is_open(breaker: Breaker, claims: Iterable[NodeClaim], now: float) -> bool:
    """Whether it forbids every launch: during the back-off, and then while one node is being tried."""
    starting = (claim for claim in claims if not (claim.initialized or claim.leaving))
    return now < breaker.until or any(map(breaker.covers, starting))


def closed_offerings(
    breakers: Iterable[Breaker], claims: Collection[NodeClaim], pools: Collection[NodePool], now: float, probing: bool
) -> list[UnavailableOffering]:
    closed = (b for b in breakers if is_open(b, claims, now) or (b.zone != ANY and not probing))
    return [unavailable for breaker in closed for unavailable in _offerings(breaker, pools)]


def classes_without_zone(breakers: Iterable[Breaker], resolved: Mapping[str, ResolvedNodeClass]) -> set[str]:
    """The node classes whose every zone has tripped."""
    tripped = {(breaker.node_class, breaker.zone) for breaker in breakers}
    return {name for name, r in resolved.items() if r.subnets and all((name, s.zone) in tripped for s in r.subnets)}


def _offerings(breaker: Breaker, pools: Iterable[NodePool]) -> Iterator[UnavailableOffering]:
    cause = f"nodes of {breaker.scope} do not start, so they are tried one at a time: {breaker.cause}"
    for pool in pools:
        if pool.node_class == breaker.node_class and breaker.pool in (ANY, pool.name):
            for instance_type in breaker.instance_types or (ANY,):
                yield UnavailableOffering(instance_type, breaker.zone, ANY, pool.name, breaker.until, cause)
