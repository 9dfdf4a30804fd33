"""The controller policy of the CloudFormation template, against the calls that the adapter makes."""

import json
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from tests.adapters.aws.support import NOTHING, a_claim, a_class
from tests.harness.ec2 import ACCOUNT, REGION
from tidepack.adapters import aws as package
from tidepack.adapters.aws import checks
from tidepack.adapters.aws.api import Aws

TEMPLATE = Path(__file__).parents[3] / "config" / "cloudformation.yaml"


def controller_policy(cluster="test"):
    values = {
        "AWS::Partition": "aws",
        "AWS::URLSuffix": "amazonaws.com",
        "AWS::Region": REGION,
        "AWS::AccountId": ACCOUNT,
        "ClusterName": cluster,
        "NodeRole.Arn": f"arn:aws:iam::{ACCOUNT}:role/{cluster}-node",
        "InterruptionQueue.Arn": f"arn:aws:sqs:{REGION}:{ACCOUNT}:{cluster}-interruptions",
    }

    class Loader(yaml.SafeLoader):
        pass

    def intrinsic(_, function, node):
        if function == "Sub":
            return re.sub(r"\$\{(.+?)}", lambda match: values[match[1]], node.value)
        return values.get(node.value) if function in ("Ref", "GetAtt") else None

    Loader.add_multi_constructor("!", intrinsic)
    return yaml.load(TEMPLATE.read_text(), Loader)["Resources"]["ControllerPolicy"]["Properties"]["PolicyDocument"]


@pytest.fixture
def everything_called(aws, cloud, launcher):
    cloud.catalog(NOTHING)
    cloud.quotas({})
    cloud.resolve(a_class(amiFamily="AL2023", amiSelectorTerms=[{"name": "amazon-eks-node-*"}]))
    claim = a_claim(["m5.large", "m6g.large"], node="node-1")
    launcher.launch(claim, tags={"team": "x"})
    launcher.launch(a_claim(capacity_type="spot"), associatePublicIPAddress=True)
    launcher.launch(amiSelectorTerms=[{"alias": "bottlerocket@latest"}])
    group = {"karpenter.k8s.aws/placement-group-id": aws.placement_groups.add("close", "cluster")}
    launcher.launch(a_claim(labels=group), placementGroupSelector={"name": "close"})
    checks.caller(api := Aws(REGION))
    assert list(checks.denied(api, "test", launcher.fleet().resolved)) == []
    for instance in cloud.instances():
        cloud.name_instance(instance, claim)
        cloud.terminate(instance.id)
    for template in aws.launch_templates():
        template.created -= timedelta(hours=2)
    cloud.tidy()
    aws.zonal_shifts.start("us-east-1a")
    cloud.zonal_shifts()
    cloud.failed_status_checks()
    aws.interrupt("spot", "i-1")
    cloud.acknowledge(*cloud.notices())


def test_the_policy_allows_every_call_and_needs_every_statement(aws, everything_called):
    source = "".join(path.read_text() for path in Path(package.__file__).parent.glob("*.py"))
    in_source = re.findall(r'aws\.(?:call|pages)\(\s*"([\w-]+)",\s*"(\w+)"', source)
    in_source = [(service.replace("service-quotas", "servicequotas"), name) for service, name in in_source]
    assert {call.action for call in aws.calls} == {f"{s}:{name.title().replace('_', '')}" for s, name in in_source}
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


def test_the_policy_fits_iam_s_limit_with_the_longest_name():
    assert len(json.dumps(controller_policy("x" * 45), separators=(",", ":"))) <= 6144


def test_dry_runs_name_what_is_denied_and_change_nothing(aws, launcher):
    launcher.launch()
    before, resolved = (aws.instances(), aws.launch_templates()), launcher.fleet().resolved
    aws.forbid = {"ec2:DescribeImages", "iam:PassRole", "ec2:TerminateInstances"}
    denied = ["ec2:DescribeImages", "ec2:CreateFleet", "ec2:TerminateInstances"]
    assert list(checks.denied(Aws(REGION), "test", resolved)) == denied
    aws.forbid = {"ec2:DescribeInstances", "ec2:CreateLaunchTemplate"}
    assert list(checks.denied(Aws(REGION), "test", None)) == ["ec2:DescribeInstances", "ec2:CreateLaunchTemplate"]
    assert (aws.instances(), aws.launch_templates()) == before


def test_cfn_lint():
    command = [sys.executable, "-c", "from cfnlint.runner import main; main()", "-t", TEMPLATE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
