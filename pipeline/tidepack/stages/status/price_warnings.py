"""Says when a pool plans with prices that are not AWS's current ones."""

from tidepack.manifests.common import Document, format_time
from tidepack.model import labels as keys
from tidepack.model.base import counted, digest
from tidepack.model.nodepools import NodePool
from tidepack.model.prices import PriceStatus
from tidepack.model.records import Event, Kind
from tidepack.stages.context import ClusterContext

_EVENT_SECONDS = 3600  # the API server keeps an Event for an hour


def price_warning(status: PriceStatus | None, pool: NodePool) -> str:
    """The text is empty if the prices of all the pool's capacity types were read."""
    sentences = []
    for capacity_type, why in sorted(status.unread.items()) if status else ():
        if not (status and pool.allows(capacity_type)):
            continue
        unread = f"AWS's {capacity_type} prices could not be read ({why})"
        if capacity_type == keys.ON_DEMAND and status.estimated:
            sentences.append(
                f"{unread}, so the shipped list prices of us-east-1 stand in for "
                f"{counted(len(status.estimated), 'type')}. Costs and hourlyCost limits are estimates until "
                "pricing:GetProducts answers or priceFile has the prices."
            )
        elif capacity_type == keys.SPOT or status.on_demand_read:
            sentences.append(f"{unread}, so the last known ones are used. A type that has none is not launched.")
    return " ".join(sentences)


def price_conditions(status: PriceStatus | None, pool: NodePool) -> list[Document]:
    """The pool's condition `PricesCurrent`. It is left out while the prices are current."""
    if not (status and (message := price_warning(status, pool))):
        return []
    condition = {"type": "PricesCurrent", "status": "False", "reason": _reason(status, pool), "message": message}
    return [condition | {"lastTransitionTime": format_time(status.since)}]


def announce_price_warnings(context: ClusterContext) -> None:
    with context.view.current() as state:
        status, pools = state.price_status, list(state.pools.values())
    for pool in pools:
        if status and (message := price_warning(status, pool)):
            event = Event(Kind.POOL, pool.name, _reason(status, pool), message, uid=pool.uid, warning=True)
            if context.once_per(_EVENT_SECONDS, f"price-warning:{digest(event)}"):
                context.cluster.post(event)


def _reason(status: PriceStatus, pool: NodePool) -> str:
    return "ShippedPrices" if status.estimated and pool.allows(keys.ON_DEMAND) else "StalePrices"
