"""An instance ends after a drain under PDBs, or once two fresh signs say that it is dead."""

import pytest

from tests.outages.stages.world import HOUR, MINUTE, pool

EVERY_TAINT = [{"operator": "Exists", "effect": "NoSchedule"}]


@pytest.mark.parametrize("also_by_id", [False, True])
def test_a_moment_of_not_ready_during_an_empty_listing_changes_nothing(world, also_by_id):
    world.deploy("web", 6)
    world.pause("disruption")
    world.run(6 * MINUTE)
    nodes = world.alive()
    world.set_ready(nodes, False)
    world.ec2_reports("missing", also_by_id=also_by_id)
    world.run(30)
    world.set_ready(nodes, True)
    world.ec2_reports(None)
    world.run(15 * MINUTE)
    assert (world.terminations, world.removals) == ([], [])
    assert all(map(world.is_open, nodes))


def test_five_pools_of_one_node_that_go_not_ready_together_are_not_repaired(start):
    world = start(*map(pool, "abcde"))
    for name in "abcde":
        world.deploy(name, 1, nodeSelector={"karpenter.sh/nodepool": name}, wait=False)
    world.run_until(lambda: all(map(world.serving, "abcde")), 2 * MINUTE)
    world.set_ready(world.alive(), False)
    world.run(30 * MINUTE)
    assert (world.terminations, world.removals) == ([], [])
    assert world.events("RepairBlocked")


def test_one_node_that_stays_not_ready_is_replaced_after_ten_minutes(world):
    world.deploy("web", 5, min_available=5)
    node, since = world.alive()[0], world.now
    world.set_ready([node], False)
    world.run_until(lambda: node not in world.alive() and world.serving("web") == 5, 30 * MINUTE)
    assert min(step.time for step in world.removals + world.terminations) >= since + 10 * MINUTE


def test_a_node_that_recovers_during_its_repair_is_drained_under_its_pdb(world):
    world.deploy("web", 5, min_available=5)
    node = world.alive()[0]
    world.set_ready([node], False)
    world.run_until(lambda: "deletionTimestamp" in world.claim(node)["metadata"], 15 * MINUTE)
    world.set_ready([node], True)
    world.run(30 * MINUTE)
    assert (world.killed(), [removal for removal in world.removals if removal.how == "deleted"]) == ([], [])
    assert world.serving("web") == 5


def test_a_stopped_instance_is_terminated_and_replaced_whatever_its_pdb(world):
    world.deploy("web", 2, min_available=2)
    node = world.alive()[0]
    world.stop_instance(node)
    world.run_until(lambda: node not in world.alive() and world.serving("web") == 2, 5 * MINUTE)
    assert world.node(node) is None


def test_a_deleted_node_whose_claim_was_lost_is_drained(world):
    world.deploy("web", 3, "500m", min_available=2)
    (node,) = world.alive()
    world.run(3 * MINUTE)
    world.delete_claim(node, strip_finalizer=True)
    world.delete_node(node)
    world.run_until(lambda: node not in world.alive() and world.serving("web") == 3, 15 * MINUTE)
    assert [removal.how for removal in world.removals] == ["evicted"] * 3
    assert (world.fewest_serving["web"], world.killed()) == (2, [])


def test_the_nodes_of_a_pool_that_is_deleted_with_cascade_orphan_stay(world):
    world.deploy("web", 4)
    world.delete_pool(orphan=True)
    world.run(30 * MINUTE)
    assert (world.terminations, world.removals) == ([], [])
    assert all(map(world.is_open, world.alive()))


def test_the_nodes_of_a_pool_that_is_deleted_are_all_drained(world):
    world.deploy("web", 6)
    world.delete_pool()
    world.run_until(lambda: not world.alive(), 2 * MINUTE)
    assert (len(world.removals), world.killed()) == (6, [])


def test_an_instance_that_lost_our_tag_is_not_forgotten_when_its_claim_is_deleted(world):
    world.deploy("web", 1)
    (node,) = world.alive()
    world.run(6 * MINUTE)
    world.untag(node)
    world.delete_claim(node)
    world.run(15 * MINUTE)
    assert node not in world.alive() or any(world.instance_id(node) in text for text in world.warnings())


@pytest.mark.parametrize("cause", ["drift", "deletion"])
def test_others_see_a_node_leave_some_seconds_before_its_first_eviction(world, cause):
    world.deploy("web", 1)
    (name,) = world.alive()
    world.drift() if cause == "drift" else world.delete_node(name)
    world.run_until(lambda: world.removals, 5 * MINUTE)
    node = world.node_at_first_removal[name]
    # With karpenter.sh/disrupted, a Karpenter beside us would take the node for one of its own that is leaving.
    assert {taint["key"] for taint in node["spec"]["taints"]} == {
        "tidepack.dev/disrupted",
        "ToBeDeletedByClusterAutoscaler",
    }
    assert node["spec"]["unschedulable"]
    assert "node.kubernetes.io/exclude-from-external-load-balancers" in node["metadata"]["labels"]
    assert world.removals[0].time >= world.tainted_at[name, "ToBeDeletedByClusterAutoscaler"] + 5


def test_a_move_that_is_called_off_leaves_no_mark_on_its_node(world):
    world.deploy("web", 3, "500m")
    (node,) = world.alive()
    world.drift()
    world.run_until(lambda: world.removals, 5 * MINUTE)
    world.pause("disruption")
    world.run(2 * MINUTE)
    assert node in world.alive()
    assert world.is_open(node)


@pytest.mark.parametrize("cause", ["drift", "deletion"])
def test_pods_that_tolerate_every_taint_move_under_their_pdb(world, cause):
    world.deploy("web", 3, "500m", min_available=2, tolerations=EVERY_TAINT)
    (node,) = world.alive()
    world.deploy("other", 1)  # a second node, which has room for none of them
    world.drift() if cause == "drift" else world.delete_node(node)
    world.run(HOUR)
    assert (world.fewest_serving["web"], world.killed()) == (2, [])
    assert node not in world.alive()


@pytest.mark.parametrize("cause", ["drift", "deletion"])
def test_pods_that_land_on_the_leaving_node_again_are_not_evicted_without_end(world, cause):
    world.deploy("web", 3, "300m", min_available=2, tolerations=EVERY_TAINT)
    (node,) = world.alive()
    world.schedule_on_oldest_node()
    world.drift() if cause == "drift" else world.delete_node(node)
    world.run(HOUR)
    assert world.fewest_serving["web"] == 2
    assert len(world.removals) <= 30
    assert len(world.launched()) <= 4
    assert node not in world.alive() or world.events("DrainBlocked") or world.events("DisruptionCalledOff")
    assert world.killed() == []


@pytest.mark.parametrize("cluster_uid", ["the-other-cluster", ""])
def test_an_instance_that_nothing_here_names_is_left_alone_unless_it_has_our_identity(world, cluster_uid):
    world.never_register()
    world.deploy("web", 1, wait=False)
    world.run_until(world.alive, MINUTE)
    (node,) = world.alive()
    world.scale("web", 0)
    world.retag(node, cluster_uid=cluster_uid)
    world.delete_claim(node, strip_finalizer=True)
    world.run(30 * MINUTE)
    assert world.alive() == [node]
    assert any(world.instance_id(node) in message for message in world.events("ForeignInstance"))


def test_an_instance_of_ours_with_no_claim_and_no_node_is_terminated(world):
    world.never_register()
    world.deploy("web", 1, wait=False)
    world.run_until(world.alive, MINUTE)
    world.scale("web", 0)
    world.delete_claim(world.alive()[0], strip_finalizer=True)
    world.run_until(lambda: not world.alive(), 20 * MINUTE)


def test_a_drain_that_waits_for_a_pdb_is_not_cut_short_when_every_kubelet_falls_silent(world):
    world.deploy("web", 5, min_available=5)
    nodes = world.alive()
    world.delete_node(nodes[0])
    world.run(2 * MINUTE)
    world.set_ready(nodes, False)
    world.run(20 * MINUTE)
    assert nodes[0] in world.alive()
