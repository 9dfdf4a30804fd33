"""Label, annotation and taint keys. Node labels are Karpenter's, since workloads select on them."""

import re
from collections.abc import Mapping

ARCH, OS, HOSTNAME = "kubernetes.io/arch", "kubernetes.io/os", "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE, REGION, ZONE_ID = "topology.kubernetes.io/zone", "topology.kubernetes.io/region", "topology.k8s.aws/zone-id"
EBS_ZONE = "topology.ebs.csi.aws.com/zone"  # the EBS CSI driver adds it some time after the node is Ready
POOL, CAPACITY_TYPE = "karpenter.sh/nodepool", "karpenter.sh/capacity-type"
REGISTERED, INITIALIZED = "karpenter.sh/registered", "karpenter.sh/initialized"
NODE_CLASS = "karpenter.k8s.aws/ec2nodeclass"
INSTANCE = "karpenter.k8s.aws/instance-"
TENANCY = INSTANCE + "tenancy"
PLACEMENT_GROUP, PARTITION = "karpenter.k8s.aws/placement-group-id", "karpenter.k8s.aws/placement-group-partition"
DO_NOT_SYNC_TAINTS = "karpenter.sh/do-not-sync-taints"
NODE_NAME = "metadata.name"  # stands for a matchFields term among label requirements
NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"

SPOT, ON_DEMAND, RESERVED = "spot", "on-demand", "reserved"
RESERVATION_ID = "karpenter.k8s.aws/capacity-reservation-id"
RESERVATION_TYPE = "karpenter.k8s.aws/capacity-reservation-type"
RESERVATION_INTERRUPTIBLE = "karpenter.k8s.aws/capacity-reservation-interruptible"
DEFAULT_TENANCY, DEDICATED = "default", "dedicated"

GROUP = "tidepack.dev"
CLAIM = f"{GROUP}/nodeclaim"
HOLD = f"{GROUP}/hold"
CORDONED = f"{GROUP}/cordoned"  # on a leaving node, so that a move which is called off lifts only our own cordon
SUBNET = f"{GROUP}/subnet"  # the one that the node was planned in
BOUND_BY = f"{GROUP}/bound-by"
RESTART_PRICE = f"{GROUP}/restart-price"
SURGE = f"{GROUP}/surge"
DETACHED = f"{GROUP}/detached"  # on a pod that waits for its successor
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
OUR_DELETION_COST = f"{GROUP}/deletion-cost"  # a copy of the value that we wrote, so that a user's can be told from it
FINALIZER = f"{GROUP}/termination"
KARPENTER_LEASE = "karpenter-leader-election"
DO_NOT_DISRUPT = ("karpenter.sh/do-not-disrupt", f"{GROUP}/do-not-disrupt")

ALIASES = {
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    EBS_ZONE: ZONE,
}
_FROM_OFFERING = {ARCH, OS, INSTANCE_TYPE, ZONE, REGION, ZONE_ID, POOL, CAPACITY_TYPE, NODE_CLASS}
_FROM_OFFERING |= {RESERVATION_ID, RESERVATION_TYPE, RESERVATION_INTERRUPTIBLE}
_FROM_LIFECYCLE = {HOSTNAME, NODE_NAME, REGISTERED, INITIALIZED, EBS_ZONE}

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}")
_VALUE = re.compile(f"(?:{_NAME})?")


def canonical(key: str) -> str:
    return ALIASES.get(key, key)


def late_labels(zone: str, corrections: Mapping[str, str | None]) -> dict[str, str]:
    """The labels that a new node gets from others. A correction of None is one that has turned out not to come."""
    return {key: value for key, value in {EBS_ZONE: zone, **corrections}.items() if value is not None}


def is_well_known(key: str) -> bool:
    """Whether the machine decides this label's value. A pool decides every other."""
    return key in _FROM_OFFERING or key in _FROM_LIFECYCLE or key.startswith(INSTANCE)


def is_key(text: str) -> bool:
    return _KEY.fullmatch(text) is not None


def is_value(text: str) -> bool:
    return _VALUE.fullmatch(text) is not None
