"""Spread, affinity and anti-affinity."""

import pytest

from benchmarks.workloads import HOST, REQUIRED, ZONE, daemon_set, deployment, pod, pod_rule, requirement, spread
from tests.planning.support import (
    POOL,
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
    manifest,
    node,
    planned,
    pod_term,
    pod_wish,
    pods_by,
    pool,
    prefers,
    refused,
    running,
    taint,
)

WEB, DB = {"app": "web"}, {"app": "db"}


def web(replicas, *rules, **spec):
    return deployment("web", replicas, topologySpreadConstraints=list(rules), **spec)


def test_a_spread_reaches_zones_without_nodes():
    assert pods_by(planned(web(6, spread(WEB))), ZONE) == {A: 2, B: 2, C: 2}


@pytest.mark.parametrize(("skew", "placed"), [(1, 3), (2, 6)])
def test_a_full_node_in_a_zone_that_no_pool_reaches_holds_the_minimum_down(skew, placed):
    report = planned(full_node("far", "us-east-1d"), web(9, spread(WEB, skew=skew)))
    assert (pods_by(report, ZONE), len(refused(report))) == (dict.fromkeys((A, B, C), skew), 9 - placed)


@pytest.mark.parametrize(("least", "each"), [(3, 2), (4, 1)])
def test_min_domains(least, each):
    assert pods_by(planned(web(6, spread(WEB, minDomains=least))), ZONE) == dict.fromkeys((A, B, C), each)


@pytest.mark.parametrize(("policy", "placed"), [("Honor", 3), ("Ignore", 1)])
def test_node_affinity_policy(policy, placed):
    report = planned(full_node("b", B), web(3, spread(WEB, nodeAffinityPolicy=policy), nodeSelector={ZONE: A}))
    assert pods_by(report, ZONE) == {A: placed}


@pytest.mark.parametrize(("policy", "each"), [("Honor", 2), ("Ignore", 1)])
def test_node_taints_policy(policy, each):
    report = planned(node("far", "us-east-1d", taints=[taint("team")]), web(6, spread(WEB, nodeTaintsPolicy=policy)))
    assert pods_by(report, ZONE) == dict.fromkeys((A, B, C), each)


def test_a_spread_counts_neither_terminating_pods_nor_other_namespaces():
    leaving = running("leaving", "a", "web")
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    nodes = full_node("a", A), full_node("b", B), full_node("c", C)
    pods = leaving, running("foreign", "a", "web", namespace="other"), *(running(f"on-{n}", n, "web") for n in "bc")
    assert pods_by(planned(*nodes, *pods, web(1, spread(WEB))), ZONE) == {A: 1}


def test_a_pod_outside_its_own_selector_does_not_add_to_the_skew():
    report = planned(full_node("a", A), running("db", "a", "db"), web(3, spread(DB), nodeSelector={ZONE: A}))
    assert pods_by(report, ZONE) == {A: 3}


def test_a_node_without_the_key_takes_no_spread_pod():
    report = planned(node("bare", None), web(1, spread(WEB)))
    assert (bought(report), report["existing"]) == ([S], [])


def test_the_minimum_over_new_hosts_is_zero():
    report = planned(node("old", cpu="300m"), web(7, spread(WEB, HOST, 2)))
    assert [len(found["pods"]) for found in report["existing"] + report["nodes"]] == [3, 2, 2]


def test_a_spread_over_zones_and_a_custom_label_at_once():
    report = planned(pool("racks", requirement("rack", "1", "2")), web(6, spread(WEB), spread(WEB, "rack")))
    assert (pods_by(report, ZONE), pods_by(report, "rack")) == ({A: 2, B: 2, C: 2}, {"1": 3, "2": 3})


def test_planned_pods_of_another_deployment_count():
    team = {"team": "shop"}
    pinned = deployment("cart", 2, "200m", labels=team, nodeSelector={ZONE: A})
    assert pods_by(planned(pinned, web(4, spread(team), labels=team)), ZONE, "web") == {B: 2, C: 2}


@pytest.mark.parametrize("wish", [{}, prefers((1, requirement("absent", "x")))], ids=["at once", "after relaxing"])
def test_a_node_bought_for_other_pods_opens_a_domain(wish):
    pools = pool("near", requirement(ZONE, A)), pool("far", requirement(ZONE, B), taints=[taint("far")])
    other = pod("other", nodeSelector={POOL: "far"}, tolerations=[{"operator": "Exists"}], affinity=wish)
    assert pods_by(planned(*pools, web(3, spread(WEB))), ZONE, "web") == {A: 3}
    assert pods_by(planned(*pools, other, web(3, spread(WEB))), ZONE, "web") == {A: 1}


def test_host_anti_affinity_gives_each_replica_a_node():
    assert bought(planned(deployment("web", 4, affinity=pod_rule("podAntiAffinity", WEB, HOST)))) == [S] * 4


@pytest.mark.parametrize("terminating", [False, True])
def test_a_running_pods_anti_affinity_repels_the_newcomer(terminating):
    guard = running("guard", "a", "guard", affinity=pod_rule("podAntiAffinity", WEB, ZONE))
    guard["metadata"] |= {"deletionTimestamp": "2030-01-01T00:00:00Z"} if terminating else {}
    report = planned(pool("two", requirement(ZONE, A, C)), node("a", A), guard, pod("web"))
    assert (bought(report, "zone"), report["existing"]) == ([C], [])


def test_a_planned_pods_anti_affinity_repels_too():
    report = planned(pod("guard", affinity=pod_rule("podAntiAffinity", WEB, HOST)), pod("web"))
    assert sorted(found["pods"] for found in report["nodes"]) == [["default/guard"], ["default/web"]]


@pytest.mark.parametrize(
    ("fields", "zones"),
    [
        ({}, []),
        ({"namespaces": ["data"]}, [B]),
        ({"namespaceSelector": {}}, [B]),
        ({"namespaceSelector": {"matchLabels": {"tier": "back"}}}, [B]),
        ({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "data"}}}, [B]),
        ({"namespaceSelector": {"matchLabels": {"tier": "front"}}}, []),
        ({"namespaces": ["data"], "matchLabelKeys": ["tenant"]}, []),
        ({"namespaces": ["data"], "mismatchLabelKeys": ["tenant"]}, [B]),
    ],
)
def test_which_pods_a_term_selects(fields, zones):
    report = planned(
        *(manifest("Namespace", "data", labels={"tier": "back"}), full_node("b", B)),
        running("db", "b", "db", namespace="data", labels={"tenant": "one"}),
        pod("web", labels={"tenant": "two"}, affinity={"podAffinity": {REQUIRED: [pod_term(DB, ZONE, **fields)]}}),
    )
    assert bought(report, "zone") == zones


def test_the_first_pod_of_a_group_may_go_anywhere_and_the_rest_follow():
    report = planned(deployment("web", 6, "3", affinity=pod_rule("podAffinity", WEB, ZONE)))
    assert list(pods_by(report, ZONE).values()) == [6]


def test_pods_that_must_share_a_host_get_one_that_holds_them_all():
    report = planned(node("old"), pod("db", "3"), deployment("web", 3, "1", affinity=pod_rule("podAffinity", DB, HOST)))
    assert [(found["instanceType"], len(found["pods"])) for found in report["nodes"]] == [(L, 4)]


def test_one_pod_must_match_all_required_affinity_terms():
    both = {"podAffinity": {REQUIRED: [pod_term(DB, ZONE), pod_term({"app": "cache"}, ZONE)]}}
    report = planned(node("a"), running("db", "a", "db"), running("cache", "a", "cache"), pod("web", affinity=both))
    assert list(refused(report)) == ["web"]


def test_a_preferred_term_is_met_by_a_pod_of_its_own():
    affinity = {
        "podAffinity": pod_rule("podAffinity", DB, ZONE)["podAffinity"]
        | pod_wish("podAffinity", {"app": "cache"}, ZONE)["podAffinity"]
    }
    report = planned(
        *(full_node("a", A), full_node("c", C), running("db-a", "a", "db"), running("db-c", "c", "db")),
        *(running("cache", "c", "cache"), pod("web", affinity=affinity)),
    )
    assert (bought(report, "zone"), dropped(report)) == ([C], {})


def test_a_preferred_term_does_not_make_a_pod_the_first_of_its_group():
    team = {"team": "shop"}
    affinity = {
        "podAffinity": pod_rule("podAffinity", team, ZONE)["podAffinity"]
        | pod_wish("podAffinity", WEB, ZONE)["podAffinity"]
    }
    report = planned(
        full_node("c", C), running("db", "c", "db", labels=team), pod("web", labels=team, affinity=affinity)
    )
    assert bought(report, "zone") == [C]


def test_another_pods_preference_never_refuses_a_pod():
    shy = pod("shy", priority=10, nodeSelector={ZONE: A}, affinity=pod_wish("podAntiAffinity", WEB, ZONE))
    assert pods_by(planned(shy, pod("web", nodeSelector={ZONE: A})), ZONE) == {A: 2}


def test_a_daemon_sets_pod_is_company_on_a_new_node():
    beside = {"podAffinity": {REQUIRED: [pod_term({"app": "agent"}, HOST, namespaces=["kube-system"])]}}
    report = planned(daemon_set("agent", nodeSelector={TYPE: M}), pod("web", affinity=beside))
    assert (bought(report), report["nodes"][0]["alternatives"]) == ([M], [])


def test_a_daemon_sets_pod_is_the_first_of_its_group():
    team = {"team": "shop"}
    beside = {"podAffinity": {REQUIRED: [pod_term(team, HOST, namespaceSelector={})]}}
    agent = daemon_set("agent", labels=team, nodeSelector={TYPE: M})
    report = planned(
        agent,
        pod("other", "3", nodeSelector={ZONE: A}),
        pod("web", labels=team, nodeSelector={ZONE: B}, affinity=beside),
    )
    assert bought(report) == [M, M]


@pytest.mark.parametrize(("share", "sizes"), [(1, [8]), (0.5, [4, 4]), (0.01, [1] * 8)])
def test_max_owner_share_per_node(share, sizes):
    report = planned(deployment("web", 8), max_owner_share_per_node=share)
    assert [len(found["pods"]) for found in report["nodes"]] == sizes


def test_an_owners_running_replicas_count_toward_its_share():
    own = [running(f"old-{number}", "old", "web") for number in range(2)]
    for made in own:
        made["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "web", "controller": True}]
    report = planned(node("old"), *own, deployment("web", 6) | {"kind": "StatefulSet"}, max_owner_share_per_node=0.5)
    assert [len(found["pods"]) for found in report["existing"] + report["nodes"]] == [1, 3]
