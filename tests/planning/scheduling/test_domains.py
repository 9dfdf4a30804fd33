"""A spread counts only the domains that can exist, and a preference's price is bounded."""

import pytest

from benchmarks import workloads
from benchmarks.workloads import HOST, ZONE, deployment, pod, requirement, spread
from tests.planning.support import (
    CAPACITY,
    TYPE,
    A,
    B,
    C,
    L,
    M,
    S,
    bought,
    dropped,
    full_node,
    node,
    planned,
    pod_wish,
    pods_by,
    pool,
    prefers,
    refused,
    running,
)
from tidepack.model.catalog import ANY, UnavailableOffering

WEB = {"app": "web"}
NO_CAPACITY_IN_C = [UnavailableOffering(ANY, C, ANY, until=1, cause="InsufficientInstanceCapacity")]


def web(replicas, *rules, cpu="100m", **spec):
    return deployment("web", replicas, cpu, topologySpreadConstraints=list(rules), **spec)


def added(report):
    return {found["name"]: len(found["pods"]) for found in report["existing"]}


def with_a_replica_each(*zones):
    for number, zone in enumerate(zones):
        yield node(f"old-{number}", zone, "3920m")
        yield running(f"first-{number}", f"old-{number}", "web")


@pytest.mark.parametrize("when", ["DoNotSchedule", "ScheduleAnyway"])
@pytest.mark.parametrize(
    ("objects", "unavailable"),
    [
        ([pool("near", requirement(ZONE, A, B)), pool("far", requirement(ZONE, C), limits={"cpu": 0})], []),
        ([], NO_CAPACITY_IN_C),
        ([pool("near", requirement(ZONE, A, B)), pool("far", requirement(ZONE, C), types=[S])], []),
    ],
    ids=["a limit of 0", "no capacity", "no type is large enough"],
)
def test_a_zone_that_has_no_node_and_can_get_none_is_no_domain(objects, unavailable, when):
    report = planned(*objects, web(6, spread(WEB, when=when), cpu="2"), unavailable_offerings=unavailable)
    assert (pods_by(report, ZONE), refused(report), dropped(report)) == ({A: 3, B: 3}, {}, {})


def test_a_zone_that_has_a_node_stays_a_domain_without_capacity():
    report = planned(full_node("c", C), web(6, spread(WEB)), unavailable_offerings=NO_CAPACITY_IN_C)
    assert (pods_by(report, ZONE), len(refused(report))) == ({A: 1, B: 1}, 4)


def test_a_limit_that_allows_two_nodes_leaves_two_domains():
    report = planned(pool(types=[S], limits={"nodes": 2}), web(6, spread(WEB)))
    assert ([len(found["pods"]) for found in report["nodes"]], refused(report)) == ([3, 3], {})


def test_hosts_share_the_pods_evenly_once_no_more_can_be_bought():
    report = planned(pool(types=[S], limits={"nodes": 2}), web(6, spread(WEB, HOST)))
    assert ([len(found["pods"]) for found in report["nodes"]], refused(report)) == ([3, 3], {})


@pytest.mark.parametrize("when", ["DoNotSchedule", "ScheduleAnyway"])
@pytest.mark.parametrize(("others", "kinds"), [([], []), ([pod("large", "5")], [L])], ids=["alone", "beside a launch"])
def test_no_node_is_bought_for_a_host_spread_that_the_open_nodes_can_take(when, others, kinds):
    report = planned(*with_a_replica_each(A, B, C), web(3, spread(WEB, HOST, when=when)), *others)
    assert (added(report), bought(report)) == ({"old-0": 1, "old-1": 1, "old-2": 1}, kinds)


def test_no_node_is_bought_in_a_zone_that_the_scheduler_does_not_count():
    report = planned(*with_a_replica_each(A, B), web(4, spread(WEB)))
    assert (added(report), bought(report)) == ({"old-0": 2, "old-1": 2}, [])


def test_a_full_host_without_a_replica_holds_the_minimum_down():
    report = planned(*with_a_replica_each(A, B), full_node("full"), web(2, spread(WEB, HOST)))
    assert (added(report), bought(report)) == ({}, [S, S])


@pytest.mark.parametrize("wish", [pod_wish("podAntiAffinity", WEB, HOST), prefers((1, requirement(ZONE, C)))])
def test_no_node_is_bought_for_a_preference_while_an_open_one_has_room(wish):
    report = planned(*with_a_replica_each(A), web(3, cpu="1500m", affinity=wish))
    assert (added(report), bought(report), len(dropped(report))) == ({"old-0": 2}, [S], 2)


def test_a_preferred_spread_over_instance_types_is_not_worth_its_price():
    rules = spread(WEB, TYPE, when="ScheduleAnyway"), spread(WEB, when="ScheduleAnyway")
    report = planned(workloads.pool(), web(100, *rules, cpu="1"))
    assert report["hourlyCost"] < 1.1 * planned(workloads.pool(), web(100, cpu="1"))["hourlyCost"]
    assert {text for texts in dropped(report).values() for text in texts} == {f"ScheduleAnyway spread on {TYPE}"}
    assert sorted(pods_by(report, ZONE).values()) == [33, 33, 34]


@pytest.mark.parametrize(("replicas", "nodes"), [(8, 8), (16, 8), (64, 8)])
@pytest.mark.parametrize(
    "wish",
    [
        {"affinity": pod_wish("podAntiAffinity", WEB, HOST)},
        {"topologySpreadConstraints": [spread(WEB, HOST, when="ScheduleAnyway")]},
    ],
    ids=["anti-affinity", "spread"],
)
def test_replicas_that_prefer_to_be_apart_get_as_many_nodes_as_that_is_worth(wish, replicas, nodes):
    report = planned(deployment("web", replicas, **wish))
    assert bought(report) == [S] * nodes
    eased = {text.partition(", ")[2] for texts in dropped(report).values() for text in texts}
    assert eased == ({f"eased to {replicas // nodes} pods on a node"} if replicas > nodes else set())


def test_a_preference_costs_nothing_where_other_pods_fill_the_nodes():
    others = deployment("other", 20, "1500m")
    report = planned(pool(types=[S]), others, web(20, spread(WEB, HOST, when="ScheduleAnyway")))
    assert (sorted(pods_by(report, TYPE, "web").items()), len(report["nodes"]), dropped(report)) == ([(S, 20)], 20, {})
    assert {len(found["pods"]) for found in report["nodes"]} == {2}


def test_a_preferred_node_is_worth_a_few_times_the_price():
    both = pool(capacity=("spot", "on-demand"))
    report = planned(both, web(100, cpu="1", affinity=prefers((1, requirement(CAPACITY, "on-demand")))))
    assert set(bought(report, "capacityType")) == {"on-demand"}
    huge = prefers((1, requirement(TYPE, "m5.24xlarge")))
    assert bought(planned(pool(types=[M, "m5.24xlarge"]), pod("web", affinity=huge))) == [M]
