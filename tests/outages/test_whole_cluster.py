"""Outages that reach every pool, one after another on one System. Each test takes its fault away again."""

import json
import time
from contextlib import contextmanager

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import workloads
from benchmarks.workloads import requirement
from tests.harness.judge import is_ready
from tests.harness.process import wait_for
from tests.harness.system import ROLES
from tests.outages import neighbours
from tests.outages.lanes import OutageLane
from tests.outages.neighbours import KARPENTER_POOLS, karpenter_pool
from tests.outages.slow_pods import STOPS_AFTER, annotated
from tests.outages.system import SOURCE, OutageSystem
from tests.planning.disruption.support import pdb
from tests.planning.support import CAPACITY, TYPE

pytestmark = pytest.mark.timeout(600)
OS, LAUNCHES_STOPPED = "kubernetes.io/os", "tidepack_launches_stopped"
SETTINGS = {"refreshSeconds": 2}
# The sweep has a worker of its own, so that one machine's clock can be wrong while the other's is right.
SPLIT_ROLES = ROLES | {"launch": ("worker", "--queues", "launch"), "control": ("worker", "--queues", "control")}
NOTICES_KARPENTER = 6  # seconds, which hold three refreshes
SLOW_REQUEST = 1.5  # seconds, a quarter of the watcher's Lease


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    directory = tmp_path_factory.mktemp("cluster")
    with OutageSystem(directory, shared_aws, settings=SETTINGS, roles=SPLIT_ROLES, proxied=True) as system:
        system.lanes = 0
        yield system


@pytest.fixture
def new_lane(system):
    made = []

    def make(**node):
        system.lanes += 1
        made.append(OutageLane(system, f"lane{system.lanes:02}"))
        made[-1].pool(**node)
        return made[-1]

    yield make
    for lane in made:
        lane.close()


@pytest.fixture
def untainted(system, new_lane):
    """A lane whose pool has no taint, and whose pods ask only for Linux and for a label that any pool can have."""
    lane = new_lane()
    rules = [requirement(CAPACITY, "on-demand"), requirement(TYPE, "m5.large")]
    never = {"consolidateAfter": "Never"}
    system.api.apply(workloads.pool(lane.name, rules, labels={"team": lane.name}, disruption=never))
    lane.rules = {"nodeSelector": {"team": lane.name, OS: "linux"}}
    with neighbours.karpenter_crd(system.api):
        yield lane


def add_karpenter_pool(lane, os, **spec):
    lane.api.apply(karpenter_pool(os, [requirement(OS, os)], labels={"team": lane.name}, **spec))
    # A watcher looks for a new CRD every ten seconds. Once it watches, the pool is in the list that came first.
    wait_for(lambda: watches_of(lane.api, "karpenter.sh", "nodepools"), 60, "a watch of Karpenter's pools", 1)


def set_karpenter_limit(api, cpu):
    api.patch(f"{KARPENTER_POOLS}/linux", {"spec": {"limits": {"cpu": cpu}}})


def api_server_samples(api, name, **labels):
    lines = api.send("GET", "/metrics").data.decode().splitlines()
    families = text_string_to_metric_families("\n".join(line for line in lines if line.startswith(name + "{")))
    return sum(
        sample.value for family in families for sample in family.samples if labels.items() <= sample.labels.items()
    )


def watches_of(api, group, resource):
    return api_server_samples(api, "apiserver_longrunning_requests", group=group, resource=resource, verb="WATCH")


def await_a_node_for_a_new_pod(lane, app="web"):
    serving = len(lane.serving)
    lane.api.apply(lane.deployment(app, 1, "1500m"))
    lane.until(lambda: len(lane.serving) > serving, "a node for the new pod")


def status(system):
    return json.loads(system.cli("status", "-o", "json").stdout)


@contextmanager
def karpenter_pod(lane):
    """Its controller runs on a node of another pool of ours."""
    controller = lane.deployment("karpenter", 1)
    controller["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/name"] = "karpenter"
    lane.run(controller)
    try:
        yield
    finally:
        lane.api.delete(lane.api.path_of(controller))
        lane.until(lambda: not lane.pods(), "Karpenter's pod to go")


def test_restored_limits_of_a_karpenter_that_does_not_run_stop_nothing(system, untainted):
    add_karpenter_pool(untainted, "linux", limits={"cpu": "0"})

    set_karpenter_limit(system.api, "1000")
    system.await_sweeps(2)

    assert status(system)["dryRun"] is None
    await_a_node_for_a_new_pod(untainted)


@pytest.mark.parametrize("sign", ["pod", "lease"])
def test_only_pods_that_a_running_karpenter_could_serve_are_left_to_it(system, untainted, new_lane, sign):
    lane, other = untainted, new_lane()
    with karpenter_pod(new_lane()) if sign == "pod" else neighbours.karpenter_lease(system.api):
        add_karpenter_pool(lane, "windows")
        add_karpenter_pool(lane, "linux", limits={"cpu": "0"})
        time.sleep(NOTICES_KARPENTER)
        assert status(system)["dryRun"] is None
        await_a_node_for_a_new_pod(lane, "beside-windows")
        assert system.metric(LAUNCHES_STOPPED) == 0

        set_karpenter_limit(system.api, "1000")
        system.await_sweeps(2)
        lane.promise("Karpenter's pod gets no node from us", lambda: len(lane.instances()) == 1)
        lane.api.apply(lane.deployment("contested", 1, "1500m"))

        await_a_node_for_a_new_pod(other)
        lane.until(lambda: system.metric(LAUNCHES_STOPPED) == 1, "the gauge that pages")
        lane.promises.clear()
        if sign == "lease":  # A Lease takes its time to run out, so here the operator ends the overlap.
            set_karpenter_limit(system.api, "0")

    lane.until(lambda: len(lane.serving) == 2, "the pod that was left to Karpenter")
    lane.until(lambda: system.metric(LAUNCHES_STOPPED) == 0, "the gauge to fall")


def test_stopped_launches_page_within_minutes():
    groups = yaml.safe_load((SOURCE / "helm/tidepack/files/alerts.yaml").read_text())["groups"]
    rules = [rule for group in groups for rule in group["rules"] if LAUNCHES_STOPPED in rule["expr"]]
    waits = {rule.get("for", "0m") for rule in rules if rule["labels"]["severity"] == "critical"}
    assert waits & {f"{minutes}m" for minutes in range(11)}


def test_a_karpenter_crd_with_a_dead_conversion_webhook_does_not_stop_a_new_watcher(system, new_lane):
    def warnings():
        entries = (entry for entry in system.logs("watcher") if entry["level"] == "warning")
        return sum("karpenter" in json.dumps(entry).lower() for entry in entries)

    lane = new_lane()
    with neighbours.karpenter_crd(system.api), neighbours.dead_conversion_webhook(system.api):
        system.kill("watcher")
        before = warnings()
        system.start("watcher")
        # For five seconds, workers still trust what the last watcher wrote.
        time.sleep(system.settings["leaseSeconds"])

        await_a_node_for_a_new_pod(lane)
        assert status(system)["mirrorCurrent"]
        assert warnings() > before


def test_plain_kubectl_pauses_and_resumes(system, new_lane):
    drifting, growing = new_lane(), new_lane()
    [old] = drifting.run(drifting.deployment(replicas=1))
    drifting.promise("the drifted node is left alone", lambda: not drifting.tainted and len(drifting.instances()) == 1)
    kubectl, literals = system.plane.kubectl, ("--from-literal=launches=paused", "--from-literal=disruption=paused")

    kubectl("-n", "tidepack", "create", "configmap", "tidepack-brakes", *literals)
    try:
        drifting.until(lambda: system.metric("tidepack_brakes", brake="launches") == 1, "the pause")
        drifting.drift()
        growing.api.apply(growing.deployment(replicas=1))
        system.await_sweeps(4)
        drifting.check()
        assert growing.instances() == []
        drifting.until(lambda: system.metric(LAUNCHES_STOPPED) == 1, "the gauge that pages")
    finally:
        kubectl("-n", "tidepack", "delete", "configmap", "tidepack-brakes")

    drifting.promises.clear()
    growing.until(lambda: growing.serving, "the pod that waited")
    drifting.until(lambda: drifting.tainted, f"the move of {old['metadata']['name']}")
    drifting.until(lambda: system.metric(LAUNCHES_STOPPED) == 0, "the gauge to fall")


def test_pods_get_their_time_from_a_worker_whose_clock_is_fast(system, new_lane):
    stopping, guarded = new_lane(), new_lane(terminationGracePeriod="120s")
    stopping.api.apply(slow := annotated(stopping.deployment(terminationGracePeriodSeconds=30), {STOPS_AFTER: 20}))
    budget = pdb(f"{guarded.name}-web", maxUnavailable=0)
    [held] = guarded.run(guarded.deployment(terminationGracePeriodSeconds=30), budget)
    [old] = stopping.run(slow)

    # A worker with a true clock starts this drain. Its PDB may be overridden after 90 s, and by the fast clock they
    # have passed at once.
    guarded.delete(held)
    started = time.monotonic()
    guarded.until(lambda: guarded.tainted, "the drain to start")
    with system.skewed("launch", 100):
        stopping.delete(old)
        stopping.until(lambda: stopping.instance(old).state == "terminated", "the instance's end", 0.1)
        assert stopping.pods(on=old) == []
        assert {pod["metadata"]["deletionGracePeriodSeconds"] for pod in stopping.deleted.values()} == {30}
        assert all(when - started > 85 for when in guarded.deleted_at.values())
        guarded.api.delete(guarded.api.path_of(budget))
        stopping.await_replaced(old)


def test_sweeps_run_when_beats_clock_is_slow(system):
    with system.skewed("beat", -20):
        time.sleep(2)  # The last beat's tasks are worked off.
        system.await_sweeps(4)


def test_a_slow_api_server_slows_a_scale_up_and_the_watcher_keeps_its_term(system, new_lane):
    def lists():
        """A watcher lists every kind when its term starts. The control plane's own informers have done so long ago."""
        return api_server_samples(system.api, "apiserver_request_total", resource="storageclasses", verb="LIST")

    lane = new_lane()
    system.await_sweeps(1)
    before, started = lists(), time.monotonic()
    lane.promise("the watcher has not started over", lambda: lists() == before)

    system.proxy.delay = SLOW_REQUEST
    try:
        lane.api.apply(lane.deployment(replicas=1))
        lane.until(lambda: any(map(is_ready, lane.pods())), "the pod", 2)
        lane.until(lambda: time.monotonic() > started + 3 * system.settings["leaseSeconds"], "three Leases' time", 2)
    finally:
        system.proxy.delay = 0


def test_nothing_was_harmed(system):
    assert system.judge.harm() == []
    assert [entry["exception"] for entry in system.logs() if "exception" in entry] == []
    assert system.restarts == []
