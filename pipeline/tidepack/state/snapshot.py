"""Everything that a plan depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tidepack.model.catalog import Catalog, Shun
from tidepack.model.nodeclasses import NodeClass, Resolved
from tidepack.model.nodepools import Pool
from tidepack.model.pods import NamespaceLabels, PodShape
from tidepack.state.nodes import Census, Host
from tidepack.state.storage import Storage


@dataclass(frozen=True)
class Snapshot:
    """It shares its maps with the state that made it, so it holds until that state next changes."""

    catalog: Catalog
    pools: Sequence[Pool]  # by weight, then name
    node_classes: Mapping[str, NodeClass]
    resolved: Mapping[str, Resolved] | None  # None when planning from files: every zone and image is then assumed
    daemons: Sequence[PodShape]
    hosts: Sequence[Host]
    censuses: Sequence[Census]  # the cluster's, then one for each plan laid over it
    namespaces: NamespaceLabels
    storage: Storage
    shuns: Sequence[Shun]
