"""A node must match the pod's node selector, its node affinity and the topology of its volumes."""

from collections.abc import Hashable, Iterable

import numpy as np

from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.model.requirements import NOTHING, Clause
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.targets import NEW_NODE
from tidepack.planning.scheduling.filters.base import Filter
from tidepack.planning.scheduling.node_table import Nodes

_MAX_TERMS, _MAX_VALUES = 3, 5  # in one reason, since an Event holds 1 kB


class NodeAffinity(Filter):
    def key(self, shape: PodShape) -> Hashable:
        return shape.node_affinity, shape.preferred_nodes

    def passing(self, shape: PodShape, nodes: Nodes) -> Bits:
        return nodes.labels.satisfying(_clauses(shape))

    def required_labels(self, shape: PodShape) -> Iterable[str]:
        return (requirement.key for clause in shape.node_affinity for term in clause for requirement in term)

    def reason(self, shape: PodShape, pool: NodePool, offerings: Offerings, candidates: Bits) -> str:
        unmet: list[str] = []
        for clause in _clauses(shape):
            if not (matching := candidates & offerings.labels.satisfying([clause])).any():
                unmet = _unmet_requirements(offerings, candidates, clause)
                break
            candidates = matching
        needs = "; or ".join(unmet) or "a node affinity term that can match, and has only empty or invalid ones"
        return f"the pod or its volume needs {needs}"


def _clauses(shape: PodShape) -> tuple[Clause, ...]:
    """A preferred term counts as required until the pod drops it."""
    return (*shape.node_affinity, *((term,) for term in shape.preferred_nodes))


def _unmet_requirements(offerings: Offerings, candidates: Bits, clause: Clause) -> list[str]:
    """For each term of the clause, the first requirement that no candidate meets and the values on offer instead."""
    unmet = []
    for term in [term for term in clause if term != NOTHING][:_MAX_TERMS]:
        left = candidates
        for requirement in term:
            if not (matching := left & offerings.labels.meeting(requirement)).any():
                codes, values = offerings.labels.column(requirement.key)
                found = sorted(v for code in np.unique(codes[left]).tolist() if (v := values[code]) and v != NEW_NODE)
                offered = ", ".join(found[:_MAX_VALUES]) + (", …" if len(found) > _MAX_VALUES else "")
                unmet.append(f"{requirement}, but it offers {offered or 'no such label'}")
                break
            left = matching
    return unmet
