"""Surge in moves, in virtual time."""

import math
from dataclasses import replace

import pytest

from benchmarks import workloads
from tests.simulation.support import pdb
from tests.surge.support import START_SECONDS, Service, annotated, pool, web
from tidepack.model.labels import DELETION_COST
from tidepack.simulation.autoscaler.faults import FaultRates


@pytest.mark.parametrize("budget", [{"minAvailable": 1}, {"maxUnavailable": 0}, {"minAvailable": "100%"}, None])
def test_a_lone_replica_leaves_a_drifted_node_and_serves_throughout(budget):
    service = Service(web(), *([pdb("web", **budget)] if budget else []))
    service.drift()
    service.run_until(service.has_moved, 120)
    service.assert_clean()
    assert (service.fewest, service.fewest_balanced, service.most, service.api.evictions) == (1, 1, 2, 1)
    assert len(service.cluster.ec2.machines) == 2  # the successor took the room that the move had bought
    assert len(service.events("Surging")) == 1
    assert [event for event in service.api["events"].items.values() if event["type"] == "Warning"] == []


@pytest.mark.parametrize(("value", "settings"), [("false", {}), ("true", {"surge": False})])
def test_without_surge_its_pdb_keeps_the_node(value, settings):
    service = Service(annotated(web(), value), pdb("web", minAvailable=1), annotated(pool()), settings=settings)
    service.drift()
    service.clock.run(120)
    assert service.uids() == service.first_pods and "pods" not in service.writes
    assert len(service.cluster.ec2.machines) == 1


def test_a_pool_default_lets_an_expired_node_go():
    plain = workloads.deployment("web", 1, "500m")
    service = Service(plain, pdb("web", minAvailable=1), annotated(pool(expireAfter="3m")))
    service.run_until(service.has_moved)
    service.assert_clean()
    assert service.fewest_balanced == 1


def test_consolidation_frees_the_node_of_a_lone_replica():
    big = workloads.deployment("big", 1, "3")
    service = Service(web(), pdb("web", minAvailable=1), big, pool(consolidate_after="0s"))
    service.cluster.delete("Deployment", "default/big")
    service.run_until(service.has_moved, 1800)
    service.assert_clean()
    assert service.fewest_balanced == 1
    assert [machine.option.instance_type for machine in service.cluster.ec2.running.values()] == ["m5.large"]
    with service.simulation.autoscaler.context.view.current() as state:
        assert [restart.share for past in state.restarts.values() for restart in past] == [1]


@pytest.mark.parametrize(("max_surge", "most"), [("25%", 4), (2, 5)])
def test_replicas_surge_within_max_surge(max_surge, most):
    deployment = web(3)
    deployment["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": max_surge}}
    service = Service(deployment, pdb("web", maxUnavailable=0))
    service.drift()
    service.run_until(service.has_moved)
    service.assert_clean(3)
    assert (service.fewest, service.most, service.api.evictions) == (3, most, 3)


def test_the_successor_must_stay_ready_for_min_ready_seconds():
    service = Service()
    service.set_min_ready_seconds(30)
    service.begin_surge()
    service.clock.run(START_SECONDS + 25)
    assert service.serving() == 2
    service.run_until(service.has_moved, 30)


def test_a_controller_that_keeps_resetting_the_deployment_does_not_interfere():
    service = Service()
    service.clock.every(0.5, lambda: service.cluster.apply(web()))
    service.drift()
    service.run_until(service.has_moved, 120)
    service.assert_clean()
    assert (service.fewest, service.most, len(service.api["replicasets"].items)) == (1, 2, 1)


@pytest.mark.parametrize(("before", "after"), [(1, 3), (2, 1), (1, 0)])
def test_an_autoscaler_may_change_replicas_in_mid_surge(before, after):
    service = Service(web(before), pdb("web", minAvailable=1))
    service.begin_surge()
    service.cluster.apply(web(after))
    service.run_until(lambda: service.first_nodes.isdisjoint(service.api.nodes.items) and service.serving() == after)
    service.assert_clean(after)
    assert service.fewest == min(before, after)


def test_a_rollout_in_mid_surge_leaves_no_pod_of_the_old_version():
    service = Service()
    service.never_start_pods()
    service.begin_surge()
    service.clock.run(5)
    service.cluster.kubelets.start_seconds = lambda pod: 1
    service.cluster.apply(web(labels={"version": "2"}))
    service.run_until(lambda: service.uids().isdisjoint(service.first_pods), 100)
    service.assert_clean()
    assert service.fewest == 1


def test_a_deleted_deployment_takes_its_detached_pod_along_without_tidepack():
    service = Service()
    service.begin_surge()
    service.simulation.autoscaler.send = lambda *_, **__: None
    service.clock.run(2)
    service.cluster.delete("Deployment", "default/web")
    service.assert_clean(0)


def test_a_pod_that_cannot_surge_is_evicted_as_usual_and_its_owner_is_told():
    deployment = web()
    deployment["spec"]["strategy"] = {"type": "Recreate"}
    service = Service(deployment)
    service.drift()
    service.run_until(service.has_moved)
    assert (service.fewest, service.most) == (0, 1)
    assert "strategy: Recreate" in service.events("SurgeSkipped")[0]


def test_a_successor_that_is_never_ready_calls_the_move_off():
    service = Service()
    service.never_start_pods()
    service.begin_surge()
    service.run_until(lambda: service.events("DisruptionCalledOff"), 130)
    service.assert_undone()
    assert "the successor of pod default/web" in service.events("DisruptionCalledOff")[0]
    assert service.events("DrainBlocked") and service.events("SurgeUndone") and service.fewest_balanced == 1


@pytest.mark.parametrize(
    ("fault", "cause"), [(lambda s: s.limit_pods(1), "ResourceQuota"), (Service.refuse_pod_patches, "forbidden")]
)
def test_a_refusal_calls_the_move_off_at_once(fault, cause):
    service = Service(web())
    fault(service)
    service.drift()
    service.run_until(lambda: service.events("DisruptionCalledOff"), 70)
    service.assert_undone()
    assert cause in service.events("DisruptionCalledOff")[0]


def test_termination_grace_period_still_ends_the_node_when_the_successor_is_never_ready():
    service = Service(web(), pdb("web", minAvailable=1), pool(terminationGracePeriod="90s"))
    service.never_start_pods()
    service.begin_surge()
    service.run_until(lambda: service.first_nodes.isdisjoint(service.api.nodes.items), 120 + 90 + 20)
    assert not service.detached() and not service.events("DisruptionCalledOff")


def test_a_pause_gives_the_pod_back():
    service = Service()
    service.begin_surge()
    service.pause()
    service.assert_undone()


@pytest.mark.parametrize("replicas", [1, 2])
def test_ready_successors_are_evicted_before_their_pods_are_given_back(replicas):
    deployment = web(replicas)
    deployment["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": "100%"}}
    service = Service(deployment, pdb("web", minAvailable=replicas))
    service.set_min_ready_seconds(3600)
    for key in service.api.pods.items:  # left to itself, the ReplicaSet would delete these
        service.api.pods.patch(key, {"metadata": {"annotations": {DELETION_COST: "-1"}}})
    service.begin_surge()
    service.run_until(lambda: service.serving() == 2 * replicas)
    service.pause()
    service.assert_undone(evictions=replicas)
    history = service.simulation.autoscaler.store.history.entries(0, math.inf)
    assert [entry.reason for entry in history if entry.action == "Evicted"] == ["SurgeUndone"] * replicas


def test_a_dry_run_leaves_a_detached_pod_until_it_is_turned_off():
    service = Service()
    service.never_start_pods()
    service.begin_surge()
    autoscaler = service.simulation.autoscaler
    settings = autoscaler.context.settings
    autoscaler.context = replace(autoscaler.context, settings=settings.model_copy(update={"dry_run": True}))
    service.clock.run(30)
    assert service.detached()
    autoscaler.context = replace(autoscaler.context, settings=settings)
    service.pause()
    service.assert_undone()


def test_a_loss_of_redis_gives_the_pod_back_and_a_later_move_succeeds():
    service = Service()
    service.begin_surge()
    service.simulation.autoscaler.wipe_store()
    service.run_until(lambda: service.events("SurgeUndone"), 15)
    service.run_until(service.has_moved)
    service.assert_clean()
    assert service.fewest == 1


def test_a_pod_that_cannot_be_given_back_is_evicted_once_its_successor_is_ready():
    service = Service()
    service.begin_surge()
    service.clock.run(5)
    service.refuse_pod_patches()
    service.simulation.autoscaler.wipe_store()
    service.run_until(lambda: not service.detached(), 60)
    service.assert_clean()
    assert service.fewest == 1 and service.events("SurgeStuck")


@pytest.mark.parametrize("seed", range(6))
def test_crashes_lost_tasks_and_wipes_never_interrupt_it_or_leave_a_pod_behind(seed):
    rates = FaultRates(crash=0.1, lost_task=0.1, doubled_task=0.1, wipes_per_hour=25, stale_watches_per_hour=90)
    replicas = 1 + seed % 2
    service = Service(web(replicas), fault_rates=rates, fault_seed=seed)  # no PDB would catch a mistake
    service.drift()
    service.run_until(service.has_moved, 3600)
    service.assert_clean(replicas)
    assert service.fewest == replicas and service.simulation.faults.drawn["crashes"]
