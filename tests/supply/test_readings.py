"""What is read from the account, what is worked out from it, and what `doctor` says."""

import pytest

from tests.adapters.aws.support import ZONE, a_class
from tests.harness.ec2.catalog import specs
from tests.harness.ec2.quotas import CODES, group_of
from tests.supply.account import aws_node
from tidepack.adapters.aws.fleets import is_permanent
from tidepack.manifests.core.cni import read_pod_network
from tidepack.model.addresses import Interfaces, PodNetwork, node_addresses
from tidepack.model.base import InputError
from tidepack.model.quotas import QUOTAS, QuotaReading, quota_of
from tidepack.reports.supply import check_quotas, check_subnets

SETTINGS = [
    {},
    {"WARM_ENI_TARGET": "2"},
    {"WARM_IP_TARGET": "2", "MINIMUM_IP_TARGET": "5"},
    {"ENABLE_PREFIX_DELEGATION": "true"},
    {"ENABLE_PREFIX_DELEGATION": "true", "WARM_IP_TARGET": "5"},
]


def network(**env):
    return read_pod_network(aws_node(**env)["spec"]["template"])


def test_a_node_takes_what_the_cni_would(aws):
    subnet = aws.subnets[ZONE]
    for env in SETTINGS:
        aws.cni.env = env
        for pods in (0, 1, 9, 10, 16, 17, 27):
            needed, taken = node_addresses(network(**env), Interfaces(3, 9, True, 0), pods)
            for free, left in ((500, 500 - taken), (needed, 0)):
                aws.set_free_addresses(subnet, free)
                instance = aws.create_instance({}, "m5.large")
                assert (aws.cni.run_pods(instance.id, pods), aws.free_addresses(subnet)) == (pods, left), (env, pods)
                aws.terminate(instance.id)


def test_the_examples_of_the_cnis_documents():
    small, large = Interfaces(3, 3, True, 0), Interfaces(15, 49, True, 0)
    examples = [(small, 0), (small, 5), (small, 9), (large, 0), (large, 3), (large, 95)]
    assert [node_addresses(PodNetwork(), *example).taken for example in examples] == [4, 12, 12, 50, 100, 150]


def test_launch_prefixes_are_taken_whole_and_only_on_nitro():
    assert node_addresses(PodNetwork(), Interfaces(3, 9, True, 4), 1) == (65, 65)
    assert node_addresses(PodNetwork(), Interfaces(3, 9, True, 1), 20) == (33, 49)
    assert node_addresses(PodNetwork(), Interfaces(3, 9, False, 4), 1) == (2, 20)


def test_custom_networking_takes_one_address_and_nonsense_counts_as_the_default():
    assert node_addresses(network(AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG="true"), Interfaces(2, 9, True, 0), 15) == (1, 1)
    assert network(WARM_ENI_TARGET="-1", WARM_IP_TARGET="9" * 5000, ENABLE_PREFIX_DELEGATION="") == PodNetwork()


def test_every_instance_type_is_in_the_group_that_ec2_counts_it_in():
    assert QUOTAS.keys() == CODES.keys()
    codes = {key: code for code, key in CODES.items()}
    for name in specs():
        for capacity_type in ("on-demand", "spot"):
            quota = quota_of(name, capacity_type)
            assert (quota and quota.code) == codes.get((group_of(name), capacity_type)), name


def test_the_usage_is_the_whole_accounts(aws, cloud, launcher):
    launcher.launch()
    aws.create_instance({"tidepack.dev/cluster": "another"}, "m5.2xlarge")
    aws.create_instance({}, "g4dn.xlarge", capacity_type="spot")
    aws.update_instance(aws.create_instance({}).id, state="stopped")
    aws.set_quota(64)
    aws.set_quota(8, "spot", "G and VT")
    aws.set_page_size(1)
    readings = cloud.quotas({name: kind.vcpus for name, kind in launcher.types.items()})
    assert (readings["L-1216C47A"], readings["L-3819A6DF"]) == (QuotaReading(64, 8, 2), QuotaReading(8, 4, 0))


def test_a_subnet_that_the_cni_discovers_adds_to_the_nodes_subnet(aws, cloud):
    ec2, own = aws.moto.client("ec2"), aws.subnets[ZONE]
    made = ec2.create_subnet(VpcId=aws.vpc, AvailabilityZone=ZONE, CidrBlock="10.0.128.0/24")["Subnet"]["SubnetId"]
    ec2.create_tags(Resources=[made], Tags=[{"Key": "kubernetes.io/role/cni", "Value": "1"}])
    for free, counted in ((5, 256), (0, 0)):
        aws.set_free_addresses(own, free)
        assert cloud.free_addresses({own}).by_subnet == {own: counted}


def test_selectors_find_only_what_is_in_the_clusters_vpc(aws, cloud):
    ec2 = aws.moto.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.1.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, AvailabilityZone=ZONE, CidrBlock="10.1.0.0/17")["Subnet"]["SubnetId"]
    group = ec2.create_security_group(VpcId=vpc, GroupName="other", Description="other")["GroupId"]
    ec2.create_tags(Resources=[subnet, group], Tags=[{"Key": "karpenter.sh/discovery", "Value": "test"}])
    resolved = cloud.resolve(a_class())
    assert {found.id for found in resolved.subnets} == set(aws.subnets.values())
    assert resolved.security_groups == (aws.security_group,)
    assert cloud.resolve(a_class(subnetSelectorTerms=[{"id": subnet}])).problem == (
        f"subnetSelectorTerms match no subnet in the cluster's VPC {aws.vpc}, only {subnet} in {vpc}"
    )
    assert cloud.resolve(a_class(securityGroupSelectorTerms=[{"id": group}])).security_groups == (group,)
    assert cloud.resolve(a_class(securityGroupSelectorTerms=[{"name": "other"}])).problem == (
        f"securityGroupSelectorTerms match no security group in the cluster's VPC {aws.vpc}, only {group} in {vpc}"
    )


def test_a_guardrail_may_forbid_only_some_types_so_it_does_not_stop_the_class():
    assert is_permanent("UnauthorizedOperation", "because no identity-based policy allows the iam:PassRole action")
    assert not is_permanent("UnauthorizedOperation", "with an explicit deny in a service control policy")


def test_the_finding_on_quotas(aws, cloud):
    aws.set_quota(32)
    aws.set_quota(0, "spot", "G and VT")
    finding = check_quotas(cloud)
    assert "0 of 32 vCPUs" in finding and "All G and VT Spot Instance Requests (L-3819A6DF)" in finding
    aws.set_quota(5, "spot")
    assert "(L-34B43A08) is only 5; raise it before a pool uses spot" in check_quotas(cloud)
    for _ in range(4):
        aws.create_instance({}, "m5.2xlarge")
    with pytest.raises(InputError, match=r"\(L-1216C47A\) is 32, with 32 in use$"):
        check_quotas(cloud)
    aws.forbid.add("servicequotas:GetServiceQuota")
    assert check_quotas(cloud).startswith("not read (get_service_quota: AccessDeniedException")


def test_the_finding_on_subnets(aws, cloud):
    resolved = cloud.resolve(a_class())
    assert check_subnets(cloud, resolved) == "24,561 free IPs in 3 subnets"
    aws.set_free_addresses(aws.subnets[ZONE], 11)
    with pytest.raises(InputError, match=f"nearly full: {aws.subnets[ZONE]} in {ZONE} has 11 free IPs$"):
        check_subnets(cloud, resolved)
