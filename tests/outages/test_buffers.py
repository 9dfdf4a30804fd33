"""Buffers and placeholder pods on a real control plane. The scenarios run side by side, each in a pool of its own.

An m5.large holds one pod of 1500m.
"""

import json
from functools import partial

import pytest

from tests.harness.foreign_crds import definition
from tests.harness.judge import is_ready
from tests.headroom.support import OURS, UPSTREAM, buffer, condition, pod_template
from tests.outages.lanes import OutageLane, play_side_by_side, scenario
from tests.outages.system import OutageSystem

pytestmark = pytest.mark.timeout(900)
SCENARIOS = {}
UPSTREAM_CRD = definition("CapacityBuffer", "autoscaling.x-k8s.io/v1beta1")


class BufferLane(OutageLane):
    def start(self, budget="100%", **spec):
        self.pool()
        self.change(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": budget}]}, **spec)

    def buffer(self, api_version=OURS, **spec):
        if "of" not in spec:
            self.api.apply(pod_template(self.name, "1500m", **self.rules))
            spec["template"] = self.name
        made = buffer(self.name, api_version=api_version, **spec)
        self.api.apply(made)
        self.buffer_path = self.api.path_of(made)
        return made

    def await_state(self, reason, text=""):
        def reached():
            found = condition(self.api.get(self.buffer_path))
            return found.get("reason") == reason and text in found["message"]

        self.until(reached, f"the condition {reason} with {text!r}")

    def await_nodes(self, count):
        self.until(lambda: len(self.instances("running")) == len(self.nodes()) == count, f"{count} nodes")

    def node_names(self):
        return {node["metadata"]["name"] for node in self.nodes()}

    def scale(self, app, replicas):
        """Returns the nodes of its pods, once they are Ready."""
        self.system.scale(f"{self.name}-{app}", replicas)
        self.until(lambda: self.apps(filter(is_ready, self.pods())).count(app) == replicas, f"{replicas} of {app}")
        return {pod["spec"]["nodeName"] for pod in self.pods() if self.apps([pod]) == [app]}


@scenario(into=SCENARIOS)
def a_scale_up_takes_the_room_and_it_is_refilled(lane):
    lane.start()
    lane.run(lane.deployment(replicas=2, cpu="1500m"))
    lane.buffer(of=f"{lane.name}-web", replicas=2)
    lane.await_state("HasRoom", "2 of 2")
    before = lane.node_names()
    assert len(before) == 4 and lane.scale("web", 4) == before
    lane.await_nodes(6)
    lane.await_state("HasRoom", "2 of 2")
    explained = json.loads(lane.system.cli("explain", "buffer", f"default/{lane.name}", "-o", "json").stdout)
    assert list(explained["nodes"].values()) == [1, 1]
    lane.api.delete(lane.buffer_path)
    lane.await_nodes(4)
    assert len(lane.instances()) == 6 and not lane.deleted


@scenario(into=SCENARIOS)
def drift_keeps_the_room_and_the_budget(lane):
    lane.start(budget="0")
    lane.buffer(replicas=2)
    lane.await_state("HasRoom", "2 of 2")
    old, sizes = lane.node_names(), set()
    lane.drift()
    lane.observe(6)
    assert len(lane.instances()) == 2 and not lane.tainted
    lane.change(disruption={"budgets": [{"nodes": "1"}]})

    def replaced():
        sizes.add(len(names := lane.node_names()))
        return not names & old

    lane.until(replaced, "both nodes to be replaced")
    lane.await_state("HasRoom", "2 of 2")
    assert sizes <= {2, 3} and len(lane.instances()) == 4


@scenario(into=SCENARIOS)
def a_limit_holds_and_the_condition_names_it(lane):
    lane.start(limits={"cpu": "4"})
    lane.buffer(replicas=3)
    lane.await_state("NoRoom", "2 of 3 chunks")
    lane.await_state("NoRoom", "cpu limit is 4")
    lane.buffer(replicas=1)
    lane.await_nodes(1)
    assert len(lane.instances()) == 2


@scenario(into=SCENARIOS)
def an_upstream_buffer_works_and_anothers_status_is_left_alone(lane):
    lane.start(limits={"cpu": "2"})
    lane.buffer(UPSTREAM, replicas=1)
    lane.await_state("HasRoom", "1 of 1")
    theirs = {"replicas": 7, "conditions": [{"type": "Provisioning", "status": "True", "reason": "FakePodsInjected"}]}
    status = lane.api.patch(f"{lane.buffer_path}/status", {"status": theirs})["status"]
    assert "cpu limit is 2" in lane.await_event_on(lane.buffer(UPSTREAM, replicas=2), "NoRoom")
    assert lane.api.get(lane.buffer_path)["status"] == status


@scenario(into=SCENARIOS)
def placeholder_pods_are_preempted_and_get_a_new_node(lane):
    lane.start()
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "placeholder"}}
    lane.api.apply(priority | {"value": -10})
    placeholder = lane.deployment("pause", 1, "1500m", priorityClassName="placeholder", terminationGracePeriodSeconds=0)
    lane.run(placeholder, lane.deployment(replicas=0, cpu="1500m"))
    before = lane.node_names()
    assert lane.scale("web", 1) == before
    assert lane.scale("pause", 1).isdisjoint(before)
    lane.observe(6)
    assert len(lane.instances()) == len(lane.instances("running")) == 2


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    with OutageSystem(tmp_path_factory.mktemp("buffers"), shared_aws) as system:
        system.await_sweeps(1)
        assert json.loads(system.cli("status", "-o", "json").stdout)["invalidObjects"] == {}
        system.api.apply(UPSTREAM_CRD)  # the watcher has started without it
        yield system


@pytest.fixture(scope="module")
def outcomes(system, request):
    return play_side_by_side(SCENARIOS, partial(BufferLane, system), request, "test_scenario")


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(outcomes, name):
    outcomes[name].result()


def test_a_killed_worker_and_an_empty_redis_cost_no_node_and_buy_none(system):
    lane = BufferLane(system, "recovery")
    lane.start()
    lane.buffer(replicas=2)
    lane.until(lambda: len(lane.instances()) == 2, "the launch")
    system.kill("pack")
    system.redis.client.flushall()
    system.start("pack")
    lane.await_state("HasRoom", "2 of 2")
    lane.observe(8)
    assert len(lane.instances()) == len(lane.instances("running")) == 2
    assert system.metric("tidepack_buffer_chunks", buffer="default/recovery", state="ready") == 2
    lane.close()


def test_nothing_was_harmed(system):
    assert system.judge.harm() == []
    assert [entry["exception"] for entry in system.logs() if "exception" in entry] == []
