"""Pods keep arriving while a move is planned and checked. The part of the move that still holds must go ahead."""

from itertools import count

import pytest

from benchmarks.workloads import HOST, deployment, pod, pod_rule, pool, requirement
from tests.stages.rig import UNSCHEDULABLE, L, M
from tidepack.model.disruption import CommandStep, PauseState
from tidepack.model.records import ONLY, Kind
from tidepack.model.taints import DISRUPTED
from tidepack.ports.store import Change
from tidepack.stages.metrics import Metric
from tidepack.stages.runner import run_stage
from tidepack.stages.tasks import Task

TYPE = "node.kubernetes.io/instance-type"
PROMPT = {"restart_price": 0, "min_node_age_seconds": 0, "max_removed_share": 1, "soft_taints": False}
HELD = (Task.DISRUPT, Task.MOVE)


def general(*types, nodes="100%"):
    disruption = {"consolidateAfter": "0s", "budgets": [{"nodes": nodes}]}
    return pool(requirements=[requirement(TYPE, *types)], disruption=disruption)


def one_node_each(rig, *workloads, filled_to=3700):
    """Each pair is a manifest and the millicores that it requests. A filler takes the rest of its node for a while."""
    for number, (manifest, cpu) in enumerate(workloads):
        rig.load(manifest, pod(f"filler-{number}", f"{filled_to - cpu}m"))
        rig.run(5, without=HELD)
    for number in range(len(workloads)):
        rig.api.delete_pod(f"default/filler-{number}")
    rig.run(60, without=HELD)
    rig.sweep(without=HELD)
    assert len(set(rig.bound().values())) == len(workloads)


@pytest.fixture
def sparse(start):
    """Nodes of 3,920m. Each home has a bare pod, and room for the pod of one of the nodes of a, b and c."""

    def make(homes=3, **spec):
        rig = start(general(M), **PROMPT)
        bare = [(pod(f"home-{number}", "1900m"), 1900) for number in range(homes)]
        one_node_each(rig, *bare, *((deployment(app, 1, "1500m", **spec), 1500) for app in "abc"))
        return rig

    return make


def plan_a_new_pod(rig, name, cpu, **spec):
    """Another worker gives it room on the fullest node that has some. The scheduler is too slow to bind it."""
    rig.cluster.scheduler.paused = True
    rig.load(pod(name, cpu, **spec))
    rig.patch("pods", f"default/{name}", UNSCHEDULABLE)
    rig.run(5, without=HELD)
    assert rig.assignments()[name].node in rig.state.stored_claims


def scan_during(rig, meanwhile, times=1):
    """Scans on a worker of its own. `meanwhile` runs just before each of its first commits, and sees the changes."""
    worker, commits = rig.worker(), count()
    commit = worker.store.commit

    def overtaken(epoch, changes, guards):
        if next(commits) < times:
            meanwhile(changes)
        return commit(epoch, changes, guards)

    worker.store.commit = overtaken
    return run_stage(worker, Task.DISRUPT)


def the_move(rig):
    [command] = rig.state.commands.values()
    return command


def reservations(rig):
    return {name: found.node for name, found in rig.assignments().items() if found.reservation}


def overfull(rig):
    return [name for name, node in rig.state.state_nodes.items() if node.used["cpu"] > node.allocatable["cpu"]]


def tainted(rig):
    return {name for name, node in rig.state.nodes.items() if DISRUPTED in node.taints}


def finish(rig):
    """Carries the move out, with no further scan, and returns how many nodes are left."""
    for _ in range(6):
        rig.run(20, without=(Task.DISRUPT,))
        rig.sweep(without=(Task.DISRUPT,))
    assert not rig.state.commands
    assert not tainted(rig)
    return len(rig.state.nodes)


def land(rig, name, beside):
    made = pod(name, nodeName=rig.bound()[beside])
    owner = {"apiVersion": "example.com/v1", "kind": "Worker", "name": name, "uid": name, "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    rig.load(made)


def test_a_move_starts_although_a_small_pod_was_planned_onto_its_room(sparse):
    rig = sparse()
    assert "delete 3" in scan_during(rig, lambda _: plan_a_new_pod(rig, "new", "100m"))
    assert (len(reservations(rig)), overfull(rig)) == (3, [])
    rig.api.delete_pod("default/new")
    rig.cluster.scheduler.paused = False
    assert finish(rig) == 3


def test_only_the_pod_whose_room_was_taken_gets_another_node(sparse):
    rig = sparse(homes=4)
    before = {}

    def meanwhile(changes):
        before.update((c.key, c.new.node) for c in changes if c.kind is Kind.ASSIGNMENT)
        plan_a_new_pod(rig, "new", "1")

    scan_during(rig, meanwhile)
    state, taken = rig.state, rig.assignments()["new"].node
    assert [node for uid, node in before.items() if state.assignments[uid].node != node] == [taken]
    assert (len(the_move(rig).sources), overfull(rig)) == (3, [])
    assert set(the_move(rig).destinations) == set(reservations(rig).values())


def test_a_node_whose_pod_has_no_room_left_is_dropped_before_the_commit(sparse):
    rig = sparse()
    scan_during(rig, lambda _: plan_a_new_pod(rig, "new", "1"))
    command = the_move(rig)
    assert (len(command.sources), len(command.pods), len(reservations(rig)), overfull(rig)) == (2, 2, 2, [])
    assert command.saving == pytest.approx(2 * 0.192)
    assert command.summary.endswith("narrowed to 2 nodes and 2 pods")


def test_a_pod_is_not_left_beside_a_new_one_that_repels_it(sparse):
    rig = sparse(homes=4, labels={"tier": "web"})
    repelling = pod_rule("podAntiAffinity", {"tier": "web"}, HOST)
    scan_during(rig, lambda _: plan_a_new_pod(rig, "new", "100m", affinity=repelling))
    assert len(reservations(rig)) == 3
    assert rig.assignments()["new"].node not in reservations(rig).values()


def test_what_is_left_of_a_move_must_fit_the_budget_as_it_is_now(sparse):
    rig = sparse()

    def meanwhile(_):
        rig.patch("nodepools", "general", {"spec": general(M, nodes="1")["spec"]})
        plan_a_new_pod(rig, "new", "100m")

    scan_during(rig, meanwhile)
    assert (len(the_move(rig).sources), len(reservations(rig))) == (1, 1)


def test_a_move_that_met_a_conflict_does_not_start_after_a_pause(sparse):
    rig = sparse()

    def meanwhile(_):
        plan_a_new_pod(rig, "new", "100m")
        rig.context.apply([Change(Kind.PAUSE, ONLY, None, PauseState(disruption=True))])

    assert scan_during(rig, meanwhile) == ""
    assert (rig.state.commands, reservations(rig)) == ({}, {})


def test_a_scan_that_is_always_overtaken_gives_up_and_leaves_nothing_behind(sparse):
    rig, commits = sparse(), []

    def meanwhile(_):
        commits.append(1)
        plan_a_new_pod(rig, f"new-{len(commits)}", "10m")

    assert scan_during(rig, meanwhile, times=10) == ""
    assert 1 < len(commits) < 10
    assert (rig.state.commands, reservations(rig)) == ({}, {})


def test_a_node_that_gains_a_pod_stays_and_the_others_go(sparse):
    rig = sparse()
    rig.call(Task.DISRUPT)
    land(rig, "late", beside="b-0")
    stays = rig.bound()["b-0"]
    assert finish(rig) == 4
    assert (rig.bound()["b-0"], rig.bound()["late"], reservations(rig)) == (stays, stays, {})
    [message] = {message for _, message in rig.events("DisruptionCalledOff")}
    assert "goes on without this node: pod default/late" in message
    assert rig.counted(Metric.MOVES, "Underutilized", "done") == 1


def test_a_move_whose_every_node_gains_a_pod_is_called_off(sparse):
    rig = sparse()
    rig.call(Task.DISRUPT)
    for app in "abc":
        land(rig, f"late-{app}", beside=f"{app}-0")
    assert finish(rig) == 6
    assert (rig.counted(Metric.MOVES, "Underutilized", "called-off"), rig.counted(Metric.EVICTIONS)) == (1, 0)


@pytest.mark.parametrize(("homes", "moved"), [(4, 3), (3, 2)])
def test_room_that_the_scheduler_took_is_booked_again_or_its_node_stays(sparse, homes, moved):
    rig = sparse(homes)
    rig.call(Task.DISRUPT)
    taken = rig.state.claims[reservations(rig)["a-0"]].node
    rig.load(pod("late", "1", nodeName=taken))
    for _ in range(3):
        rig.call(Task.MOVE, the_move(rig).id)
        rig.step()
    assert the_move(rig).step is CommandStep.DRAINING
    assert (len(reservations(rig)), len(tainted(rig)), overfull(rig)) == (moved, moved, [])
    assert finish(rig) == homes + 3 - moved


@pytest.fixture
def merging(start):
    """Three nodes of type L, whose pods all fit on a new M. It costs half as much as one of them."""
    rig = start(general(L), min_saving=0.6, **PROMPT)
    protected = {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}
    one_node_each(rig, *((deployment(app, 1, "1"), 1000) for app in "abc"), filled_to=7700)
    rig.patch("nodepools", "general", {"spec": general(M, L)["spec"]})
    rig.call(Task.DISRUPT)
    assert (len(the_move(rig).sources), len(the_move(rig).replacements)) == (3, 1)
    return rig, lambda name: rig.patch("pods", f"default/{name}", protected)


def test_a_replacement_goes_ahead_for_fewer_nodes_if_it_still_saves(merging):
    rig, protect = merging
    protect("a-0")
    assert finish(rig) == 2
    assert (rig.launched()[3:], rig.counted(Metric.EVICTIONS)) == ([M], 2)


def test_a_replacement_that_no_longer_saves_enough_is_called_off(merging):
    rig, protect = merging
    protect("a-0")
    protect("b-0")
    assert finish(rig) == 3
    assert (rig.launched()[3:], rig.counted(Metric.EVICTIONS)) == ([], 0)
