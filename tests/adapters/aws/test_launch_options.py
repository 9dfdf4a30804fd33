"""From a class and its pods to the instance: each is planned, launched through boto3, and booted as a node."""

import tomllib
from itertools import compress

import pytest
from msgspec.structs import replace

from benchmarks import workloads
from tests.adapters.aws.support import NOTHING, ZONE, a_claim, a_class, adapter
from tests.adapters.aws.test_permissions import controller_policy
from tests.harness import node as kubelet
from tests.harness.ec2 import ZONES
from tests.harness.ec2.catalog import specs
from tests.harness.ec2.launch_options import unsupported
from tests.harness.quantity import quantity
from tests.planning.support import pool
from tidepack.adapters.aws.features import features
from tidepack.manifests.files.catalog import read_catalog, write_catalog
from tidepack.manifests.files.inventory import read_inventory
from tidepack.model.catalog import ANY, InstanceType
from tidepack.model.interfaces import interfaces
from tidepack.model.nodeclasses import PlacementGroup, ResolvedNetwork
from tidepack.model.policy import Policy
from tidepack.model.records import ONLY, Kind
from tidepack.planning.capacity.class_rules import supported_types
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.ports.cloud import Fleet
from tidepack.state.cluster import ClusterState

EFA, TENANCY = "vpc.amazonaws.com/efa", "karpenter.k8s.aws/instance-tenancy"
GROUP, PARTITION = "karpenter.k8s.aws/placement-group-id", "karpenter.k8s.aws/placement-group-partition"
BOTTLEROCKET = {"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]}
# The Xen type and the burstable one are the cheapest, so a plan takes them unless a rule keeps it off.
PRICES = {
    "t3.large": 0.08,
    "m4.large": 0.09,
    "m5.large": 0.096,
    "m7i.large": 0.1,
    "c6i.32xlarge": 5,
    "c6in.32xlarge": 7,
}
WEB = workloads.pod("web")


def interface(card, device, kind="interface"):
    return {"networkCardIndex": card, "deviceIndex": device, "interfaceType": kind}


class Account:
    def __init__(self, aws):
        self.aws, self.cloud = aws, adapter()
        self.catalog = self.cloud.catalog(NOTHING)

    def plan(self, *objects, types=(), requirements=(), **spec):
        objects = (pool("general", *requirements, types=types), workloads.node_class(**spec), *objects)
        self.state = ClusterState(read_inventory(("test", found) for found in objects), live=True)
        node_class = self.state.node_classes["default"]
        self.state.set(Kind.CATALOG, ONLY, self.catalog)
        self.state.set(Kind.RESOLVED, "default", self.cloud.resolve(node_class))
        self.state.set(Kind.RESOLVED_NETWORK, "default", self.cloud.resolve_network(node_class))
        pods = list(self.state.pods.values())
        return plan(Planner(Policy()).prepare(self.state.snapshot(), pods), PlanRequest(pods))

    def launch(self, node, count=1, zone=None):
        labels = node.offerings.labels_of(node.options[0])
        claim = a_claim(node.types, count, zone=zone or node.target.zone, labels=labels, requests=node.requests)
        types = [self.state.types[name] for name in node.types]
        return self.cloud.launch(self.cloud.prepare(Fleet(claim, node.target.node_class, node.target.resolved, types)))

    def boot(self, *objects, **spec):
        """The one instance that these pods get. Its node offers what was planned."""
        [node] = self.plan(*objects, **spec).nodes
        [launched] = self.launch(node).instances
        instance = self.aws.machines.by_id[launched.id]
        booted, devices = kubelet.describe(self.aws, instance, "node")
        planned = node.offerings.machine_of(node.options[0]).launched_for(node.target.node_class.spec, node.requests)
        offered = {r: quantity(n) for r, n in (booted["status"]["allocatable"] | devices).items() if r != "cpu"}
        assert offered == {r: n for r, n in planned.allocatable.items() if r in offered or r == EFA}
        self.offered = offered
        return instance


@pytest.fixture
def account(aws, tmp_path):
    rows = [f"{name},{' '.join(ZONES)},{price}," for name, price in PRICES.items()]
    (tmp_path / "types.csv").write_text("\n".join(["name,zones,on_demand_price,spot_price", *rows]))
    aws.reset(list(PRICES), tmp_path / "types.csv")
    yield Account(aws)
    assert aws.fleets.mistakes == []
    assert aws.denied(controller_policy()) == []


def use_ipv6(account):
    account.aws.cluster["kubernetesNetworkConfig"] = {"serviceIpv6Cidr": "fd12:3456::/108", "ipFamily": "ipv6"}


def test_a_class_without_them_gets_a_template_without_them(account):
    template = account.boot(
        WEB, types=["c6in.32xlarge"], cpuOptions={}, connectionTracking={}, ipPrefixCount=0
    ).template
    assert not template.keys() & {"NetworkInterfaces", "Placement", "CpuOptions"} and EFA not in account.offered


def test_a_pod_that_asks_for_efa_gets_all_that_its_type_has(account):
    instance = account.boot(workloads.pod("train", more={EFA: "2"}))
    listed = instance.template["NetworkInterfaces"]
    assert [(i["NetworkCardIndex"], i["DeviceIndex"], i["InterfaceType"]) for i in listed] == [
        (0, 0, "efa"),
        (1, 0, "efa-only"),
    ]
    assert (instance.type, account.offered[EFA]) == ("c6in.32xlarge", 2)
    assert all(found["Groups"] == [account.aws.security_group] and found["DeleteOnTermination"] for found in listed)


def test_a_public_address_allows_only_one_efa(account):
    assert account.plan(workloads.pod("train", more={EFA: "2"}), associatePublicIPAddress=True).refused
    instance = account.boot(workloads.pod("train", more={EFA: "1"}), associatePublicIPAddress=True)
    assert [found["AssociatePublicIpAddress"] for found in instance.template["NetworkInterfaces"]] == [True]
    account.boot(workloads.pod("train", more={EFA: "2"}), associatePublicIPAddress=False)


def test_listed_interfaces_choose_the_type_and_lower_its_pod_limit(account):
    listed = [interface(0, 0), interface(0, 1, "efa-only"), interface(1, 0, "efa-only")]
    instance = account.boot(WEB, networkInterfaces=listed, connectionTracking={"udpTimeout": 45})
    first, *others = instance.template["NetworkInterfaces"]
    assert first["ConnectionTrackingSpecification"] == {"UdpTimeout": 45}
    assert [found["InterfaceType"] for found in others] == ["efa-only", "efa-only"]
    enis = specs()["c6in.32xlarge"]["NetworkInfo"]["NetworkCards"][0]["MaximumNetworkInterfaces"]
    assert (instance.type, account.offered[EFA], account.offered["pods"]) == ("c6in.32xlarge", 2, (enis - 1) * 49 + 2)


def test_a_pod_is_told_when_its_class_rules_every_type_out(account):
    [refusal] = account.plan(WEB, types=["m5.large"], networkInterfaces=[interface(0, 0), interface(1, 0)]).refused
    assert "and suits networkInterfaces" in refusal.reason


def test_connection_tracking_needs_nitro(account):
    assert account.plan(WEB, types=["m4.large", "m5.large"]).nodes[0].types[0] == "m4.large"
    timeouts = {"tcpEstablishedTimeout": 300, "udpStreamTimeout": 120, "udpTimeout": 45}
    instance = account.boot(WEB, types=["m4.large", "m5.large"], connectionTracking=timeouts)
    assert instance.type == "m5.large"
    assert instance.template["NetworkInterfaces"][0]["ConnectionTrackingSpecification"] == {
        "TcpEstablishedTimeout": 300,
        "UdpStreamTimeout": 120,
        "UdpTimeout": 45,
    }


@pytest.mark.parametrize(
    ("types", "kubelet", "pods"),
    [(["m4.large", "m5.large"], {}, 110), (["c6i.32xlarge"], {}, 250), (["m5.large"], {"maxPods": 40}, 40)],
)
def test_prefixes_need_nitro_and_raise_the_pod_limit(account, types, kubelet, pods):
    instance = account.boot(WEB, types=types, ipPrefixCount=2, kubelet=kubelet)
    assert (instance.type, account.offered["pods"]) == (types[-1], pods)
    assert instance.template["NetworkInterfaces"][0]["Ipv4PrefixCount"] == 2


def test_only_the_primary_interface_gets_prefixes_as_the_plan_counts_no_others(account):
    instance = account.boot(WEB, ipPrefixCount=2, networkInterfaces=[interface(0, 0), interface(1, 1)])
    assert [found.get("Ipv4PrefixCount") for found in instance.template["NetworkInterfaces"]] == [2, None]


def test_an_ipv6_cluster(account):
    use_ipv6(account)
    instance = account.boot(WEB, types=["m4.large", "m5.large"])
    primary = {"DeviceIndex": 0, "Groups": [account.aws.security_group], "Ipv6AddressCount": 1, "PrimaryIpv6": True}
    assert (instance.type, instance.template["NetworkInterfaces"]) == ("m5.large", [primary])

    instance = account.boot(WEB, ipPrefixCount=1, **BOTTLEROCKET)
    assert instance.template["NetworkInterfaces"] == [primary | {"Ipv6PrefixCount": 1}]
    assert tomllib.loads(instance.user_data)["settings"]["kubernetes"]["cluster-dns-ip"] == "fd12:3456::a"


def test_nested_virtualization_a_context_and_an_initialization_rate(account):
    disks = [{"deviceName": "/dev/xvdb", "ebs": {"snapshotID": "snap-1", "volumeInitializationRate": 200}}]
    options = {"nestedVirtualization": "enabled"}
    instance = account.boot(WEB, cpuOptions=options, context="reserved-1", blockDeviceMappings=disks)
    assert (instance.type, instance.template["CpuOptions"]) == ("m7i.large", {"NestedVirtualization": "enabled"})
    assert instance.template["BlockDeviceMappings"][0]["Ebs"]["VolumeInitializationRate"] == 200
    assert account.aws.calls_to("CreateFleet")[0].params["Context"] == "reserved-1"


@pytest.mark.parametrize("family", [{}, BOTTLEROCKET], ids=["al2023", "bottlerocket"])
def test_huge_pages_are_allocated_out_of_the_memory(account, family):
    pod = workloads.pod("db", more={"hugepages-2Mi": "1Gi"})
    account.boot(pod, hugepages={"2Mi": "1Gi", "1Gi": "2Gi"}, types=["m5.large"], **family)
    assert (account.offered["hugepages-2Mi"], account.offered["hugepages-1Gi"]) == (2**30, 2**31)
    assert account.offered["memory"] == (6903 - 3072) * 2**20


def test_a_custom_image_gets_its_user_data_and_disks_untouched(account):
    image, script = account.aws.add_image("ubuntu-eks"), "#!/bin/sh\n/opt/join --max-pods=29 é\n"
    spec = {"amiFamily": "Custom", "amiSelectorTerms": [{"name": "ubuntu-eks"}]}
    account.launch(*account.plan(WEB, userData=script, **spec).nodes)
    account.launch(*account.plan(WEB, **spec).nodes)
    first, second = account.aws.instances()
    assert (first.image, first.user_data) == (image, script)
    assert not second.template.keys() & {"UserData", "BlockDeviceMappings"}


def test_only_pods_that_ask_for_it_get_dedicated_tenancy(account):
    apart = {"affinity": workloads.pod_rule("podAntiAffinity", {"all": "x"}, workloads.HOST), "labels": {"all": "x"}}
    pods = [workloads.pod(f"web-{number}", **apart) for number in range(6)]
    for node in account.plan(*pods, workloads.pod("bank", nodeSelector={TENANCY: "dedicated"}, **apart)).nodes:
        account.launch(node)
    placed = sorted(
        (found.template.get("Placement", {}).get("Tenancy", ""), found.type) for found in account.aws.instances()
    )
    assert [tenancy for tenancy, _ in placed] == [""] * 6 + ["dedicated"] and placed[-1][1] == "t3.large"


@pytest.mark.parametrize(
    ("allowed", "placement"), [(["dedicated"], {"Tenancy": "dedicated"}), (["default", "dedicated"], None)]
)
def test_a_pool_s_tenancy(account, allowed, placement):
    assert (
        account.boot(WEB, requirements=[workloads.requirement(TENANCY, *allowed)]).template.get("Placement")
        == placement
    )


def test_dedicated_spot_is_sold_only_in_the_largest_and_the_metal_sizes(aws):
    names = ("m5.large", "m5.24xlarge", "m5.metal", "t3.2xlarge", "t3a.2xlarge", "m7i-flex.16xlarge")
    types = [InstanceType(n, "amd64", specs()[n]["VCpuInfo"]["DefaultVCpus"], 1, 1, 1, ()) for n in names]

    def planned(capacity_type):
        labels = {TENANCY: "dedicated", "karpenter.sh/capacity-type": capacity_type}
        found = list(compress(names, supported_types(types, a_class(), labels)))
        data = {"Placement": {"Tenancy": "dedicated"}}
        assert not any(aws.placement_groups.problem(data, name, capacity_type) for name in found)
        return found

    assert planned("spot") == ["m5.24xlarge", "m5.metal"]
    assert planned("on-demand") == ["m5.large", "m5.24xlarge", "m5.metal", "t3.2xlarge"]


def test_a_cluster_group_keeps_to_its_zone_and_its_types(account):
    group, selector = account.aws.placement_groups.add("close", "cluster"), {"name": "close"}
    last = workloads.requirement(workloads.ZONE, ZONES[2])
    first = account.boot(WEB, requirements=[last], placementGroupSelector=selector)
    assert (first.type, first.template["Placement"]["GroupId"]) == ("m4.large", group)

    [node] = account.plan(workloads.pod("web", nodeSelector={GROUP: group}), placementGroupSelector={"id": group}).nodes
    assert {target.zone for target in node.offerings.targets} == {ZONES[2]}
    failures = account.launch(node, zone=ZONE).failures
    assert {(f.unavailable.zone, f.unavailable.pool) for f in failures} == {(ZONE, "general")}


def test_a_full_spread_group_closes_the_zone_for_its_pool_alone(account):
    account.aws.placement_groups.add("apart", "spread")
    [node] = account.plan(WEB, placementGroupSelector={"name": "apart"}).nodes
    result = account.launch(node, count=9)
    assert len(result.instances) == 7
    assert {(f.unavailable.key, f.report) for f in result.failures} == {
        (f"{ANY}/{node.target.zone}/{ANY}/general", True)
    }
    dedicated = [workloads.requirement(TENANCY, "dedicated")]
    assert account.plan(WEB, requirements=dedicated, placementGroupSelector={"name": "apart"}).refused


def test_pods_spread_over_the_partitions_of_a_group(account):
    account.aws.placement_groups.add("racks", "partition", 3)
    spec = {"placementGroupSelector": {"name": "racks"}}
    assert "PartitionNumber" not in account.boot(WEB, **spec).template["Placement"]

    spread = [workloads.spread({"app": "kafka"}, PARTITION)]
    for node in account.plan(workloads.deployment("kafka", 3, topologySpreadConstraints=spread), **spec).nodes:
        account.launch(node)
    assert sorted(found.template["Placement"]["PartitionNumber"] for found in account.aws.instances()[1:]) == [1, 2, 3]


def test_a_group_that_cannot_be_found_makes_only_its_class_not_ready(aws, cloud):
    aws.placement_groups.by_id[aws.placement_groups.add("going", "spread")]["State"] = "deleting"
    for selector in ({"name": "go*"}, {"name": "going"}, {"id": "pg-1"}):
        assert "is not an available placement group" in cloud.resolve(a_class(placementGroupSelector=selector)).problem
    aws.forbid = {"ec2:DescribePlacementGroups"}
    assert "UnauthorizedOperation" in cloud.resolve(a_class(placementGroupSelector={"name": "going"})).problem
    assert (cloud.resolve(a_class()).problem, cloud.resolve_network(a_class())) == ("", ResolvedNetwork())


def test_the_features_of_a_type_survive_the_catalog_s_file(account, tmp_path):
    (tmp_path / "catalog.csv").write_text(write_catalog(account.catalog))
    read = read_catalog(str(tmp_path / "catalog.csv"))
    assert [kind.more_resources for kind in read.types] == [kind.more_resources for kind in account.catalog.types]
    assert sum(bool(kind.more_resources) for kind in read.types) == 3


def every_type():
    for name, info in specs().items():
        yield InstanceType(name, "amd64", 2, 1, 1, 1, (), more_resources=features(info)), info


def test_the_types_for_a_cluster_group_are_those_that_ec2_lists():
    network = ResolvedNetwork(placement_group=PlacementGroup("pg-1", strategy="cluster"))
    node_class = replace(a_class(placementGroupSelector={"id": "pg-1"}), network=network)
    types, described = zip(*every_type(), strict=True)
    listed = ["cluster" in info["PlacementGroupInfo"]["SupportedStrategies"] for info in described]
    assert supported_types(types, node_class, {TENANCY: "default"}).tolist() == listed


def test_every_type_gets_as_many_efas_as_it_has_on_cards_that_it_has():
    spec = a_class().spec
    for kind, info in every_type():
        listed, network = interfaces(kind, spec, {EFA}), info["NetworkInfo"]
        efas = sum(found.interface_type != "interface" for found in listed)
        assert efas == network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0), kind.name
        sent = [
            {"NetworkCardIndex": i.network_card_index, "DeviceIndex": i.device_index, "InterfaceType": i.interface_type}
            for i in listed
        ]
        assert unsupported({"NetworkInterfaces": sent}, kind.name) is None
