import pytest

from tests.recording.support import document, node, pod, pod_spec, pool, price, stamp
from tidepack.manifests.files.inventory import read_inventory
from tidepack.recording.script import WARM_UP_SECONDS

TEAM = {"key": "team", "value": "data", "effect": "NoSchedule"}


def costs(cluster):
    return [(change.at - WARM_UP_SECONDS, change.hourly_cost) for change in cluster.recording().scenario.recorded.costs]


def allowed(pool):
    return [requirement["values"] for requirement in pool["spec"]["template"]["spec"]["requirements"]]


def test_a_node_is_billed_from_its_launch_until_it_is_gone(cluster):
    claim = document("karpenter.sh/v1", "NodeClaim", "b", {}, "", creationTimestamp=stamp(55))
    cluster.put(-1, node("a"))
    cluster.put(60, claim | {"status": {"providerID": "aws:///us-east-1a/b"}})
    cluster.put(100, node("b", "c5.xlarge", created=100))
    cluster.delete(300, node("a"))
    small, large = price("m5.large"), price("c5.xlarge")
    assert costs(cluster) == [(0, small), (55, pytest.approx(small + large)), (300, large)]
    scenario = cluster.recording().scenario
    assert (scenario.timings.boot_seconds, scenario.recorded.nodes_launched) == (45, 2)


def test_a_price_that_the_catalog_lacks_gets_a_warning(cluster):
    cluster.put(-1, node("a", "z9.huge"), node("b", labels={"eks.amazonaws.com/capacityType": "SPOT"}))
    assert costs(cluster) == [(0, price("m5.large"))]
    warnings = " ".join(cluster.recording().warnings)
    assert "no price for the type z9.huge" in warnings
    assert "no spot price in zone us-east-1a" in warnings


def test_karpenters_pools_become_ours_and_ours_come_first(cluster):
    cluster.put(-1, pool("both", "tidepack.dev/v1", weight=1), pool("both", weight=2), pool("theirs", replicas=3))
    cluster.delete(10, pool("both", "tidepack.dev/v1"))
    pools = cluster.objects("NodePool")
    assert [(found["apiVersion"], found["spec"].get("weight")) for found in pools] == [
        ("tidepack.dev/v1", 1),
        ("tidepack.dev/v1", None),
    ]
    assert [event["apply"]["spec"]["weight"] for event in cluster.events()] == [2]
    assert "EC2NodeClass default was not found" in cluster.recording().warnings[0]
    assert not read_inventory(("", found) for found in cluster.recording().scenario.objects).warnings


def test_without_pools_each_group_of_nodes_that_pods_can_tell_apart_gets_one(cluster):
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    cluster.put(-1, node("a", labels={"group": "1"}), node("b", "c5.xlarge", taints=[cordon], labels={"group": "2"}))
    cluster.put(-1, node("c", "g5.xlarge", taints=[TEAM], labels={"team": "data"}))
    cluster.put(-1, pod("a", pod_spec(nodeSelector={"team": "data"})))
    general, data = cluster.objects("NodePool")
    assert allowed(general) == [["amd64"], ["on-demand"], ["c", "m", "r"]]
    assert allowed(data)[2] == ["c", "g", "m", "r"]
    assert data["spec"]["template"]["metadata"]["labels"] == {"team": "data"}
    assert data["spec"]["template"]["spec"]["taints"] == [TEAM]
    assert "No NodePool was found" in cluster.recording().warnings[0]
    assert not read_inventory(("", found) for found in cluster.recording().scenario.objects).warnings


def test_beside_real_pools_a_node_group_keeps_to_its_types(cluster):
    cluster.put(-1, pool("general"), node("a", labels={"karpenter.sh/nodepool": "general"}), node("b", "c5.large"))
    cluster.put(-1, node("c", "c5.xlarge", taints=[TEAM]))
    _, extra = cluster.objects("NodePool")
    assert allowed(extra)[2] == ["c5.xlarge"]
    assert "includes 2 nodes outside the NodePools" in cluster.recording().warnings[0]


@pytest.mark.parametrize(
    "rule",
    [
        {"key": "karpenter.sh/nodepool", "operator": "DoesNotExist"},
        {"key": "kubernetes.io/hostname", "operator": "In", "values": ["ip-10-0-0-1"]},
    ],
)
def test_a_rule_that_no_simulated_node_could_meet_is_dropped(cluster, rule):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    cluster.put(-1, pod("a", pod_spec(affinity={"nodeAffinity": required}), bound=-1))
    spec = cluster.objects("Pod")[0]["spec"]
    assert spec["affinity"] == {"nodeAffinity": {}}
    assert "nodeName" not in spec
