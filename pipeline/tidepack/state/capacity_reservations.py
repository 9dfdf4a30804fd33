"""Which capacity reservations a plan may use, and why it may not use the others."""

from collections import Counter
from collections.abc import Iterable

from tidepack.model import labels as keys
from tidepack.model.capacity_reservations import CapacityReservation
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import NodeClass, ResolvedNetwork, ResolvedNodeClass
from tidepack.model.reservation_supply import ACTIVE, EXPIRING, ListedReservation, ReservationSupply, reservation_closed
from tidepack.state.nodes import StateNode
from tidepack.state.records import Records


def launchable_reservations(records: Records, nodes: Iterable[StateNode], now: float) -> list[CapacityReservation]:
    if (supply := records.reservation_supply) is None:
        return []
    current = {name: found for name, found in records.node_classes.items() if supply.is_current(found)}
    launchable, launched = [], None
    for known in supply.reservations.values():
        listed, size = known.listed, known.size
        users = tuple(name for name in known.node_classes if name in current and _fits(records, listed, current[name]))
        if not users or listed.state_at(now) != ACTIVE:
            continue
        closed = records.unavailable_offerings.get(reservation_closed(listed.id).key)
        if closed and closed.until > now:
            if launched is None:
                launched = nodes_by_reservation(node for node in nodes if not (node.claim and node.claim.unlaunched))
            size = min(size, launched[listed.id])
        launchable.append(
            CapacityReservation(
                listed.id,
                listed.instance_type,
                listed.zone,
                size,
                users,
                listed.reservation_type,
                listed.interruptible,
                listed.ends,
            )
        )
    return launchable


def nodes_by_reservation(nodes: Iterable[StateNode]) -> Counter[str]:
    return Counter(filter(None, (node.labels.get(keys.RESERVATION_ID) for node in nodes)))


def _fits(records: Records, listed: ListedReservation, node_class: NodeClass) -> bool:
    name = node_class.name
    return not misfit(listed, node_class, records.resolved.get(name), records.networks.get(name))


def misfit(
    listed: ListedReservation,
    node_class: NodeClass,
    resolved: ResolvedNodeClass | None,
    network: ResolvedNetwork | None,
) -> str:
    """Why the class cannot launch into the reservation, whatever its state. The text is empty if it can."""
    if listed.unfit:
        return listed.unfit
    if resolved and resolved.subnets and all(subnet.zone != listed.zone for subnet in resolved.subnets):
        return f"is in {listed.zone}, where the class has no subnet"
    group = network and network.selected_by(node_class.spec.placement_group_selector)
    if listed.placement_group and not (group and listed.placement_group in (group.id, group.name)):
        return f"is in the placement group {listed.placement_group}, which the class does not select"
    return ""


def selection(
    supply: ReservationSupply,
    node_class: NodeClass,
    resolved: ResolvedNodeClass | None,
    network: ResolvedNetwork | None,
    now: float,
) -> tuple[list[ListedReservation], list[str]]:
    """The reservations that the class has now, and a sentence for each thing that its terms ask for in vain."""
    usable, problems = [], [f"they cannot be read: {supply.problem}"] if supply.problem else []
    for listed in (known.listed for known in supply.selected_by(node_class)):
        state = listed.state_at(now)
        why = misfit(listed, node_class, resolved, network) if state in (ACTIVE, EXPIRING) else f"is {state}"
        if why:
            problems.append(f"{listed.id} {why}")
        else:
            usable.append(listed)
    if supply.is_current(node_class):
        for index, term in enumerate(node_class.spec.capacity_reservation_selector_terms):
            if term.id and term.id not in supply.reservations:
                problems.append(f"spec.capacityReservationSelectorTerms[{index}].id: EC2 does not list {term.id}")
    if not (usable or problems):
        problems.append("spec.capacityReservationSelectorTerms match no capacity reservation")
    return usable, problems


def reservation_drift(records: Records, claim: NodeClaim) -> str:
    """A node whose reservation has ended is relabelled instead, and one whose reservation is not known is kept."""
    supply, node_class = records.reservation_supply, records.node_classes.get(claim.node_class)
    known = supply and supply.reservations.get(claim.labels.get(keys.RESERVATION_ID, ""))
    if not (supply and known and node_class and supply.is_current(node_class)) or known.listed.state != ACTIVE:
        return ""
    if node_class.name in known.node_classes:
        return ""
    return f"its capacity reservation {known.listed.id} is no longer selected"
