"""What `tidepack doctor` says of the account's vCPU quotas and of a node class's subnets."""

from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.nodeclasses import ResolvedNodeClass
from tidepack.model.quotas import QUOTAS, quota_of
from tidepack.ports.cloud import Supply
from tidepack.ports.errors import OutageError

QUOTA_REMEDY = "Raise it: `aws service-quotas request-service-quota-increase --service-code ec2 --quota-code CODE …`."
SUBNET_REMEDY = "Add a subnet in that zone to subnetSelectorTerms, or set the VPC CNI's WARM_IP_TARGET."
_FEW_ADDRESSES = 60  # an m5.xlarge takes so many when it is full
_FEW_VCPUS = 8  # a new account starts with 5
_NEARLY_USED = 0.9


def check_quotas(cloud: Supply) -> str:
    """Raises InputError if a quota in use is nearly used up, or the Standard on-demand one is too small."""
    try:
        readings = cloud.quotas({})
    except OutageError as error:  # launches do not depend on it
        return f"not read ({error}), so only EC2's refusals will show them"
    standard = _, spot = quota_of("m5.large", keys.ON_DEMAND), quota_of("m5.large", keys.SPOT)
    short, notes, unset = [], [], []
    for code, reading in readings.items():
        quota, used = QUOTAS[code], reading.ours + reading.others
        if not (used or quota in standard):
            unset += [] if reading.limit else [code]
        elif not used and quota == spot and reading.limit < _FEW_VCPUS:
            notes.append(f"{quota} is only {reading.limit}; raise it before a pool uses spot")
        elif used >= _NEARLY_USED * reading.limit or reading.limit < _FEW_VCPUS:
            short.append(f"{quota} is {reading.limit}, with {used} in use")
        else:
            notes.append(f"{quota.name}: {used} of {reading.limit} vCPUs in use")
    if short:
        raise InputError("; ".join(short))
    if unset:
        notes.append(f"at 0, so they launch nothing: {', '.join(f'{QUOTAS[code].name} ({code})' for code in unset)}")
    return "; ".join(notes) or "Service Quotas has no value for any"


def check_subnets(cloud: Supply, resolved: ResolvedNodeClass) -> str:
    """Raises InputError if no subnet of some zone has room for one more node of middling size."""
    free, ipv6 = cloud.free_addresses({subnet.id for subnet in resolved.subnets})
    zones: dict[str, dict[str, int]] = {}
    for subnet in resolved.subnets:
        if subnet.id in free:
            zones.setdefault(subnet.zone, {})[subnet.id] = free[subnet.id]
    enough = 1 if ipv6 else _FEW_ADDRESSES
    short = [
        f"{subnet} in {zone} has {counted(count, 'free IP')}"
        for zone, subnets in zones.items()
        if max(subnets.values()) < enough
        for subnet, count in subnets.items()
    ]
    if short:
        raise InputError(f"nearly full: {'; '.join(short)}")
    return f"{counted(sum(free.values()), 'free IP')} in {counted(len(free), 'subnet')}"
