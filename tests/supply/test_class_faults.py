"""Launch errors that will not pass, and one that only seems to be an answer."""

import pytest

from benchmarks.workloads import deployment, pod
from tests.supply.account import pool
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.stages.nodeclaim.class_faults import report_class_fault
from tidepack.stages.nodeclaim.launch import mark_unavailable


@pytest.mark.parametrize("in_reply", [False, True], ids=["raised", "in a 200 reply"])
def test_a_deregistered_image_stops_the_class_until_a_new_one_is_found(start, aws, in_reply):
    rig = start()
    aws.fail_next("CreateFleet", "InvalidAMIID.Unavailable", times=100, in_reply=in_reply)
    rig.load(pod("web"))
    rig.settle(1)
    status, message = rig.ready()
    assert (status, len(aws.calls_to("CreateFleet"))) == ("False", 1)
    assert "InvalidAMIID.Unavailable" in message and message in rig.assignments()["web"].reason
    aws.faults.clear()
    aws.publish_image()
    rig.refresh()
    assert rig.ready() == ("True", "")
    rig.sweep(15)
    assert list(rig.bound()) == ["web"]


def test_a_fault_of_the_gpu_image_does_not_stop_the_other_types(start, aws):
    rig = start(pool("m5.large", "g4dn.xlarge"))
    aws.fail_next("CreateFleet", "InvalidBlockDeviceMapping")
    rig.load(pod("train", more={"nvidia.com/gpu": 1}))
    rig.run(2)
    rig.load(pod("web"))
    rig.settle(1)
    assert (rig.ready(), list(rig.bound())) == (("True", ""), ["web"])
    assert "InvalidBlockDeviceMapping" in rig.assignments()["train"].reason and rig.fleet_errors()


def test_a_fault_that_is_mended_out_of_sight_is_tried_again_ever_more_rarely(start, aws):
    rig = start()
    aws.forbid.add("iam:PassRole")
    rig.load(pod("web"))
    rig.run(2)
    calls = []
    for _ in range(4):
        rig.refresh(after=60)
        calls.append(len(aws.calls_to("CreateFleet")))
    assert calls == [2, 2, 3, 3]
    assert "iam:PassRole" in rig.ready()[1]
    aws.forbid.clear()
    rig.refresh(after=240)
    assert (rig.ready(), list(rig.bound())) == (("True", ""), ["web"])


def test_a_launch_template_that_ec2_refuses_stops_the_class(start, aws):
    rig = start()
    aws.fail_next("CreateLaunchTemplate", "InvalidBlockDeviceMapping")
    rig.load(pod("web"))
    rig.run(2)
    assert "InvalidBlockDeviceMapping" in rig.ready()[1]


def test_many_reports_count_once_and_an_edit_ends_the_fault(start):
    rig = start()
    for name in ("default", "default", "unknown"):
        report_class_fault(rig.context, name, "the key is not usable")
    rig.run()
    assert [(name, fault.wait) for name, fault in rig.state.class_faults.items()] == [("default", 60)]
    assert rig.ready()[0] == "False"
    rig.patch("ec2nodeclasses", "default", {"spec": {"detailedMonitoring": True}})
    rig.run()
    assert rig.ready() == ("True", "")


def test_a_replay_that_overlaps_its_first_call_buys_nothing_twice(start, aws):
    rig = start(pool("m5.large"))
    aws.drop_next_reply()
    aws.visibility_delay = 3600
    aws.on_fleet = lambda call, _: aws.fleets.in_progress.add(call.params["ClientToken"])
    rig.load(deployment("web", 1, "1500m"))
    rig.run(6)
    assert "IdempotentCallInProgress" in {call.error for call in aws.calls_to("CreateFleet")}
    aws.fleets.in_progress.clear()
    aws.fail_next("CreateFleet", "IdempotentCallInProgress", in_reply=True)
    rig.run(10)
    assert (len(aws.instances()), list(rig.bound()), rig.fleet_errors()) == (1, ["web-0"], [])


@pytest.mark.parametrize("scope", ["placed", ANY])
def test_many_spot_failures_close_a_zone_only_for_the_pools_that_they_concern(start, scope):
    rig = start()
    until = rig.context.clock.time() + 180
    mark_unavailable(rig.context, [UnavailableOffering(f"m{n}.large", "a", "spot", scope, until) for n in range(30)])
    assert [found.pool for found in rig.state.unavailable_offerings.values() if found.instance_type == ANY] == [scope]
