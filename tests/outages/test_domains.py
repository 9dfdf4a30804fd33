"""Volumes and spreads that could make tidepack buy a node in vain, or keep one for nothing.

The scenarios run side by side on one System, each in a pool of its own.
"""

import time
from collections import Counter
from functools import partial

import pytest

from benchmarks import workloads
from benchmarks.workloads import HOST, ZONE, spread
from tests.harness.judge import is_ready
from tests.harness.process import Child, wait_for
from tests.harness.tools import require
from tests.outages.arrivals import UNHURRIED
from tests.outages.lanes import OutageLane, play_side_by_side
from tests.outages.system import OutageSystem
from tests.planning import volumes
from tests.planning.support import A, B, C, L, S, bought, bound_claim, claim, mounts, planned, storage_class

pytestmark = pytest.mark.timeout(900)
_VOLUME_CONTROLLERS = "persistentvolume-binder,ephemeral-volume,pvc-protection"
# The default. The harness's 8 s are less than the scheduler's longest back-off, and binding a volume takes more.
_SETTINGS = UNHURRIED | {"reservationSeconds": 30}
_CONSOLIDATE = {"consolidateAfter": "0s"}


def zones(lane):
    return sorted(instance.zone for instance in lane.instances())


def add_free_volume(lane, zone):
    made = volumes.free_volume(f"{lane.name}-{zone}", lane.name, zone)
    del made["status"]
    lane.api.apply(made)


def a_free_volume_gets_one_node_in_its_zone(lane):
    lane.pool()
    lane.api.apply([volumes.static_class(lane.name), claim(lane.name, lane.name)])
    add_free_volume(lane, C)
    lane.promise("no node is bought in another zone", lambda: zones(lane) in ([], [C]))

    lane.run(lane.deployment(replicas=1, volumes=mounts(lane.name)))


def a_claim_whose_selected_node_is_gone_gets_no_node_until_that_is_mended(lane):
    lane.pool()
    data = volumes.annotated(claim(lane.name, lane.name), {volumes.SELECTED_NODE: "gone"})
    lane.api.apply([storage_class(lane.name), data, lane.deployment(replicas=1, volumes=mounts(lane.name))])
    lane.promise("no node is bought", lambda: not lane.instances())
    lane.await_event("NoNode", lane.name, "which is gone")
    lane.observe()

    del lane.promises["no node is bought"]
    lane.api.patch(lane.api.path_of(data), {"metadata": {"annotations": {volumes.SELECTED_NODE: None}}})
    await_selected_node(lane, data)
    assert len(lane.instances()) == 1


def await_selected_node(lane, data):
    """Nothing here provisions volumes, so the scheduler's choice is as far as such a pod gets."""
    path = lane.api.path_of(data)
    lane.until(lambda: volumes.SELECTED_NODE in lane.api.get(path)["metadata"].get("annotations", {}), "its choice")


def a_node_is_bought_where_the_driver_has_capacity(lane):
    lane.pool()
    driver, data = f"{lane.name}.example.com", claim(lane.name, lane.name)
    reports = [volumes.capacity_report(lane.name, zone, size) for zone, size in ((A, "0"), (B, "1Mi"), (C, "1Ti"))]
    lane.api.apply(
        [volumes.csi_driver(driver, storageCapacity=True), *reports, storage_class(lane.name, driver=driver)]
    )
    lane.promise("no node is bought in another zone", lambda: zones(lane) in ([], [C]))

    lane.api.apply([data, lane.deployment(replicas=1, volumes=mounts(lane.name))])

    await_selected_node(lane, data)


def pods_that_share_a_read_write_once_claim_are_not_split(lane):
    lane.pool(types=[L])
    lane.api.apply(bound_claim(lane.name, A))
    claims = lane.run(lane.deployment(cpu="1500m", volumes=mounts(lane.name)))
    lane.promise_untouched(claims)
    lane.promise("no node is bought", lambda: len(lane.instances()) == 1)

    lane.pool(types=[S, L])
    lane.change(disruption=_CONSOLIDATE)

    lane.await_kept_because(claims[0], "no replacement saves enough")
    lane.observe()


def a_pod_with_an_ephemeral_volume_moves_to_another_zone(lane):
    lane.pool()
    lane.api.apply(volumes.static_class(lane.name))
    add_free_volume(lane, A)
    kept = lane.deployment("kept", 1, protected=True)
    kept["spec"]["template"]["spec"]["nodeSelector"] = lane.rules["nodeSelector"] | {ZONE: B}
    claims = lane.run(kept, lane.deployment(replicas=1, volumes=volumes.ephemeral(lane.name)))
    [old] = [found for found in claims if lane.instance(found).zone == A]

    add_free_volume(lane, B)
    lane.change(disruption=_CONSOLIDATE)

    assert len(lane.await_replaced(old)) == 1
    assert zones(lane) == [A, B]


def a_spread_does_without_a_zone_that_has_no_capacity(lane):
    lane.aws.set_capacity(0, type="c5.large", zone=C)
    lane.pool(types=["c5.large"])

    lane.run(lane.deployment(replicas=6, topologySpreadConstraints=[spread({"lane": lane.name})]))

    zone_of = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in lane.nodes()}
    assert Counter(zone_of[pod["spec"]["nodeName"]] for pod in lane.pods()) == {A: 3, B: 3}


def more_replicas_of_a_host_spread_use_the_nodes_that_are_there(lane):
    lane.pool()
    rules = [spread({"lane": lane.name}, HOST)]
    lane.run(lane.deployment(replicas=3, topologySpreadConstraints=rules))
    lane.promise("no node is bought", lambda: len(lane.instances()) == 3)

    lane.run(lane.deployment(replicas=6, topologySpreadConstraints=rules))
    lane.observe()


def a_drifted_node_with_eight_replicas_gets_one_replacement(lane):
    lane.pool()
    rules = [spread({"lane": lane.name}, HOST, when="ScheduleAnyway")]
    lane.run(lane.deployment(replicas=1, topologySpreadConstraints=rules))
    [old] = lane.run(lane.deployment(replicas=8, topologySpreadConstraints=rules))
    lane.promise("only one replacement is bought", lambda: len(lane.instances()) <= 2)

    lane.drift()

    lane.await_gone(old)
    lane.until(lambda: sum(map(is_ready, lane.pods())) == 8, "the pods' successors")


def a_drifted_node_at_its_pools_limit_is_told_the_limit(lane):
    lane.pool()
    lane.change(limits={"cpu": "2"})
    claims = lane.run(lane.deployment())
    lane.promise_untouched(claims)

    lane.drift()

    lane.await_kept_because(claims[0], "its cpu limit is 2")


SCENARIOS = {
    play.__name__: play
    for play in (
        a_free_volume_gets_one_node_in_its_zone,
        a_claim_whose_selected_node_is_gone_gets_no_node_until_that_is_mended,
        a_node_is_bought_where_the_driver_has_capacity,
        pods_that_share_a_read_write_once_claim_are_not_split,
        a_pod_with_an_ephemeral_volume_moves_to_another_zone,
        a_spread_does_without_a_zone_that_has_no_capacity,
        more_replicas_of_a_host_spread_use_the_nodes_that_are_there,
        a_drifted_node_with_eight_replicas_gets_one_replacement,
        a_drifted_node_at_its_pools_limit_is_told_the_limit,
    )
}


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    with OutageSystem(tmp_path_factory.mktemp("domains"), shared_aws, settings=_SETTINGS) as system:
        command = [require("kube-controller-manager"), "--secure-port=0", "--leader-elect=false"]
        command += [f"--kubeconfig={system.plane.kubeconfig}", f"--controllers={_VOLUME_CONTROLLERS}"]
        command += ["--flex-volume-plugin-dir=flex"]
        controllers = Child(command, system.directory / "volume-controllers.log", {}, system.directory)
        try:
            system.await_sweeps(1, timeout=300)  # a slow start must not use up the scenarios' patience
            yield system
        finally:
            controllers.kill()


@pytest.fixture(scope="module")
def outcomes(system, request):
    return play_side_by_side(SCENARIOS, partial(OutageLane, system), request, "test_scenario")


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(outcomes, name):
    outcomes[name].result()


def test_a_plan_takes_the_default_class_that_admission_takes(system):
    default = {volumes.DEFAULT_CLASS: "true"}
    classes = system.api.apply(volumes.annotated(storage_class("first", A), default))
    time.sleep(1.1)  # a creationTimestamp counts whole seconds
    classes += system.api.apply(volumes.annotated(storage_class("second", C), default))
    names = (f"data-{number}" for number in range(1000))

    def admitted():
        """Admission reads the classes from a cache, which may lag."""
        return system.api.apply(volumes.claim_of_default_class(next(names)))[0]["spec"].get("storageClassName")

    wait_for(lambda: admitted() == "second", 60, "admission to choose the newer class", 0.2)
    db = workloads.pod("db", volumes=mounts("data"))
    assert bought(planned(*classes, volumes.claim_of_default_class("data"), db), "zone") == [C]


def test_nothing_was_harmed(system):
    assert system.judge.harm() == []
    assert [entry["exception"] for entry in system.logs() if "exception" in entry] == []
    assert system.restarts == []
