"""Each schedule also has a reservation, a commitment, an overlay, a buffer, a static pool and a gang."""

from benchmarks import workloads
from benchmarks.workloads import requirement
from tests.commitments.support import savings_plan
from tests.harness.process import wait_for
from tests.headroom.support import OURS, buffer
from tests.overlays.support import overlay

GANG_PODS = 2
OTHER_VCPUS = 16  # the most that the static pool and the gang's pool may have together
_SMALL = [
    requirement("node.kubernetes.io/instance-type", "m5.large"),
    requirement("karpenter.sh/capacity-type", "on-demand"),
]
_TRAINING = {"key": "training", "effect": "NoSchedule"}
_POOLS = "/apis/tidepack.dev/v1/nodepools"


def install(system, pool):
    """Applies the pool with its class, and what lasts from one schedule to the next."""
    if not system.api.find(f"{_POOLS}/training"):
        system.aws.reservations.add(2, tags={"use": "chaos"})
    for rule in pool["spec"]["template"]["spec"]["requirements"]:
        if rule["key"] == "karpenter.sh/capacity-type":
            rule["values"] = [*rule["values"], "reserved"]
    system.api.apply(
        [
            pool,
            workloads.node_class(capacityReservationSelectorTerms=[{"tags": {"use": "chaos"}}]),
            workloads.pool("training", _SMALL, taints=[_TRAINING], limits={"cpu": OTHER_VCPUS - 4}),
            savings_plan(0.2),
            overlay("discount", "c6i.2xlarge", priceAdjustment="-10%"),
        ]
    )


def await_start(system, pool):
    def is_ready():
        found = system.api.get(f"{_POOLS}/{pool['metadata']['name']}").get("status", {}).get("conditions", ())
        return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in found)

    wait_for(is_ready, 120, "the pool", 0.3)  # tidepack's own start is no part of a recovery


def objects(seed, buffered):
    """These come with the workload."""
    name = f"s{seed}-gang"
    gang = workloads.deployment(
        name,
        GANG_PODS,
        "1200m",
        labels={"kueue.x-k8s.io/pod-group-name": name},
        nodeSelector={"karpenter.sh/nodepool": "training"},
        tolerations=[_TRAINING | {"operator": "Exists"}],
    )
    gang["spec"]["template"]["metadata"]["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": str(GANG_PODS)}
    return [gang, buffer(f"s{seed}-spare", of=buffered, api_version=OURS, replicas=2)]


def scale_static_pool(system, replicas):
    system.api.apply([workloads.pool("fixed", _SMALL, replicas=replicas, limits={"nodes": 2})])
