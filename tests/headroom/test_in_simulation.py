"""Buffers in the running pipeline. An m5.large holds one pod of 1500m, and an m5.xlarge two."""

from dataclasses import replace

import pytest

from benchmarks.workloads import HOST, ZONE, deployment, pod_rule, pool, requirement, spread
from tests.headroom.support import buffer, condition, pod_template
from tests.simulation.support import nodes_of, played, simulation, stateful_set
from tidepack.manifests.files.catalog import read_catalog
from tidepack.model.records import Kind
from tidepack.planning.planner import Planner
from tidepack.reports.buffers import explain_buffer
from tidepack.reports.explain import explain_node
from tidepack.reports.status import status_report
from tidepack.simulation.apiserver.pods import labels_of
from tidepack.simulation.autoscaler.faults import NO_FAULTS
from tidepack.simulation.scenario import Event
from tidepack.stages.headroom.refill import _Refill
from tidepack.stages.provisioning.crashes import CRASHED
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.tasks import Task

TYPE = "node.kubernetes.io/instance-type"
PROMPT = PipelineSettings(min_node_age_seconds=0, restart_price=0)
CHUNK = pod_template("chunk", "1500m")


def small_pool(budget="100%", **spec):
    rules = [requirement(TYPE, "m5.large"), requirement("karpenter.sh/capacity-type", "on-demand")]
    return pool(requirements=rules, disruption={"budgets": [{"nodes": budget}]}, **spec)


def launched(run):
    return len(run.cluster.ec2.machines)


def running(run):
    return sorted(machine.instance.instance_type for machine in run.cluster.ec2.running.values())


def state_of(run, name="spare"):
    return condition(run.cluster.api["capacitybuffers"].get(f"default/{name}"))


def waits(run, after):
    return [pod.wait(run.clock.elapsed) for pod in run.history.pods.values() if pod.created >= after]


def sound(run):
    return run.judge.violations == [] and run.autoscaler.errors == []


def test_a_scale_up_within_the_buffer_waits_for_no_boot_and_the_room_comes_back():
    objects = [small_pool(), deployment("web", 4, "1500m"), buffer(of="web", percentage=50)]
    run = played(objects, [Event(60, scale="web", replicas=6)], 130, settings=PROMPT)
    assert len(waits(run, 60)) == 2 and max(waits(run, 60)) < 1
    assert launched(run) == len(running(run)) == 9 and sound(run)
    assert state_of(run)["status"] == "True" and "3 of 3 chunks" in state_of(run)["message"]


def test_the_nodes_go_when_the_buffer_shrinks_and_when_it_is_deleted():
    events = [Event(60, apply=buffer(template="chunk", replicas=1)), Event(90, delete="CapacityBuffer/spare")]
    run = simulation([small_pool(), CHUNK, buffer(template="chunk", replicas=3)], events, settings=PROMPT)
    for seconds, nodes in ((59, 3), (30, 1), (30, 0)):
        run.clock.run(seconds)
        assert len(running(run)) == nodes
    with run.autoscaler.context.view.current() as state:
        assert not state.buffer_statuses
    assert launched(run) == 3 and sound(run)


def test_a_buffers_node_opens_as_soon_as_it_is_initialized():
    """Spread pods that are planned on later nodes would fit on it, which keeps the hold of any other node."""
    web = deployment("web", 0, "1500m", topologySpreadConstraints=[spread({"app": "web"})])
    rules = {"nodeSelector": {ZONE: "us-east-1a"}}
    objects = [small_pool(), pod_template("chunk", "1500m", **rules), buffer(template="chunk", replicas=3), web]
    run = simulation(objects, [Event(20, scale="web", replicas=3)])
    run.clock.run(44)
    nodes = run.cluster.api.nodes.items.values()
    assert len(nodes) == 3 and not any(node["spec"].get("unschedulable") for node in nodes)


def test_consolidation_shrinks_a_node_but_leaves_the_chunks_room():
    objects = [deployment("web", 4, "700m"), buffer(of="web", replicas=1)]
    run = played(
        objects, [Event(50, scale="web", replicas=1), Event(170, scale="web", replicas=2)], 172, settings=PROMPT
    )
    assert running(run) == ["m5.large"] and max(waits(run, 170)) < 1
    assert launched(run) == 2 and sound(run)


def test_consolidation_keeps_two_nodes_whose_pods_alone_would_fit_on_one():
    objects = [small_pool(), deployment("web", 4, "900m"), buffer(of="web", replicas=2)]
    run = played(objects, [Event(50, scale="web", replicas=2)], 150, settings=PROMPT)
    assert len(running(run)) == 2 and launched(run) == 3 and state_of(run)["reason"] == "HasRoom" and sound(run)


def test_no_move_is_made_that_a_refill_would_undo():
    """The pod and the chunk fit on one node, but there the pod's anti-affinity would make the room useless."""
    loner = deployment("loner", 1, "500m", affinity=pod_rule("podAntiAffinity", {"app": "chunk"}, HOST))
    objects = [small_pool(), loner, pod_template("chunk", "500m"), buffer(template="chunk", replicas=1)]
    run = played(objects, seconds=150, settings=PROMPT)
    assert launched(run) == len(running(run)) == 2 and run.cluster.api.evictions == 0 and sound(run)


def test_drift_launches_the_replacement_first_and_keeps_to_the_budget():
    changed = small_pool("1", labels={"revision": "2"})
    objects = [small_pool("1"), CHUNK, buffer(template="chunk", replicas=2)]
    run = simulation(objects, [Event(50, apply=changed)], settings=PROMPT)
    run.clock.run(50)
    for _ in range(55):
        run.clock.run(2)
        assert 2 <= len(running(run)) <= 3 and len(run.cluster.api.nodes.items) >= 2
    assert [labels_of(node).get("revision") for node in run.cluster.api.nodes.items.values()] == ["2", "2"]
    assert launched(run) == 4 and sound(run)


def test_a_buffer_that_fills_its_pools_limit_says_so_and_does_not_stop_drift():
    limits = {"limits": {"cpu": "4"}}
    objects = [small_pool(**limits), CHUNK, buffer(template="chunk", replicas=3)]
    run = played(objects, [Event(50, apply=small_pool(labels={"revision": "2"}, **limits))], 120, settings=PROMPT)
    assert [labels_of(node).get("revision") for node in run.cluster.api.nodes.items.values()] == ["2", "2"]
    assert state_of(run)["reason"] == "NoRoom" and "2 of 3" in state_of(run)["message"]
    assert "cpu limit is 4" in state_of(run)["message"] and launched(run) == 4 and sound(run)


def test_a_buffer_gives_up_a_limit_that_a_pod_needs():
    """Its two small nodes use up the limit, and neither holds the pod. They go one at a time."""
    apart = pod_template("chunk", "1", affinity=pod_rule("podAntiAffinity", {"app": "chunk"}, HOST))
    objects = [pool(limits={"cpu": "4"}), apart, buffer(template="chunk", replicas=2), deployment("big", 0, "3")]
    run = played(objects, [Event(50, scale="big", replicas=1)], 140, settings=PROMPT)
    assert all(nodes_of(run.cluster, "big")) and running(run) == ["m5.xlarge"]
    assert launched(run) == 3 and state_of(run)["reason"] == "NoRoom" and sound(run)


def test_pods_below_min_priority_borrow_the_room_and_get_no_node_by_it():
    objects = [
        small_pool(),
        CHUNK,
        buffer(template="chunk", replicas=1),
        deployment("filler", 3, "1500m", priority=-11),
    ]
    run = played(objects, seconds=100, settings=PROMPT)
    assert launched(run) == len(running(run)) == 1 and sum(map(bool, nodes_of(run.cluster, "filler"))) == 1
    assert state_of(run)["reason"] == "HasRoom" and sound(run)


def test_the_room_for_a_spread_is_where_its_next_pods_may_go():
    web = deployment("web", 3, "1500m", topologySpreadConstraints=[spread({"app": "web"})])
    run = played([small_pool(), web, buffer(of="web", replicas=3)], [Event(80, scale="web", replicas=6)], 82)
    assert len(waits(run, 80)) == 3 and max(waits(run, 80)) < 1 and launched(run) == 6 and sound(run)


@pytest.mark.parametrize("idle", [deployment("web", 0, "1500m"), stateful_set("web", 0, "1500m")], ids=["web", "db"])
def test_a_workload_that_is_scaled_to_zero_still_has_a_shape(idle):
    run = played([small_pool(), idle, buffer(of=f"{idle['kind']}/web", replicas=2)], seconds=50)
    assert len(running(run)) == 2 and state_of(run)["reason"] == "HasRoom"
    assert not run.cluster.api["persistentvolumeclaims"].items


def test_a_buffer_that_is_used_a_pod_at_a_time_is_refilled_with_few_nodes():
    events = [Event(50 + 10 * step, scale="web", replicas=step + 1) for step in range(8)]
    objects = [deployment("web", 0, "1"), buffer(of="web", replicas=15)]
    run = played(objects, events, 140, catalog=read_catalog(None))
    assert max(waits(run, 50)) < 1 and launched(run) <= 3 and sound(run)


def test_bad_buffers_say_why_and_stop_no_other():
    objects = [small_pool(), CHUNK, pod_template("huge", "100"), buffer(template="chunk", replicas=1)]
    objects += [buffer("huge", template="huge", replicas=1), buffer("lost", of="nobody", replicas=1)]
    run = simulation(objects)
    run.cluster.apply(buffer("standby", template="chunk", replicas=1, provisioningStrategy="example.com/standby"))
    run.clock.run(50)
    reasons = {name: state_of(run, name)["reason"] for name in ("spare", "huge", "lost", "standby")}
    assert reasons == {"spare": "HasRoom", "huge": "NoRoom", "lost": "Invalid", "standby": "Invalid"}
    assert "spec.scalableRef" in state_of(run, "lost")["message"]
    assert "spec.provisioningStrategy" in state_of(run, "standby")["message"]
    context = run.autoscaler.context
    with context.view.current() as state:
        report = status_report(context.settings, state, run.clock.time(), mirror_current=True)
        assert {found.name: found.reason for found in report.buffers} == {f"default/{n}": r for n, r in reasons.items()}
        (name,) = explain_buffer(state, "default/spare").nodes
        node = explain_node(state, name)
    assert "1 chunk of CapacityBuffer default/spare" in node.launched_because
    assert node.kept_because.startswith("it keeps room for 1 chunk of CapacityBuffer default/spare")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [(PipelineSettings(dry_run=True), "NoRoom"), (PipelineSettings(pod_selector="team=other"), "NotServed")],
    ids=["dry run", "out of scope"],
)
def test_nothing_is_launched_where_no_pod_would_get_a_node(settings, reason):
    run = played([CHUNK, buffer(template="chunk", replicas=1)], seconds=20, settings=settings)
    with run.autoscaler.context.view.current() as state:
        assert state.buffer_statuses["default/spare"].reason == reason
    assert launched(run) == 0 and sound(run)


def test_refills_back_off_when_their_nodes_cannot_hold_a_chunk():
    run = simulation([small_pool(), CHUNK, buffer(template="chunk", replicas=1)], timings={"boot_seconds": 5})
    nodes = run.cluster.api.nodes

    def taint(name):
        if name in nodes.items:
            nodes.patch(name, {"spec": {"taints": [{"key": "surprise", "effect": "NoSchedule"}]}})

    def when_open(old, new):
        if old and new and old["spec"].get("unschedulable") and not new["spec"].get("unschedulable"):
            run.clock.after(0, taint, new["metadata"]["name"])

    nodes.observers.append(when_open)
    run.clock.run(90)
    assert launched(run) == 3 and "could not hold a chunk" in state_of(run)["message"]


@pytest.mark.parametrize("moment", [6.5, 8, 20, 45])
def test_a_lost_store_and_repeated_messages_buy_nothing_twice(moment):
    run = simulation([small_pool(), CHUNK, buffer(template="chunk", replicas=3)], settings=PROMPT)
    run.clock.after(moment, run.autoscaler.wipe_store)
    run.clock.every(0.7, lambda: run.autoscaler.send(Task.REFILL) if run.clock.elapsed < 12 else None)
    run.clock.run(70)
    assert launched(run) == len(running(run)) == 3 and sound(run)


def test_of_two_refills_from_one_snapshot_only_the_first_buys():
    run = simulation([small_pool(), CHUNK, buffer(template="chunk", replicas=3)])
    context = run.autoscaler.context
    run.clock.run(5)
    with context.store.lease("refill", 60):  # as if it had run out under a slow worker
        run.clock.run(10)
        with context.view.current() as state:
            assert [bool(_Refill(context, state).buy({})) for _ in range(2)] == [True, False]
    run.clock.run(45)
    assert launched(run) == 3 and sound(run)


def test_crashing_workers_buy_nothing_twice():
    objects = [small_pool(), CHUNK, buffer(template="chunk", replicas=3)]
    run = played(objects, seconds=150, settings=PROMPT, fault_rates=replace(NO_FAULTS, crash=0.1))
    assert run.faults.drawn and launched(run) == len(running(run)) == 3 and sound(run)


def test_a_watch_that_lags_behind_the_launch_buys_nothing_twice():
    run = simulation([small_pool(), CHUNK, buffer(template="chunk", replicas=3)])
    run.clock.after(3, run.autoscaler.watcher.stall, Kind.NODE_CLAIM, 20)
    run.clock.run(50)
    assert launched(run) == 3 and sound(run)


def test_a_cluster_without_buffers_runs_no_refill():
    assert played([deployment("web", 1)], seconds=20).autoscaler.tasks_run[Task.REFILL] == 0


def test_a_pod_that_crashes_planners_is_left_to_the_pack_workers_quarantine(monkeypatch):
    run, prepare = simulation([small_pool(), CHUNK, buffer(template="chunk", replicas=1)], seconds=400), Planner.prepare

    def poisoned(planner, snapshot, pods):
        pods = list(pods)
        assert not any(pod.name.startswith("poison") for pod in pods)
        return prepare(planner, snapshot, pods)

    monkeypatch.setattr(Planner, "prepare", poisoned)
    run.clock.after(60, run.cluster.apply, deployment("poison", 1, "200"))
    run.clock.after(120, run.cluster.apply, buffer(template="chunk", replicas=2))
    run.run()
    assert [error for error in run.autoscaler.errors if error[0] > 75] == []
    assert list(run.judge.refusals.values()) == [CRASHED]
    assert len(running(run)) == 2


def test_a_moved_pod_that_takes_the_buffers_node_is_not_moved_again_and_again():
    """The two fit on one node, but kube-scheduler prefers the empty one, where no chunk then fits."""
    settings = PipelineSettings(min_node_age_seconds=0, max_restarts_per_hour=100)
    objects = [small_pool(), CHUNK, buffer(template="chunk", replicas=1), deployment("large", 1, "1200m")]
    run = played(objects, [Event(60, apply=deployment("small", 1, "600m"))], 1200, settings=settings)
    assert (run.cluster.api.evictions, launched(run), len(running(run))) == (2, 5, 3)  # each pod has had one try
    assert state_of(run)["status"] == "True" and sound(run)
