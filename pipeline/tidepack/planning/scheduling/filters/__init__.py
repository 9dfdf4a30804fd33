"""The rules that decide from a pod and a node alone whether the pod may run there.

To add a rule, write a `Filter` in a new file of this package and append it to `FILTERS`. It then applies to existing
nodes, new nodes and their launch options, and it explains its own refusals.
"""

from collections.abc import Hashable

import numpy as np

from tidepack.model.pods import PodShape
from tidepack.planning.arrays import Bits
from tidepack.planning.scheduling.filters.base import Filter
from tidepack.planning.scheduling.filters.node_affinity import NodeAffinity
from tidepack.planning.scheduling.filters.taint_toleration import TaintToleration
from tidepack.planning.scheduling.node_table import Nodes, NodeTable

# A refused pod gets the reason of the first filter that leaves none of a pool's offerings.
FILTERS: list[Filter] = [TaintToleration(), NodeAffinity()]


def filter_key(shape: PodShape) -> Hashable:
    """Shapes with equal keys pass the filters on the same nodes."""
    return tuple([rule.key(shape) for rule in FILTERS])


def passing(shape: PodShape, nodes: Nodes) -> Bits:
    """The existing nodes, or the offerings, that pass every filter."""
    passed = np.ones(nodes.labels.size, bool)
    for rule in FILTERS:
        passed &= rule.passing(shape, nodes)
    return passed


def existing_nodes_for(shape: PodShape, table: NodeTable) -> Bits:
    """The existing nodes that take pods and are certain to pass every filter."""
    needed = shape.topology_keys.union(*(rule.required_labels(shape) for rule in FILTERS))
    found: Bits = table.usable & table.settled(needed) & passing(shape, table)
    return found
