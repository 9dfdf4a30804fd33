"""NodeOverlays: what the operator knows about prices and resources, and the catalog does not."""

from collections.abc import Container, Mapping

from tidepack.model import labels as keys
from tidepack.model.base import Value
from tidepack.model.kubelet import Machine
from tidepack.model.requirements import Term
from tidepack.model.resources import HUGEPAGES, MEMORY, Resources, format_amount

# On a NodeClaim whose launch options an overlay has ranked, so that EC2 is asked to follow our order for spot too.
RANKED = f"{keys.GROUP}/ranked-by-overlay"
# A price of zero would make every type as good as any other, so this share of EC2's price always remains.
_LEAST_SHARE = 1e-4


class PriceChange(Value, frozen=True):
    factor: float = 1
    amount: float = 0  # $/h

    def of(self, list_price: float) -> float:
        return max(list_price * self.factor + self.amount, list_price * _LEAST_SHARE)


class NodeOverlay(Value, frozen=True):
    name: str
    requirements: Term = ()
    weight: int = 0
    price: PriceChange | None = None
    capacity: Resources = {}
    uid: str = ""


class OverlayFault(Value, frozen=True):
    """A pool's nodes have less of a resource than an overlay says, so plans count only what one of them offered."""

    pool: str
    resource: str
    offered: int
    node: str
    instance_type: str
    configuration: str  # a digest of all that could mend it
    until: float
    failures: int = 1
    lapsed: bool = False  # the overlay is being tried again


def describe_fault(fault: OverlayFault) -> str:
    found = f"{fault.node} ({fault.instance_type}) offered only {format_amount(fault.resource, fault.offered)}"
    outcome = "It is being tried again" if fault.lapsed else f"Pool {fault.pool} is planned with that amount for now"
    return f"spec.capacity.{fault.resource}: {found}. {outcome}. Check the device plugin or the user data."


def with_capacity(machine: Machine, added: Mapping[str, int]) -> Machine:
    """An amount replaces the one that the type has of its own. Huge pages come out of the memory."""
    if not added:
        return machine
    pages = sum(n - machine.capacity.get(r, 0) for r, n in added.items() if r.startswith(HUGEPAGES))
    allocatable = {**machine.allocatable, **added, MEMORY: machine.allocatable[MEMORY] - pages}
    if allocatable[MEMORY] < 0:  # the kubelet would not start
        allocatable = dict.fromkeys(allocatable, 0)
    return machine._replace(capacity={**machine.capacity, **added}, allocatable=allocatable)


def without_hugepages(offered: Resources, promised: Container[str]) -> Resources:
    """What the node would offer without an overlay's huge pages, which say nothing of its class's other nodes."""
    if not (pages := [r for r in offered if r in promised and r.startswith(HUGEPAGES)]):
        return offered
    others = {resource: amount for resource, amount in offered.items() if resource not in pages}
    return others | {MEMORY: offered.get(MEMORY, 0) + sum(offered[resource] for resource in pages)}
