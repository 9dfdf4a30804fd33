"""EKS Auto Mode."""

import pytest

from benchmarks import workloads
from benchmarks.workloads import requirement
from tests.conversion.support import CAPACITY_TYPE, convert, running_node, sample, their_class, their_pool
from tests.reports.support import report_of, tidepack, warned
from tidepack.model.base import InputError

OURS, THEIRS = "karpenter.k8s.aws/instance-", "eks.amazonaws.com/instance-"
COMPUTE_TYPE = "eks.amazonaws.com/compute-type"
ROLE = ["--role", "tidepack-node-shop"]
PINNED = workloads.deployment("web", 2, nodeSelector={THEIRS + "family": "m6i", COMPUTE_TYPE: "auto"})


def test_a_pool_and_its_node_class_convert():
    done = convert(*sample("auto-mode"), flags=ROLE)

    assert done.code == 0 and done.requirements("shop") == {
        OURS + "category": ("In", "c", "m"),
        OURS + "generation": ("Gt", "4"),
        CAPACITY_TYPE: ("In", "on-demand"),
        OURS + "cpu": ("Gt", "1"),
        OURS + "size": ("NotIn", "nano", "micro", "small"),
    }
    assert (done.node("shop")["expireAfter"], done.node("shop")["terminationGracePeriod"]) == ("336h", "24h")
    spec = done.classes["private"]["spec"]
    assert spec["blockDeviceMappings"][1] == {
        "deviceName": "/dev/xvdb",
        "ebs": {"volumeSize": "120Gi", "volumeType": "gp3", "iops": 4000, "encrypted": True},
    }
    assert (spec["role"], spec["associatePublicIPAddress"], spec["tags"]) == (ROLE[1], False, {"owner": "shop"})


def test_each_thing_that_only_auto_mode_does_is_named_with_what_to_do():
    pool, node_class = sample("auto-mode")
    node_class["spec"] |= {
        "networkPolicy": "DefaultDeny",
        "advancedNetworking": {"httpsProxy": "http://user:hunter2@proxy"},
        "podSubnetSelectorTerms": [{"id": "subnet-1"}],
        "capacityReservationSelectorTerms": [{"id": "cr-1"}],
    }
    storage = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "fast"}}

    done = convert(PINNED, storage | {"provisioner": "ebs.csi.eks.amazonaws.com"}, pool, node_class)

    assert done.pools and done.classes and len(done.losses) == 7 and "hunter2" not in str(done)
    assert done.lost("spec.role", "--role") and done.lost("spec.networkPolicy", "VPC CNI")
    assert done.lost("httpsProxy", "settings.network") and done.lost("podSubnetSelectorTerms", "ENIConfig")
    assert [c["spec"]["capacityReservationSelectorTerms"] for c in done.classes.values()] == [[{"id": "cr-1"}]]
    assert done.lost("StorageClass fast", "snapshot")
    assert done.lost("Deployment default/web", f"select {OURS}family") and done.lost(COMPUTE_TYPE, "remove the rule")


def test_no_class_is_made_up():
    pool, node_class = sample("auto-mode")
    without_class = convert(pool, flags=ROLE)
    del node_class["spec"]["subnetSelectorTerms"]
    without_subnets = convert(pool, node_class, flags=ROLE)

    assert list(without_class.pools) == ["shop"] and not without_class.classes
    assert without_class.lost("kubectl get nodeclasses")
    assert not without_subnets.text and without_subnets.lost("subnetSelectorTerms is missing")


def test_a_node_class_does_not_replace_karpenters_of_the_same_name():
    done = convert(*sample("auto-mode"), their_pool(node_class="private"), their_class("private"), flags=ROLE)

    assert [done.node(pool)["nodeClassRef"]["name"] for pool in ("shop", "general")] == ["private-auto", "private"]
    assert done.code == 0 and "blockDeviceMappings" in done.classes["private-auto"]["spec"]


def test_a_plan_reads_the_labels_that_pods_select_and_needs_no_node_class(tmp_path):
    large_disk = workloads.deployment("cache", 1, more={"ephemeral-storage": "50Gi"})

    report = report_of("plan", tmp_path, [PINNED, large_disk, sample("auto-mode")[0]])

    assert not report["unschedulable"] and warned(report, "NodeClass private is not given")
    assert {n["instanceType"][:4] for n in report["nodes"] if any("web" in pod for pod in n["pods"])} == {"m6i."}
    assert warned(report, f"select {OURS}family instead")


def test_on_tidepacks_own_pools_those_labels_are_not_pretended(tmp_path):
    report = report_of("plan", tmp_path, [PINNED, workloads.pool(), workloads.node_class()])

    assert len(report["unschedulable"]) == 2


def test_a_plan_still_refuses_a_misspelt_field(tmp_path):
    pool, node_class = sample("auto-mode")
    node_class["spec"]["ephemeralStorge"] = node_class["spec"].pop("ephemeralStorage")

    with pytest.raises(InputError, match="ephemeralStorge: unknown field"):
        tidepack("plan", tmp_path, [pool, node_class])


def test_an_audit_reads_auto_modes_own_pools_and_nodes(tmp_path):
    reference = {"group": "eks.amazonaws.com", "kind": "NodeClass", "name": "default"}
    rules = [requirement(THEIRS + "category", "c", "m", "r"), requirement(THEIRS + "generation", "4", operator="Gt")]
    pool = their_pool("general-purpose", [*rules, requirement(CAPACITY_TYPE, "on-demand")])
    pool["spec"]["template"]["spec"]["nodeClassRef"] = reference
    labels = {"karpenter.sh/nodepool": "general-purpose", COMPUTE_TYPE: "auto"}
    labels |= {THEIRS + "category": "m", THEIRS + "generation": "5"}
    nodes = [running_node(name, labels, nodeSelector={COMPUTE_TYPE: "auto"}) for name in ("i-1", "i-2")]

    report = report_of("audit", tmp_path, [nodes, pool])

    assert report["nodesScanned"] == 2 and report["reachableCost"] < report["currentCost"] / 4
    assert {move["reason"] for move in report["moves"]} == {"Underutilized"} and warned(report, "charges a fee")
