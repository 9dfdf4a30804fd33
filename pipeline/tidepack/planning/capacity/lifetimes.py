"""What a node costs over its life when its pods run to completion.

A node is billed until the last of its pods ends, and the more pods it holds, the later that is. EC2's price is linear
in size, so a large node saves only its DaemonSets and some stranded room, and one straggler keeps all of it.
"""

from collections.abc import Sequence

import numpy as np

from tidepack.model.resources import CPU, MEMORY
from tidepack.planning.arrays import Floats
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.scheduling.colocation import ColocatedPods

# The longest of n long-tailed lifetimes grows about as log n. Boot time and the reuse of freed room flatten that.
_GROWTH = 0.35
_RESOURCES = (CPU, MEMORY)


def is_finite(colocated: ColocatedPods) -> bool:
    return all(pod_class.pods[0].finite for pod_class, _ in colocated.members)


def lifetime_factors(offerings: Offerings, colocations: Sequence[ColocatedPods]) -> Floats:
    """For each offering, how many times longer than one of these pods a node that is full of them will live."""
    counts = np.array([colocated.count for colocated in colocations])
    sizes = np.array([[colocated.requests.get(r, 0) for r in _RESOURCES] for colocated in colocations], float)
    mean_size = np.maximum(counts @ sizes / counts.sum(), 1)
    pods = np.floor((offerings.rooms(_RESOURCES) / mean_size).min(axis=1))
    factors: Floats = 1 + _GROWTH * np.log(pods.clip(1, _independent_lifetimes(colocations)))
    return factors


def _independent_lifetimes(colocations: Sequence[ColocatedPods]) -> int:
    """The pods of one owner are taken to end together, as a training job's or a Spark application's do."""
    shapes = [(colocated.members[0][0].shape, colocated.count) for colocated in colocations]
    owners = {shape.workload for shape, _ in shapes if shape.owner}
    return len(owners) + sum(count for shape, count in shapes if not shape.owner)
