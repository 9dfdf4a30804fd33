"""Bare metal can take ten minutes to boot, so it is a last resort unless its pool asks for it."""

from collections.abc import Sequence

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.catalog import InstanceType, is_metal
from tidepack.model.nodepools import NodePool
from tidepack.planning.arrays import Bits, Ints
from tidepack.planning.capacity.targets import LaunchTarget

# A pool that lists the values of one of these, and still allows a metal type, has named that type.
_NAMING_KEYS = (keys.INSTANCE_TYPE, keys.INSTANCE + "size", keys.INSTANCE + "hypervisor")


def avoidable_metal(types: Sequence[InstanceType]) -> Bits:
    """Leaves out a metal type with more GPUs than any virtual size of its family: it is the only way to get those."""
    most_gpus: dict[str, int] = {}
    for virtual in (found for found in types if not is_metal(found.name)):
        most_gpus[_family(virtual)] = max(most_gpus.get(_family(virtual), 0), virtual.gpus)
    return np.array([is_metal(t.name) and t.gpus <= most_gpus.get(_family(t), t.gpus) for t in types], bool)


def _family(instance_type: InstanceType) -> str:
    return instance_type.name.partition(".")[0]


def unasked_metal(metal: Bits, target: Ints, targets: Sequence[LaunchTarget]) -> Bits:
    """The metal offerings of the pools that neither name metal types nor allow only those."""
    with_others = {targets[number].pool.name for number in np.unique(target[~metal]).tolist()}
    unasked = [found.pool.name in with_others and not _names_its_types(found.pool) for found in targets]
    in_such_pool: Bits = np.array(unasked, bool)[target]
    return metal & in_such_pool


def _names_its_types(pool: NodePool) -> bool:
    return any(requirement.key in _NAMING_KEYS and not requirement.excludes for requirement in pool.requirements)
