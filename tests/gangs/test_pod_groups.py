"""Pod groups through the real stages, in virtual time."""

import pytest

from benchmarks import workloads
from tests.gangs.support import TYPE, A, B, C, World, gpu_pool, job, kueue_job, pod_group
from tests.simulation.support import pods
from tidepack.model.nodeclasses import PlacementGroup, ResolvedNetwork
from tidepack.reports.explain import explain_pod
from tidepack.simulation.apiserver.storage import key_of, merged
from tidepack.simulation.cloud.port import SimulatedCloud
from tidepack.stages.gangs import progress

GROUP = "karpenter.k8s.aws/placement-group-id"


def explained(world, app="train"):
    context, key = world.run.autoscaler.context, key_of(pods(world.cluster, app)[0])
    with context.view.current() as state:
        return explain_pod(state, context.settings, context.planner, key, [], context.clock.time()).summary


def never_boots(world, *numbers):
    """These instances, counted from the first, get no Node."""
    [boot] = [observer for observer in world.ec2.observers if observer.__self__ is world.cluster.kubelets]
    skipped = {f"i-{number:017x}" for number in numbers}
    world.ec2.observers[world.ec2.observers.index(boot)] = lambda m: m.instance.id in skipped or boot(m)


def test_sixteen_pods_with_capacity_for_twelve_end_whole_in_the_next_zone():
    world = World(kueue_job(), stock={A: 12}, settings={"batch_max_pods": 5}).settles(B)

    assert world.launched() == {A: 12, B: 16}
    assert (
        f"EC2 launched only 12 of the 16 nodes of Kueue pod group default/train in {A}"
        in world.events("GangGivenBack")[0]
    )


@pytest.mark.parametrize("volcano", [False, True])
def test_a_pod_group_is_a_gang(volcano):
    World(*pod_group(count=3, volcano=volcano), stock={A: 2}).settles(B, 3)


def test_a_group_of_one_and_a_group_that_is_not_there_are_ordinary_pods():
    world = World(*pod_group("lone", 2, minimum=1, volcano=True), pod_group(count=2)[1], stock={A: 1})

    world.until(lambda: world.bound("lone").total() == world.bound().total() == 2)

    assert world.launched() == world.running() == {A: 1, B: 3}


def test_with_no_zone_left_it_keeps_nothing_says_why_and_tries_again():
    world = World(kueue_job(count=3), stock={A: 2, B: 2, C: 1}, settings={"shun_seconds": 20}).wait(40)

    assert (world.launched(), world.running()) == ({A: 2, B: 2, C: 1}, {})
    for said in (explained(world), world.events("NoNode")[-1]):
        assert "No zone has room for all of Kueue pod group default/train" in said
        assert "InsufficientInstanceCapacity" in said
        assert "waits 1 min" in said
    world.ec2.stock[TYPE, C] = 3
    world.settles(C, 3)


def test_a_slow_shutdown_under_a_limit_does_not_send_it_back_to_the_short_zone():
    objects = gpu_pool(weight=10, limits={"nvidia.com/gpu": 3}), gpu_pool("dear", "on-demand"), kueue_job(count=3)
    world = World(*objects, stock={A: 2}, settings={"shun_seconds": 5}, timings={"shutdown_seconds": 20}).wait(10)
    world.ec2.stock[TYPE, A] = 2

    world.settles(B, 3)

    assert world.launched() == {A: 2, B: 3}
    assert {machine.request.pool for machine in world.ec2.machines.values()} == {"gpu"}


def test_a_limit_applies_to_the_whole_and_others_may_use_what_it_leaves():
    world = World(gpu_pool(limits={"nvidia.com/gpu": 3}), kueue_job(count=4), job("small", 1)).wait(20)

    assert (world.launched(), world.bound("small")) == ({A: 1}, {A: 1})
    assert "limit is 3" in explained(world)


@pytest.mark.parametrize(("total", "said"), [(4, "It lacks 1"), ("four", "pod-group-total-count is 'four'")])
def test_an_incomplete_gang_buys_nothing_and_delays_nobody(total, said):
    world = World(kueue_job(count=3, total=total), job("other", 1, cpu="500m", nodeSelector={workloads.ZONE: C}))

    world.wait(20)

    assert world.launched() == {C: 1}
    assert said in explained(world)


def test_no_pod_is_bound_until_a_node_that_did_not_start_is_replaced_in_the_zone():
    world = World(kueue_job(count=3), settings={"registration_timeout_seconds": 30, "hold_seconds": 5})
    never_boots(world, 1)

    world.wait(28)
    assert (len(world.api.nodes.items), world.bound()) == (2, {})
    assert "1 of the 3 nodes of Kueue pod group default/train are still starting" in explained(world)
    world.settles(A, 3)

    assert world.launched() == {A: 4}
    assert all("tidepack.dev/bound-by" in pod["metadata"]["annotations"] for pod in pods(world.cluster, "train"))


def test_if_the_zone_cannot_replace_it_the_whole_is_given_back():
    world = World(kueue_job(count=3), stock={A: 3}, settings={"registration_timeout_seconds": 10})
    never_boots(world, 1)

    assert world.settles(B, 3).launched() == {A: 3, B: 3}


def test_other_pods_are_kept_off_its_nodes_and_a_deleted_gang_gives_them_back():
    world = World(kueue_job(count=2), settings={"registration_timeout_seconds": 300})
    never_boots(world, 1)
    world.wait(10).cluster.apply(workloads.deployment("web", 1))

    world.until(lambda: world.bound("web"), 15).cluster.delete("Job", "default/train")

    assert world.until(lambda: len(world.claims) == 1 and not world.gangs).launched() == {A: 3}


def test_pods_beyond_the_minimum_get_what_the_zone_has():
    world = World(*pod_group(count=4, minimum=2), stock={A: 3}).wait(25)

    assert world.bound() == world.launched() == {A: 3}


def test_a_launcher_that_runs_already_does_not_tie_the_workers_to_a_zone_without_capacity():
    launcher = kueue_job("launcher", 1, total=3, group="train", more={}, cpu="100m")
    cpu = workloads.pool("cpu", [workloads.requirement("node.kubernetes.io/instance-type", "m5.large")])
    world = World(cpu, gpu_pool(), workloads.deployment("web", 1, nodeSelector={workloads.ZONE: C}), stock={C: 0})
    world.until(lambda: world.bound("web")).cluster.load([launcher, kueue_job(count=2, total=3)])

    world.until(lambda: world.bound().total() == 2)

    assert (world.bound("launcher"), world.bound()) == ({C: 1}, {A: 2})


def test_like_pods_are_not_split_between_a_placement_group_and_other_nodes():
    near = workloads.node_class("near", placementGroupSelector={"id": "pg-1"})
    pools = gpu_pool("near", node_class="near", weight=10, limits={"nvidia.com/gpu": 3}), gpu_pool()
    world = World(near, *pools, kueue_job(count=2), kueue_job("wide", 4))

    world.until(lambda: world.bound().total() + world.bound("wide").total() == 6)

    nodes = world.api.nodes.items
    groups = {
        app: {nodes[pod["spec"]["nodeName"]]["metadata"]["labels"].get(GROUP) for pod in pods(world.cluster, app)}
        for app in ("train", "wide")
    }
    assert groups == {"train": {"pg-1"}, "wide": {None}}


@pytest.mark.parametrize("forced", [False, True])
def test_only_forced_drift_moves_a_running_gang_and_it_stays_in_its_zone(forced):
    pool = gpu_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    pool["spec"]["template"]["spec"] |= {"terminationGracePeriod": "10s"} if forced else {}
    world = World(pool, kueue_job(count=2), stock={A: 1}, settings={"shun_seconds": 5, "restart_price": 0})
    first = set(world.settles(B, 2).claims)
    world.ec2.stock.clear()
    world.cluster.apply(gpu_pool("cheap"))

    world.wait(25)
    assert set(world.claims) == first
    assert not any(node["spec"].get("taints") for node in world.api.nodes.items.values())
    world.cluster.apply(merged(pool, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}}))
    world.wait(40).settles(B, 2)

    assert first.isdisjoint(world.claims) == forced


def test_a_pod_whose_node_is_interrupted_comes_back_in_the_zone():
    world = World(kueue_job(count=3), stock={A: 2}, settings={"shun_seconds": 3}).settles(B, 3)
    world.ec2.stock.clear()

    world.ec2.interrupt(next(iter(world.ec2.running)))

    assert world.wait(15).settles(B, 3).launched() == {A: 2, B: 4}


def test_a_dry_run_says_where_it_would_go():
    world = World(kueue_job(count=2), settings={"dry_run": True}).wait(10)

    assert not world.launched()
    assert f"would go to {A}" in explained(world)


def test_a_cluster_placement_group_changes_its_zone_only_when_it_is_empty(monkeypatch):
    network = ResolvedNetwork(placement_group=PlacementGroup("pg-1", strategy="cluster"))
    monkeypatch.setattr(SimulatedCloud, "resolve_network", lambda *_: network)
    world = World(kueue_job(count=2), stock={A: 1}, timings={"shutdown_seconds": 10})
    world.cluster.apply(workloads.node_class(placementGroupSelector={"id": "pg-1"}))

    short, *whole = world.settles(B, 2).ec2.machines.values()

    assert all(machine.instance.launched >= short.ended for machine in whole)


def test_another_scheduler_gets_all_the_nodes_at_once_and_loses_them_if_it_binds_nothing(monkeypatch):
    monkeypatch.setattr(progress, "_UNUSED_SECONDS", 15)
    world = World(
        *pod_group(count=2, schedulerName="volcano"),
        settings={"registration_timeout_seconds": 15, "reservation_seconds": 4, "hold_seconds": 1},
    )
    never_boots(world, 0)
    world.cluster.scheduler.binds = False

    def cordons():
        return [bool(node["spec"].get("unschedulable")) for node in world.api.nodes.items.values()]

    world.wait(14)
    assert cordons() == [True]
    world.until(lambda: cordons() == [False, False]).until(lambda: not world.running(), 30)

    assert (world.launched(), world.bound()) == ({A: 3}, {})
    assert "were not bound within" in explained(world)


def test_the_judge_sees_a_gang_that_is_bound_early(monkeypatch):
    monkeypatch.setattr("tidepack.stages.provisioning.bind.awaits_gang", lambda *_: False)
    world = World(kueue_job(count=2))
    never_boots(world, 1)

    world.run.clock.run(15)

    assert [found.invariant for found in world.run.judge.violations] == ["GangBoundEarly"]


def test_with_binding_left_to_the_scheduler_it_still_gets_all_of_its_nodes_or_none():
    world = World(kueue_job(count=2), stock={A: 1}, settings={"binding": "scheduler"})

    assert world.settles(B, 2).launched() == {A: 1, B: 2}


@pytest.mark.parametrize("objects", [[kueue_job(count=3)], pod_group(count=3)], ids=["Kueue's labels", "a PodGroup"])
def test_a_jobs_last_pod_gets_a_node_though_the_others_have_succeeded(objects):
    world = World(*objects).settles(A, 3)
    *done, last = world.api.pods.items.values()
    for pod in done:
        world.api.pods.patch(f"default/{pod['metadata']['name']}", {"status": {"phase": "Succeeded", "conditions": []}})
    world.until(lambda: len(world.ec2.running) == 1).ec2.interrupt(*world.ec2.running)
    world.until(lambda: world.bound().total() == 1 and last["spec"]["nodeName"] not in world.api.nodes.items, 400)
