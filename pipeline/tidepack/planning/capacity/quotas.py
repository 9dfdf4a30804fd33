"""The account's vCPU quotas, as limits on a plan."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.quotas import QUOTAS, quota_of, refused_vcpus
from tidepack.planning.arrays import Floats
from tidepack.planning.capacity.limits import ACCOUNT, Limit
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.scheduling.context import SchedulingContext

_vcpus_by_offerings: WeakKeyDictionary[Offerings, dict[str, Floats]] = WeakKeyDictionary()


def quota_limits(context: SchedulingContext) -> Iterator[Limit]:
    """Yields the quotas that have been read, and those over which EC2 has just refused a launch."""
    readings, refused = context.snapshot.quotas.readings, dict[str, int]()
    for code, vcpus in filter(None, map(refused_vcpus, context.snapshot.unavailable_offerings)):
        refused[code] = min(refused.get(code, vcpus), vcpus)
    if not (readings or refused):
        return
    for code, cost in _vcpus(context.offerings).items():
        known, quota = [], QUOTAS[code]
        if reading := readings.get(code):
            used = reading.others + context.ledger.vcpus_used[code]
            known.append(
                Limit(ACCOUNT, code, reading.limit, used, cost, f"{quota} is {reading.limit}, with {used} in use")
            )
        if code in refused:
            # Less than that is left. A smaller node may fit, and if it does not, its refusal says so.
            text = f"EC2 has refused a launch over {quota}"
            known.append(Limit(ACCOUNT, code, refused[code] - 1, context.ledger.vcpus_unlaunched[code], cost, text))
        if known:
            yield min(known, key=lambda limit: limit.left)


def _vcpus(offerings: Offerings) -> dict[str, Floats]:
    """By the code of each quota that covers some offering, what a node of each offering takes of it."""
    if offerings not in _vcpus_by_offerings:
        found, types = dict[str, Floats](), offerings.catalog.types
        vcpus = np.array([instance_type.vcpus for instance_type in types], float)[offerings.type]
        for capacity_type in (keys.SPOT, keys.ON_DEMAND):
            sold = offerings.by_target(target.capacity_type == capacity_type for target in offerings.targets)
            quotas = (quota_of(instance_type.name, capacity_type) for instance_type in types)
            codes = np.array([quota.code if quota else "" for quota in quotas])[offerings.type]
            found |= {str(code): np.where(sold & (codes == code), vcpus, 0) for code in np.unique(codes[sold]) if code}
        _vcpus_by_offerings[offerings] = found
    return _vcpus_by_offerings[offerings]
