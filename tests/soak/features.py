"""Each function turns one feature on in a scenario, and gives it something to do."""

import copy
from dataclasses import dataclass, field
from random import Random

import msgspec

from benchmarks import workloads
from tests.commitments.support import reserved, savings_plan
from tests.gangs.support import gpu_pool, kueue_job
from tests.headroom.support import buffer
from tests.overlays.support import overlay
from tests.simulation.support import node, pdb
from tests.surge.support import annotated
from tidepack.simulation.cloud.capacity_reservations import DeclaredReservation
from tidepack.simulation.scenario import Event

OTHER_GROUP = {"eks.amazonaws.com/nodegroup": "workers"}


@dataclass
class Draft:
    rng: Random
    seconds: float
    objects: list
    events: list
    settings: dict = field(default_factory=dict)
    reservations: list = field(default_factory=list)
    migrate_at: float | None = None

    def moment(self, first=0.1, last=0.9):
        return round(self.rng.uniform(first, last) * self.seconds, 1)

    def at(self, moment, **action):
        self.events.append(Event(moment, **action))

    def first(self, kind):
        return next(found for found in self.objects if found["kind"] == kind)


def prompt_moves(draft):
    """With the defaults, few moves would repay their restarts in so short a run."""
    draft.settings |= {"restart_price": draft.rng.choice((0, 0.0001)), "min_node_age_seconds": 30}


def steering(draft):
    """Soft taints are on in every schedule."""
    draft.settings["deletion_costs"] = True


def limits(draft):
    draft.first("NodePool")["spec"]["limits"] = {"cpu": "400"}
    draft.first("NodePool")["spec"].setdefault("disruption", {})["budgets"] = [{"nodes": str(draft.rng.randint(1, 3))}]


def surge(draft):
    draft.objects += [annotated(workloads.deployment("lone", 1, "500m")), pdb("lone", minAvailable=1)]


def migration(draft):
    """With nodes in only two zones, the scheduler would bind volumes that no later spread over three can accept."""
    labels = OTHER_GROUP | {"node.kubernetes.io/instance-type": "m5.xlarge"}
    draft.objects += [node(f"other-{zone}", "4", "15Gi", zone=zone, labels=labels) for zone in workloads.ZONES]
    draft.migrate_at = draft.moment(0.1, 0.5)


def headroom(draft):
    for found in [found for found in draft.objects if found["kind"] == "Deployment"][:2]:
        draft.objects.append(buffer(found["metadata"]["name"], of=found["metadata"]["name"], percentage=30))


def static_pool(draft):
    draft.objects.append(workloads.pool("fixed", replicas=draft.rng.randint(1, 2), limits={"nodes": 5}))
    for _ in range(2):
        draft.at(draft.moment(), scale="NodePool/fixed", replicas=draft.rng.randint(0, 3))


def gang(draft):
    """Its pods need GPUs, so the scheduler cannot start some of them on nodes that are there already."""
    taint = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    draft.objects.append(gpu_pool(capacity=draft.rng.choice(("spot", "on-demand")), taints=[taint]))
    job = kueue_job(count=draft.rng.randint(2, 5), tolerations=[taint | {"operator": "Exists"}])
    draft.at(draft.moment(), run=job, seconds=draft.rng.randint(60, 300))


def reservations(draft):
    """Another user takes some of one, and it may be cancelled under its nodes."""
    draft.first("EC2NodeClass")["spec"]["capacityReservationSelectorTerms"] = [{"id": "cr-1"}]
    for rule in draft.first("NodePool")["spec"]["template"]["spec"]["requirements"]:
        if rule["key"] == "karpenter.sh/capacity-type":
            rule["values"] = [*rule["values"], "reserved"]
    declared = {"id": "cr-1", "instanceType": "m5.xlarge", "zone": draft.rng.choice(workloads.ZONES), "count": 3}
    declared["others"] = [{"at": draft.moment(0, 0.5), "count": draft.rng.randint(0, 2)}]
    if draft.rng.random() < 0.5:
        declared["cancelledAt"] = draft.moment(0.5)
    draft.reservations.append(msgspec.convert(declared, DeclaredReservation))


def commitments(draft):
    draft.objects.append(draft.rng.choice((reserved("c5.2xlarge", 2, 0.2), savings_plan(0.3))))


def overlays(draft):
    draft.at(draft.moment(), apply=overlay("discount", "r5.xlarge", "r5.2xlarge", priceAdjustment="-30%"))


def drift(draft):
    """It comes last, so that it changes every pool as the other features have left it."""
    for pool in [copy.deepcopy(found) for found in draft.objects if found["kind"] == "NodePool"]:
        pool["spec"]["template"]["metadata"]["labels"]["release"] = "second"
        draft.at(draft.moment(), apply=pool)


FEATURES = (
    prompt_moves,
    steering,
    limits,
    surge,
    migration,
    headroom,
    static_pool,
    gang,
    reservations,
    commitments,
    overlays,
    drift,
)
