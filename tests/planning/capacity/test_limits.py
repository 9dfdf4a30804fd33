"""Pool and cluster-wide limits, weights and priorities."""

import pytest

from benchmarks.workloads import HOST, ZONE, deployment, pod, pod_rule, requirement
from tests.planning.support import (
    GPU,
    POOL,
    TYPE,
    L,
    M,
    S,
    bought,
    full_node,
    home,
    node,
    planned,
    pods_by,
    pool,
    prefers,
    refused,
    taint,
)


def big(name, replicas, **spec):
    """Each replica fills an M."""
    return deployment(name, replicas, "3", **spec)


def member(name, of):
    return full_node(name, labels={POOL: of, TYPE: M}, capacity={"cpu": "4"})


@pytest.mark.parametrize(
    ("limits", "nodes"),
    [
        ({"cpu": 10}, 2),
        ({"cpu": 12}, 3),
        ({"cpu": 0}, 0),
        ({"memory": "30Gi"}, 2),
        ({"nodes": 4}, 4),
        ({"hourlyCost": 0.6}, 3),
    ],
)
@pytest.mark.parametrize("cluster_wide", [False, True])
def test_a_limit_caps_the_nodes(limits, nodes, cluster_wide):
    capped = pool(types=[M], limits={} if cluster_wide else limits)
    report = planned(capped, big("web", 5), limits=limits if cluster_wide else {})
    assert (bought(report), len(refused(report))) == ([M] * nodes, 5 - nodes)


def test_a_gpu_limit_leaves_other_pods_alone():
    pools = pool(), pool("gpu", types=["g4dn.xlarge"], taints=[taint(GPU)])
    train = deployment("train", 3, more={GPU: "1"}, tolerations=[{"operator": "Exists"}], priority=10)
    report = planned(*pools, train, pod("web"), limits={GPU: 2})
    assert (bought(report), list(refused(report))) == (["g4dn.xlarge", "g4dn.xlarge", S], ["train-2"])


def test_existing_nodes_count_against_their_own_pool_and_the_cluster():
    objects = pool("one", types=[M], limits={"cpu": 12}), pool("two", types=[M], taints=[taint("two")]), big("web", 5)
    nodes = member("a", "one"), member("b", "two"), full_node("foreign", capacity={"cpu": "64"})
    assert len(planned(*objects, *nodes)["nodes"]) == 2
    assert len(planned(*objects, *nodes, limits={"cpu": 12})["nodes"]) == 1


def test_higher_priority_goes_first():
    report = planned(
        pool(types=[M], limits={"cpu": 12}), big("low", 2), big("high", 2, priority=100), big("lowest", 1, priority=-1)
    )
    assert list(refused(report)) == ["low-1", "lowest-0"]


@pytest.mark.parametrize("wish", [requirement("absent", "x"), requirement(POOL, "small")])
def test_higher_priority_goes_first_even_if_it_must_relax(wish):
    pools = pool("small", types=[M], limits={"cpu": 4}), pool("other", types=[M])
    report = planned(
        *pools, big("low", 2), big("high", 2, priority=100, affinity=prefers((1, wish))), limits={"cpu": 8}
    )
    assert list(refused(report)) == ["low-0", "low-1"]


def test_the_cheaper_of_two_equal_pools_is_filled_to_its_limit():
    pools = pool("cheap", types=["m6a.xlarge"], limits={"cpu": 8}), pool("dear", types=[M])
    assert pods_by(planned(*pools, big("web", 5)), POOL) == {"cheap": 2, "dear": 3}


def test_a_limit_is_kept_for_the_pods_that_have_no_other_pool():
    pools = pool("cheap", types=["m6a.xlarge"], limits={"cpu": 8}), pool("dear", types=[M])
    report = planned(*pools, big("web", 3, priority=1), big("bound", 2, nodeSelector={POOL: "cheap"}))
    assert (pods_by(report, POOL, "web"), refused(report)) == ({"dear": 3}, {})


def test_a_pod_too_large_for_what_is_left_does_not_hold_smaller_ones_up():
    report = planned(pool(limits={"cpu": 10}), deployment("high", 2, "7", priority=100), pod("low", "1500m"))
    assert (bought(report), list(refused(report))) == ([L, S], ["high-1"])


def test_a_follower_that_passes_the_limit_does_not_hold_its_leader_up():
    follower = big("follower", 1, priority=100, affinity=pod_rule("podAffinity", {"app": "leader"}, ZONE))
    report = planned(pool(types=[M], limits={"cpu": 4}), follower, big("leader", 1))
    assert (bought(report), list(refused(report))) == ([M], ["follower-0"])


def test_under_a_limit_more_pods_beat_a_lower_price():
    assert bought(planned(pool(limits={"nodes": 1}), deployment("web", 3, "1900m"))) == [L]


def test_the_heaviest_pool_wins_even_if_dearer():
    assert bought(planned(pool("light", types=[S]), pool("heavy", types=[L], weight=10), pod("web"))) == [L]


def test_what_a_limit_keeps_out_goes_to_the_next_lighter_pool():
    pools = [
        pool(n, types=[M], weight=w, limits={"cpu": cpu}) for n, w, cpu in (("x", 50, 4), ("y", 20, 8), ("z", 0, 99))
    ]
    report = planned(*pools, big("web", 5), big("high", 1, priority=100))
    assert (pods_by(report, POOL), home(report, "high-0")["nodePool"]) == ({"x": 1, "y": 2, "z": 3}, "x")


def test_a_pod_below_the_least_priority_gets_room_but_no_node():
    report = planned(node("old"), deployment("filler", 2, "1", priority=-11))
    assert (report["nodes"], report["existing"]) == ([], [{"name": "old", "pods": ["default/filler-0"]}])
    assert refused(report) == {"filler-1": "Its priority of -11 is below minPriority (-10), so it gets no new node."}
    assert bought(planned(pod("filler", priority=-11), min_priority=-11)) == [S]


@pytest.mark.parametrize(("cpu", "alternatives"), [(4, [[], []]), (6, [[], [M]]), (16, [[M, L], [M, L]])])
def test_the_limit_holds_even_if_every_node_comes_as_its_largest_alternative(cpu, alternatives):
    report = planned(
        pool(limits={"cpu": cpu}), deployment("web", 2, affinity=pod_rule("podAntiAffinity", {"app": "web"}, HOST))
    )
    assert [found["alternatives"] for found in report["nodes"]] == alternatives
