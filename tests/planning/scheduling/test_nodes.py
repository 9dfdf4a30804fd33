"""Rules between a pod and its node: selectors, taints, DaemonSets and host ports."""

import pytest

from benchmarks.workloads import REQUIRED, ZONE, daemon_set, deployment, pod, pod_rule, requirement
from tests.planning.support import (
    ARCH,
    CAPACITY,
    EBS_ZONE,
    GPU,
    INSTANCE,
    POOL,
    TYPE,
    A,
    B,
    C,
    L,
    M,
    S,
    bought,
    needs,
    node,
    planned,
    pods_by,
    pool,
    refused,
    running,
    taint,
    with_port,
)


@pytest.mark.parametrize(
    ("terms", "kinds"),
    [
        ([[requirement(TYPE, M, L)]], [M]),
        ([[requirement(TYPE, S, operator="NotIn")]], [M]),
        ([[requirement(INSTANCE + "cpu", "4", operator="Gt")]], [L]),
        ([[requirement(INSTANCE + "cpu", "2", operator="Gt"), requirement(INSTANCE + "cpu", "8", operator="Lt")]], [M]),
        ([[requirement(INSTANCE + "cpu", "2", operator="Lt")]], []),
        ([[requirement(INSTANCE + "family", operator="Exists")]], [S]),
        ([[requirement(INSTANCE + "family", "1", operator="Gt")]], []),
        ([[requirement("absent", "x", operator="NotIn")]], [S]),
        ([[requirement("absent", operator="DoesNotExist")]], [S]),
        ([[requirement("absent", operator="Exists")]], []),
        ([[requirement("absent", "1", operator="Lt")]], []),
        ([[requirement(TYPE, L)], [requirement(TYPE, M)]], [M]),
        ([[], [requirement(TYPE, L)]], [L]),
        ([[]], []),
    ],
)
def test_operators_and_or_terms(terms, kinds):
    assert bought(planned(pod("web", affinity=needs(*terms)))) == kinds


def test_the_node_selector_and_the_affinity_must_both_hold():
    either = needs([requirement(TYPE, S), requirement(ZONE, A)], [requirement(TYPE, M)])
    report = planned(pod("web", nodeSelector={ZONE: B}, affinity=either))
    assert (bought(report), bought(report, "zone")) == ([M], [B])


@pytest.mark.parametrize(("operator", "existing", "new"), [("In", ["old"], []), ("NotIn", [], [S])])
def test_match_fields_name_a_node(operator, existing, new):
    term = {"matchFields": [requirement("metadata.name", "old", operator=operator)]}
    report = planned(node("old"), pod("web", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}))
    assert ([found["name"] for found in report["existing"]], bought(report)) == (existing, new)


def test_aliases_stand_for_the_stable_labels():
    selector = {
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/instance-type": M,
        "failure-domain.beta.kubernetes.io/region": "us-east-1",
        "failure-domain.beta.kubernetes.io/zone": C,
        EBS_ZONE: C,
    }
    report = planned(pod("web", nodeSelector=selector))
    assert (bought(report), bought(report, "zone")) == ([M], [C])


def test_the_well_known_labels_of_a_gpu_node():
    report = planned(pool("gpu", requirement(ZONE, B), types=["g4dn.xlarge"]), pod("train", more={GPU: "1"}))
    own = {
        "family": "g4dn",
        "size": "xlarge",
        "category": "g",
        "generation": "4",
        "cpu": "4",
        "memory": "16384",
        "gpu-name": "t4",
        "gpu-manufacturer": "nvidia",
        "gpu-count": "1",
        "gpu-memory": "16384",
        "cpu-manufacturer": "intel",
        "hypervisor": "nitro",
        "local-nvme": "125",
        "cpu-sustained-clock-speed-mhz": "2500",
        "ebs-bandwidth": "3500",
        "network-bandwidth": "5000",
        "encryption-in-transit-supported": "true",
        "capability-flex": "false",
        "tenancy": "default",
    }
    assert report["nodes"][0]["labels"] == {INSTANCE + suffix: value for suffix, value in own.items()} | {
        ARCH: "amd64",
        "kubernetes.io/os": "linux",
        TYPE: "g4dn.xlarge",
        POOL: "gpu",
        CAPACITY: "on-demand",
        ZONE: B,
        "topology.kubernetes.io/region": "us-east-1",
        "karpenter.k8s.aws/ec2nodeclass": "default",
    }


@pytest.mark.parametrize(
    ("offered", "asked", "value"),
    [
        (requirement("slot", "x", "y"), None, "x"),
        (requirement("slot", "x", "y"), requirement("slot", "y", "z"), "y"),
        (requirement("slot", "x", "y"), requirement("slot", "x", operator="NotIn"), "y"),
        (requirement("slot", operator="Exists"), requirement("slot", "mine"), "mine"),
        (requirement("slot", "3", operator="Gt"), requirement("slot", "5", operator="Lt"), "4"),
        (requirement("slot", "x", operator="NotIn"), requirement("slot", operator="DoesNotExist"), None),
    ],
)
def test_a_pools_open_label_takes_a_value_that_the_pod_allows(offered, asked, value):
    report = planned(pool("open", offered), pod("web", affinity=needs([asked]) if asked else {}))
    assert pods_by(report, "slot") == {value: 1}


def test_pods_that_need_different_values_of_an_open_label_get_a_node_each():
    pods = [pod(team, nodeSelector={"team": team}) for team in ("red", "blue", "green")]
    report = planned(pool("teams", requirement("team", "red", "blue")), *pods)
    assert (pods_by(report, "team"), len(report["nodes"]), list(refused(report))) == (
        {"red": 1, "blue": 1},
        2,
        ["green"],
    )


def test_an_open_label_moves_on_when_a_running_pod_repels_the_first_value():
    guard = running("guard", "old", "guard", affinity=pod_rule("podAntiAffinity", {"app": "web"}, "slot"))
    report = planned(pool("open", requirement("slot", "1", "2")), node("old", labels={"slot": "1"}), guard, pod("web"))
    assert pods_by(report, "slot") == {"2": 1}


@pytest.mark.parametrize(
    ("toleration", "nodes"),
    [
        ({"key": "team", "value": "ml"}, 1),
        ({"key": "team", "value": "web"}, 0),
        ({"key": "team"}, 0),
        ({"key": "team", "operator": "Exists"}, 1),
        ({"key": "team", "operator": "Exists", "effect": "NoSchedule"}, 0),
        ({"operator": "Exists", "effect": "NoExecute"}, 1),
        ({"operator": "Exists"}, 1),
    ],
)
def test_tolerations(toleration, nodes):
    report = planned(pool(taints=[taint("team", "NoExecute", "ml")]), pod("web", tolerations=[toleration]))
    assert len(report["nodes"]) == nodes


def test_start_up_taints_keep_neither_pods_nor_daemon_sets_off():
    booting = pool()
    booting["spec"]["template"]["spec"]["startupTaints"] = [taint("agent-not-ready", "NoExecute")]
    assert bought(planned(booting, daemon_set("agent", "1"), pod("web", "1500m"))) == [M]


def test_a_cordoned_node_takes_no_pod():
    assert bought(planned(node("old") | {"spec": {"unschedulable": True}}, pod("web"))) == [S]


@pytest.mark.parametrize(("zone", "kind"), [(A, M), (B, S)])
def test_daemon_set_overhead_depends_on_the_zone(zone, kind):
    agent = daemon_set("agent", "1", nodeSelector={ZONE: A})
    assert bought(planned(agent, pod("web", "1500m", nodeSelector={ZONE: zone}))) == [kind]


def test_a_daemon_set_that_a_taint_keeps_off_costs_nothing():
    web = pod("web", "1500m", tolerations=[{"operator": "Exists"}])
    assert bought(planned(pool(taints=[taint("team")]), daemon_set("agent", "1"), web)) == [S]


def test_a_daemon_set_takes_a_pod_slot():
    assert bought(planned(deployment("tiny", 29, "1m", "1Mi"))) == [S]
    assert bought(planned(daemon_set("agent"), deployment("tiny", 29, "1m", "1Mi"))) == [M]


def test_an_existing_node_keeps_room_for_a_daemon_set_pod_still_to_come():
    report = planned(node("old"), daemon_set("agent", "1"), pod("web", "1500m"))
    assert (bought(report), report["existing"]) == ([M], [])


@pytest.mark.parametrize(
    ("first", "second", "nodes"),
    [
        ({}, {}, 2),
        ({}, {"protocol": "UDP"}, 1),
        ({"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}, 1),
        ({"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.1"}, 2),
        ({"hostIP": "10.0.0.1"}, {"hostIP": "0.0.0.0"}, 2),
    ],
)
def test_host_ports(first, second, nodes):
    assert bought(planned(with_port(pod("one"), 80, **first), with_port(pod("two"), 80, **second))) == [S] * nodes


def test_a_running_pod_on_the_host_network_holds_its_container_port():
    report = planned(
        node("old"),
        with_port(running("proxy", "old", "proxy", hostNetwork=True), 80, hostPort=0),
        with_port(pod("web"), 80),
    )
    assert (bought(report), report["existing"]) == ([S], [])


def test_a_daemon_sets_host_port_rules_out_only_the_types_it_runs_on():
    agent = with_port(daemon_set("agent", nodeSelector={TYPE: S}), 80)
    assert bought(planned(agent, with_port(pod("web"), 80))) == [M]
