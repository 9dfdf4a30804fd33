"""Status checks, the node monitoring agent's conditions, and zonal shifts."""

import pytest

from benchmarks import workloads
from tests.adapters.aws.stages import AwsWorld
from tests.adapters.aws.support import OURS
from tests.adapters.aws.test_permissions import controller_policy
from tests.harness.ec2 import ZONES
from tests.outages.stages.world import MINUTE, pool
from tidepack.planning.disruption.candidates import PodGuards
from tidepack.planning.migration.sources import guard_blocker

SHIFTED = ZONES[0]
CAUSE = f"zone {SHIFTED} is under a zonal shift"
IN_SHIFTED = {"nodeSelector": {workloads.ZONE: SHIFTED}}


@pytest.fixture
def world(aws):
    world = AwsWorld(aws, pool(budget="100%"), reap_seconds=300)
    yield world
    assert aws.denied(controller_policy()) == []


@pytest.fixture
def node(world):
    """The first of five."""
    world.deploy("web", 5, min_available=4)
    return world.alive()[0]


def untouched(world):
    return (world.terminations, world.removals) == ([], [])


def test_only_the_checks_of_the_machine_itself_count(aws, cloud):
    made = {check: aws.create_instance(OURS).id for check in ("system", "instance", "attached-ebs", "none")}
    for check, name in made.items():
        aws.update_instance(name, impaired_since=1, failed_checks=(check,))
    assert cloud.failed_status_checks() == {made["system"]: "system", made["instance"]: "instance"}


def test_an_impaired_instance_with_a_ready_node_is_drained_after_two_minutes_of_our_own_clock(world, node):
    world.fail_status_check(node, "system")
    since = world.now
    world.run_until(lambda: node not in world.alive() and world.serving("web") == 5, 5 * MINUTE)
    assert [removal.how for removal in world.removals] == ["evicted"]
    assert (world.removals[0].time >= since + 2 * MINUTE, world.killed()) == (True, [])
    assert "system status check" in world.events("StatusCheckFailed")[0]


def test_an_impaired_instance_whose_node_is_silent_too_does_not_wait_ten_minutes(world, node):
    world.fail_status_check(node)
    world.set_ready([node], False)
    world.run_until(lambda: node not in world.alive(), 6 * MINUTE)


def test_ec2_s_word_alone_overrides_no_pdb(world):
    world.deploy("web", 2, min_available=2)
    world.fail_status_check(world.alive()[0])
    world.run(15 * MINUTE)
    assert untouched(world)
    assert world.events("DrainBlocked")


@pytest.mark.parametrize("ending", ["it recovers", "the checks cannot be read"])
def test_a_failure_that_is_not_seen_to_last_removes_nothing(aws, world, node, ending):
    world.fail_status_check(node)
    world.run(MINUTE)
    if ending == "it recovers":
        world.update_instance(node, impaired_since=None)
    else:
        aws.forbid.add("ec2:DescribeInstanceStatus")
    world.run(10 * MINUTE)
    assert untouched(world)


@pytest.mark.parametrize(("condition", "minutes"), [("AcceleratedHardwareReady", 10), ("KernelReady", 30)])
def test_a_condition_of_the_agent_is_tolerated_for_a_while(world, node, condition, minutes):
    world.set_condition(node, condition, "False")
    world.run(5 * MINUTE)
    world.set_condition(node, condition, "True")  # no sweep sees this, and the wait starts again all the same
    world.set_condition(node, condition, "False")
    world.run((minutes - 1) * MINUTE)
    assert world.is_open(node)
    world.run_until(lambda: node not in world.alive(), 3 * MINUTE)
    assert (world.killed(), condition in world.events("Unhealthy")[0]) == ([], True)


@pytest.mark.parametrize("why", ["2 of the pool's 5 nodes are unhealthy", "disruption is paused", "do-not-disrupt"])
def test_what_stops_a_repair(world, node, why):
    world.fail_status_check(node)
    if "paused" in why:
        world.pause("disruption")
    elif "unhealthy" in why:
        world.set_condition(world.alive()[1], "StorageReady", "False")
    else:
        world.protect(node)
    world.run(5 * MINUTE)
    assert untouched(world)
    assert why in world.events("RepairBlocked")[0]
    assert why in world.kept_because(node)


def test_only_the_shift_that_is_applied_counts_and_none_is_asked_for_unless_it_is_enabled(aws, cloud):
    assert (cloud.zonal_shifts(), aws.calls_to("arc-zonal-shift:GetManagedResource")) == ({}, [])
    aws.zonal_shifts.start(ZONES[1], auto=True)
    assert cloud.zonal_shifts() == {"use1-az1": "a zonal autoshift"}
    aws.zonal_shifts.start(SHIFTED)
    aws.forbid.add("eks:DescribeCluster")
    assert cloud.zonal_shifts() == {"use1-az6": "a zonal shift"}


def test_nothing_is_launched_in_a_shifted_zone_until_the_shift_ends(aws, world):
    aws.zonal_shifts.start(SHIFTED)
    world.run(35)
    world.deploy("web", 4, topologySpreadConstraints=[workloads.spread({"app": "web"})])
    world.deploy("zonal", 1, wait=False, **IN_SHIFTED)
    world.run(MINUTE)
    assert world.nodes_in(SHIFTED) == []
    assert CAUSE in world.events("ZonalShift", kind="NodePool")[0]
    assert any(CAUSE in message for message in world.events(kind="Pod"))
    aws.zonal_shifts.end(SHIFTED)
    world.run_until(lambda: world.serving("zonal"), 90)
    assert world.events("ZonalShiftEnded")


@pytest.mark.parametrize("cause", ["emptiness", "drift", "not ready", "status check"])
def test_a_node_in_a_shifted_zone_stays_until_the_shift_ends(aws, world, cause):
    world.deploy("web", 1, **IN_SHIFTED)
    (node,) = world.alive()
    aws.zonal_shifts.start(SHIFTED)
    world.run(35)
    if cause == "emptiness":
        world.patch_pool({"disruption": {"consolidateAfter": "0s"}})
        world.scale("web", 0)
    elif cause == "drift":
        world.drift()
    elif cause == "not ready":
        world.set_ready([node], False)
    else:
        world.fail_status_check(node)
    world.run(12 * MINUTE)
    assert untouched(world)
    assert CAUSE in world.kept_because(node)
    aws.zonal_shifts.end(SHIFTED)
    world.run_until(lambda: node not in world.alive(), 10 * MINUTE)


def test_a_launch_that_was_planned_before_the_shift_is_given_up(aws, world):
    allow = world.refuse(lambda method, path, body: method == "POST" and path.endswith("/nodeclaims"), code=429)
    world.deploy("zonal", 1, wait=False, **IN_SHIFTED)
    world.run(5)
    aws.zonal_shifts.start(SHIFTED)
    world.run(35)
    allow()
    world.run(MINUTE)
    assert (world.launched(), world.metric("removals")) == ([], 1)


def test_a_node_that_was_booting_gets_no_pods_and_stays_cordoned_until_the_shift_ends(aws, world):
    world._kubelets.boot_seconds = lambda machine: 60
    world.deploy("zonal", 1, "500m", wait=False, **IN_SHIFTED)
    world.deploy("web", 1, "500m", wait=False)
    world.run(5)
    assert [instance.zone for instance in world.launched()] == [SHIFTED]
    aws.zonal_shifts.start(SHIFTED)
    world.run(5 * MINUTE)
    (node,) = world.nodes_in(SHIFTED)
    assert (world.is_open(node), world.serving("zonal"), world.serving("web")) == (False, 0, 1)
    assert node not in world.nodes_of("web")
    aws.zonal_shifts.end(SHIFTED)
    world.run_until(lambda: world.serving("zonal") and world.is_open(node), 45)
    assert (len(world.launched()), untouched(world)) == (2, True)


def test_a_migration_leaves_a_node_in_a_shifted_zone_alone(aws, world):
    world.deploy("web", 1, **IN_SHIFTED)
    aws.zonal_shifts.start(SHIFTED)
    world.run(35)
    (state_node,) = world.state.state_nodes.values()
    assert guard_blocker(world.state, state_node, PodGuards((), world.now)) == CAUSE


def test_a_move_under_way_is_called_off(aws, world):
    world.deploy("web", 1, **IN_SHIFTED)
    (node,) = world.alive()
    world.never_register()
    world.drift()
    world.run_until(lambda: world.events("Disrupting"), MINUTE)
    aws.zonal_shifts.start(SHIFTED)
    world.run(35)
    assert CAUSE in world.events("DisruptionCalledOff")[0]
    assert world.is_open(node)


def test_no_move_counts_on_room_in_a_shifted_zone(aws, world):
    world.deploy("zonal", 1, "100m", **IN_SHIFTED)
    world.deploy("large", 1, **IN_SHIFTED)
    aws.zonal_shifts.start(SHIFTED)
    world.run(35)
    world.deploy("web", 1, "1000m")
    world.scale("large", 0)
    world.patch_pool({"disruption": {"consolidateAfter": "0s"}})
    world.run(10 * MINUTE)
    assert (untouched(world), world.events("DisruptionCalledOff")) == (True, [])
    aws.zonal_shifts.end(SHIFTED)
    world.run_until(lambda: len(world.alive()) == 1, 10 * MINUTE)


def test_a_node_that_is_dead_or_deleted_goes_from_a_shifted_zone_too(aws, world):
    world.deploy("web", 2, **IN_SHIFTED)
    dead, deleted = world.alive()
    aws.zonal_shifts.start(SHIFTED)
    world.run(35)
    world.update_instance(dead, state="stopped")
    world.stop_instance(dead)
    world.delete_node(deleted)
    world.run_until(lambda: not world.alive(), 7 * MINUTE)


def test_a_shift_that_cannot_be_confirmed_holds_for_an_hour(aws, world):
    aws.zonal_shifts.start(SHIFTED)
    world.run(35)
    aws.forbid.add("arc-zonal-shift:GetManagedResource")
    world.deploy("zonal", 1, wait=False, **IN_SHIFTED)
    world.run(55 * MINUTE)
    assert world.launched() == []
    world.run_until(lambda: world.serving("zonal"), 10 * MINUTE)


def test_a_shift_is_read_again_at_once_when_redis_is_emptied(aws, shared_redis):
    shared_redis.flushall()
    world = AwsWorld(aws, redis=shared_redis)
    aws.zonal_shifts.start(SHIFTED)
    world.run_until(lambda: world.events("ZonalShift"), MINUTE, longest_stride=1)
    world.empty_redis()
    world.run(6)
    assert world.record_keys("zonalshift") == [SHIFTED]


def test_with_an_older_policy_nodes_are_launched_and_the_operator_is_told_once(aws, world):
    aws.zonal_shifts.start(SHIFTED)
    aws.forbid |= {"ec2:DescribeInstanceStatus", "arc-zonal-shift:GetManagedResource"}
    world.deploy("web", 1)
    world.run(5 * MINUTE)
    told = sorted(message.partition(" cannot be read")[0] for message in world.events("HealthUnknown"))
    assert told == ["Status checks", "Zonal shifts"]
