"""Small inputs on which other autoscalers have gone wrong."""

import pytest

from benchmarks.workloads import ZONE, daemon_set, deployment, pod, pod_rule, requirement, spread
from tests.planning.support import (
    CAPACITY,
    EBS_ZONE,
    INSTANCE,
    POOL,
    A,
    B,
    C,
    L,
    M,
    S,
    bought,
    bound_claim,
    container,
    full_node,
    mounts,
    needs,
    node,
    planned,
    pool,
    refused,
    running,
    taint,
)
from tidepack.model.catalog import ANY, UnavailableOffering

SIDECAR, SETUP = container("proxy", "1", restartPolicy="Always"), container("setup", "3")


@pytest.mark.parametrize(("inits", "kind"), [([SIDECAR, SETUP], L), ([SETUP, SIDECAR], M)])
def test_an_init_container_runs_beside_the_sidecars_before_it(inits, kind):
    assert bought(planned(pod("web", "500m", initContainers=inits))) == [kind]


def test_overhead_counts_on_existing_and_new_nodes():
    report = planned(node("idle"), pod("web", "1800m", overhead={"cpu": "250m"}))
    assert (bought(report), report["existing"]) == ([M], [])


def test_a_daemon_sets_limit_stands_for_its_request():
    agent = daemon_set("agent")
    agent["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "1"}}
    assert bought(planned(agent, pod("web", "1500m"))) == [M]


def test_each_type_is_charged_only_the_daemon_sets_that_run_on_it():
    small = daemon_set("small", "200m", affinity=needs([requirement(INSTANCE + "cpu", "5", operator="Lt")]))
    large = daemon_set("large", "2", affinity=needs([requirement(INSTANCE + "cpu", "4", operator="Gt")]))
    assert bought(planned(small, large, pod("web", "1600m"))) == [S]


def test_not_in_lets_a_daemon_set_onto_nodes_without_the_label():
    agent = daemon_set("agent", "1", affinity=needs([requirement("compute", "fargate", operator="NotIn")]))
    assert bought(planned(agent, pod("web", "1500m"))) == [M]


def test_a_rollout_spreads_only_its_own_revision():
    new, old = {"pod-template-hash": "new"}, {"pod-template-hash": "old"}
    report = planned(
        *(node("a", A), full_node("b", B), full_node("c", C)),
        *(running(f"new-{on}", on, "web", labels=new) for on in "ab"),
        *(running(f"old-{number}", "c", "web", labels=old) for number in (1, 2)),
        pod("web", labels=new, topologySpreadConstraints=[spread({"app": "web"}, matchLabelKeys=list(new))]),
    )
    assert (bought(report, "zone"), report["existing"]) == ([C], [])


@pytest.mark.parametrize("with_node", [True, False])
def test_another_pools_domains_do_not_count_for_a_pod_that_cannot_use_them(with_node):
    rule = spread({"app": "web"}, "slot", nodeAffinityPolicy="Honor", nodeTaintsPolicy="Honor")
    spec = {"nodeSelector": {"team": "p"}, "tolerations": [{"key": "p", "operator": "Exists"}]}
    busy = full_node("busy", labels={"team": "p", "slot": "1"}, taints=[taint("p")])
    report = planned(
        pool("p", requirement("slot", "1"), labels={"team": "p"}, taints=[taint("p")]),
        pool("q", requirement("slot", *map(str, range(2, 11)))),
        *[busy, running("first", "busy", "web", **spec)] * with_node,
        pod("web", topologySpreadConstraints=[rule], **spec),
    )
    assert bought(report, "nodePool") == ["p"]


def test_zone_anti_affinity_buys_one_node_a_zone_and_no_more_later():
    apart = pod_rule("podAntiAffinity", {"app": "db"}, ZONE)
    first = planned(deployment("db", 5, affinity=apart))
    assert (bought(first), bought(first, "zone"), len(refused(first))) == ([S] * 3, [A, B, C], 2)
    there = [made for z in (A, B, C) for made in (node(z, z), running(f"in-{z}", z, "db", affinity=apart))]
    later = planned(*there, deployment("db", 2, affinity=apart))
    assert (later["nodes"], later["existing"], len(refused(later))) == ([], [], 2)


@pytest.mark.parametrize("key", [ZONE, EBS_ZONE])
def test_a_volumes_zone_holds_for_every_or_term(key):
    either = needs([requirement("x", "y")], [requirement(CAPACITY, "on-demand")])
    report = planned(
        node("roomy", A), *bound_claim("data", B, key=key), pod("db", affinity=either, volumes=mounts("data"))
    )
    assert (bought(report, "zone"), report["existing"]) == ([B], [])


def test_pods_without_capacity_do_not_starve_another_pool():
    report = planned(
        *(pool("dry", types=[L]), pool("wet", types=[S])),
        *(deployment("batch", 2000, nodeSelector={POOL: "dry"}), pod("web", nodeSelector={POOL: "wet"})),
        unavailable_offerings=[UnavailableOffering(L, ANY, ANY, until=1, cause="InsufficientInstanceCapacity")],
    )
    assert [(found["nodePool"], found["pods"]) for found in report["nodes"]] == [("wet", ["default/web"])]
    assert len(refused(report)) == 2000
    assert refused(report)["batch-0"].startswith(
        "Pool dry: every type that fits is unavailable for now (InsufficientInstanceCapacity)"
    )


def test_a_preempting_pod_gets_no_node_and_occupies_the_nominated_one():
    preempting = pod("urgent", "1500m") | {"status": {"nominatedNodeName": "old"}}
    assert planned(node("old"), preempting)["nodes"] == []
    report = planned(node("old"), preempting, pod("web", "1"))
    assert ([found["pods"] for found in report["nodes"]], report["existing"]) == ([["default/web"]], [])
