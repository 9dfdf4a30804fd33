import pytest

from tests.adapters.aws.support import ZONE, a_claim, a_class, adapter
from tests.harness.ec2 import ZONES
from tests.harness.ec2.wire import ZONE_IDS
from tidepack.ports.errors import BusyError


def test_subnet_and_group_selectors(aws, cloud):
    ec2 = aws.moto.client("ec2")
    extra = ec2.create_subnet(VpcId=aws.vpc, AvailabilityZone=ZONE, CidrBlock="10.0.128.0/24")["Subnet"]["SubnetId"]
    group = ec2.create_security_group(VpcId=aws.vpc, GroupName="extra", Description="extra")["GroupId"]
    ec2.create_tags(Resources=[extra, group], Tags=[{"Key": "tier", "Value": "b"}, {"Key": "team", "Value": "x"}])

    def found(subnets, groups=None):
        resolved = cloud.resolve(a_class(subnetSelectorTerms=subnets, securityGroupSelectorTerms=groups or subnets))
        return [subnet.id for subnet in resolved.subnets], set(resolved.security_groups)

    assert found([{"id": extra}], [{"id": group}]) == ([extra], {group})
    assert found([{"tags": {"tier": "*", "team": "x"}}], [{"name": "extra"}]) == ([extra], {group})
    assert found([{"tags": {"tier": "b", "team": "y"}}]) == ([], set())
    either = [{"tags": {"tier": "b"}}, {"tags": {"team": "*"}}, {"tags": {"karpenter.sh/discovery": "test"}}]
    first, *others = aws.subnets.values()
    assert found(either) == ([first, extra, *others], {group, aws.security_group})


def test_a_launch_takes_the_emptiest_subnet_of_its_zone(aws, cloud, launcher):
    made = aws.moto.client("ec2").create_subnet(VpcId=aws.vpc, AvailabilityZone=ZONE, CidrBlock="10.0.128.0/24")
    roomy = made["Subnet"]["SubnetId"]
    aws.set_free_addresses(aws.subnets[ZONE], 5)
    launcher.launch(subnetSelectorTerms=[{"id": aws.subnets[ZONE]}, {"id": roomy}])
    assert [instance.subnet for instance in aws.instances()] == [roomy]
    assert [(s.zone, s.zone_id) for s in cloud.resolve(a_class()).subnets] == [(z, ZONE_IDS[z]) for z in ZONES]


@pytest.mark.parametrize(("family", "release"), [("al2023", "v20260301"), ("bottlerocket", "v1.60.0")])
def test_aliases(aws, cloud, launcher, family, release):
    pinned, latest = aws.publish_image(family, release), aws.publish_image(family)
    for version, images in ((release, pinned), ("latest", latest)):
        terms = [{"alias": f"{family}@{version}"}]
        for name in ("m5.large", "m6g.large", "g4dn.xlarge"):
            launcher.launch(a_claim([name]), amiSelectorTerms=terms)
        expected = [images["x86_64", "standard"], images["arm64", "standard"], images["x86_64", "nvidia"]]
        assert [instance.image for instance in aws.instances()[-3:]] == expected
        neuron = cloud.resolve(a_class(amiSelectorTerms=terms)).image_for("amd64", "neuron")
        assert neuron.id == images.get(("x86_64", "neuron"), images["x86_64", "standard"])


def test_image_selectors(aws, cloud):
    def found(*terms, arch="amd64", variant="standard"):
        image = cloud.resolve(a_class(amiFamily="AL2023", amiSelectorTerms=list(terms))).image_for(arch, variant)
        return image and image.id

    aws.policy = None  # the shipped one reads only AWS's own parameters
    amazon = aws.publish_image()
    old, new = aws.add_image("ours-1", tags={"ok": "yes"}), aws.add_image("ours-2")
    arm, gpu = aws.add_image("ours-3", "arm64"), aws.add_image("ours-gpu-4")
    stranger = aws.images.add("ours-5", "x86_64", owner="999999999999")
    aws.moto.client("ssm").put_parameter(Name="/images/node", Value=old, Type="String")
    assert found({"id": old}) == found({"tags": {"ok": "*"}}) == found({"ssmParameter": "/images/node"}) == old
    assert found({"name": "ours-*"}) == found({"id": old}, {"id": new}) == new
    assert (found({"name": "ours-*"}, arch="arm64"), found({"name": "ours-*"}, variant="nvidia")) == (arm, gpu)
    assert found({"name": "ours-*", "owner": "999999999999"}) == stranger
    assert (found({"id": gpu}), found({"id": old}, arch="arm64")) == (gpu, None)
    standard = {"name": "amazon-eks-node-al2023-x86_64-standard-*"}
    assert (found(standard), found(standard, variant="nvidia")) == (amazon["x86_64", "standard"], None)
    assert found(standard, {"id": new}) == new


def test_a_role_gets_one_profile(aws, cloud):
    iam = aws.moto.client("iam")
    name = cloud.resolve(a_class(), read_only=True).instance_profile
    assert iam.list_instance_profiles()["InstanceProfiles"] == []
    aws.drop_next_reply("iam:CreateInstanceProfile")
    aws.drop_next_reply("iam:AddRoleToInstanceProfile")
    assert cloud.resolve(a_class()).instance_profile == name
    assert adapter().resolve(a_class(tags={"a": "b"})).instance_profile == name
    [profile] = iam.list_instance_profiles()["InstanceProfiles"]
    assert (profile["InstanceProfileName"], [role["RoleName"] for role in profile["Roles"]]) == (name, [aws.role])


def test_a_given_profile_is_used_as_it_is(aws, launcher):
    launcher.launch(role="", instanceProfile=aws.add_instance_profile("nodes"))
    assert aws.instances()[0].template["IamInstanceProfile"] == {"Name": "nodes"}
    assert not [call for call in aws.calls if call.action.startswith("iam")]


def test_why_a_class_is_not_ready(aws, cloud):
    def problem(**spec):
        return cloud.resolve(a_class(**spec)).problem

    aws.policy = None  # it would hide some of these causes behind a denial
    assert problem(subnetSelectorTerms=[{"id": "subnet-0"}]) == "subnetSelectorTerms match no subnet"
    assert problem(securityGroupSelectorTerms=[{"name": "x"}]) == "securityGroupSelectorTerms match no security group"
    assert problem(amiSelectorTerms=[{"alias": "al2023@v1"}]) == "amiSelectorTerms match no image for Kubernetes 1.34"
    assert problem(amiFamily="AL2023", amiSelectorTerms=[{"ssmParameter": "/x"}]) == "amiSelectorTerms match no image"
    assert problem(role="absent") == "spec.role: the IAM role absent does not exist"
    assert "No cluster found for name: other" in adapter("other").resolve(a_class()).problem
    assert adapter("").resolve(a_class()).problem == "clusterName: name the EKS cluster"
    aws.forbid.add("ec2:DescribeSubnets")
    assert problem().startswith("describe_subnets: UnauthorizedOperation")


@pytest.mark.parametrize("code", ["RequestLimitExceeded", "RequestExpired"])
def test_a_passing_fault_is_no_verdict_on_the_class(aws, cloud, code):
    aws.fail_next("DescribeSubnets", code, times=6)
    with pytest.raises(BusyError, match=code):
        cloud.resolve(a_class())


def test_a_cluster_that_is_still_being_created(aws, cloud):
    del aws.cluster["endpoint"]
    with pytest.raises(BusyError, match="no endpoint yet"):
        cloud.resolve(a_class())
