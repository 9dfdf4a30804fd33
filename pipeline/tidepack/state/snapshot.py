"""Everything that a plan depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidepack.model.addresses import AddressSupply
from tidepack.model.capacity_reservations import CapacityReservation
from tidepack.model.catalog import Catalog, UnavailableOffering
from tidepack.model.commitments import Commitment
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import NamespaceLabels, PodShape
from tidepack.model.prices import SpotInterruptions
from tidepack.model.quotas import QuotaSupply
from tidepack.state.nodes import PodIndex, StateNode
from tidepack.state.overlays import NO_OVERLAYS, Overlays
from tidepack.state.storage import Storage


@dataclass(frozen=True)
class Snapshot:
    """It shares its maps with the ClusterState that made it, so it is valid only until that state changes."""

    catalog: Catalog
    pools: Sequence[NodePool]  # by weight, then name
    node_classes: Mapping[str, NodeClass]
    # It is None when planning from files. Every zone and image is then assumed to exist.
    resolved: Mapping[str, ResolvedNodeClass] | None
    daemons: Sequence[PodShape]  # one for each DaemonSet
    state_nodes: Sequence[StateNode]
    pod_indexes: Sequence[PodIndex]  # the cluster's, then one for each earlier round of the plan
    namespaces: NamespaceLabels
    storage: Storage
    addresses: AddressSupply  # a subnet or a quota that is not listed has no limit
    quotas: QuotaSupply
    spot_interruptions: Sequence[SpotInterruptions]
    unavailable_offerings: Sequence[UnavailableOffering]
    overlays: Overlays = NO_OVERLAYS
    capacity_reservations: Sequence[CapacityReservation] = ()  # those into which a node may be launched now
    commitments: Sequence[Commitment] = ()  # those in force
