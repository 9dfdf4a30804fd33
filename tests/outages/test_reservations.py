"""Four pack workers race for a reservation of ten, on a real control plane. A node holds one pod."""

import re
from collections import Counter

import pytest

from benchmarks import workloads
from tests.harness.kubelet import Boot
from tests.harness.process import wait_for
from tests.harness.system import ROLES, System
from tidepack.model import labels as keys

pytestmark = pytest.mark.timeout(600)
PACKERS = {f"pack-{number}": ROLES["pack"] for number in range(4)}
CLASSES = "/apis/tidepack.dev/v1/ec2nodeclasses"
POOLS, PODS_A_POOL = 4, 4


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset(["m5.large"])
    roles = {name: arguments for name, arguments in ROLES.items() if name != "pack"} | PACKERS
    settings = {"disruptionSeconds": 3600}  # so that no move mends a wrong launch
    with System(tmp_path_factory.mktemp("reservations"), shared_aws, roles=roles, settings=settings) as system:
        system.kubelets.behaviour = lambda instance: Boot(never_registers=not instance.tags)  # another user's
        yield system


def prepare(system, name):
    """A reservation of ten, and pools that share it. Each has a batching window of its own, so their plans race."""
    reservation = system.aws.reservations.add(10, tags={"team": name}, InstanceMatchCriteria="open")
    rules = [workloads.requirement(keys.CAPACITY_TYPE, "reserved", "on-demand")]
    system.api.apply([workloads.node_class(name, capacityReservationSelectorTerms=[{"tags": {"team": name}}])])
    system.api.apply([workloads.pool(f"{name}-{n}", rules, node_class=name) for n in range(POOLS)])

    def shown():
        return system.api.get(f"{CLASSES}/{name}").get("status", {}).get("capacityReservations", [])

    wait_for(shown, 120, "the reservation in the class's status")
    assert [(found["id"], found["availableInstanceCount"]) for found in shown()] == [(reservation, 10)]
    return reservation


def race(system, name):
    before, pools = len(system.judge.pods()), [f"{name}-{n}" for n in range(POOLS)]
    system.api.apply([workloads.deployment(p, PODS_A_POOL, "1500m", nodeSelector={keys.POOL: p}) for p in pools])
    system.await_pods(before + POOLS * PODS_A_POOL, 150)


def nodes(system, name):
    """Counted by capacity type and reservation."""
    labels = (node["metadata"]["labels"] for node in system.api.list("/api/v1/nodes"))
    return Counter(
        (own[keys.CAPACITY_TYPE], own.get(keys.RESERVATION_ID)) for own in labels if own[keys.NODE_CLASS] == name
    )


def asked_of(system, reservation):
    """How many instances all fleet calls together have asked for in it."""
    templates = {found.name for found in system.aws.launch_templates() if reservation in str(found.data)}
    fleets = {call.params["ClientToken"]: call.params for call in system.aws.calls_to("CreateFleet")}
    return sum(
        fleet["TargetCapacitySpecification"]["TotalTargetCapacity"]
        for fleet in fleets.values()
        if fleet["LaunchTemplateConfigs"][0]["LaunchTemplateSpecification"]["LaunchTemplateName"] in templates
    )


def test_exactly_ten_are_launched_into_it_and_the_rest_elsewhere(system):
    reservation = prepare(system, "alone")
    wait_for(lambda: system.cli("status", "-o", "json").stdout.count('"pack') >= len(PACKERS), 120, "four workers")

    race(system, "alone")

    assert nodes(system, "alone") == {("reserved", reservation): 10, ("on-demand", None): 6}
    assert len(system.aws.reservations.instances(reservation)) == asked_of(system, reservation) == 10
    assert system.verdict() == []


def test_no_pod_waits_when_another_user_takes_some_first_and_the_nodes_outlive_the_reservation(system, monkeypatch):
    reservation = prepare(system, "shared")
    theirs, create_fleet = [], system.aws.fleets.create_fleet

    def after_another_user(*call):
        """They come between our plan and our first launch, so no reading can have shown them."""
        theirs.extend(system.aws.reservations.take(reservation, 4 - len(theirs)))
        return create_fleet(*call)

    monkeypatch.setattr(system.aws.fleets, "create_fleet", after_another_user)

    race(system, "shared")

    assert nodes(system, "shared") == {("reserved", reservation): 6, ("on-demand", None): 10}
    assert asked_of(system, reservation) > 6  # so EC2 did refuse some
    assert re.search(rf"{reservation} +m5.large .* active +10 +6 +0 +never", system.cli("status").stdout)
    assert (
        f"ok    Capacity reservations of shared: {reservation} has 0 of 10" in system.cli("doctor", check=False).stdout
    )

    system.aws.reservations.end(reservation)

    def prices():
        return [
            claim["status"]["hourlyPrice"]
            for claim in system.claims()
            if claim["metadata"]["name"].startswith("shared")
        ]

    wait_for(lambda: prices() == [system.aws.price("m5.large")] * 16, 60, "on-demand prices")
    assert nodes(system, "shared") == {("on-demand", None): 16}
    assert system.verdict() == []
