"""Static pools on a real control plane: the CRD's rules, `kubectl scale`, drift within budgets, and a lost Redis."""

import subprocess

import pytest

from benchmarks import workloads
from tests.harness.judge import is_ready
from tests.harness.system import ROLES
from tests.harness.tools import require
from tests.outages.lanes import OutageLane
from tests.outages.system import OutageSystem
from tests.planning.support import CAPACITY, TYPE
from tests.simulation.support import pdb

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    roles = ROLES | {"second": ROLES["launch"]}
    with OutageSystem(tmp_path_factory.mktemp("static"), shared_aws, roles=roles) as system:
        yield system


class StaticLane(OutageLane):
    def static_pool(self, replicas, **spec):
        rules = [workloads.requirement(CAPACITY, "on-demand"), workloads.requirement(TYPE, "m5.large")]
        taints = [{"key": "lane", "value": self.name, "effect": "NoSchedule"}]
        self.api.apply(workloads.pool(self.name, rules, taints=taints, replicas=replicas, **spec))

    def kubectl(self, *arguments):
        command = [require("kubectl"), "--kubeconfig", self.system.plane.kubeconfig, *arguments]
        return subprocess.run(command, env=self.system.env(), capture_output=True, text=True, timeout=60)

    def scale(self, replicas):
        done = self.kubectl("scale", "tpool", self.name, f"--replicas={replicas}")
        assert done.returncode == 0, done.stderr

    def await_size(self, count):
        def reached():
            shown = self.api.get(self.path).get("status", {}).get("nodes")
            return shown == len(self.nodes()) == len(self.instances("running")) == count

        self.until(reached, f"{count} nodes")
        assert self.api.get(f"{self.path}/scale")["status"]["replicas"] == count


@pytest.fixture
def lane(system, request):
    made = StaticLane(system, request.node.name.split("_")[1])
    yield made
    made.close()


def test_rules_of_the_crd_refuse_what_a_static_pool_cannot_have(lane):
    lane.static_pool(0, limits={"nodes": 2})
    lane.api.apply(workloads.pool("rules.dynamic", taints=[{"key": "unused", "effect": "NoSchedule"}]))
    refused = {
        ("rules", '{"replicas": null}'): "cannot be added to a pool or removed",
        ("rules.dynamic", '{"replicas": 1}'): "cannot be added to a pool or removed",
        ("rules", '{"weight": 1}'): "has no weight",
        ("rules", '{"limits": {"cpu": 4}}'): "can limit only nodes",
    }
    for (name, spec), message in refused.items():
        assert message in lane.kubectl("patch", "tpool", name, "--type=merge", "-p", f'{{"spec": {spec}}}').stderr
    assert lane.kubectl("scale", "tpool", "rules.dynamic", "--replicas=1").returncode
    lane.await_size(0)


def test_scaling_ignores_budgets_and_honours_a_pdb(lane):
    lane.static_pool(2, disruption={"budgets": [{"nodes": "0"}]})
    lane.await_size(2)
    lane.scale(5)
    lane.until(lambda: len(lane.claims()) > 2, "more NodeClaims")
    lane.system.redis.client.flushall()
    lane.system.restart("launch")
    lane.await_size(5)

    lane.run(lane.deployment(replicas=2, cpu="1500m"))
    lane.api.apply(pdb(f"{lane.name}-web", minAvailable=2))
    lane.promise_serving(2, of=2)
    lane.scale(1)
    lane.await_event("ScalingBlocked", lane.name, "1 node too many", "PDB")
    lane.await_size(2)
    assert len(lane.instances()) == 5 and not lane.deleted


def test_drift_launches_first_and_keeps_within_the_budget_and_the_limit(lane):
    lane.static_pool(3, limits={"nodes": 4}, disruption={"budgets": [{"nodes": "0"}]})
    lane.await_size(3)
    old = {claim["metadata"]["name"] for claim in lane.run(lane.deployment(replicas=2, cpu="1500m"))}
    lane.api.apply(pdb(f"{lane.name}-web", maxUnavailable=1))
    lane.promise_serving(1, of=2)
    lane.promise("it has 3 or 4 instances", lambda: 3 <= len(lane.instances("running")) <= 4)
    lane.drift()
    lane.observe(4)
    assert len(lane.instances()) == 3

    lane.change(disruption={"budgets": [{"nodes": "2"}]})
    lane.until(lambda: not old & {claim["metadata"]["name"] for claim in lane.claims()}, "the old nodes to go")
    lane.await_size(3)
    lane.until(lambda: sum(map(is_ready, lane.pods())) == 2, "the pods' successors")
    assert len(lane.instances()) == 6
    assert lane.system.judge.harm() == []
    assert [entry["exception"] for entry in lane.system.logs() if "exception" in entry] == []
