"""A pod must tolerate its node's taints."""

from collections.abc import Hashable

from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.model.taints import untolerated
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.scheduling.filters.base import Filter, Miss
from tidepack.planning.scheduling.node_table import Nodes


class TaintToleration(Filter):
    """PreferNoSchedule taints count too. A pod that drops the preference gets a toleration for all of them."""

    miss = Miss.TAINT

    def key(self, shape: PodShape) -> Hashable:
        return shape.tolerations

    def passing(self, shape: PodShape, nodes: Nodes) -> Bits:
        return nodes.tolerated(shape.tolerations, soft=True)

    def reason(self, shape: PodShape, pool: NodePool, offerings: Offerings, candidates: Bits) -> str:
        return f"the pod does not tolerate its taint {untolerated(pool.taints, shape.tolerations, soft=True)}"
