"""The history and the bill against what the simulated API server and cloud saw."""

import json
import math
from dataclasses import replace

import pytest

from benchmarks import catalogs
from benchmarks.workloads import deployment, pool, requirement
from tests.simulation.support import pdb, pods, simulation
from tidepack.model.history import Action
from tidepack.ports.errors import OutageError
from tidepack.reports.history import Subject, history_report, running_pod
from tidepack.reports.savings import opencost_warnings, savings_report
from tidepack.simulation.autoscaler.faults import NO_FAULTS
from tidepack.simulation.autoscaler.history import MemoryHistory
from tidepack.simulation.scenario import Event
from tidepack.stages.metrics import Metric
from tidepack.stages.settings import PipelineSettings

PROMPT = PipelineSettings(restart_price=0, min_node_age_seconds=0, max_removed_share=1)
BASELINE = {"format": 1, "time": 0, "from": "karpenter", "hourlyCost": 3, "nodes": 2, "cpu": 1.6, "memory": 2**28}
TROUBLE = replace(NO_FAULTS, crash=0.05, lost_task=0.05, doubled_task=0.3, late_task=0.1)


def shrinking(seconds=400, **options):
    """The load halves, and later a change of the pool drifts every node."""
    general, drifted = (pool(labels={"v": v}, disruption={"budgets": [{"nodes": "100%"}]}) for v in "12")
    for made in (general, drifted):
        made["metadata"]["annotations"] = {"tidepack.dev/baseline": json.dumps(BASELINE)}
    objects = [general, deployment("web", 8, "800m"), deployment("api", 2, "800m"), pdb("api", maxUnavailable=1)]
    events = [Event(70, scale="web", replicas=2), Event(170, apply=drifted)]
    return simulation(objects, [event for event in events if event.at < seconds], seconds, settings=PROMPT, **options)


def entries(made, *subject, running=None):
    return history_report(made.autoscaler.store.history, Subject(*subject), 0, math.inf, 1000, running).entries


def savings(made, since=0):
    with made.autoscaler.context.view.current() as state:
        baselines = {name: found.baseline for name, found in state.pools.items()}
    now = made.clock.time()
    return savings_report(made.autoscaler.store.history, baselines, since, now, now)


def billed(made, report):
    machines = made.cluster.ec2.machines.values()
    spans = ((m, min(m.ended or math.inf, report.until) - max(m.instance.launched, report.since)) for m in machines)
    return sum(machine.price * max(seconds, 0) / 3600 for machine, seconds in spans)


def evicted(made):
    return {found.key for found in made.history.pods.values() if found.evicted is not None}


@pytest.fixture(scope="module")
def run():
    made = shrinking()
    made.run()
    assert len(evicted(made)) >= 4 and made.autoscaler.errors == []
    return made


@pytest.mark.parametrize("seconds", [1000, 300, 100])
def test_the_bill_is_the_clouds(run, seconds):
    report = savings(run, run.clock.time() - seconds)
    assert report.total.cost == pytest.approx(billed(run, report), rel=0.02)
    assert 0.4 * report.total.cost < report.total.bound < report.total.cost


def test_restarts_and_dollars_reach_the_metrics(run):
    total, metrics = savings(run).total, run.autoscaler.store.metrics
    assert total.restarts == len(evicted(run))
    assert metrics[Metric.POD_RESTARTS.key("general", "Drifted")] == total.restarts_by_reason["Drifted"] > 0
    assert metrics[Metric.SPENT_DOLLARS.key("general")] == pytest.approx(total.cost, abs=1e-6)


def test_the_baseline_follows_the_load(run):
    """Four pods run at the end, and the baseline was taken with two of the same size."""
    report = savings(run, run.clock.time() - 60)
    hours = (report.until - report.since) / 3600
    assert report.total.baseline_cost == pytest.approx(6 * hours, rel=1e-3)
    assert report.total.saved == pytest.approx(6 * hours - report.total.cost, rel=1e-3)
    assert run.autoscaler.store.metrics[Metric.BASELINE_HOURLY_COST.key("general")] == pytest.approx(6)


def test_each_eviction_is_explained_after_its_pod_and_node_are_gone(run):
    for key in evicted(run):
        (entry,) = entries(run, "Pod", key.partition("/")[2], "default")
        assert entry.action == Action.EVICTED and entry.reason in ("Drifted", "Underutilized")
        assert entry.message.startswith("Move ") and entry.node not in run.cluster.api.nodes.items
        story = entries(run, "Node", entry.node)
        assert (story[0].action, story[-1].action) == (Action.LAUNCHED, Action.TERMINATED)
        assert "is the cheapest type" in story[0].message and story[0].workloads and entry in story
    assert {entry.pod for entry in entries(run) if entry.pod} == evicted(run)
    of_api = {entry.pod for entry in entries(run, "Deployment", "api", "default") if entry.pod}
    assert of_api == {key for key in evicted(run) if key.startswith("default/api-")} != set()
    assert entries(run, "Deployment", "api", "other") == entries(run, "", "", "other") == []


def test_a_running_pod_shows_its_nodes_launch_and_the_pod_that_it_replaced(run):
    name = pods(run.cluster, "api")[0]["metadata"]["name"]
    with run.autoscaler.context.view.current() as state:
        running = running_pod(state, Subject("Pod", name, "default"))
    story = entries(run, "Pod", name, "default", running=running)
    assert [entry.claim for entry in story if entry.action == Action.LAUNCHED] == [running.claim]
    assert any(entry.action == Action.EVICTED and entry.pod.startswith("default/api-") for entry in story)


def test_our_nodes_carry_what_opencost_reads_and_one_that_does_not_is_named():
    made = shrinking(60)
    made.run()
    view, name = made.autoscaler.context.view, min(made.cluster.api.nodes.items)
    with view.current() as state:
        assert list(opencost_warnings(state)) == []
    made.cluster.api.nodes.patch(name, {"metadata": {"labels": {"topology.kubernetes.io/region": None}}})
    made.clock.run(2)
    with view.current() as state:
        (warning,) = opencost_warnings(state)
    assert "topology.kubernetes.io/region" in warning and name in warning


@pytest.mark.parametrize("seed", range(3))
def test_crashes_and_duplicate_tasks_neither_hide_nor_double_anything(seed):
    made = shrinking(600, fault_rates=TROUBLE, fault_seed=seed)
    made.run()
    assert made.faults.drawn["crashes"] and evicted(made)
    told = [entry.pod for entry in entries(made) if entry.pod]
    assert sorted(told) == sorted(evicted(made))
    launched = [entry.instance_id for entry in entries(made) if entry.action == Action.LAUNCHED]
    assert sorted(launched) == sorted(made.cluster.ec2.machines)
    report = savings(made)
    # After a crash the NodeClaim's times are a lease's length behind the instance's.
    assert report.total.cost == pytest.approx(billed(made, report), rel=0.1)


def test_nodes_come_and_go_while_the_history_cannot_be_written(monkeypatch, run):
    def fail(*_):
        raise OutageError("Redis: OOM")

    monkeypatch.setattr(MemoryHistory, "record", fail)
    made = shrinking()
    made.run()
    assert entries(made) == [] and made.autoscaler.errors == []
    assert [pod.evicted for pod in made.history.pods.values()] == [pod.evicted for pod in run.history.pods.values()]


def test_after_a_loss_of_redis_the_bill_starts_again_and_running_nodes_are_still_explained():
    made = shrinking(160)
    made.clock.after(100, made.autoscaler.wipe_store)
    made.run()
    report = savings(made)
    assert made.clock.time() - 70 < report.since and "goes back only to" in report.warnings[0]
    assert report.total.cost == pytest.approx(billed(made, report), rel=0.05)
    launched = {entry.instance_id for entry in entries(made) if entry.action == Action.LAUNCHED}
    outlasting = (m for m in made.cluster.ec2.machines.values() if m.ended is None or m.ended > report.since + 5)
    older = {machine.instance.id for machine in outlasting if machine.instance.launched < report.since}
    assert launched >= older != set()


def test_a_pod_that_a_pdb_keeps_on_an_interrupted_node_is_accounted_for():
    spot = pool(requirements=[requirement("karpenter.sh/capacity-type", "spot")])
    objects = [spot, deployment("db", 1, "1"), pdb("db", minAvailable=1)]
    made = simulation(objects, [Event(60, interrupt=1)], 100, catalog=catalogs.broad(spot=True))
    made.run()
    (refused,) = [entry for entry in entries(made) if entry.pod]
    assert refused.action == Action.EVICTION_REFUSED and "disruption budget" in refused.message
    made.clock.run(300)
    (lost,) = [entry for entry in entries(made) if entry.pod]
    assert (lost.pod, lost.action, lost.reason) == (refused.pod, Action.LOST, "SpotInterruption")
