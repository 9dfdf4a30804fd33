"""The test doubles refuse what the real services refuse. If they did not, passing against them would prove nothing."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from tests.harness import user_data
from tests.harness.api import ApiError
from tests.harness.control_plane import ControlPlane
from tests.harness.ec2 import StrictAws
from tests.harness.kubelet import Boot, Kubelets
from tests.harness.process import wait_for
from tests.harness.samples import al2023, fleet, nodeadm, pod

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(scope="module")
def account():
    with StrictAws() as aws:
        yield aws


@pytest.fixture
def aws(account):
    account.reset()
    return account


@pytest.fixture
def ec2(aws):
    return aws.client("ec2")


def refusal(call, **params):
    with pytest.raises(ClientError) as raised:
        call(**params)
    return raised.value.response["Error"]["Code"]


def errors(reply):
    return [error["ErrorCode"] for error in reply["Errors"]]


def test_a_token_launches_once(aws, ec2):
    request, accepted = fleet(aws, count=3), []
    aws.on_fleet = lambda call, instances: accepted.append(len(instances))
    aws.drop_next_reply()
    with pytest.raises(ConnectionClosedError):
        ec2.create_fleet(**request)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: ec2.create_fleet(**request)["Instances"], range(4)))
    assert all(reply[0]["InstanceIds"] == [i.id for i in aws.instances()] for reply in replies)
    assert accepted == [3]
    assert refusal(ec2.create_fleet, **request, Context="other") == "IdempotentParameterMismatch"
    aws.ignore_client_token = True
    ec2.create_fleet(**request)
    assert len(aws.instances()) == 6


def test_fleets_fill_by_price_within_capacity_and_quota(aws, ec2):
    aws.set_capacity(2, type="c5.*")
    aws.set_quota(6)
    reply = ec2.create_fleet(**fleet(aws, ["m5.large", "c5.large"], count=5))
    assert [(i.type, i.price) for i in aws.instances()] == [("c5.large", 0.085)] * 2 + [("m5.large", 0.096)]
    assert errors(reply) == ["InsufficientInstanceCapacity", "VcpuLimitExceeded"]
    assert reply["Errors"][0]["LaunchTemplateAndOverrides"]["Overrides"]["InstanceType"] == "c5.large"
    ec2.create_fleet(**fleet(aws, capacity_type="spot", zones=aws.subnets))
    assert aws.instances()[-1].price == min(aws.price("m5.large", zone, "spot") for zone in aws.subnets)


def test_bad_launches_are_refused(aws, ec2):
    assert refusal(ec2.create_fleet, **fleet(aws) | {"Type": "maintain"}) == "InvalidParameterValue"
    assert refusal(ec2.create_fleet, **fleet(aws, ["m5.huge"])) == "InvalidParameterValue"
    assert refusal(ec2.create_fleet, **fleet(aws, ImageId="ami-1")) == "InvalidAMIID.NotFound"
    assert refusal(fleet, aws=aws, user_data="x" * 16385) == "InvalidUserData.Malformed"
    assert errors(ec2.create_fleet(**fleet(aws, ["m6g.large"]))) == ["InvalidParameterValue"]
    assert errors(ec2.create_fleet(**fleet(aws, IamInstanceProfile={"Name": "none"}))) == ["InvalidParameterValue"]
    aws.withdraw("m5.large", "us-east-1a")
    assert errors(ec2.create_fleet(**fleet(aws))) == ["InvalidFleetConfiguration"]
    assert (aws.instances(), len(aws.mistakes)) == ([], 3)


def test_late_visibility_throttling_and_all_or_nothing_termination(aws, ec2):
    old = aws.create_instance({"team": "other"}).id
    aws.visibility_delay = 60
    [new] = ec2.create_fleet(**fleet(aws))["Instances"][0]["InstanceIds"]
    assert len(ec2.describe_instances()["Reservations"]) == 1
    assert refusal(ec2.terminate_instances, InstanceIds=[old, new]) == "InvalidInstanceID.NotFound"
    assert len(aws.instances("running")) == 2
    aws.set_rate("ec2:DescribeSubnets", 1, 0.001)
    assert (
        len(ec2.describe_subnets(Filters=[{"Name": "tag:karpenter.sh/discovery", "Values": ["test"]}])["Subnets"]) == 3
    )
    assert refusal(ec2.describe_subnets) == "RequestLimitExceeded"


def test_catalog_prices_images_and_queue(aws, ec2):
    pages = list(ec2.get_paginator("describe_instance_types").paginate())
    assert len(pages) > 1
    assert sorted(t["InstanceType"] for page in pages for t in page["InstanceTypes"]) == sorted(aws.catalog.zones)
    terms = {"instanceType": "m5.large", "operatingSystem": "Linux", "preInstalledSw": "NA"}
    terms |= {"capacitystatus": "Used", "tenancy": "Shared"}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    [product] = aws.client("pricing").get_products(ServiceCode="AmazonEC2", Filters=filters)["PriceList"]
    assert '"USD": "0.0960000000"' in product
    spot = ec2.describe_spot_price_history(
        InstanceTypes=["m5.large"], ProductDescriptions=["Linux/UNIX"], StartTime=time.time()
    )
    assert len({row["SpotPrice"] for row in spot["SpotPriceHistory"]}) == 3
    assert aws.publish_image()["arm64", "standard"] == al2023(aws, "arm64")
    assert ec2.describe_images(ImageIds=[al2023(aws, "arm64")])["Images"][0]["Architecture"] == "arm64"
    assert aws.client("eks").describe_cluster(name="test")["cluster"]["version"] == "1.34"
    aws.interrupt("spot", "i-1")
    url = aws.client("sqs").get_queue_url(QueueName="test-interruptions")["QueueUrl"]
    [message] = aws.client("sqs").receive_message(QueueUrl=url)["Messages"]
    assert (url, json.loads(message["Body"])["detail"]["instance-id"]) == (aws.queue_url, "i-1")


def test_a_policy_is_checked_per_resource(aws, ec2):
    def allow(*statements):
        return {"Statement": [{"Effect": "Allow", "Resource": "*"} | statement for statement in statements]}

    aws.client("iam").create_instance_profile(InstanceProfileName="nodes")
    aws.client("iam").add_role_to_instance_profile(InstanceProfileName="nodes", RoleName=aws.role)
    request = fleet(aws, IamInstanceProfile={"Name": "nodes"})
    aws.calls.clear()
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "owner", "Value": "us"}]}]
    ec2.create_fleet(**request, TagSpecifications=tags)
    missing = {line.split()[2] for line in aws.denied(allow({"Action": "ec2:CreateFleet"}))}
    assert missing == {"ec2:RunInstances", "ec2:CreateTags", "iam:PassRole"}
    ours = {"Action": "ec2:Terminate*", "Condition": {"StringEquals": {"aws:ResourceTag/owner": "us"}}}
    policy = allow({"Action": ["ec2:Create*", "ec2:RunInstances", "iam:PassRole"]}, ours)
    foreign = aws.create_instance({}).id
    ec2.terminate_instances(InstanceIds=[instance.id for instance in aws.instances()])
    [line] = aws.denied(policy)
    assert foreign in line
    assert refusal(ec2.create_fleet, **request, DryRun=True) == "DryRunOperation"
    aws.forbid.add("iam:PassRole")
    assert refusal(ec2.create_fleet, **request, DryRun=True) == "UnauthorizedOperation"


def test_bottlerocket_user_data():
    text = """
        [settings.kubernetes]
        cluster-name = "test"
        api-server = "https://127.0.0.1"
        cluster-certificate = "dGVzdA=="
        node-taints = {"example.com/gpu" = [":NoSchedule"]}
    """
    assert user_data.read(text).taints == [{"key": "example.com/gpu", "effect": "NoSchedule"}]
    with pytest.raises(user_data.BootFailure):
        user_data.read(text + "eviction-hard = {memory.available = '5%'}")
    with pytest.raises(user_data.BootFailure):
        user_data.read(text, "al2023")


def test_kubelets_on_a_real_control_plane(aws, ec2, tmp_path):
    def phase(name):
        return api.get(f"{PODS}/{name}")["status"]["phase"]

    with ControlPlane(tmp_path) as plane, Kubelets(api := plane.api, aws) as kubelets:
        kubelets.behaviour = lambda _: Boot(name="one", ready_after=0.2, startup_taints=("agent",))
        taints = [{"key": "agent", "effect": "NoSchedule"}]
        ec2.create_fleet(**fleet(aws, user_data=nodeadm(aws, {"team": "a"}, registerWithTaints=taints)))
        ec2.create_fleet(**fleet(aws, user_data=nodeadm(aws, {"node-role.kubernetes.io/worker": ""})))
        api.apply([pod("fits", "1900m", nodeSelector={"team": "a"})])
        wait_for(lambda: phase("fits") == "Running")
        allocatable = api.get("/api/v1/nodes/one")["status"]["allocatable"]
        assert allocatable == {
            "cpu": "1930m",
            "memory": "6903Mi",
            "ephemeral-storage": str(17 * 2**30),
            "pods": "29",
        }
        assert list(kubelets.refused) == [aws.instances()[1].id]

        plane.restart_apiserver()
        api.apply([pod("big", "31m", nodeName="one"), pod("lost", "1m", nodeName="one", nodeSelector={"team": "b"})])
        wait_for(lambda: phase("big") == phase("lost") == "Failed")
        assert [rejection.reason for rejection in kubelets.rejected] == ["OutOfcpu", "NodeAffinity"]
        api.delete(f"{PODS}/fits")
        wait_for(lambda: api.find(f"{PODS}/fits") is None)
        assert api.find("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/one")
        assert kubelets.errors == []

        with pytest.raises(RuntimeError, match="Forbidden"):
            plane.kubectl("get", "nodes", f"--kubeconfig={plane.kubeconfig_for('default', 'default')}")
    with pytest.raises(ApiError):
        api.get("/version")


def test_children_die_with_a_killed_parent(tmp_path):
    # The child holds a FIFO open, so the read ends only when the child does.
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    script = f"from tests.harness.process import Child; c = Child(['sleep', '20'], {str(fifo)!r}); input('up\\n')"
    command = [sys.executable, "-c", script]
    root = Path(__file__).parents[1]
    with (
        subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent,
        fifo.open() as log,
    ):
        parent.stdout.readline()
        parent.kill()
        started = time.monotonic()
        log.read()
    assert time.monotonic() - started < 10
