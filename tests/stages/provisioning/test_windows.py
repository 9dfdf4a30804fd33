"""Which pods join a window, and when it closes."""

import threading

import pytest

from benchmarks.workloads import deployment, pod, pool, spread
from tests.stages.rig import UNSCHEDULABLE
from tidepack.model.assignments import AssignmentPhase
from tidepack.stages.tasks import Task

UNPACKED = {"without": [Task.PACK]}


def test_a_window_closes_a_second_after_its_last_pod(rig):
    rig.load(pod("first"))
    rig.run(0.8, **UNPACKED)
    rig.load(pod("second"))
    rig.run(0.9, **UNPACKED)
    assert rig.batches() == []
    rig.run(0.2, **UNPACKED)
    assert rig.batches() == [("general", 2, "idle")]


def test_a_trickle_cannot_keep_a_window_open(rig):
    for number in range(12):
        assert rig.batches() == []
        rig.load(pod(f"drop-{number}"))
        rig.run(0.9, **UNPACKED)
    assert rig.batches() == [("general", 12, "age")]


def test_a_full_window_closes_at_once_and_the_rest_waits(start):
    rig = start(batch_max_pods=10)
    rig.load(deployment("web", 23))
    rig.run(**UNPACKED)
    assert rig.batches() == [("general", 10, "size")] * 2
    rig.run(1.1, **UNPACKED)
    assert rig.batches() == [("general", 3, "idle"), *[("general", 10, "size")] * 2]


def test_each_pool_has_a_window_of_its_own(start):
    rig = start(pool("red", labels={"team": "red"}), pool("blue", labels={"team": "blue"}, weight=5))
    rig.load(pod("anywhere"), pod("nowhere", nodeSelector={"team": "green"}), pod("r1", nodeSelector={"team": "red"}))
    rig.run(0.7, **UNPACKED)
    rig.load(pod("r2", nodeSelector={"team": "red"}))
    rig.run(0.5, **UNPACKED)
    assert rig.batches() == [("(no pool)", 1, "idle"), ("blue", 1, "idle")]
    rig.run(0.6, **UNPACKED)
    assert rig.batches()[2:] == [("red", 2, "idle")]


def test_siblings_join_on_one_verdict_and_strangers_do_not(rig):
    rig.cluster.scheduler.paused = True
    rig.load(deployment("web", 5), deployment("other", 2), pod("a", labels={"app": "x"}), pod("b", labels={"app": "x"}))
    rig.run()
    assert rig.assignments() == {}
    rig.patch("pods", "default/web-3", UNSCHEDULABLE)
    rig.patch("pods", "default/a", UNSCHEDULABLE)
    rig.run()
    assert sorted(rig.assignments()) == ["a", "web-0", "web-1", "web-2", "web-3", "web-4"]


@pytest.mark.parametrize("room", [True, False])
def test_strangers_join_a_scale_up_once_the_scheduler_is_behind(rig, room):
    """One with a preference waits for its verdict while a node could take it."""
    if room:
        rig.load(pod("resident", "100m", "100Mi"))
        rig.run(5)
    rig.cluster.scheduler.paused = True
    soft = spread({"app": "x"}) | {"whenUnsatisfiable": "ScheduleAnyway"}
    choosy = pod("choosy", "100m", "100Mi", topologySpreadConstraints=[soft])
    rig.load(pod("first"), pod("late"), pod("new"), pod("foreign", schedulerName="other"), choosy)
    long_ago = {"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}}
    rig.patch("pods", "default/late", long_ago)
    rig.patch("pods", "default/foreign", long_ago)
    rig.run()
    assert rig.assignments() == {}
    rig.patch("pods", "default/first", UNSCHEDULABLE)
    rig.run()
    rig.call(Task.BATCH)
    assert sorted(rig.assignments()) == ["choosy"] * (not room) + ["first", "late", "new"]


def test_gated_and_nominated_siblings_stay_out(rig):
    rig.cluster.scheduler.paused = True
    rig.load(deployment("web", 3))
    rig.patch("pods", "default/web-0", {"spec": {"schedulingGates": [{"name": "quota"}]}})
    rig.patch("pods", "default/web-1", {"status": {"nominatedNodeName": "full", **UNSCHEDULABLE["status"]}})
    rig.patch("pods", "default/web-2", UNSCHEDULABLE)
    rig.run()
    assert list(rig.assignments()) == ["web-2"]
    rig.patch("pods", "default/web-0", {"spec": {"schedulingGates": None}})
    rig.run()
    assert sorted(rig.assignments()) == ["web-0", "web-2"]


def test_a_pod_nominated_in_its_window_gets_no_node_and_no_more_batches(rig):
    rig.load(pod("preemptor"))
    rig.run()
    rig.patch("pods", "default/preemptor", {"status": {"nominatedNodeName": "full"}})
    rig.run(2)
    for _ in range(3):
        rig.sweep(2)
    assert (rig.launched(), rig.store.next_number("batch")) == ([], 2)


def test_a_pod_is_in_one_batch_however_often_its_event_comes(rig):
    rig.load(pod("restless"))
    for number in range(6):
        rig.patch("pods", "default/restless", {"metadata": {"labels": {"change": str(number)}}})
        rig.run(0.6, deliveries=2, **UNPACKED)
    assert rig.batches() == [("general", 1, "idle")]
    assert rig.queue.take(Task.PACK) == ["1"]


@pytest.mark.parametrize(
    ("scope", "served"),
    [
        ({"pod_selector": "app in (a, c)"}, ["a", "c"]),
        ({"namespace_selector": "tier=gold"}, ["c"]),
        ({"namespace_selector": "kubernetes.io/metadata.name=default", "pod_selector": "app!=a"}, ["b"]),
    ],
)
def test_only_pods_in_scope_are_served(start, scope, served):
    rig, elsewhere = start(**scope), pod("c")
    elsewhere["metadata"]["namespace"] = "shop"
    rig.load({"kind": "Namespace", "metadata": {"name": "shop", "labels": {"tier": "gold"}}})
    rig.load(pod("a"), pod("b"), elsewhere)
    rig.run()
    assert sorted(rig.assignments()) == served


def test_ten_thousand_pending_pods_use_no_more_threads_than_ten(rig):
    def threads_with(name, pods):
        rig.load(deployment(name, pods))
        rig.patch("pods", f"default/{name}-0", UNSCHEDULABLE)
        rig.run(1.5, without=[Task.LAUNCH, Task.ANNOUNCE])
        return set(threading.enumerate())

    rig.cluster.scheduler.paused = True
    few, many = threads_with("few", 10), threads_with("many", 9990)
    assert sum(map(len, rig.state.assignments_by[AssignmentPhase.PLACED].values())) == 10_000
    assert many <= few
    # Nor does a message wait for each pod.
    assert {message.task for message in rig.queue.waiting} == {Task.LAUNCH, Task.ANNOUNCE}
    assert len(rig.queue.waiting) < 50
