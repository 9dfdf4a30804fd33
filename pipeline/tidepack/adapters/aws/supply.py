"""Reads what the account has left: its subnets' addresses, and its vCPU quotas."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from tidepack.adapters.aws import tags
from tidepack.adapters.aws.account import Account
from tidepack.adapters.aws.api import Json, filters, tolerating
from tidepack.adapters.aws.capacity_reservations import list_reservations
from tidepack.model import labels as keys
from tidepack.model.quotas import QUOTAS, QuotaReading, quota_of
from tidepack.model.reservation_supply import ListedReservation
from tidepack.ports.cloud import FreeAddresses

_FOR_PODS = "kubernetes.io/role/cni"  # the CNI puts further interfaces in a subnet with this tag, if it has more room
_P_SPOT, _P5_SPOT = "L-7212CCBC", "L-C4BD4855"  # some accounts have a spot quota for P5 apart from the other P families


class AwsSupply(Account):
    def free_addresses(self, subnets: Collection[str]) -> FreeAddresses:
        vpc = self._vpc()
        listed = list(self._aws.pages("ec2", "describe_subnets", "Subnets", Filters=filters({"vpc-id": [vpc.id]})))
        for_pods: Counter[str] = Counter()
        for subnet in listed:
            if subnet["SubnetId"] not in subnets and tags.of(subnet).get(_FOR_PODS, "0") != "0":
                for_pods[subnet["AvailabilityZone"]] += subnet["AvailableIpAddressCount"]
        free = {
            # A node needs an address of its own subnet before it can use any other.
            subnet["SubnetId"]: (own := subnet["AvailableIpAddressCount"])
            and own + for_pods[subnet["AvailabilityZone"]]
            for subnet in listed
            if subnet["SubnetId"] in subnets and not subnet.get("Ipv6Native")
        }
        return FreeAddresses(free, vpc.ipv6)

    def capacity_reservations(self) -> list[ListedReservation]:
        return list_reservations(self._aws)

    def quotas(self, vcpus: Mapping[str, int]) -> dict[str, QuotaReading]:
        limits = {code: limit for code in QUOTAS if (limit := self._quota(code)) is not None}
        # The two are planned as one, and EC2's refusal corrects a plan that takes too much of either.
        if _P_SPOT in limits:
            limits[_P_SPOT] += self._quota(_P5_SPOT) or 0
        ours, others = Counter[str](), Counter[str]()
        for instance in self._running():
            name, capacity_type = instance["InstanceType"], instance.get("InstanceLifecycle", keys.ON_DEMAND)
            # A Dedicated Host has a quota of its own, and so has a lifecycle other than these two.
            if (quota := quota_of(name, capacity_type)) and instance["Placement"].get("Tenancy") != "host":
                options = instance.get("CpuOptions", {})
                size = vcpus.get(name) or options.get("CoreCount", 0) * options.get("ThreadsPerCore", 1)
                (ours if tags.of(instance).get(tags.CLUSTER) == self._cluster else others)[quota.code] += size
        return {code: QuotaReading(limit, others[code], ours[code]) for code, limit in limits.items()}

    def _quota(self, code: str) -> int | None:
        """None if the region has no such quota, or no value for this account."""
        with tolerating("NoSuchResource"):
            reply = self._aws.call("service-quotas", "get_service_quota", patience=1, ServiceCode="ec2", QuotaCode=code)
            return int(reply["Quota"]["Value"]) if "Value" in reply["Quota"] else None
        return None

    def _running(self) -> Iterator[Json]:
        """Every instance of the account in this region, whoever launched it."""
        states = filters({"instance-state-name": ["pending", "running"]})
        for group in self._aws.pages("ec2", "describe_instances", "Reservations", Filters=states, MaxResults=1000):
            yield from group["Instances"]
