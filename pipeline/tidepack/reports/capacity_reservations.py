"""What `tidepack status` and `tidepack doctor` say of capacity reservations."""

from tidepack.manifests.common import format_time
from tidepack.model.base import InputError
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.ports.cloud import CatalogAndSupply
from tidepack.reports.base import Report
from tidepack.stages.status.capacity_reservations import matched
from tidepack.state.capacity_reservations import launchable_reservations, nodes_by_reservation, selection
from tidepack.state.cluster import ClusterState

REMEDY = "Correct capacityReservationSelectorTerms; see docs/reservations.md."


class ReservationUse(Report):
    id: str
    instance_type: str
    zone: str
    reservation_type: str
    state: str
    total: int
    nodes: int  # this cluster's, with those that are being launched
    free: int  # for this cluster's next nodes
    ends: str | None


def reservation_use(state: ClusterState, now: float) -> list[ReservationUse]:
    if (supply := state.reservation_supply) is None:
        return []
    nodes = state.state_nodes.values()
    held, sizes = nodes_by_reservation(nodes), {r.id: r.size for r in launchable_reservations(state, nodes, now)}
    return [
        ReservationUse(
            listed.id,
            listed.instance_type,
            listed.zone,
            listed.reservation_type,
            listed.state_at(now),
            listed.total,
            held[listed.id],
            max(sizes.get(listed.id, 0) - held[listed.id], 0),
            format_time(listed.ends) if listed.ends else None,
        )
        for listed in (known.listed for known in supply.reservations.values())
    ]


def check_reservations(cloud: CatalogAndSupply, node_class: NodeClass, resolved: ResolvedNodeClass, now: float) -> str:
    """Raises InputError if the class's terms find nothing to launch into, now or later."""
    supply = matched(cloud.capacity_reservations(), [node_class])
    usable, problems = selection(supply, node_class, resolved, cloud.resolve_network(node_class), now)
    if not (usable or any(known.listed.starts > now for known in supply.reservations.values())):
        raise InputError("; ".join(problems))
    found = (f"{r.id} has {r.available} of {r.total} {r.instance_type} free in {r.zone}" for r in usable)
    return "; ".join([*found, *problems])
