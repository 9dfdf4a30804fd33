"""The controller policy of the CloudFormation template, against the calls that the adapter makes."""

import json
import re
from datetime import timedelta
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from tests.adapters.aws.support import NOTHING, a_claim, a_class, adapter
from tests.harness.ec2 import REGION
from tests.harness.ec2.controller_policy import controller_policy
from tidepack.adapters import aws as package
from tidepack.adapters.aws import checks, joining
from tidepack.adapters.aws.api import Aws, AwsError


@pytest.fixture
def everything_called(aws, cloud, launcher):
    checks.caller(api := Aws(REGION))
    checks.account_permissions(api, "test")
    cloud.catalog(NOTHING)
    cloud.quotas({})
    cloud.resolve(a_class(amiFamily="AL2023", amiSelectorTerms=[{"name": "amazon-eks-node-*"}]))
    claim = a_claim(["m5.large", "m6g.large"], node="node-1")
    launcher.launch(claim, tags={"team": "x"})
    launcher.launch(a_claim(capacity_type="spot"), associatePublicIPAddress=True)
    launcher.launch(amiSelectorTerms=[{"alias": "bottlerocket@latest"}])
    group = {"karpenter.k8s.aws/placement-group-id": aws.placement_groups.add("close", "cluster")}
    launcher.launch(a_claim(labels=group), placementGroupSelector={"name": "close"})
    cloud.capacity_reservations()
    shared = {"karpenter.k8s.aws/capacity-reservation-id": aws.reservations.add(1, OwnerId="999999999999")}
    launcher.launch(a_claim(capacity_type="reserved", labels=shared))
    checks.launch_permissions(
        api, "test", a_class(), launcher.fleet().resolved, cloud.resolve_network(a_class()), cloud
    )
    joining.access_of(api, "test", aws.role_arn)
    for instance in cloud.instances():
        joining.console_output(api, instance.id)
        cloud.name_instance(instance, claim)
        cloud.terminate(instance.id)
    for template in aws.launch_templates():
        template.created -= timedelta(hours=2)
    cloud.tidy()
    aws.zonal_shifts.start("us-east-1a")
    cloud.zonal_shifts()
    cloud.failed_status_checks()
    cloud.delete_unused_profiles([])
    aws.interrupt("spot", "i-1")
    cloud.acknowledge(*cloud.notices())


def test_the_policy_allows_every_call_and_needs_every_statement(aws, everything_called):
    # `tidepack commitments` uses the operator's own credentials, so the controller's policy does not cover it.
    paths = (path for path in Path(package.__file__).parent.glob("*.py") if path.name != "commitments.py")
    source = "".join(path.read_text() for path in paths)
    in_source = re.findall(r'aws\.(?:call|pages)\(\s*"([\w-]+)",\s*"(\w+)"', source)
    in_source += [("ec2", "run_instances")]  # only as a dry run
    called = {call.action.replace("-", "") for call in aws.calls}
    assert called == {re.sub("[-_]", "", f"{service}:{name.title()}") for service, name in in_source}
    policy = controller_policy()
    assert aws.denied(policy) == []
    statements = policy["Statement"]
    for removed in statements:
        assert aws.denied({"Statement": [kept for kept in statements if kept is not removed]}), removed["Sid"]
    granted = {a for s in statements for a in ([s["Action"]] if isinstance(s["Action"], str) else s["Action"])}
    assert granted == {need.action for call in aws.calls for need in call.needs}


def test_the_policy_does_not_reach_another_s_instances(aws):
    ec2, other = aws.client("ec2"), aws.create_instance({"tidepack.dev/cluster": "test-2"}).id
    ec2.create_tags(Resources=[other], Tags=[{"Key": "tidepack.dev/cluster", "Value": "test"}])
    ec2.terminate_instances(InstanceIds=[aws.create_instance({"kubernetes.io/cluster/test": "owned"}).id])
    assert [line.split()[0] for line in aws.denied(controller_policy())] == ["ec2:CreateTags", "ec2:TerminateInstances"]


def test_the_policy_does_not_reach_the_profiles_of_a_cluster_with_a_longer_name(aws):
    name = aws.add_instance_profile(f"tidepack-test-eu-{'0' * 20}")
    aws.client("iam").remove_role_from_instance_profile(InstanceProfileName=name, RoleName=aws.role)
    assert [line.split()[0] for line in aws.denied(controller_policy())] == ["iam:RemoveRoleFromInstanceProfile"]


def test_the_policy_fits_iam_s_limit_with_the_longest_names():
    policy = controller_policy("x" * 45, "x" * 64, "x" * 54, "aws-us-gov", "ap-southeast-7")
    assert len(json.dumps(policy, separators=(",", ":"))) <= 6144


def test_the_double_holds_tidepack_to_the_shipped_policy(aws):
    assert "AccessDenied" in adapter("other").resolve(a_class()).problem
    with pytest.raises(AwsError, match="UnauthorizedOperation"):
        Aws(REGION).call("ec2", "terminate_instances", InstanceIds=[aws.create_instance({}).id])
    assert [line.split()[0] for line in aws.mistakes] == ["eks:DescribeCluster", "ec2:TerminateInstances"]
    assert len(aws.instances("running")) == 1
    aws.denials.clear()


def test_the_double_refuses_what_botocore_s_model_forbids_and_boto3_sends(aws):
    create = aws.client("ec2").create_launch_template
    with pytest.raises(ClientError, match="HttpTokens: 'always' is none of"):
        create(LaunchTemplateName="any", LaunchTemplateData={"MetadataOptions": {"HttpTokens": "always"}})
    with pytest.raises(ClientError, match="VersionDescription: 256 is not from 0 to 255"):
        create(LaunchTemplateName="any", LaunchTemplateData={"EbsOptimized": True}, VersionDescription="x" * 256)
