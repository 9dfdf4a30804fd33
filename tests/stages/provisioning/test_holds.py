"""The hold on a new node, and the reservation on an open one."""

import pytest
from msgspec.structs import replace

from benchmarks.workloads import daemon_set, deployment, pod, spread
from tests.stages.rig import UNSCHEDULABLE, S
from tidepack.manifests.common import format_time
from tidepack.model.records import Kind
from tidepack.model.taints import Taint
from tidepack.simulation.apiserver.pods import is_daemon
from tidepack.simulation.apiserver.storage import StatusError
from tidepack.stages.hints import Hints
from tidepack.stages.metrics import Metric
from tidepack.stages.tasks import Task

NODE = "node-000000"


def registered(rig, workload):
    """Runs until the first node is held but not yet Ready, and returns a function that makes it Ready."""
    rig.call(Task.PACK, *rig.close(workload))
    rig.cluster.kubelets.ready_seconds = lambda machine: float("inf")
    rig.call(Task.LAUNCH, *rig.queue.take(Task.LAUNCH))
    rig.run()
    assert rig.state.nodes[NODE].held

    def ready():
        rig.cluster.kubelets.set_ready(NODE, "True")
        rig.run(1)

    return ready


def test_pods_are_bound_once_the_node_is_ready_and_then_the_hold_lifts(rig):
    ready = registered(rig, pod("first"))
    rig.load(pod("second"))
    rig.run(2)
    assert rig.bound() == {}
    ready()
    assert [(c.node, c.planned_node, c.bound_by) for c in rig.confirmations()] == [(NODE, NODE, "tidepack")] * 2
    assert (rig.launched(), rig.state.nodes[NODE].cordoned) == ([S], False)


def test_nothing_is_bound_while_the_scheduler_is_about_to_bind_a_pod_that_tolerates_the_hold(rig):
    ready = registered(rig, pod("web"))
    rig.cluster.scheduler.paused = True
    rig.load(pod("tolerant", tolerations=[{"operator": "Exists"}]))
    rig.patch("pods", "default/tolerant", UNSCHEDULABLE)
    rig.run(2)
    ready()
    assert rig.bound() == {}
    rig.run(11)  # the scheduler may never come
    assert set(rig.bound()) == {"web", "tolerant"}


def test_uncordon_ends_the_hold_and_leaves_the_pods_to_the_scheduler(rig):
    ready = registered(rig, pod("web"))
    rig.patch("nodes", NODE, {"spec": {"unschedulable": False}})
    ready()
    assert [(c.node, c.bound_by) for c in rig.confirmations()] == [(NODE, "scheduler")]
    assert not rig.state.nodes[NODE].hold_annotated


def test_a_cordon_after_an_uncordon_is_the_operators_own(rig):
    ready = registered(rig, pod("web"))
    for cordoned in (False, True):
        rig.patch("nodes", NODE, {"spec": {"unschedulable": cordoned}})
        rig.run()
    ready()
    assert (rig.bound(), rig.state.nodes[NODE].cordoned) == ({}, True)


def test_another_schedulers_pod_is_not_bound(rig):
    rig.load(pod("theirs", schedulerName="volcano"))
    rig.run(2)
    assert [c.bound_by for c in rig.confirmations()] == ["scheduler"]


def test_a_hold_stays_while_spread_siblings_wait_for_their_node_but_not_for_ever(rig):
    rig.cluster.kubelets.duds = 1
    rig.load(deployment("web", 3, topologySpreadConstraints=[spread({"app": "web"})]))
    rig.run(2)
    rig.sweep(100)
    assert (len(rig.bound()), [node.held for node in rig.state.nodes.values()]) == (2, [True, True])
    rig.sweep(20)
    assert [node.cordoned for node in rig.state.nodes.values()] == [False, False]


def refuse_daemons(new):
    if is_daemon(new):
        raise StatusError(403, "exceeded quota")
    return new


def test_a_pending_pod_is_kept_out_of_a_late_daemon_set_pods_room_but_not_for_ever(rig):
    rig.api.pod_webhooks.append(refuse_daemons)
    rig.cluster.kubelets.duds = 1
    rig.load(
        daemon_set("agent", "1"), deployment("web", 2, "900m", nodeSelector={"node.kubernetes.io/instance-type": S})
    )
    rig.run(2)
    rig.sweep(2)
    rig.sweep(2)
    assert (len(rig.bound()), [node.held for node in rig.state.nodes.values()]) == (1, [True])
    rig.sweep(10)
    assert [node.held for node in rig.state.nodes.values()] == [False]


def test_the_room_of_a_daemon_set_pod_still_to_come_counts_as_slack(rig):
    rig.api.pod_webhooks.append(refuse_daemons)
    rig.cluster.kubelets.duds = 1
    rig.load(daemon_set("agent", "1"), deployment("web", 2, "900m", topologySpreadConstraints=[spread({"app": "web"})]))
    rig.run(2)
    assert rig.bound() == {}  # for a moment, as the DaemonSet's first pod may yet show its real size
    rig.sweep(2)
    rig.sweep(2)
    assert (rig.launched(), len(rig.bound()), [node.held for node in rig.state.nodes.values()]) == ([S, S], 1, [True])


def reserved(start, verdicts=10):
    """An open node with room planned for ten pods, and a scheduler that does nothing by itself."""
    rig = start(binding="scheduler")
    rig.cluster.scheduler.paused = True
    rig.load(deployment("web", 10))
    for number in range(verdicts):
        rig.patch("pods", f"default/web-{number}", UNSCHEDULABLE)
    rig.run(2)
    return rig


def test_room_that_the_scheduler_leaves_unfilled_is_planned_elsewhere(start):
    rig = reserved(start)
    rig.sweep(25)
    assert rig.launched() == [S]
    rig.sweep(5)
    assert (rig.launched(), rig.counted(Metric.REPLANS, "unfilled")) == ([S, S], 10)


def test_room_is_kept_for_pods_that_the_scheduler_has_not_come_to(start):
    rig = reserved(start, verdicts=1)
    rig.sweep(300)
    assert rig.counted(Metric.REPLANS, "unfilled") == 1
    rig.sweep(300)
    assert rig.counted(Metric.REPLANS, "unfilled") >= 10


def test_a_bind_that_a_policy_forbids_holds_up_neither_the_others_nor_the_node(rig):
    def guard(request):
        if (request.key, request.subresource) == ("default/web-0", "binding"):
            raise StatusError(403, "a policy forbids it")

    rig.load(deployment("web", 40, "10m", "10Mi"))
    rig.cluster.scheduler.paused = True
    rig.api.request_hooks.append(guard)
    rig.run(2)
    rig.sweep(121)
    assert len(rig.bound()) == 39 and not any(node.held for node in rig.state.nodes.values())


def test_room_is_not_bought_twice_while_a_slow_scheduler_is_filling_it(start):
    rig = reserved(start)
    for number in range(10):
        rig.sweep(15)
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(rig.clock.now)}
        rig.patch("pods", f"default/web-{number}", {"spec": {"nodeName": NODE}, "status": {"conditions": [scheduled]}})
    assert rig.launched() == [S]


@pytest.mark.parametrize(
    ("changes", "hinted"),
    [
        ({}, True),
        ({"ready": False}, False),
        ({"taints": (Taint("node.kubernetes.io/not-ready", "NoSchedule"),)}, False),
        ({"ready": False, "cordoned": False}, True),
        ({"ready": False, "cordoned": False, "hold_annotated": False}, True),
    ],
)
def test_a_held_node_that_is_still_starting_sends_no_task(rig, changes, hinted):
    registered(rig, pod("web"))
    hints, [claim] = Hints(), rig.state.claims.values()
    hints.note(Kind.NODE_CLAIM, claim.name, claim)
    hints.note(Kind.NODE, NODE, replace(rig.state.nodes[NODE], **{"ready": True, "taints": ()} | changes))
    assert hints.take() == ([(Task.BIND, claim.name)] if hinted else [])
