"""Bursts into an account that is short of addresses and vCPUs, through the stages and boto3."""

from collections import Counter

import pytest

from benchmarks.workloads import ZONE, ZONES, deployment, pod, spread
from tests.adapters.aws.test_permissions import controller_policy
from tests.harness.ec2.catalog import vcpus
from tests.stages import rig as rigs
from tests.stages.provisioning.test_commits import overtaken
from tests.supply.account import aws_node, host_daemons, pool
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.stages.metrics import Metric
from tidepack.stages.nodeclaim.launch import mark_unavailable
from tidepack.stages.tasks import Task

A, B, C = ZONES
STANDARD = '"Running On-Demand Standard (A, C, D, H, I, M, R, T, Z) instances" (L-1216C47A)'
GPU = {"nvidia.com/gpu": 1}


def free(aws, **counts):
    """By the zone's letter. The zones that are not named have no address."""
    for zone, subnet in aws.subnets.items():
        aws.set_free_addresses(subnet, counts.get(zone[-1], 0))


def racing_burst(rig, replicas, cpu):
    [slow], [quick] = (rig.close(deployment(name, replicas, cpu)) for name in ("slow", "quick"))
    overtaken(rig, slow, quick)
    assert rig.counted(Metric.COMMITS, "limit") == 1
    rig.settle()
    assert (rig.without_address(), rig.fleet_errors()) == (0, [])
    assert set(rig.bound().values()) == {machine.node_name for machine in rig.ec2.machines.values()}
    assert len([instance for instance in rig.aws.instances() if instance.tags]) == len(rig.objects("nodeclaims"))
    waiting = {pod["metadata"]["name"] for pod in rig.objects("pods") if not pod["spec"].get("nodeName")}
    assert waiting <= {name for name, _ in rig.events("NoNode")}
    assert rig.aws.denied(controller_policy()) == []


def test_a_burst_into_two_small_subnets_uses_up_a_64_vcpu_quota(start, aws):
    def prepare():
        free(aws, a=124, b=123)
        aws.set_quota(64)
        aws.create_instance({}, "m5.2xlarge", A)

    rig = start(pool(), *host_daemons(), prepare=prepare)
    racing_burst(rig, 40, "950m")
    assert len(rig.bound()) == 56  # one for each vCPU that the stranger leaves
    assert sum(vcpus(instance.type) for instance in aws.instances()[1:]) == 56
    assert {instance.zone for instance in aws.instances()[1:]} == {A, B}
    assert all(f"{STANDARD} is 64, with 64 in use" in reason for reason in rig.reasons())


def test_a_burst_under_a_64_vcpu_quota_uses_up_two_small_subnets(start, aws):
    def prepare():
        free(aws, a=60, b=60)
        aws.set_quota(64)

    rig = start(pool(), *host_daemons(), prepare=prepare)
    racing_burst(rig, 120, "100m")
    assert len(rig.bound()) == 2 * 56  # four interfaces of 15 addresses in each subnet, less their own
    [reason] = rig.reasons()
    assert all(f"{aws.subnets[zone]} in {zone} has 0 free IPs" in reason for zone in (A, B))

    aws.set_free_addresses(aws.subnets[C], 500)
    rig.settle()
    assert (len(rig.bound()), rig.without_address()) == (240, 0)


def test_all_of_a_zones_subnets_are_used(start, aws):
    def prepare():
        made = aws.moto.client("ec2").create_subnet(VpcId=aws.vpc, AvailabilityZone=A, CidrBlock="10.0.128.0/26")
        tags = [{"Key": "karpenter.sh/discovery", "Value": "test"}]
        aws.moto.client("ec2").create_tags(Resources=[made["Subnet"]["SubnetId"]], Tags=tags)
        free(aws, a=59)

    rig = start(pool("m5.large"), prepare=prepare)
    rig.load(deployment("web", 7, "1500m"))
    rig.run(2)
    # A node takes 20 addresses, but the last one in each subnet can do without its warm interface.
    assert sorted(Counter(instance.subnet for instance in aws.instances()).values()) == [3, 3]
    assert (len(rig.bound()), rig.without_address(), rig.fleet_errors()) == (6, 0, [])


def test_a_nearly_full_subnet_gets_no_node_while_another_zone_costs_the_same(start, aws):
    rig = start(pool("m5.large"), prepare=lambda: free(aws, a=25, b=4000))
    rig.load(deployment("web", 4, "1500m"))
    rig.run(2)
    assert [instance.zone for instance in aws.instances()] == [B] * 4


def test_a_spread_that_a_full_subnet_stops_says_so(start, aws):
    rig = start(pool("m5.large"), prepare=lambda: free(aws, a=20, b=4000))
    rig.load(deployment("web", 6, "1500m", topologySpreadConstraints=[spread({"app": "web"})]))
    rig.settle(1)
    assert Counter(instance.zone for instance in aws.instances()) == {A: 1, B: 2}
    [reason] = rig.reasons()
    assert "would break its spread" in reason and f"{aws.subnets[A]} in {A} has 0 free IPs" in reason


@pytest.mark.parametrize("kind", ["host network", "IPv6", "overlay"])
def test_pods_that_take_no_address_run_in_a_subnet_that_is_all_but_full(start, aws, kind):
    def prepare():
        free(aws, a=2)
        if kind == "IPv6":
            aws.cluster["kubernetesNetworkConfig"] = {"serviceIpv6Cidr": "fd00::/108", "ipFamily": "ipv6"}

    rig = start(pool("m5.large"), prepare=prepare, pods_use_node_subnet=kind != "overlay")
    rig.load(deployment("web", 18, "100m", hostNetwork=kind == "host network"))
    rig.run(2)
    assert (len(rig.bound()), len(aws.instances())) == (18, 1)


def test_the_prefixes_of_an_ipv6_cluster_take_no_ipv4_address(start, aws):
    def prepare():
        free(aws, a=2)
        aws.cluster["kubernetesNetworkConfig"] = {"serviceIpv6Cidr": "fd00::/108", "ipFamily": "ipv6"}

    rig = start(pool("m5.large"), prepare=prepare, node_class={"ipPrefixCount": 1})
    rig.load(pod("web"))
    rig.run(2)
    assert list(rig.bound()) == ["web"]


@pytest.mark.parametrize(("addresses", "nodes"), [(33, 0), (34, 1)])
def test_each_listed_interface_takes_an_address_and_its_prefixes(start, aws, addresses, nodes):
    listed = [{"networkCardIndex": 0, "deviceIndex": index, "interfaceType": "interface"} for index in (0, 1)]
    of_class = {"networkInterfaces": listed, "ipPrefixCount": 1}
    rig = start(pool("m5.large"), prepare=lambda: free(aws, a=addresses), node_class=of_class)
    rig.load(pod("web"))
    rig.run(2)
    assert (len(aws.calls_to("CreateFleet")), len(rig.bound())) == (nodes, nodes)


def test_the_cnis_own_settings_count(start, aws):
    def prepare():
        free(aws, a=40)
        aws.cni.env = {"WARM_IP_TARGET": "2"}

    rig = start(pool("m5.large"), aws_node(WARM_IP_TARGET="2"), prepare=prepare)
    rig.load(pod("first", "1500m"))
    rig.settle(1)
    rig.load(deployment("web", 9, "1500m"))
    rig.run(2)
    assert (len(rig.bound()), rig.without_address()) == (10, 0)


def test_a_subnet_that_fills_unseen_is_the_only_one_avoided(start, aws):
    rig = start(pool("m5.large"))
    aws.set_free_addresses(aws.subnets[A], 0)
    rig.load(pod("pinned", "1500m", nodeSelector={ZONE: A}), pod("free", "1500m"))
    rig.run(4)
    assert list(rig.bound()) == ["free"]
    assert list(rig.state.unavailable_offerings) == [f"subnet:{aws.subnets[A]}/{A}/*/*"]
    assert f"{aws.subnets[A]} in {A} has 0 free IPs" in rig.assignments()["pinned"].reason


def test_a_quota_of_nothing_costs_no_call_and_a_raise_is_noticed(start, aws):
    rig = start(pool("g4dn.xlarge", capacity=["spot"]), prepare=lambda: aws.set_quota(0, "spot", "G and VT"))
    rig.load(pod("train", more=GPU))
    rig.run(2)
    [(_, message)] = rig.events("NoNode")
    assert '"All G and VT Spot Instance Requests" (L-3819A6DF) is 0' in message
    assert aws.calls_to("CreateFleet") == []
    aws.set_quota(4, "spot", "G and VT")
    rig.refresh(after=301)
    assert list(rig.bound()) == ["train"]


def test_a_quota_that_seems_to_be_exceeded_is_left_to_ec2(start, aws):
    def prepare():
        aws.set_quota(4)
        aws.create_instance({}, "m5.2xlarge", A)

    rig = start(prepare=prepare)
    aws.set_quota(64)  # what EC2 really enforces
    rig.load(pod("web"))
    rig.run(2)
    assert list(rig.bound()) == ["web"]


@pytest.fixture
def blind(start, aws):
    """An installation that still has the policy without Service Quotas."""
    return lambda *documents: start(*documents, prepare=lambda: aws.forbid.add("servicequotas:GetServiceQuota"))


def test_a_refusal_avoids_exactly_its_group_and_capacity_type(blind, aws):
    gpus = pool("g4dn.xlarge", "g4dn.2xlarge", name="gpu", capacity=["spot"])
    rig = blind(pool(capacity=["spot"]), gpus, pool("g4dn.xlarge", name="sure", labels={"sure": "yes"}, weight=1))
    aws.set_quota(0, "spot", "G and VT")
    rig.load(pod("train", more=GPU, nodeSelector={"karpenter.sh/nodepool": "gpu"}))
    rig.run(4)
    assert len(aws.calls_to("CreateFleet")) == 1
    assert '"All G and VT Spot Instance Requests" (L-3819A6DF)' in rig.assignments()["train"].reason
    assert "L-3819A6DF" in rig.fleet_errors()[0]
    rig.load(pod("web", "1", nodeSelector={"karpenter.sh/nodepool": "general"}), pod("serve", more=GPU))
    rig.run(4)
    assert sorted((i.type[:2], i.capacity_type) for i in aws.instances()) == [("g4", "on-demand"), ("m5", "spot")]


def test_many_types_refused_in_every_zone_do_not_close_all_spot(shared_redis):
    shared_redis.flushall()
    rig = rigs.start(shared_redis)
    refused = [UnavailableOffering(f"g{number}.large", ANY, "spot", until=rig.clock.now + 60) for number in range(40)]
    mark_unavailable(rig.context, refused)
    assert list(rig.state.unavailable_offerings.values()) == refused


def test_a_refused_large_node_does_not_keep_smaller_ones_from_what_is_left(blind, aws):
    rig = blind(pool())
    aws.set_quota(6)
    rig.load(deployment("web", 8, "950m"))
    rig.settle(1)
    assert len(rig.bound()) == 6
    assert len(aws.calls_to("CreateFleet")) <= 5
    assert all(STANDARD in reason for reason in rig.reasons())


def test_a_count_that_changes_in_a_roomy_subnet_voids_no_cache(start, aws):
    rig = start()
    rig.load(deployment("web", 4, "1500m"))
    rig.settle(1)

    def scanned():
        rig.call(Task.DISRUPT)
        return rig.state.revision, rig.context.planner.trials._trials

    revision, trials = scanned()
    aws.set_free_addresses(aws.subnets[A], 3000)
    aws.create_instance({})
    rig.refresh(after=301)
    assert rig.state.addresses.totals[aws.subnets[A]] < 3200
    assert rig.state.quotas.readings["L-1216C47A"].others == 2
    later_revision, later_trials = scanned()
    assert (later_revision, later_trials is trials) == (revision, True)


@pytest.mark.parametrize("short_of", ["addresses", "vCPUs"])
def test_consolidation_waits_until_its_replacement_can_be_had(start, aws, short_of):
    rig = start(pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}), min_node_age_seconds=0)
    rig.load(deployment("web", 1, "500m"), pod("large", "6"))
    rig.settle(1)
    rig.api.pods.delete("default/large")

    def moves(room):
        free(aws, a=room) if short_of == "addresses" else aws.set_quota(8 + room)
        rig.refresh(after=301)
        return [summary for _ in range(3) if (summary := rig.call(Task.DISRUPT)) or rig.run(300, without=[Task.MOVE])]

    assert moves(0) == []
    assert "replace 1 × m5.2xlarge by 1 × m5.large" in moves(40)[0]
