"""What tripped breakers allow a plan to launch."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from tidepack.model.catalog import ANY, Shun
from tidepack.model.nodeclaims import Claim
from tidepack.model.nodeclasses import Resolved
from tidepack.model.nodepools import Pool
from tidepack.model.safeguards import Breaker


def is_open(breaker: Breaker, claims: Iterable[Claim], now: float) -> bool:
    """Whether it forbids every launch: during the back-off, and then while one node is being tried."""
    starting = (claim for claim in claims if not (claim.initialized or claim.leaving))
    return now < breaker.until or any(map(breaker.covers, starting))


def closed_offerings(
    breakers: Iterable[Breaker], claims: Collection[Claim], pools: Collection[Pool], now: float, probing: bool
) -> list[Shun]:
    closed = (b for b in breakers if is_open(b, claims, now) or (b.zone != ANY and not probing))
    return [shun for breaker in closed for shun in _offerings(breaker, pools)]


def classes_without_zone(breakers: Iterable[Breaker], resolved: Mapping[str, Resolved]) -> set[str]:
    """The node classes whose every zone has tripped."""
    tripped = {(breaker.node_class, breaker.zone) for breaker in breakers}
    return {name for name, r in resolved.items() if r.subnets and all((name, s.zone) in tripped for s in r.subnets)}


def _offerings(breaker: Breaker, pools: Iterable[Pool]) -> Iterator[Shun]:
    cause = f"nodes of {breaker.scope} do not start, so they are tried one at a time: {breaker.cause}"
    for pool in pools:
        if pool.node_class == breaker.node_class and breaker.pool in (ANY, pool.name):
            for instance_type in breaker.instance_types or (ANY,):
                yield Shun(instance_type, breaker.zone, ANY, pool.name, breaker.until, cause)
