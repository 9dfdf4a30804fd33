"""eksctl's node groups."""

import pytest

from benchmarks import workloads
from tests.conversion.support import CAPACITY_TYPE, convert, running_node, sample
from tests.reports.support import report_of, warned
from tidepack.adapters.aws.custom import mime_parts
from tidepack.manifests.crds.nodeclasses import read_node_class

TYPE, INSTANCE = "node.kubernetes.io/instance-type", "karpenter.k8s.aws/instance-"


def cluster(*, kind="managedNodeGroups", vpc=None, **group):
    head = {"apiVersion": "eksctl.io/v1alpha5", "kind": "ClusterConfig", "metadata": {"name": "shop"}}
    return head | {"vpc": vpc, kind: [{"name": "web", **group}]}


def test_each_group_becomes_a_pool_and_a_class():
    done = convert(*sample("eksctl"))

    assert done.code == 0 and list(done.pools) == list(done.classes) == ["web-servers", "jobs"]
    assert done.requirements("web-servers") == {
        TYPE: ("In", "m5.large", "m5.2xlarge"),
        CAPACITY_TYPE: ("In", "on-demand"),
    }
    assert done.requirements("jobs")[CAPACITY_TYPE] == ("In", "spot")
    assert done.requirements("jobs")[workloads.ZONE] == ("In", "us-east-1a")
    assert done.node("jobs")["taints"] == [{"key": "jobs", "effect": "NoSchedule", "value": "true"}]
    assert [pool["spec"]["limits"] for pool in done.pools.values()] == [{"nodes": "12"}, {"nodes": "3"}]
    assert done.pools["web-servers"]["spec"]["disruption"]["budgets"][0] == {"nodes": "2", "reasons": ["Drifted"]}
    web, jobs = (read_node_class(found).spec for found in done.classes.values())
    assert (web.role, web.family, web.block_devices[0].ebs.volume_size) == ("tidepack-node-shop", "AL2023", "50Gi")
    assert (jobs.role, jobs.family, jobs.kubelet.max_pods) == ("shop-jobs", "Bottlerocket", 40)
    assert [spec.metadata_options.http_put_response_hop_limit for spec in (web, jobs)] == [2, 1]
    assert web.subnet_selector_terms[0].tags["kubernetes.io/role/internal-elb"] == "1"
    assert jobs.subnet_selector_terms[0].tags["kubernetes.io/role/elb"] == "1"


def test_taints_may_be_a_map():
    done = convert(cluster(kind="nodeGroups", taints={"gpu": "true:NoSchedule", "slow": ":NoExecute"}))

    assert done.node("web")["taints"] == [
        {"key": "gpu", "effect": "NoSchedule", "value": "true"},
        {"key": "slow", "effect": "NoExecute"},
    ]


@pytest.mark.parametrize(("lifetime", "expiry"), [(None, "Never"), (0, "Never"), (86400, "86400s")])
def test_nodes_expire_only_if_the_groups_do(lifetime, expiry):
    assert convert(cluster(kind="nodeGroups", maxInstanceLifetime=lifetime)).node("web")["expireAfter"] == expiry


def test_an_instance_selector_becomes_requirements():
    done = convert(cluster(instanceSelector={"vCPUs": 4, "memory": 16, "gpus": 0, "cpuArchitecture": "x86_64"}))

    assert done.requirements("web") == {
        "kubernetes.io/arch": ("In", "amd64"),
        INSTANCE + "cpu": ("In", "4"),
        INSTANCE + "memory": ("In", "16384"),
        INSTANCE + "gpu-count": ("DoesNotExist",),
        CAPACITY_TYPE: ("In", "on-demand"),
    }


@pytest.mark.parametrize(
    ("named", "ids"), [([], ["subnet-a", "subnet-b"]), (["b", "subnet-z"], ["subnet-b", "subnet-z"])]
)
def test_subnets_of_an_existing_vpc(named, ids):
    subnets = {"private": {"a": {"id": "subnet-a"}, "b": {"id": "subnet-b"}}, "public": {"c": {"id": "subnet-c"}}}

    done = convert(cluster(vpc={"subnets": subnets}, privateNetworking=True, subnets=named))

    assert done.classes["web"]["spec"]["subnetSelectorTerms"] == [{"id": found} for found in ids]


def test_each_command_stays_a_script_of_its_own():
    config = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {}\n"

    done = convert(cluster(preBootstrapCommands=["exit 0", "#!/bin/sh\necho b"], overrideBootstrapCommand=config))

    parts = mime_parts(read_node_class(done.classes["web"]).spec)
    assert [part.get_payload() for part in parts] == ["#!/bin/bash\nexit 0\n", "#!/bin/sh\necho b\n", config]


@pytest.mark.parametrize(
    ("group", "advice"),
    [
        ({"minSize": 2}, "low priority"),
        ({"maxSize": 0}, "no limit on nodes"),
        ({"ssh": {"publicKeyName": "ops"}}, "Session Manager"),
        ({"iam": {"withAddonPolicies": {"ebs": True}}}, "Pod Identity"),
        ({"efaEnabled": True}, "placementGroupSelector"),
        ({"targetGroupARNs": ["arn"]}, "TargetGroupBinding"),
        ({"amiFamily": "AmazonLinux2"}, "al2023@latest"),
        ({"kubeletExtraConfig": {"staticPodPath": "/pods", "kubeReserved": {"cpu": "1"}}}, "NodeConfig"),
        (
            {"instancesDistribution": {"instanceTypes": ["m5.large"], "onDemandPercentageAboveBaseCapacity": 50}},
            "select",
        ),
    ],
)
def test_a_loss_says_what_to_do_instead(group, advice):
    done = convert(cluster(kind="nodeGroups", **group))

    assert done.pools and done.classes and done.losses == [done.lost("node group web", advice)]


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        ({"launchTemplate": {"id": "lt-1"}}, "launchTemplate"),
        ({"amiFamily": "WindowsServer2022CoreContainer"}, "Linux only"),
        ({"amiFamily": "Ubuntu2404"}, "not Ubuntu2404"),
        ({"overrideBootstrapCommand": "/etc/eks/bootstrap.sh shop"}, "overrideBootstrapCommand"),
        ({"taint": [{"key": "a", "effect": "NoSchedule"}]}, "did you mean taints"),
        ({"taints": [{"key": "a", "effect": "Never"}]}, "effect"),
        ({"ami": "ami-1"}, "amiFamily is missing"),
        ({"subnets": ["private-one"]}, "private-one"),
    ],
)
def test_a_group_that_cannot_be_rebuilt_is_left_out_whole(group, cause):
    done = convert(cluster(**group))

    assert not done.text and done.lost("node group web", cause, "left out")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kind": "CLUSTERCONFIG"}, "did you mean ClusterConfig"),
        ({"metadata": {"name": "my shop"}}, "metadata.name"),
        ({"nodegroups": []}, "did you mean nodeGroups"),
    ],
)
def test_a_mistake_above_the_groups_is_named(change, cause):
    done = convert(cluster() | change)

    assert not done.text and done.lost(cause)


def test_a_plan_reads_the_groups_and_the_labels_that_name_them(tmp_path):
    pinned = workloads.deployment("web", 3, "1", nodeSelector={"eks.amazonaws.com/nodegroup": "Web_Servers"})
    elsewhere = workloads.deployment("other", 1, nodeSelector={"eks.amazonaws.com/nodegroup": "system"})

    report = report_of("plan", tmp_path, [pinned, elsewhere, *sample("eksctl")])

    assert {node["nodePool"] for node in report["nodes"]} == {"web-servers"}
    assert [entry["pod"].split("-")[0] for entry in report["unschedulable"]] == ["default/other"]
    assert warned(report, "select karpenter.sh/nodepool with web-servers")


def test_an_audit_counts_a_groups_nodes_as_its_pools(tmp_path):
    groups = {"a": "Web_Servers", "b": "Web_Servers", "c": "system"}
    nodes = [running_node(name, {"eks.amazonaws.com/nodegroup": group}) for name, group in groups.items()]

    report = report_of("audit", tmp_path, [nodes, *sample("eksctl")])

    assert report["blocked"] == [{"node": "c", "reason": "no pool owns it"}]
    assert report["nodesScanned"] == 2 and report["reachableCost"] < report["currentCost"] / 2


@pytest.mark.parametrize(
    ("name", "annotation"),
    [
        ("eksctl", {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}),
        ("v1beta1", {"karpenter.sh/do-not-evict": "true"}),
    ],
)
def test_a_protection_that_would_lapse_is_named(name, annotation):
    exposed, covered = (workloads.deployment(app, 1) for app in ("exposed", "covered"))
    exposed["spec"]["template"]["metadata"]["annotations"] = annotation
    covered["spec"]["template"]["metadata"]["annotations"] = annotation | {"karpenter.sh/do-not-disrupt": "true"}

    done = convert(exposed, covered, *sample(name))

    assert done.losses == [done.lost("Deployment default/exposed: ", "do-not-disrupt")]
