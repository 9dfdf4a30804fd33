"""Steering on a real control plane, whose ReplicaSet controller and scheduler read the marks."""

import json
from collections import Counter

import pytest

from benchmarks.workloads import ZONE, spread
from tests.harness.judge import NODES, is_ready
from tests.outages.lanes import OutageLane
from tests.outages.system import OutageSystem
from tidepack.model import labels as keys

pytestmark = pytest.mark.timeout(900)
SETTINGS = {"deletionCosts": True, "restartPrice": 1000}  # no move repays that, so only steering empties a node


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    with OutageSystem(tmp_path_factory.mktemp("steering"), shared_aws, settings=SETTINGS) as system:
        yield system


@pytest.fixture
def lane(system, request):
    made = OutageLane(system, request.node.name.split("_")[2])
    made.pool()
    made.change(disruption={"consolidateAfter": "0s"})
    yield made
    made.close()


def living(lane):
    return [pod for pod in lane.pods() if is_ready(pod) and "deletionTimestamp" not in pod["metadata"]]


def costs(lane):
    annotations = (pod["metadata"].get("annotations", {}) for pod in living(lane))
    return [own[keys.DELETION_COST] for own in annotations if keys.DELETION_COST in own]


def tainted(lane):
    nodes = lane.nodes()
    return [n["metadata"]["name"] for n in nodes if any("surplus" in t["key"] for t in n["spec"].get("taints", ()))]


def scale(lane, app, replicas):
    lane.system.scale(f"{lane.name}-{app}", replicas)
    lane.until(lambda: lane.apps(living(lane)).count(app) == replicas, f"{replicas} replicas")


def test_a_spread_survives_a_scale_in_that_empties_nodes(lane):
    rules = [spread({"app": f"{lane.name}-web"})]
    assert len(lane.run(lane.deployment(replicas=18, cpu="600m", topologySpreadConstraints=rules))) == 6
    zones = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in lane.nodes()}
    for replicas in (14, 9):
        lane.until(lambda: len(costs(lane)) == len(living(lane)), "a cost on every pod")
        lane.observe(4)
        scale(lane, "web", replicas)
        counts = Counter(zones[pod["spec"]["nodeName"]] for pod in living(lane))
        assert len(counts) == 3 and max(counts.values()) - min(counts.values()) <= 1
    # By Kubernetes' own order, all six nodes would have kept a pod.
    lane.until(lambda: len(lane.instances("running")) == 3, "three nodes to go")
    assert lane.system.metric("tidepack_evictions_total") == 0


def test_the_marks_go_with_a_pause_and_with_release(lane):
    system, apart = lane.system, spread({"app": f"{lane.name}-filler"}, "kubernetes.io/hostname")
    filler = lane.deployment("filler", 3, "1", topologySpreadConstraints=[apart])
    lane.run(filler, lane.deployment("web", 3, "800m"))
    scale(lane, "filler", 0)

    def marked():
        return tainted(lane) and len(costs(lane)) == 3

    def reported():
        status = json.loads(system.cli("status", "-o", "json").stdout)
        return {node["node"] for node in status["target"]["surplus"]} & set(tainted(lane)) and status["excess"]["total"]

    lane.until(marked, "taints and costs")
    lane.until(reported, "a tainted node that `status` calls surplus")

    system.cli("pause", "disruption")
    lane.until(lambda: not tainted(lane) and not costs(lane), "the pause to lift them")
    system.cli("resume")
    lane.until(marked, "taints and costs again")

    system.terminate(*system.children)
    users = lane.api.path_of(living(lane)[0] | {"apiVersion": "v1", "kind": "Pod"})
    lane.api.patch(users, {"metadata": {"annotations": {keys.DELETION_COST: "-3"}}})
    system.cli("release")
    assert costs(lane) == ["-3"]
    assert not any(
        text in json.dumps(lane.api.list(NODES) + living(lane)) for text in ("surplus", keys.OUR_DELETION_COST)
    )
    assert system.judge.harm() == []
