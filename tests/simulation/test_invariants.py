"""Each invariant holds in a scenario that strains it, and fires there once the code that upholds it is off."""

import itertools

import pytest

from benchmarks.workloads import daemon_set, deployment, pool
from tests.commitments.support import reserved
from tests.headroom.support import buffer
from tests.simulation.support import pdb, simulation
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.model.nodepools import NodePool
from tidepack.planning.capacity.limits import Limit
from tidepack.ports.errors import BusyError
from tidepack.simulation.cloud.port import SimulatedCloud
from tidepack.simulation.judge import Invariant
from tidepack.simulation.scenario import Event
from tidepack.stages.nodeclaim import reap
from tidepack.stages.nodeclaim.eviction import Evictions
from tidepack.stages.provisioning import bind
from tidepack.stages.tasks import Task


def pool_deleted_under_a_pdb():
    objects = [pool("old", weight=10), pool("new"), deployment("web", 4, "400m"), pdb("web", maxUnavailable=1)]
    return simulation(objects, [Event(100, delete="NodePool/old")], 400, timings={"pod_start_seconds": 20})


def many_nodes_turn_empty():
    objects = [pool(disruption={"budgets": [{"nodes": "1"}]}), deployment("web", 5, "3")]
    return simulation(objects, [Event(60, scale="web", replicas=0)], 150)


def a_buffer():
    return simulation([deployment("web", 0), buffer(of="web", replicas=1)], seconds=700)


def more_pods_than_the_limit():
    return simulation([pool(limits={"cpu": "8"}), deployment("web", 5, "3")], seconds=60)


def daemon_set_added_during_the_boot():
    daemon = daemon_set("agent", "900m", tolerations=[{"operator": "Exists"}])
    return simulation(
        [deployment("web", 3, "1200m")], [Event(15, apply=daemon)], 120, timings={"node_ready_seconds": 5}
    )


def node_claim_removed_by_force():
    made = simulation([deployment("web", 1)], [Event(10, scale="web", replicas=0)], 700)
    made.clock.run(15)
    claims = made.cluster.api["nodeclaims"]
    (name,) = claims.items
    claims.patch(name, {"metadata": {"finalizers": []}})
    claims.delete(name)
    return made


def first_fleet_reply_lost():
    made = simulation([deployment("web", 1)], seconds=60)
    cloud, calls = made.autoscaler.context.cloud, itertools.count()
    launch = cloud.launch

    def losing(request):
        answer = launch(request)
        if next(calls) == 0:
            raise BusyError("timed out")
        return answer

    cloud.launch = losing
    return made


def first_launch_task_lost():
    made, sent = simulation([deployment("web", 1)], seconds=650), itertools.count()
    send = made.autoscaler.send
    made.autoscaler.send = lambda task, *ids, **options: (
        None if task is Task.LAUNCH and next(sent) == 0 else send(task, *ids, **options)
    )
    return made


def delete_instead_of_evicting(monkeypatch):
    monkeypatch.setattr(KubeCluster, "evict", lambda cluster, pod: cluster.delete_pod(pod, 30))


def terminate_without_draining(monkeypatch):
    monkeypatch.setattr(Evictions, "remaining", lambda *_: [])


def ignore_budgets(monkeypatch):
    monkeypatch.setattr(NodePool, "allowance", lambda _, reason, size, now: size)


def an_idle_cluster_with_a_commitment():
    return simulation([reserved()], [], 700)


def write_no_status(monkeypatch):
    monkeypatch.setattr(KubeCluster, "patch_status", lambda *_: None)


def ignore_limits(monkeypatch):
    monkeypatch.setattr(Limit, "left", 1 << 40)


def bind_without_a_check(monkeypatch):
    monkeypatch.setattr(
        bind, "place_again", lambda _, state, host, assignments: ([state.pods[uid] for uid in assignments], [])
    )


def never_reap(monkeypatch):
    monkeypatch.setattr(reap, "reap_orphans", lambda *_: 0)


def new_token_for_each_call(monkeypatch):
    launch, numbers = SimulatedCloud.launch, itertools.count()

    def with_new_token(cloud, request):
        return launch(cloud, request.replace('"token":"', f'"token":"{next(numbers)}'))

    monkeypatch.setattr(SimulatedCloud, "launch", with_new_token)


def never_sweep(monkeypatch):
    monkeypatch.setattr(Task.SWEEP, "stage", lambda context: context.queue.send(Task.BATCH))


def break_a_stage(monkeypatch):
    monkeypatch.setattr(Task.DISRUPT, "stage", lambda context: 1 / 0)


def a_static_pool():
    return simulation([pool(replicas=1)], seconds=700)


def never_scale(monkeypatch):
    monkeypatch.setattr(Task.SCALE, "stage", lambda context, name: "")


# These need a world of their own: see tests/gangs, test_capacity_reservations.py and test_move_bills.py.
FIRED_ELSEWHERE = {
    *(Invariant.GANG_SPLIT, Invariant.GANG_BOUND_EARLY, Invariant.GANG_DISRUPTED),
    *(Invariant.RESERVATION_MISLABELLED, Invariant.BLOCK_NOT_DRAINED, Invariant.MOVE_RAISED_BILL),
}
CASES = [
    (Invariant.STATIC_POOL_SIZE, a_static_pool, never_scale),
    (Invariant.PDB_EXCEEDED, pool_deleted_under_a_pdb, delete_instead_of_evicting),
    (Invariant.POD_KILLED, pool_deleted_under_a_pdb, delete_instead_of_evicting),
    (Invariant.POD_KILLED, pool_deleted_under_a_pdb, terminate_without_draining),
    (Invariant.BUDGET_EXCEEDED, many_nodes_turn_empty, ignore_budgets),
    (Invariant.LIMIT_EXCEEDED, more_pods_than_the_limit, ignore_limits),
    (Invariant.STATUS_MISSING, an_idle_cluster_with_a_commitment, write_no_status),
    (Invariant.NODE_OVERFULL, daemon_set_added_during_the_boot, bind_without_a_check),
    (Invariant.INSTANCE_LEAKED, node_claim_removed_by_force, never_reap),
    (Invariant.INSTANCE_DOUBLED, first_fleet_reply_lost, new_token_for_each_call),
    (Invariant.BUFFER_LEFT_SHORT, a_buffer, never_sweep),
    (Invariant.POD_LEFT_WAITING, first_launch_task_lost, never_sweep),
    (Invariant.TASK_FAILED, more_pods_than_the_limit, break_a_stage),
]


def broken(scenario):
    made = scenario()
    made.run()
    return {violation.invariant for violation in made.judge.violations}


@pytest.mark.parametrize("scenario", dict.fromkeys(scenario for _, scenario, _ in CASES))
def test_tidepack_breaks_no_invariant(scenario):
    assert broken(scenario) == set()


@pytest.mark.parametrize(("invariant", "scenario", "switch_off"), CASES)
def test_the_invariant_fires_without_its_safeguard(monkeypatch, invariant, scenario, switch_off):
    switch_off(monkeypatch)
    assert invariant in broken(scenario)


def test_every_invariant_has_a_case():
    assert {invariant for invariant, _, _ in CASES} == set(Invariant) - FIRED_ELSEWHERE


def test_the_judge_also_checks_the_simulated_eviction_api():
    made = pool_deleted_under_a_pdb()
    made.cluster.api.budget_status = lambda budget: {"disruptionsAllowed": 9, "currentHealthy": 9, "desiredHealthy": 1}
    assert broken(lambda: made) == {Invariant.PDB_EXCEEDED}
