"""Everything that a plan depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidepack.model.catalog import Catalog, UnavailableOffering
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import NamespaceLabels, PodShape
from tidepack.state.nodes import PodIndex, StateNode
from tidepack.state.storage import Storage


@dataclass(frozen=True)
class Snapshot:
    """It shares its maps with the state that made it, so it holds until that state next changes."""

    catalog: Catalog
    pools: Sequence[NodePool]  # by weight, then name
    node_classes: Mapping[str, NodeClass]
    resolved: (
        Mapping[str, ResolvedNodeClass] | None
    )  # None when planning from files: every zone and image is then assumed
    daemons: Sequence[PodShape]
    state_nodes: Sequence[StateNode]
    pod_indexes: Sequence[PodIndex]  # the cluster's, then one for each plan laid over it
    namespaces: NamespaceLabels
    storage: Storage
    unavailable_offerings: Sequence[UnavailableOffering]
