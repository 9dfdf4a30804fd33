"""Tenants that share no node, and namespaces that use the same labels. Neither may cost work for each pair."""

import random

import pytest

from benchmarks import shared_clusters
from benchmarks.workloads import HOST, REQUIRED, ZONE, deployment, requirement, spread
from tests.planning.support import SAMPLE, A, home, node, planned, running, state_of
from tidepack.model.pods import PodSelector
from tidepack.model.policy import Policy
from tidepack.planning.capacity import purchasing
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.planning.scheduling import colocation
from tidepack.reports.audit import audit

_OTHERS = {"matchExpressions": [requirement("tenant", operator="Exists")]}
APART = {
    "podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, "labelSelector": _OTHERS, "mismatchLabelKeys": ["tenant"]}]}
}


def member(tenant, *, apart=True, key=HOST):
    affinity = {"podAntiAffinity": {REQUIRED: [APART["podAntiAffinity"][REQUIRED][0] | {"topologyKey": key}]}}
    return ({"labels": {"tenant": tenant}} if tenant else {}) | ({"affinity": affinity} if apart else {})


def clash(one, other):
    """Each is a tenant and whether it has the term. Without the label, the term selects every tenant."""
    return any(apart and theirs and theirs != own for (own, apart), (theirs, _) in ((one, other), (other, one)))


@pytest.fixture
def selections(monkeypatch):
    calls, selects = [], PodSelector.selects
    monkeypatch.setattr(PodSelector, "selects", lambda *arguments: calls.append(1) or selects(*arguments))
    return calls


def test_no_node_has_two_pods_that_repel_each_other_and_all_others_may_share():
    kinds = [(tenant, apart) for tenant in ("a", "b", "") for apart in (True, False)]
    for old in kinds:
        for new in kinds:
            web = deployment("new", 1, **member(new[0], apart=new[1]))
            resident = running("old", "one", "old", **member(old[0], apart=old[1]))
            assert bool(planned(node("one"), resident, web)["nodes"]) == clash(old, new), (old, new)
            both = planned(deployment("old", 1, **member(old[0], apart=old[1])), web)
            assert len(both["nodes"]) == 1 + clash(old, new), (old, new)


def test_no_zone_has_two_pods_that_repel_each_other_and_all_others_may_share():
    kinds = [(tenant, apart) for tenant in ("a", "b", "") for apart in (True, False)]
    for old in kinds:
        for new in kinds:
            first = member(old[0], apart=old[1], key=ZONE)
            web = deployment("new", 1, nodeSelector={ZONE: A}, **member(new[0], apart=new[1], key=ZONE))
            for others in (
                [node("one", zone=A), running("old", "one", "old", **first)],
                [deployment("old", 1, nodeSelector={ZONE: A}, **first)],
            ):
                assert len(planned(*others, web)["unschedulable"]) == clash(old, new), (old, new)


def test_tenants_that_find_no_zone_are_told_why_and_cost_no_work_for_each_pair(selections):
    each = []
    for tenants in (10, 40):
        selections.clear()
        report = planned(*shared_clusters.tenants(tenants, ZONE))
        each.append(len(selections) / tenants)
        assert len(report["nodes"]) >= 3 and "as each has another tenant's pod" in str(report["unschedulable"])
    assert each[1] <= 1.5 * each[0]  # a rule for each pair would make it four times


def test_a_per_node_rule_reaches_the_packer_only_where_it_could_be_broken(monkeypatch):
    rules, pack = [], purchasing.pack
    monkeypatch.setattr(purchasing, "pack", lambda found, **k: rules.append(found.rules.group.size) or pack(found, **k))
    monkeypatch.setattr(colocation, "_FEW_RULES", 0)
    by_host = spread({"app": "web"}) | {"topologyKey": HOST}
    for replicas in (3, 4):
        report = planned(deployment("web", replicas, topologySpreadConstraints=[spread({"app": "web"}), by_host]))
        assert len(report["nodes"]) == replicas and bool(rules[-1]) == (replicas == 4)


@pytest.mark.parametrize("seed", range(4))
def test_many_tenants_stay_apart_on_new_and_existing_nodes(seed):
    rng = random.Random(seed)
    kinds = {f"app{n}": (rng.choice([*"abcdefghijklmnopqrst", ""]), rng.random() < 0.9) for n in range(30)}
    apps = [deployment(name, 1 + seed % 2, "300m", **member(own, apart=apart)) for name, (own, apart) in kinds.items()]
    report = planned(node("one"), node("two"), *apps)
    assert not report["unschedulable"]
    for found in report["nodes"] + report["existing"]:
        present = [kinds[key.partition("/")[2].partition("-")[0]] for key in found["pods"]]
        assert not any(clash(one, other) for one in present for other in present)


def test_a_pod_of_no_tenant_fills_a_tenants_node():
    report = planned(*(deployment(f"t{n}", 1, **member(f"t{n}")) for n in range(12)), deployment("free", 1))
    assert len(report["nodes"]) == 12 and len(home(report, "free-0")["pods"]) == 2


def test_the_work_for_each_tenant_does_not_grow_with_the_tenants(monkeypatch, selections):
    rules, pack = [], purchasing.pack
    monkeypatch.setattr(purchasing, "pack", lambda found, **k: rules.append(found.rules.group.size) or pack(found, **k))
    each = []
    for tenants in (15, 60):
        selections.clear()
        assert not planned(*shared_clusters.tenants(tenants))["unschedulable"]
        each.append(len(selections) / tenants)
        assert sum(rules) <= tenants
    assert each[1] <= 1.1 * each[0]


def test_the_work_for_each_namespace_does_not_grow_with_the_namespaces(selections):
    each = []
    for teams in (10, 40):
        state = state_of(shared_clusters.namespaces(teams, nodes=teams), SAMPLE, ())
        selections.clear()
        assert audit(state, Planner(Policy()), 0, Thresholds(0.05, 0.01), lambda: True).moves
        each.append(len(selections) / teams)
    assert each[1] <= 1.5 * each[0]  # a rule that read every namespace would make it four times
