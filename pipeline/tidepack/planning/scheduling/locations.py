"""Where one class of pods could go: each combination of domains, with its existing nodes and its offerings."""

from collections.abc import Mapping
from dataclasses import dataclass

from tidepack.model import labels as keys
from tidepack.planning.arrays import Ints
from tidepack.planning.capacity.offerings import OfferingSet
from tidepack.planning.capacity.selector import OfferingSummary
from tidepack.planning.capacity.targets import NEW_NODE
from tidepack.planning.scheduling.colocation import ColocatedPods, Colocations
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NO_DOMAIN, Partition, Scope
from tidepack.planning.scheduling.pod_classes import PodClass
from tidepack.planning.scheduling.topology import Relations

_NO_OFFERINGS = OfferingSummary(0, 0, "")


@dataclass(slots=True)
class Location:
    """One domain for each topology key that concerns a class, with the nodes that the class could use there."""

    domain: Mapping[Partition, int]
    nodes: Ints  # existing nodes with room, as rows of the node table
    next_node: int = 0  # the ones before this position can take no more
    allowed: OfferingSet | None = None
    new_node: ColocatedPods | None = None  # collects the pods that get a new node here; None if none can be launched
    summary: OfferingSummary = _NO_OFFERINGS  # of the offerings that those pods would get

    @property
    def new_node_labels(self) -> dict[str, str]:
        """The labels that every new node here would have."""
        known = {p.key: p.names[domain] for p, domain in self.domain.items() if domain != NO_DOMAIN}
        return known | {keys.HOSTNAME: NEW_NODE, keys.NODE_NAME: NEW_NODE}


def find_locations(
    context: SchedulingContext, pod_class: PodClass, relations: Relations, nodes: Ints, colocations: Colocations | None
) -> list[Location]:
    """`nodes` are the existing ones with room. Without `colocations`, no location gets a new node."""
    index, partitions = context.topology_index, relations.partitions
    if supplies := pod_class.volumes.supplies:  # all new nodes of one location must reach the same volumes
        label_keys = context.volumes.label_keys(supplies) - {keys.HOSTNAME, keys.NODE_NAME}
        partitions = tuple(dict.fromkeys((*partitions, *(index.partition(Scope(key)) for key in sorted(label_keys)))))
    if partitions:
        known = index.locations(partitions)
        of_node = known.of_node[nodes]
        locations = [Location(domain, nodes[of_node == number]) for number, domain in enumerate(known.domains)]
    else:
        locations = [Location({}, nodes)]
    if colocations and pod_class.shape.priority >= context.policy.min_priority:
        offerings = pod_class.rules.offerings
        by_location = index.offerings_by_location(partitions, offerings) if partitions else {0: offerings}
        for number, allowed in by_location.items():
            location = locations[number]
            location.allowed = allowed
            location.new_node = colocations.single(pod_class, allowed, relations.rule_usage)
            if location.new_node:
                location.summary = colocations.selector.summary(location.new_node.purchase.offering_set)
    return [location for location in locations if location.new_node or len(location.nodes)]
