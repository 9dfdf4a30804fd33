"""Repeated messages, lost messages, dead workers and an empty Redis end in the same nodes as a quiet run."""

import pytest

from benchmarks.workloads import HOST, ZONE, deployment, pod, pod_rule
from tests.stages.rig import Crash, S, Tampered, crash
from tidepack.model.assignments import AssignmentPhase
from tidepack.model.nodeclaims import Phase
from tidepack.ports.cloud import LaunchFailure, LaunchResult
from tidepack.stages.tasks import Task
from tidepack.stages.view import NotReadyError

WEB = deployment(
    "web", 3, affinity=pod_rule("podAntiAffinity", {"app": "web"}, HOST), nodeSelector={ZONE: "us-east-1a"}
)


def assert_done_once(rig):
    assert rig.launched() == [S] * 3
    assert len(set(rig.bound().values())) == 3
    assert sorted((c.pod, c.node, c.bound_by) for c in rig.confirmations()) == [
        (f"default/{name}", node, "tidepack") for name, node in sorted(rig.bound().items())
    ]
    state = rig.state
    assert sorted((c.instance_id, c.phase) for c in state.claims.values()) == [
        (instance, Phase.READY) for instance in rig.ec2.machines
    ]
    assert not any(node.cordoned for node in state.nodes.values())
    assert (state.assignments, state.batches) == ({}, {})


def test_every_message_delivered_twice(rig):
    rig.load(WEB)
    rig.run(2, deliveries=2)
    assert_done_once(rig)
    assert (rig.ec2.fleet_calls, len(rig.events("Planned"))) == (1, 3)


@pytest.mark.parametrize("task", [Task.BATCH, Task.PACK, Task.LAUNCH, Task.BIND, Task.ANNOUNCE])
def test_the_sweep_makes_up_for_lost_messages(rig, task):
    rig.load(WEB)
    rig.run(2, without=[task])
    assert task in {message.task for message in rig.queue.waiting}
    rig.queue.waiting.clear()
    rig.sweep(3)
    rig.sweep()
    assert_done_once(rig)
    assert len(rig.events("Planned")) == 3


@pytest.mark.parametrize(
    ("task", "port", "effect"),
    [
        (Task.PACK, "store", "apply"),
        (Task.PACK, "store", "commit"),
        (Task.LAUNCH, "cluster", "create_claim"),
        (Task.LAUNCH, "cluster", "update_claim"),
        (Task.LAUNCH, "cloud", "launch"),
        (Task.BIND, "cluster", "patch_node"),
        (Task.BIND, "cluster", "update_claim"),
        (Task.BIND, "cluster", "bind"),
        (Task.BIND, "store", "apply"),
    ],
)
def test_a_crash_between_an_effect_and_its_record(rig, task, port, effect):
    rig.load(WEB)
    rig.run(2, without=[task])
    [name, *_], dying = rig.queue.take(task), Tampered(getattr(rig.context, port), effect, after=crash)
    with pytest.raises(Crash):
        for _ in range(2):  # the first bind task only registers the node
            rig.call(task, name, **{port: dying})
            rig.sync()
    rig.context = rig.worker()
    rig.sync()
    rig.sweep(3)
    rig.sweep()
    assert_done_once(rig)


def test_the_sweep_adds_to_a_backlog_only_twice_a_minute(rig):
    [batch] = rig.close(pod("web"))
    rig.queue.backlog = {Task.PACK}
    for _ in range(10):
        rig.sweep(4, without=[Task.PACK])
    assert rig.queue.take(Task.PACK) == [batch, batch]


def test_a_lost_reply_is_met_with_the_same_call(rig):
    rig.ec2.lost_replies = 4  # more than the client's own retries
    rig.load(WEB)
    rig.run(4)
    assert_done_once(rig)
    assert rig.ec2.fleet_calls == 5


def test_a_fleet_that_comes_back_short_keeps_what_it_got(rig):
    rig.ec2.stock[S, "us-east-1a"] = 2
    rig.load(WEB)
    rig.run(2, deliveries=2)
    assert (rig.launched(), rig.ec2.fleet_calls, len(rig.bound())) == ([S, S, "m5.xlarge"], 2, 3)
    assert list(rig.state.unavailable_offerings) == [f"{S}/us-east-1a/on-demand/*"]


def test_a_fault_that_names_no_offering_is_not_retried_in_a_spin(rig, monkeypatch):
    calls = []
    with monkeypatch.context() as patch:
        failed = LaunchResult(failures=(LaunchFailure("InternalError", "try again"),))
        patch.setattr(rig.ec2, "launch", lambda order: calls.append(order) or failed)
        rig.load(pod("web"))
        rig.run(3)
    assert len(calls) == 2
    rig.sweep(5)
    assert list(rig.bound()) == ["web"]


def empty_redis(rig):
    rig.redis.flushall()
    rig.queue.waiting.clear()
    with pytest.raises(NotReadyError):
        rig.call(Task.BATCH)
    rig.attach()
    rig.sync()
    with pytest.raises(NotReadyError, match="being restored"):
        rig.call(Task.PACK, "1")
    rig.call(Task.BATCH)


@pytest.mark.parametrize("pending", [Task.PACK, Task.LAUNCH, Task.BIND])
def test_an_empty_redis_is_rebuilt_from_the_cluster(rig, pending):
    rig.load(WEB)
    rig.run(2, without=[pending])
    empty_redis(rig)
    restored = AssignmentPhase.PLACED if pending is Task.BIND else AssignmentPhase.WINDOW
    assert [assignment.phase for assignment in rig.assignments().values()] == [restored] * 3
    rig.sweep(3)
    rig.sweep()
    assert_done_once(rig)


@pytest.mark.parametrize(("port", "effect"), [("cluster", "create_claim"), ("cloud", "launch")])
def test_an_empty_redis_in_the_middle_of_a_launch(rig, port, effect):
    rig.call(Task.PACK, *rig.close(WEB))
    with pytest.raises(Crash):
        dying = Tampered(getattr(rig.context, port), effect, after=crash)
        rig.call(Task.LAUNCH, *rig.queue.take(Task.LAUNCH), **{port: dying})
    empty_redis(rig)
    rig.sweep(3)
    rig.sweep()
    assert_done_once(rig)
