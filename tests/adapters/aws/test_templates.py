from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.adapters.aws.support import OURS, a_claim, adapter
from tests.harness import user_data
from tests.harness.ec2 import ZONES
from tests.harness.ec2.listing import tag_list
from tidepack.model.taints import Taint
from tidepack.ports.errors import RefusedError


def names(aws):
    return {template.name for template in aws.launch_templates()}


def test_what_an_instance_boots_with(aws, launcher):
    claim = a_claim(taints=(Taint("a", "NoSchedule"),), startup_taints=(Taint("b", "NoExecute"),))
    launcher.launch(claim, tags={"team": "x"})
    [instance] = aws.instances()
    read = user_data.read(instance.user_data, "al2023")
    assert (read.cluster["endpoint"], read.cluster["cidr"]) == (aws.cluster["endpoint"], "10.96.0.0/16")
    assert [taint["key"] for taint in read.taints] == ["a", "b", "tidepack.dev/unregistered"]
    assert read.labels == {"karpenter.sh/nodepool": "general"}
    disk = {"VolumeSize": 20, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    assert instance.template["BlockDeviceMappings"] == [{"DeviceName": "/dev/xvda", "Ebs": disk}]
    assert instance.template["MetadataOptions"] == {
        "HttpEndpoint": "enabled",
        "HttpProtocolIpv6": "disabled",
        "HttpPutResponseHopLimit": 1,
        "HttpTokens": "required",
        "InstanceMetadataTags": "disabled",
    }
    assert {key: value for key, value in instance.tags.items() if not key.startswith("aws:")} == {
        "team": "x",
        "kubernetes.io/cluster/test": "owned",
        "eks:eks-cluster-name": "test",
        "tidepack.dev/cluster": "test",
        "tidepack.dev/cluster-uid": "uid-1",
        "tidepack.dev/format": "1",
        "tidepack.dev/nodepool": "general",
        "tidepack.dev/attempt": claim.attempt.token,
    }


def test_disks_and_a_public_address(aws, launcher):
    disks = [
        {"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100G", "iops": 4000, "kmsKeyID": "key"}},
        {"deviceName": "/dev/xvdb", "ebs": {"snapshotID": "snap-1", "deleteOnTermination": False}},
    ]
    launcher.launch(blockDeviceMappings=disks, associatePublicIPAddress=False)
    template = aws.instances()[0].template
    assert [device["Ebs"] for device in template["BlockDeviceMappings"]] == [
        {"VolumeSize": 94, "Iops": 4000, "KmsKeyId": "key", "DeleteOnTermination": True},
        {"SnapshotId": "snap-1", "DeleteOnTermination": False},
    ]
    interface = {"DeviceIndex": 0, "Groups": [aws.security_group], "AssociatePublicIpAddress": False}
    assert template["NetworkInterfaces"] == [interface]


def test_equal_content_is_one_template(aws, launcher):
    launcher.launch(a_claim(["c5.large", "m5.large"]))
    launcher.launch(a_claim(["r5.large"], zone=ZONES[1], capacity_type="spot"))
    assert (len(names(aws)), len(aws.calls_to("CreateLaunchTemplate"))) == (1, 1)
    adapter().prepare(launcher.fleet())
    assert len(names(aws)) == 1
    launcher.prepare(a_claim(["m5.2xlarge", "m6g.large"]))
    launcher.prepare(userData="#!/bin/sh")
    launcher.prepare(tags={"team": "x"})
    assert len(names(aws)) == 5


def test_a_missing_template_is_made_again_within_the_launch(aws, launcher):
    launcher.launch()
    before = names(aws)
    aws.templates.by_id.clear()
    answer = launcher.launch()
    assert (len(answer.instances), answer.failures, names(aws)) == (1, (), before)


def test_a_worker_that_never_saw_the_missing_template_asks_for_a_new_plan(aws, launcher):
    request, other = launcher.prepare(), adapter()
    aws.templates.by_id.clear()
    [failure] = other.launch(request).failures
    assert (failure.code, failure.unavailable, failure.report) == (
        "InvalidLaunchTemplateName.NotFoundException",
        None,
        False,
    )
    assert len(other.launch(other.prepare(launcher.fleet())).instances) == 1


def test_only_our_old_unused_templates_are_deleted(aws, cloud, launcher):
    launcher.launch()
    for name, tags in (("foreign", {"tidepack.dev/cluster": "test-2"}), ("untagged", {"a": "b"}), ("young", OURS)):
        specification = [{"ResourceType": "launch-template", "Tags": tag_list(tags)}]
        aws.client("ec2").create_launch_template(
            LaunchTemplateName=name, LaunchTemplateData={"EbsOptimized": True}, TagSpecifications=specification
        )
    kept = names(aws)
    cloud.terminate(launcher.launch(a_claim(["m6g.large"])).instances[0].id)
    for template in aws.launch_templates():
        template.created -= timedelta(minutes=30 if template.name == "young" else 61)
    aws.set_page_size(1)
    adapter("test*").tidy()
    assert len(names(aws)) == 5
    cloud.tidy()
    assert names(aws) == kept
    assert len(launcher.launch(a_claim(["m6g.large"])).instances) == 1


def test_a_fleet_keeps_the_cheapest_types_that_fit_in_fifty_templates(aws, cloud, launcher):
    aws.throttling = False
    fleet = launcher.fleet()
    types = [replace(fleet.types[0], name=f"m5.size{size}", ips_per_eni=size) for size in range(2, 62)]
    request = cloud.prepare(fleet._replace(types=types))
    assert (len(names(aws)), '"m5.size51"' in request, '"m5.size52"' in request) == (50, True, False)


def test_what_cannot_be_prepared(launcher):
    with pytest.raises(RefusedError, match="EC2 allows 16,384"):
        launcher.prepare(userData="#!/bin/sh\n" + "x" * 16000)
    with pytest.raises(RefusedError, match="no longer has a subnet in us-east-1f"):
        launcher.prepare(a_claim(zone="us-east-1f"))
