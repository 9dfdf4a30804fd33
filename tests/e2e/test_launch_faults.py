"""What goes wrong between a plan and a running pod, with real workers.

One System serves all. Each scenario has its own pool and node class, and those that break nothing shared run at once.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.workloads import PREFERRED, ZONE, requirement
from tests.e2e.lane import POOL_TAG
from tests.e2e.launch_lane import LaunchLane, boot_of, fleet_hooks, pool_of
from tests.harness.judge import CLAIMS, NODES
from tests.harness.kubelet import Boot
from tests.harness.system import System
from tests.planning.support import POOL
from tests.stages.rig import M, S

SETTINGS = {
    "registrationTimeoutSeconds": 12,
    "orphanGraceSeconds": 6,
    "taskDeadlineSeconds": 5,
    "drainNoticeSeconds": 0,
}
SIDE_BY_SIDE = []


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    shared_aws.on_fleet = lambda call, launched: fleet_hooks.get(pool_of(call), list)(launched)
    with System(tmp_path_factory.mktemp("faults"), shared_aws, settings=SETTINGS) as system:
        system.kubelets.behaviour = boot_of
        yield system


def side_by_side(scenario):
    SIDE_BY_SIDE.append(scenario)
    return scenario


@side_by_side
def a_limit_holds_while_nodes_never_register(lane):
    live, pool = [], lane.pool([M], limits={"cpu": 10})
    fleet_hooks[lane.name] = lambda _: live.append(len(lane.instances("running")))
    lane.set_up(pool, boot=Boot(never_registers=True))
    # Two at once, since a second node that comes after the first has timed out is held back by the breaker.
    pods = [lane.add_pod("-0", alone=True)]
    for number in range(1, 5):
        pods.append(lane.add_pod(f"-{number}", alone=True))
        lane.await_event_on(pods[-1], "Planned", "NoNode")
    lane.until(lambda: len(lane.instances()) >= 4, "the first two to be replaced")
    for found in (*pods, pool):
        lane.remove(found)
    lane.until(lambda: not lane.claims() and not lane.instances("running"), "the pool's end")
    assert max(live) == 2


@side_by_side
def a_gpu_that_appears_late_is_waited_for(lane):
    pool, taint = lane.pool(["g4dn.xlarge"]), {"key": "example.com/driver", "effect": "NoSchedule"}
    pool["spec"]["template"]["spec"]["startupTaints"] = [taint]
    lane.set_up(pool, boot=Boot(startup_taints=(taint["key"],), startup_taints_after=3, gpus_after=8))
    confirmed = lane.running(lane.add_pod(more={"nvidia.com/gpu": "1"}))
    [instance] = lane.instances()
    assert confirmed["boundBy"] == "tidepack"
    assert confirmed["time"] > instance.launch_time + 8


def spot_runs_out(lane, instance_type, spot_nodes):
    spot = lane.pool([instance_type], ".spot", "spot", weight=100)
    lane.set_up(spot, lane.pool([instance_type], ".fallback", weight=10))
    for pod in [lane.add_pod(f"-{number}", alone=True) for number in range(6)]:
        lane.running(pod)
    assert Counter(i.capacity_type for i in lane.instances()) == {"spot": spot_nodes, "on-demand": 6 - spot_nodes}
    # On a slow machine each pod has calls of its own: at most one for each of the three zones, and the fallback.
    assert len(lane.fleet_calls()) <= 6 * (3 + 1)


@side_by_side
def spot_runs_out_of_capacity_and_then_of_quota(lane):
    """One after the other, since a quota is the whole account's."""
    lane.aws.set_capacity(1, type="c5.large", capacity_type="spot")
    spot_runs_out(lane, "c5.large", spot_nodes=3)
    lane.aws.set_quota(3 * 2 + 2 * 2, "spot")
    spot_runs_out(LaunchLane(lane.system, "quota"), "c6i.large", spot_nodes=2)


@side_by_side
def a_new_instance_reuses_a_dead_nodes_name(lane):
    lane.set_up(boot=Boot(name="twice"))
    lane.running(first := lane.add_pod("-first"))
    [old] = lane.claims()
    # Another's finalizer keeps the dead claim, which names the node, until the new instance has taken that name.
    path = f"{CLAIMS}/{old['metadata']['name']}"
    lane.api.patch(path, {"metadata": {"finalizers": [*old["metadata"]["finalizers"], "example.com/slow"]}})
    lane.end_instance(lane.instances()[0])
    lane.remove(first)
    lane.until(lambda: lane.api.get(path)["metadata"]["finalizers"] == ["example.com/slow"], "the old claim's end")

    assert lane.running(lane.add_pod("-second"))["node"] == "twice"
    lane.await_a_whole_reaping()
    lane.api.patch(path, {"metadata": {"finalizers": []}})
    dead, alive = lane.instances()
    node = lane.api.get(f"{NODES}/twice")
    assert (dead.state, alive.state) == ("terminated", "running")
    assert (node["spec"]["providerID"], node["metadata"].get("deletionTimestamp")) == (alive.provider_id, None)
    assert [claim["status"]["providerID"] for claim in lane.claims()] == [alive.provider_id]


@side_by_side
def an_orphan_is_terminated_after_its_grace_and_a_foreign_instance_never(lane):
    aws = lane.aws
    karpenters = {"kubernetes.io/cluster/test": "owned", "eks:eks-cluster-name": "test", POOL: "default"}
    foreign = [aws.create_instance(tags, age=3600) for tags in ({}, karpenters, {"tidepack.dev/cluster": "another"})]
    identity = lane.api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"]
    ours = {"tidepack.dev/cluster": "test", "tidepack.dev/cluster-uid": identity, "tidepack.dev/attempt": "forgotten"}
    orphan = aws.create_instance(ours)
    [call] = lane.until(
        lambda: [c for c in aws.calls_to("TerminateInstances") if orphan.id in c.params["InstanceIds"]], "the reaper"
    )
    # EC2 gives launch times in whole seconds.
    assert call.time >= int(orphan.launch_time) + SETTINGS["orphanGraceSeconds"]
    lane.await_a_whole_reaping()
    states = {instance.id: instance.state for instance in aws.instances()}
    assert [states[instance.id] for instance in (orphan, *foreign)] == ["terminated", *["running"] * 3]


@side_by_side
def an_instance_that_has_gone_takes_its_claim_and_node(lane):
    lane.set_up()
    node = lane.running(pod := lane.add_pod())["node"]
    lane.end_instance(*lane.instances())
    lane.until(lambda: not lane.claims(), "the claim to go")
    assert lane.api.find(f"{NODES}/{node}") is None
    lane.remove(pod)


@side_by_side
def an_instance_that_is_not_listed_yet_is_not_dead(lane):
    fleet_hooks[lane.name] = lambda new: lane.aws.update_instance(new[0].id, visible_at=time.time() + 3600)
    lane.set_up(boot=Boot(never_ready=True))  # a Ready node would vouch for it
    pod = lane.add_pod()
    lane.until(lambda: any(claim.get("status", {}).get("nodeName") for claim in lane.claims()), "its node")
    lane.await_a_whole_reaping()
    [claim], [instance] = lane.claims(), lane.instances()
    lane.system.kubelets.set_ready(instance.id, True)
    assert lane.running(pod)["claim"] == claim["metadata"]["name"]
    assert [instance.state for instance in lane.instances()] == ["running"]


@side_by_side
def a_class_that_is_not_ready_launches_nothing_and_says_why(lane):
    lane.set_up(subnetSelectorTerms=[{"tags": {"karpenter.sh/discovery": "misspelt"}}])
    why = lane.why_not_ready("ec2nodeclasses", lane.name)
    assert "subnet" in why
    pod = lane.add_pod()
    assert lane.await_event_on(pod, "NoNode")
    assert why in lane.why_not_ready("nodepools", lane.name)
    assert (lane.claims(), lane.fleet_calls()) == ([], [])
    lane.set_up()
    lane.running(pod)


@side_by_side
def an_invalid_pool_does_not_stop_the_others(lane):
    invalid = lane.pool(suffix=".invalid", weight=100)
    invalid["spec"]["template"]["spec"]["requirements"].append(requirement("lane", "another"))
    lane.set_up(invalid, lane.pool())
    lane.running(lane.add_pod())
    assert [instance.tags[POOL_TAG] for instance in lane.instances()] == [lane.name]
    assert "contradicts the template's label" in lane.why_not_ready("nodepools", invalid["metadata"]["name"])


@side_by_side
def a_refused_pod_is_told_why_and_tried_again_when_a_pool_appears(lane):
    pod = lane.add_pod()
    assert "lane" in lane.await_event_on(pod, "NoNode")
    lane.set_up()
    assert lane.running(pod)["boundBy"] == "tidepack"


@side_by_side
def a_relaxed_pod_is_told_what_was_dropped(lane):
    lane.set_up()
    wish = {"weight": 1, "preference": {"matchExpressions": [requirement(ZONE, "moon-1a")]}}
    pod = lane.add_pod(affinity={"nodeAffinity": {PREFERRED: [wish]}})
    [dropped] = lane.running(pod)["relaxed"]
    assert dropped.startswith("preferred node affinity") and "moon-1a" in dropped
    assert lane.await_event_on(pod, "Relaxed").endswith(f"without: {dropped}.")


@pytest.fixture(scope="module")
def outcomes(system):
    with ThreadPoolExecutor(len(SIDE_BY_SIDE)) as threads:
        return {run: threads.submit(run, LaunchLane(system, f"lane-{n}")) for n, run in enumerate(SIDE_BY_SIDE)}


@pytest.mark.parametrize("scenario", SIDE_BY_SIDE)
def test_side_by_side(outcomes, scenario):
    outcomes[scenario].result()


def test_they_did_no_harm_and_left_no_loose_end(system, outcomes):
    assert system.verdict() == []


def test_the_worker_dies_after_ec2_accepts_and_the_same_claim_adopts_the_instance(system):
    lane, unsaved = LaunchLane(system, "adopted"), []

    def die(_):
        system.kill("launch")
        unsaved.extend(lane.claims())
        system.start("launch")

    fleet_hooks[lane.name] = die
    lane.set_up()
    confirmed = lane.running(lane.add_pod())
    [before], [after], [instance] = unsaved, lane.claims(), lane.instances()
    assert (before["status"]["phase"], before["status"].get("instanceID")) == ("Launching", None)
    assert (after["metadata"]["uid"], after["status"]["instanceID"]) == (before["metadata"]["uid"], instance.id)
    assert confirmed["claim"] == before["metadata"]["name"]
    assert system.verdict() == []


def test_a_node_with_too_little_memory_is_bought_once_even_after_an_empty_redis(system):
    lane = LaunchLane(system, "short")
    lane.set_up(boot=lambda instance: Boot(memory_shortfall_mib=500 * (instance.type == S)))
    lane.running(lane.add_pod("-first", "100m", "6700Mi", alone=True))
    assert [instance.type for instance in lane.instances()] == [S, M]

    system.redis.restart()
    system.restart("launch", "pack")
    lane.running(lane.add_pod("-second", "100m", "6700Mi", alone=True))
    assert [instance.type for instance in lane.instances()] == [S, M, M]
    assert system.verdict() == []


def test_with_binding_left_to_the_scheduler_no_node_is_held(system):
    lane, cordons = LaunchLane(system, "unheld"), []
    system.configure(binding="scheduler")
    system.restart("launch")
    watch = system.api.watch(
        NODES, lambda _, node: cordons.append(node["spec"].get("unschedulable")), labelSelector=f"{POOL}={lane.name}"
    )
    try:
        lane.set_up(boot=Boot(ready_after=1))
        confirmed = [lane.running(pod) for pod in [lane.add_pod(f"-{number}") for number in range(3)]]
    finally:
        watch.stop()
        system.configure(binding="direct")
    assert [(c["boundBy"], c["node"]) for c in confirmed] == [("scheduler", c["plannedNode"]) for c in confirmed]
    assert (len(lane.instances()), set(cordons)) == (1, {None})
    assert system.verdict() == []
