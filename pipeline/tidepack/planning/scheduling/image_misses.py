"""Tells a refused pod when the types that it could use are left out because of their image."""

from tidepack.model import labels as keys
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import PodShape
from tidepack.model.requirements import matches, satisfies
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.targets import type_requirements


def image_miss(offerings: Offerings, pool: NodePool, shape: PodShape) -> str:
    """Why the image cannot run a type that both the pool and the pod allow, or "" if there is no such type."""
    for number, why in offerings.unsupported.get(pool.node_class, {}).items():
        labels = offerings.catalog.type_labels[number]
        on_type = [
            tuple(tuple(r for r in term if r.key in labels or r.key.startswith(keys.INSTANCE)) for term in clause)
            for clause in shape.node_affinity
        ]
        if matches(type_requirements(pool), labels) and satisfies(on_type, labels):
            return why
    return ""
