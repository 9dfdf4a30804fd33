"""Every waiting state has a deadline, an Event and a way out. A refusal concerns the one object that was refused."""

import pytest

from tests.outages.stages.world import HOUR, MINUTE

POLICY = "no-touching"


def evicting(app):
    return lambda method, path, body: path.endswith("/eviction") and f"/pods/{app}-" in path


def tainting(node):
    def matches(method, path, body):
        return method == "PATCH" and path.endswith(f"/nodes/{node}") and "tidepack.dev/disrupted" in str(body)

    return matches


def registering(method, path, body):
    return method == "PATCH" and "/nodes/" in path and "karpenter.sh/registered" in str(body)


def removing_a_pod(method, path, body):
    return path.endswith("/eviction") or (method == "DELETE" and "/pods/" in path)


@pytest.mark.parametrize("code", [403, 500, 503])
def test_a_refused_eviction_holds_up_only_its_own_pod(world, code):
    world.deploy("guarded", 1, "900m")
    world.deploy("web", 2, "300m")
    (node,) = world.alive()
    allow = world.refuse(evicting("guarded"), code)
    world.delete_node(node)
    world.run(15 * MINUTE)
    assert (node in world.nodes_of("web"), world.serving("web"), world.nodes_of("guarded")) == (False, 2, [node])
    assert any("guarded-0" in message and POLICY in message for message in world.events("DrainBlocked"))
    allow()
    world.run_until(lambda: node not in world.alive(), 5 * MINUTE)
    assert world.killed() == []


def test_a_move_with_a_refused_eviction_is_called_off_and_the_other_nodes_drift(world):
    world.deploy("guarded", 1)
    (node,) = world.alive()
    world.deploy("web", 2)
    others = set(world.nodes_of("web"))
    world.refuse(evicting("guarded"))
    world.drift()
    world.run(HOUR)
    assert not others & set(world.alive())
    assert world.events("DisruptionCalledOff")
    assert any("guarded-0" in message and POLICY in message for message in world.events())
    assert (world.fewest_serving["guarded"], node in world.alive()) == (1, True)
    assert len(world.launched()) <= 7


def test_a_move_whose_taint_is_refused_is_called_off_and_holds_no_pod_up(world):
    world.deploy("web", 1)
    (node,) = world.alive()
    world.refuse(tainting(node))
    world.drift()
    world.run(15)
    world.deploy("late", 1, "420m", wait=False)
    world.deploy("later", 1, "420m", wait=False)
    world.run(15 * MINUTE)
    assert any(POLICY in message for message in world.events("DisruptionCalledOff"))
    assert (world.serving("late"), world.serving("later"), world.removals) == (1, 1, [])
    assert world.is_open(node)


def test_a_move_that_is_always_called_off_is_tried_ever_more_rarely(world):
    world.deploy("web", 1)
    world.refuse(tainting(world.alive()[0]))
    world.drift()
    world.run(HOUR)
    assert 1 <= world.metric("moves") <= 10
    assert len(world.launched()) <= 2


def test_a_deleted_node_whose_taint_is_refused_says_so_and_kills_nothing(world):
    world.deploy("web", 1)
    (node,) = world.alive()
    allow = world.refuse(tainting(node))
    world.delete_node(node)
    world.run(15 * MINUTE)
    assert any(POLICY in message for message in world.warnings())
    allow()
    world.run_until(lambda: node not in world.alive(), 5 * MINUTE)
    assert world.killed() == []


def test_a_refused_registration_has_an_event_and_a_deadline(world):
    world.refuse(registering)
    world.deploy("web", 1, wait=False)
    world.run(3 * MINUTE)
    (node,) = world.alive()
    assert any(POLICY in message for message in world.events("RegistrationBlocked"))
    world.run_until(lambda: node not in world.alive(), 15 * MINUTE, longest_stride=15)


def test_a_node_that_refuses_every_patch_is_still_terminated_at_its_deadline(world):
    world.refuse(lambda method, path, body: method == "PATCH" and "/nodes/" in path)
    world.deploy("web", 1, wait=False)
    world.run_until(lambda: world.terminations, 20 * MINUTE, longest_stride=15)


@pytest.mark.parametrize("code", [403, 500])
def test_a_dead_node_is_terminated_while_a_webhook_on_pod_deletion_is_down(world, code):
    world.deploy("web", 3)
    node = world.alive()[0]
    world.refuse(removing_a_pod, code, "failed calling webhook")
    world.set_ready([node], False)
    world.run_until(lambda: node not in world.alive(), 30 * MINUTE)


def test_two_of_nine_nodes_that_stay_not_ready_are_reported_and_do_not_stop_drift(world):
    world.deploy("web", 9)
    broken, healthy = world.alive()[:2], set(world.alive()[2:])
    world.set_ready(broken, False)
    world.run(15 * MINUTE)
    assert world.events("RepairBlocked")
    world.drift()
    world.run_until(lambda: not healthy & set(world.alive()), HOUR)
    assert (world.fewest_serving["web"], world.killed()) == (6, [])


def test_a_drain_that_a_pdb_blocks_names_it_and_waits(world):
    world.deploy("web", 1, min_available=1)
    (node,) = world.alive()
    world.delete_node(node)
    world.run(HOUR)
    assert any("web" in message for message in world.events("DrainBlocked"))
    assert (world.fewest_serving["web"], node in world.alive()) == (1, True)
    assert len(world.launched()) <= 2


@pytest.mark.parametrize("code", [404, 409])
def test_an_eviction_that_admission_denies_as_missing_or_conflicting_is_reported(world, code):
    world.deploy("web", 1)
    world.refuse(lambda method, path, body: path.endswith("/eviction"), code)
    world.delete_node(world.alive()[0])
    world.run(3 * MINUTE)
    assert any("no-touching" in message for message in world.events("DrainBlocked"))


def test_a_refused_launch_mark_is_reported_on_the_pool(world):
    world.refuse(lambda method, path, body: "/nodeclaims/" in path and "Launching" in str(body))
    world.deploy("web", 1, wait=False)
    world.run(MINUTE)
    assert any("no-touching" in message for message in world.events("LaunchFailed", kind="NodePool"))


def test_one_orphan_that_cannot_be_adopted_does_not_keep_the_others(world):
    world.deploy("web", 3)
    nodes = world.alive()
    world.scale("web", 0)
    world.run(MINUTE)
    refused = f"orphan-{world.instance_id(nodes[0])}"
    world.refuse(lambda method, path, body: method == "POST" and body.get("metadata", {}).get("name") == refused)
    for node in nodes:
        world.delete_claim(node, strip_finalizer=True)
    world.run(10 * MINUTE)
    assert world.alive() == nodes[:1]
    assert any("no-touching" in message for message in world.events("DrainBlocked", kind="Node"))


def test_pods_leave_an_instance_that_has_lost_our_tag_and_never_registers(world):
    world.never_register()
    world.deploy("web", 1, wait=False)
    world.run_until(world.alive, MINUTE)
    world.run(5)
    world.untag(world.alive()[0])
    world.never_register(zones=())
    world.run_until(lambda: world.serving("web") == 1, 25 * MINUTE)
