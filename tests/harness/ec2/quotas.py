"""EC2's vCPU quotas, and Service Quotas' view of them. The groups are those of the EC2 User Guide."""

import math

from tests.harness.ec2.catalog import vcpus
from tests.harness.ec2.wire import ACCOUNT, REGION, AwsError

STANDARD = "Standard (A, C, D, H, I, M, R, T, Z)"
CODES = {
    "L-1216C47A": (STANDARD, "on-demand"),
    "L-34B43A08": (STANDARD, "spot"),
    "L-DB2E81BA": ("G and VT", "on-demand"),
    "L-3819A6DF": ("G and VT", "spot"),
    "L-417A185B": ("P", "on-demand"),
    "L-7212CCBC": ("P", "spot"),
    "L-1945791B": ("Inf", "on-demand"),
    "L-B5D1601B": ("Inf", "spot"),
    "L-2C3B7624": ("Trn", "on-demand"),
    "L-6B0D517C": ("Trn", "spot"),
    "L-6E869C2A": ("DL", "on-demand"),
    "L-85EED4F7": ("DL", "spot"),
    "L-74FC7D96": ("F", "on-demand"),
    "L-88CF9481": ("F", "spot"),
    "L-7295265B": ("X", "on-demand"),
    "L-E3A00192": ("X", "spot"),
    "L-F7808C92": ("HPC", "on-demand"),
    "L-43DA4232": ("High Memory", "on-demand"),
}
_PREFIXES = {"g": "G and VT", "vt": "G and VT", "p": "P", "inf": "Inf", "trn": "Trn", "dl": "DL", "f": "F", "x": "X"}
_PREFIXES |= {"hpc": "HPC", "u": "High Memory", "mac": None}
_UNSET = 1_000_000.0


def group_of(name):
    return next((group for prefix, group in _PREFIXES.items() if name.startswith(prefix)), STANDARD)


def quota_arn(params):
    return f"arn:aws:servicequotas:{REGION}:{ACCOUNT}:{params['ServiceCode']}/{params['QuotaCode']}"


class Quotas:
    def __init__(self, machines):
        self._machines = machines
        self.limits = {}  # by group and capacity type

    def room(self, name, capacity_type):
        """How many more instances of this type the account may run."""
        key = group_of(name), capacity_type
        if self.limits.get(key) is None:
            return math.inf
        running = (i for i in self._machines.by_id.values() if i.state in ("pending", "running"))
        used = sum(vcpus(i.type) for i in running if (group_of(i.type), i.capacity_type) == key)
        return max(self.limits[key] - used, 0) // vcpus(name)

    def get_service_quota(self, params):
        if params["ServiceCode"] != "ec2" or params["QuotaCode"] not in CODES:
            raise AwsError("NoSuchResourceException", "The specified quota does not exist.")
        group, capacity_type = key = CODES[params["QuotaCode"]]
        spot, limit = capacity_type == "spot", self.limits.get(key)
        name = f"All {group} Spot Instance Requests" if spot else f"Running On-Demand {group} instances"
        value = _UNSET if limit is None else float(limit)
        return {"Quota": params | {"QuotaArn": quota_arn(params), "QuotaName": name, "Value": value}}
