"""Turns a launch that failed for want of vCPUs or addresses into what the next plan must know."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.addresses import subnet_full
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.quotas import quota_of, quota_reached
from tidepack.ports.cloud import Fault, LaunchFailure
from tidepack.stages.context import Context


def as_shortages(context: Context, claim: NodeClaim, failures: Sequence[LaunchFailure]) -> list[LaunchFailure]:
    """Has each failure avoid the quota or the subnet that ran out, rather than the offering that was asked for."""
    with context.view.current() as state:
        types = state.types
    subnet = claim.annotations.get(keys.SUBNET)
    smallest: dict[object, tuple[int, LaunchFailure]] = {}
    others = []
    for failure in failures:
        kind = failure.unavailable and types.get(failure.unavailable.instance_type)
        if failure.fault is Fault.VCPU_QUOTA and kind and (quota := quota_of(kind.name, claim.capacity_type)):
            if quota not in smallest or kind.vcpus < smallest[quota][0]:
                message = f"{quota} has no room for {kind.name}; raise it in Service Quotas. {failure.message}"
                unavailable = quota_reached(quota, claim.capacity_type, kind.vcpus)
                smallest[quota] = kind.vcpus, replace(failure, message=message, unavailable=unavailable)
        elif failure.fault is Fault.ADDRESSES and subnet:
            others.append(replace(failure, unavailable=subnet_full(subnet, claim.zone)))
        else:
            others.append(failure)
    return [failure for _, failure in smallest.values()] + others
