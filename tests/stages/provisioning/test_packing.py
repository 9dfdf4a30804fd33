"""What a pack task does besides buying nodes: relaxing, refusing, backing off, and surviving its own crashes."""

import pytest

from benchmarks import workloads
from benchmarks.workloads import PREFERRED, ZONE, deployment, pod, pool, requirement
from tests.planning.packing.test_solver_failure import break_solver
from tests.stages.rig import Crash, M, S, Tampered, crash
from tidepack.model.assignments import AssignmentPhase
from tidepack.stages.metrics import Metric
from tidepack.stages.provisioning import pack
from tidepack.stages.provisioning.crashes import CRASHED
from tidepack.stages.tasks import Task


def test_preferences_are_dropped_one_a_task_with_no_new_window(rig):
    wishes = [
        {"weight": weight, "preference": {"matchExpressions": [requirement(ZONE, zone)]}}
        for weight, zone in ((9, "moon-1a"), (5, "moon-1b"), (1, "us-east-1c"))
    ]
    [batch] = rig.close(deployment("picky", 2, affinity={"nodeAffinity": {PREFERRED: wishes}}))
    rig.call(Task.PACK, batch)
    assert rig.batches() == [("general", 2, "relax")]
    rig.run()  # no time passes
    assert [machine.instance.zone for machine in rig.ec2.running.values()] == ["us-east-1c"]
    assert rig.counted(Metric.RELAXATIONS) == 4
    rig.run(0.3)  # the node was Ready when it registered, so the bind waits for the mirror to show that
    assert [len(confirmed.relaxed) for confirmed in rig.confirmations()] == [2, 2]


def test_a_refused_pod_is_told_once_and_tried_again_when_a_pool_appears(rig):
    rig.load(pod("lost", nodeSelector={"team": "red"}))
    rig.run(2)
    rig.sweep(20)
    assert [name for name, _ in rig.events("NoNode")] == ["lost"]
    rig.load(pool("red", labels={"team": "red"}))
    rig.run(2)
    assert list(rig.bound()) == ["lost"]


def waste_three_nodes(start):
    rig = start(registration_timeout_seconds=10)
    rig.cluster.kubelets.duds = 100
    rig.load(pod("cursed"))
    rig.run(2)
    for seconds in (11, 11, 6, 11):  # after two zones have failed, the class waits 5 s
        rig.sweep(seconds)
    assert (len(rig.launched()), rig.assignments()["cursed"].phase) == (3, AssignmentPhase.REFUSED)
    return rig


def test_a_pod_backs_off_after_wasted_launches_and_longer_each_time(start):
    rig = waste_three_nodes(start)
    rig.sweep(50)
    assert len(rig.launched()) == 3
    rig.sweep(10)
    rig.sweep(11)
    assert len(rig.launched()) == 4
    assert [message.partition(". ")[0] for _, message in rig.events("NoNode") if "landed" in message] == [
        "It landed on none of the 3 nodes launched for it, so the next waits 1 min",
        "It landed on none of the 4 nodes launched for it, so the next waits 2 min",
    ]


def test_a_change_to_its_pool_ends_the_back_off_and_the_count(start):
    rig = waste_three_nodes(start)
    rig.patch("nodepools", "general", {"spec": {"weight": 7}})
    rig.sweep()  # which resets the breakers
    assert (len(rig.launched()), rig.assignments()["cursed"].launches) == (4, 1)


def test_a_capacity_error_after_a_back_off_does_not_start_another(start):
    rig = waste_three_nodes(start)
    rig.cluster.kubelets.duds, rig.ec2.shortages = 0, 1
    rig.sweep(61)
    assert (rig.ec2.capacity_errors, list(rig.bound())) == (1, ["cursed"])


def test_capacity_errors_do_not_count_as_wasted_launches(rig):
    rig.ec2.shortages = 5
    rig.load(pod("patient"))
    rig.run(2, deliveries=2)
    assert (rig.ec2.capacity_errors, rig.launched(), list(rig.bound())) == (5, [M], ["patient"])
    assert rig.events("NoNode") == []


def test_a_dry_run_says_what_it_would_do_and_changes_nothing(start):
    rig = start(dry_run=True)
    rig.load(pod("web"))
    version = rig.api.version
    rig.run(2)
    rig.sweep(20)
    rig.call(Task.REAP)
    rig.call(Task.REFRESH)
    assert rig.assignments()["web"].reason.startswith(
        f"Dry run, as dryRun is set. It would go on a new {S} in us-east-1"
    )
    assert (rig.api.version, rig.ec2.fleet_calls, rig.state.claims) == (version, 0, {})
    assert "status" not in rig.objects("nodepools")[0]


def test_a_failing_solver_is_counted_and_the_pods_still_get_nodes(rig, monkeypatch):
    [batch] = rig.close(*workloads.jobs(120)[len(workloads.base()) :])
    break_solver(monkeypatch)
    rig.call(Task.PACK, batch)
    assert rig.counted(Metric.SOLVER_FAILURES) == 1
    assert {assignment.phase for assignment in rig.assignments().values()} == {AssignmentPhase.PLACED}


@pytest.fixture
def poisoned(monkeypatch):
    """The planner fails on any batch that has a pod of the Deployment `poison`."""
    plan = pack.plan_pods

    def failing(setup, request, **options):
        assert not any(pod.name.startswith("poison") for pod in request.pods)
        return plan(setup, request, **options)

    monkeypatch.setattr(pack, "plan_pods", failing)


def test_a_poison_pod_is_set_aside_and_its_retries_harm_no_other(rig, poisoned):
    rig.load(deployment("poison", 2, "7"), *(deployment(f"sound-{number}", 1) for number in range(20)))
    rig.run(2)
    assert len(rig.bound()) == 20
    assert {name: assignment.reason for name, assignment in rig.assignments().items()} == {
        "poison-0": CRASHED,
        "poison-1": CRASHED,
    }
    rig.load(pod("late", "3"))
    rig.sweep(11, without=[Task.PACK])
    assert rig.batches() == [("(quarantine)", 2, "idle"), ("general", 1, "idle")]
    rig.run(2)
    assert "late" in rig.bound()
    assert rig.assignments()["poison-0"].retry_at - rig.assignments()["poison-0"].since == 300


def test_pods_whose_workers_died_by_chance_are_soon_tried_again(rig):
    [batch] = rig.close(deployment("web", 3))
    for _ in range(2):
        with pytest.raises(Crash):
            rig.call(Task.PACK, batch, store=Tampered(rig.store, "commit", before=crash))
    rig.sweep(3)
    assert {assignment.reason for assignment in rig.assignments().values()} == {CRASHED}
    rig.sweep(10)
    assert (len(rig.bound()), rig.launched()) == (3, [S])


def test_a_crashing_batch_whose_pods_are_gone_ends(rig, monkeypatch):
    [batch] = rig.close(pod("brief"))
    rig.api["pods"].delete("default/brief")
    rig.sync()
    monkeypatch.setattr(pack, "plan_pods", None)
    rig.call(Task.PACK, batch)
    rig.sweep()
    assert (rig.batches(), rig.state.assignments) == ([], {})
