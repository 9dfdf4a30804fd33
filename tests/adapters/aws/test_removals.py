"""Drains share their calls to EC2, and one bad instance holds up no other."""

from collections import Counter
from dataclasses import replace

import pytest

from benchmarks import workloads
from tests.adapters.aws.stages import AwsWorld, OnAws
from tests.adapters.aws.support import OURS, a_claim
from tests.adapters.aws.test_permissions import controller_policy
from tests.harness.ec2 import ZONES
from tests.outages.stages.world import MINUTE, WHOLE_NODE, pool
from tests.simulation.support import simulation
from tidepack.adapters.aws.api import AwsError
from tidepack.adapters.aws.batches import call_in_batches
from tidepack.stages.settings import PipelineSettings

UNKNOWN = "i-0123456789abcdef0"
KEY = "arn:aws:kms:us-east-1:123456789012:key/denied"


def ec2_calls(aws):
    return Counter(call.action for call in aws.calls if call.action.startswith("ec2:"))


def outcomes(results):
    return {name: result.outcome for name, result in results.items()}


def test_removing_500_nodes_with_a_two_minute_shutdown_makes_under_300_calls(aws):
    """The pods stop over 9 s, so the drains do not end together. Every EC2 call of that time counts."""
    apps = [workloads.deployment(f"app-{n}", 50, WHOLE_NODE, terminationGracePeriodSeconds=n) for n in range(10)]
    settings = PipelineSettings(drain_notice_seconds=0)
    made = simulation([pool(), *apps], timings={"boot_seconds": 5, "pod_stop_seconds": 60}, settings=settings)
    context, claims = made.autoscaler.context, made.cluster.api["nodeclaims"].items
    made.autoscaler.context = replace(context, cloud=OnAws(aws, made.cluster, context.cloud))
    aws.machines.shutdown_seconds = 120
    made.clock.run(25)
    assert Counter(claim["status"]["phase"] for claim in claims.values()) == {"Ready": 500}

    aws.calls.clear()
    start = made.clock.time()
    made.cluster.delete("NodePool", "general")
    made.clock.run(115)
    assert (len(aws.instances("shutting-down")), len(made.cluster.api.nodes.items)) == (500, 500)
    while claims and made.clock.time() < start + 3 * MINUTE:
        made.clock.run(1)

    print(f"{made.clock.time() - start:.0f} s, {ec2_calls(aws).total()} calls: {dict(ec2_calls(aws))}")
    assert (len(claims), len(made.cluster.api.nodes.items), len(aws.instances("terminated"))) == (0, 0, 500)
    assert ec2_calls(aws).total() < 300
    assert [call.error for call in aws.calls if call.error] == []
    assert (made.autoscaler.errors, made.judge.violations, aws.denied(controller_policy())) == ([], [], [])


def test_a_single_node_waits_for_no_batch(aws):
    world = AwsWorld(aws, drain_notice_seconds=0)
    world.deploy("web", 1, terminationGracePeriodSeconds=0)
    world.scale("web", 0)
    world.run(2)
    (node,), start = world.alive(), world.now
    world.delete_node(node)
    world.run_until(lambda: world.node(node) is None, MINUTE)
    assert (world.now - start, len(aws.calls_to("TerminateInstances"))) == (0, 1)


@pytest.fixture
def world(aws):
    """It has more nodes than there are free turns, in every zone."""
    world = AwsWorld(aws)
    world.deploy("web", 30, topologySpreadConstraints=[workloads.spread({"app": "web"})])
    return world


def test_a_protected_an_untagged_and_a_forgotten_instance_hold_up_no_other(aws, world):
    *_, protected, untagged, hidden = nodes = world.alive()
    world.update_instance(protected, protected=True)
    world.update_instance(untagged, tags={})
    world.update_instance(hidden, visible_at=float("inf"))
    world.delete_pool()
    world.run(MINUTE)
    assert [node for node in nodes if world.node(node)] == world.alive() == [protected, untagged, hidden]
    assert any("disableApiTermination" in message for message in world.events("DrainBlocked"))
    assert {message.split()[1] for message in world.events("InstanceNotOwned")} == {world.instance_id(untagged)}

    world.update_instance(protected, protected=False)
    world.update_instance(untagged, tags=OURS)
    world.update_instance(hidden, visible_at=0)
    world.run_until(lambda: not world.alive(), MINUTE)
    assert aws.denied(controller_policy()) == []


def test_a_zone_in_which_ec2_is_disrupted_holds_up_no_other(aws, world):
    nodes, stuck = world.alive(), world.nodes_in(ZONES[0])
    aws.machines.disrupted_zones.add(ZONES[0])
    world.delete_pool()
    world.run_until(lambda: [node for node in nodes if world.node(node)] == stuck, 2 * MINUTE)
    aws.machines.disrupted_zones.clear()
    world.run_until(lambda: not any(map(world.node, nodes)), MINUTE)


def test_an_instance_that_waits_for_its_turn_is_kept_if_a_protected_pod_lands_on_it(world):
    world.delete_pool()
    world.run_until(lambda: world.terminations, 2 * MINUTE, longest_stride=1)
    node = world.alive()[-1]
    assert len(world.alive()) == 20
    late = workloads.pod("late", nodeName=node)
    late["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    world.apply(late)
    world.run(MINUTE)
    assert world.alive() == [node]


def test_one_call_ends_all_that_can_be_ended(aws, cloud):
    good = [aws.create_instance(OURS, zone=zone).id for zone in ZONES * 2]
    protected, foreign = aws.create_instance(OURS).id, aws.create_instance({}).id
    aws.update_instance(protected, protected=True)
    results = cloud.terminate(UNKNOWN, protected, foreign, *good)
    expected = {UNKNOWN: "unknown", protected: "refused", foreign: "not-ours"}
    assert outcomes(results) == expected | dict.fromkeys(good, "accepted")
    assert [instance.id for instance in aws.instances("running")] == [protected, foreign]
    assert ec2_calls(aws) == {"ec2:DescribeInstances": 2, "ec2:TerminateInstances": 2}


def test_a_denial_of_every_termination_costs_few_calls_and_is_reported(aws, cloud):
    ids = [aws.create_instance(OURS).id for _ in range(100)]
    aws.forbid.add("ec2:TerminateInstances")
    results = cloud.terminate(*ids)
    assert "UnauthorizedOperation" in results[ids[0]].refusal
    assert set(outcomes(results).values()) == {"refused"}
    assert len(aws.calls_to("TerminateInstances")) <= 12


@pytest.mark.parametrize("bad", [0, 250, 499])
def test_a_bad_id_that_the_error_does_not_name_is_found_by_halving(bad):
    ids = [f"i-{number:017x}" for number in range(500)]

    def call(batch):
        if ids[bad] in batch:
            raise AwsError("terminate_instances", "UnauthorizedOperation", "You are not authorized.")
        return {}

    answers = call_in_batches(call, ids, 500)
    assert list(answers.errors) == [ids[bad]]
    assert sorted(name for batch, _ in answers.replies for name in batch) == ids[:bad] + ids[bad + 1 :]


def test_a_key_that_may_not_be_used_shows_only_after_the_launch(aws, cloud, launcher):
    aws.machines.unusable_keys.add(KEY)
    volumes = [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "20Gi", "encrypted": True, "kmsKeyID": KEY}}]
    answer, [other] = launcher.launch(a_claim(), blockDeviceMappings=volumes), launcher.launch().instances
    cloud.terminate(other.id)
    dead, ended = cloud.lookup(answer.instances[0].id, other.id).values()
    assert (answer.failures, dead.class_fault, ended.class_fault, ended.end_reason) == ((), True, False, "")
    assert dead.end_reason.startswith(
        "Client.InvalidKMSKey.InvalidState: The KMS key provided is in an incorrect state;"
    )


def test_an_unusable_key_makes_the_class_not_ready_until_it_is_mended(aws):
    world = AwsWorld(aws)
    aws.machines.unusable_keys.add(KEY)
    world.cloud.template = {"BlockDeviceMappings": [{"Ebs": {"KmsKeyId": KEY}}]}
    world.deploy("web", 1, wait=False)
    world.run(45)
    condition = world.class_condition()
    assert (condition["status"], "Client.InvalidKMSKey.InvalidState" in condition["message"]) == ("False", True)
    assert any("KMS key" in message for message in world.events("LaunchFailed"))
    assert len(world.launched()) == 1
    aws.machines.unusable_keys.clear()
    world.run_until(lambda: world.serving("web"), 10 * MINUTE)
    assert world.class_condition()["status"] == "True"


def test_a_death_that_is_not_the_class_s_fault_is_told_and_leaves_the_class_ready(aws):
    world = AwsWorld(aws)
    world.never_register()
    world.deploy("web", 1, wait=False)
    world.run_until(world.alive, MINUTE)
    world.update_instance(world.alive()[0], state="terminated", state_reason=("Server.InternalError", "An error"))
    world.run(45)
    assert world.class_condition()["status"] == "True"
    assert all("Server.InternalError" in world.events(reason)[0] for reason in ("LaunchFailed", "LaunchBackoff"))
