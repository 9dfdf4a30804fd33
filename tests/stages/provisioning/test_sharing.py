"""Batches that are packed at once keep out of each other's way, and no pod fares worse for it."""

from msgspec.structs import replace

from benchmarks.workloads import deployment, node_class, pod, pool, requirement
from tests.stages.provisioning.test_commits import TYPE, race
from tests.stages.rig import CATALOG, M, Rig, S, Tampered, make_cluster
from tidepack.manifests.files.catalog import make_catalog
from tidepack.stages.metrics import Metric
from tidepack.stages.provisioning import pack as stage
from tidepack.stages.tasks import Task


def with_a_gap(rig):
    """Plans a small node that has room for one more pod of 900m."""
    rig.call(Task.PACK, *rig.close(pod("first", "1")))
    return rig


def test_a_batch_that_buys_nodes_anyway_leaves_a_gap_to_the_one_that_began_first(rig):
    assert race(with_a_gap(rig), pod("slow", "900m"), deployment("quick", 3, "900m")) == []
    nodes = rig.bound()
    assert len(nodes) == 5
    assert [name for name, node in nodes.items() if node == nodes["first"]] == ["first", "slow"]


def test_no_batch_buys_a_node_only_because_another_has_asked_for_the_gap(rig):
    assert race(with_a_gap(rig), pod("slow", "850m"), pod("quick", "50m")) == ["room"]
    assert (rig.launched(), len(rig.bound())) == ([S], 3)


def test_a_batch_does_not_keep_from_others_much_more_room_than_it_needs(rig):
    [batch], asked = with_a_gap(rig).close(pod("small", "100m")), []
    store = Tampered(rig.store, "commit", before=lambda: asked.append(rig.store.share("other", 1 << 30)))
    rig.call(Task.PACK, batch, store=store)
    assert asked == [set()]


def test_a_gap_that_was_filled_after_the_snapshot_is_left_alone(rig):
    [slow], [quick] = with_a_gap(rig).close(deployment("slow", 3, "900m")), rig.close(pod("quick", "900m"))
    rig.call(Task.PACK, slow, store=Tampered(rig.store, "share", before=lambda: stage.pack(rig.worker(), quick)))
    rig.run(2)
    assert (rig.counted(Metric.COMMITS, "room"), len(rig.bound())) == (0, 5)


def test_no_pod_is_refused_over_room_that_a_dead_worker_had_asked_for(start):
    rig = with_a_gap(start(pool(requirements=[requirement(TYPE, S)], limits={"cpu": 2})))
    with rig.store.lease("batch:dead", 600):
        rig.store.share("batch:dead", 0, [f"room:{name}" for name in rig.state.claims])
        rig.call(Task.PACK, *rig.close(deployment("web", 2, "900m")))
        assert rig.batches() == [("general", 2, "unshared")]
        rig.run(2)
    assert len(rig.bound()) == 2


def test_a_share_ends_with_its_lease(rig):
    position = rig.store.read("", 0).position
    with rig.store.lease("batch:1", 600):
        assert rig.store.share("batch:1", position, ["room:a"]) == set()
        assert rig.store.share("batch:2", position) == {"room:a"}
    assert rig.store.share("batch:2", position) == set()


def test_a_plan_gives_up_alternatives_to_keep_within_a_limit_that_another_has_used_meanwhile(shared_redis):
    shared_redis.flushall()
    prices = {S: 0.1, M: 0.11}  # near enough to be alternatives
    types = [replace(kind, on_demand_price=prices[kind.name]) for kind in CATALOG.types if kind.name in prices]
    rig = Rig(shared_redis, make_cluster(make_catalog(types), boot_seconds=0))
    rig.load(node_class(), pool(limits={"cpu": 6}))
    rig.call(Task.BATCH)
    rig.run()
    [slow], [quick] = rig.close(pod("slow", "1500m")), rig.close(pod("quick", "1500m"))
    rig.call(Task.PACK, slow, metrics=Tampered(rig.metrics, "observe", before=lambda: stage.pack(rig.worker(), quick)))
    assert sorted(claim.options for claim in rig.state.claims.values()) == [(S,), (S, M)]
    assert rig.counted(Metric.COMMITS, "limit") == 0
