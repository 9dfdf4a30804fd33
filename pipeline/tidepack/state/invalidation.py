"""Which kinds of record make which cached values stale."""

from operator import attrgetter

from tidepack.model.records import Kind

# A change in one of these fields makes every StateNode stale.
SHAPES_NODES = {
    Kind.POOL_CORRECTION: attrgetter("taints", "labels", "lapsed"),
    Kind.POOL: attrgetter("node_class"),
    Kind.NODE_CLASS: attrgetter("launch_hash"),
    Kind.CATALOG: attrgetter("id"),
    Kind.ZONAL_SHIFT: attrgetter("zone_id"),
}
SHAPES_PRICES = {Kind.OVERLAY, Kind.KARPENTER_OVERLAY, Kind.OVERLAY_FAULT, Kind.COMMITMENT, Kind.POOL, Kind.CATALOG}
# No snapshot holds records of these kinds, so they cannot change a plan.
NOT_PLANNED_FROM = frozenset(
    (
        Kind.DISRUPTION_STATUS,
        Kind.NODE_TARGET,
        Kind.RESTARTS,
        Kind.EXCESS,
        Kind.BUFFER_STATUS,
        Kind.PRICE_STATUS,
        Kind.STEERING_REFUSAL,
        Kind.TIMER,
        Kind.INSTANCE_LOOKUP,
        Kind.TERMINATE_REQUEST,
        Kind.NOTE,
        Kind.EVENTS,
        Kind.DISRUPTION_BUDGET,
        Kind.DEPLOYMENT,
        Kind.CLASS_FAULT,
        # A snapshot does hold these two. They change all the time, so caches go by `supply_marks`.
        Kind.ADDRESSES,
        Kind.QUOTAS,
    )
)
