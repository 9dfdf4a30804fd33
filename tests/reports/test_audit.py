import json

import pytest

from tests.manifests.files.test_catalog import HEADER
from tests.planning.disruption.support import NOW, cluster, node, pdb, pod, pool
from tests.planning.support import L, M, S
from tests.reports.support import invoke, report_of, tidepack, warned
from tidepack.model.policy import Policy
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.ports.errors import RefusedError
from tidepack.reports import audit as reports
from tidepack.reports.auditing import held_back

KARPENTERS = pool() | {"apiVersion": "karpenter.sh/v1"}
CLUSTER = KARPENTERS, node("roomy", L, "1500m"), node("pinned", S), pod("bare", "pinned", "1500m", owned=False)
FIGURES = ("currentCost", "reachableCost", "achievableCost", "lowerBound")
KEPT = {"karpenter.sh/do-not-disrupt": "true"}


@pytest.fixture
def audit(tmp_path):
    return lambda *objects: report_of("audit", tmp_path, objects, "--max-seconds", 600)


@pytest.fixture
def table(tmp_path):
    return lambda *objects, seconds=600: tidepack("audit", tmp_path, objects, "--max-seconds", seconds).stdout


def figures(report):
    return pytest.approx([report[key] for key in FIGURES])


def blockers(report):
    return [(found["cause"], found["hourlySaving"]) for found in report["blockers"]]


def test_it_reports_costs_moves_blockers_and_the_whole_target(audit):
    report = audit(*CLUSTER)
    assert figures(report) == [0.48, 0.192, 0.192, 0.192]
    assert report["nodesScanned"] == 1
    assert report["reachable"] == {"nodes": 2, "moves": 1, "evictions": 1, "cutShort": False}
    assert [(move["remove"], move["hourlySaving"]) for move in report["moves"]] == [(["roomy"], 0.288)]
    assert report["blocked"] == [{"node": "pinned", "reason": "pod default/bare has no controller to recreate it"}]
    layout = [(found["instanceType"], found["pods"]) for found in report["target"]["nodes"]]
    assert layout == [(S, ["default/bare"]), (S, ["default/roomy-0"])]


def test_the_table_says_the_same(table):
    text = table(*CLUSTER)
    assert "With these settings:  $0.1920/h ($140/month) on 2 nodes, 60% less" in text
    assert "has no controller" in text and "run it under a Deployment" in text


def test_a_cluster_that_cannot_be_cheaper_is_left_as_it_is(audit):
    report = audit(KARPENTERS, node("a", M, "3800m"))
    assert report["achievableCost"] == report["reachableCost"] == report["currentCost"] == 0.192
    assert (report["moves"], [found["name"] for found in report["target"]["nodes"]]) == ([], ["a"])


def six_nodes(device=None):
    """Their pods would fit on two of them."""
    made = []
    for name in "abcdef":
        (machine,) = node(name, M)
        machine["status"]["allocatable"] |= {device: "4"} if device else {}
        made += [machine, pod(f"on-{name}", name, "1200m", more={device: 1} if device else None)]
    return made


@pytest.mark.parametrize("policy", ["WhenEmptyOrUnderutilized", "WhenEmpty"])
@pytest.mark.parametrize(("device", "limits"), [("example.com/fpga", {}), (None, {"cpu": 0})])
def test_the_figures_agree_when_no_node_can_be_bought(audit, policy, device, limits):
    report = audit(pool(policy=policy, limits=limits), six_nodes(device))
    staying = {entry["node"] for entry in report["blocked"]}
    assert 0.3 < report["lowerBound"] <= report["achievableCost"] == 0.384
    assert len(staying) == 2 and not any(staying.intersection(move["remove"]) for move in report["moves"])
    assert bool(report["moves"]) == (policy != "WhenEmpty")
    assert report["reachableCost"] == (1.152 if policy == "WhenEmpty" else 0.384)
    assert sum(len(found["pods"]) for found in report["target"]["nodes"]) == 6


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_target_with_all_replicas_on_one_node_is_warned_of(audit, table, names, monkeypatch):
    monkeypatch.setenv("TIDEPACK_KEEP_REPLICAS_APART", "false")
    objects = [KARPENTERS, *(node(name, M) for name in names), *(pod(f"web-{n}", n, app="web") for n in names)]
    warning = "share one node for default/ReplicaSet/web"
    assert warning in table(*objects)
    assert warned(audit(*objects), warning)


def test_a_spot_node_without_a_price_is_not_free(audit):
    report = audit(pool(capacity=("spot", "on-demand")), node("a", L, "100m", capacity="spot"))
    assert report["currentCost"] == 0.384
    assert (report["reachableCost"], report["moves"]) == (0.384, [])
    assert warned(report, "no spot price for its type m5.2xlarge") and warned(report, "allows spot")


ALWAYS = {"nodes": "0", "schedule": "@daily", "duration": "24h"}
NIGHTS = {"nodes": "0", "schedule": "0 20 * * *", "duration": "12h"}
DAYS = {"nodes": "0", "schedule": "0 8 * * *", "duration": "12h"}


@pytest.mark.parametrize(
    ("options", "cost", "cause"),
    [
        ({"policy": "WhenEmpty"}, 0.384, "has consolidationPolicy: WhenEmpty"),
        ({"after": "Never"}, 0.48, "has consolidateAfter: Never"),
        ({"budgets": [{"nodes": "0"}]}, 0.48, "never allow an Empty or Underutilized node"),
        ({"budgets": [{"nodes": "0", "reasons": ["Underutilized"]}]}, 0.384, "never allow an Underutilized node"),
        ({"budgets": [ALWAYS]}, 0.48, "never allow"),
        ({"budgets": [NIGHTS, DAYS]}, 0.48, "never allow"),
    ],
)
def test_a_standing_rule_of_the_pool_holds(audit, options, cost, cause):
    report = audit(pool(**options), node("roomy", L, "3000m"), node("empty", S))
    assert not any(move["podsMoved"] for move in report["moves"])
    assert figures(report) == [0.48, cost, 0.192, 0.192]
    ((found, saving),) = blockers(report)
    assert (cause in found, saving) == (True, pytest.approx(cost - 0.192))


@pytest.mark.parametrize(
    "options",
    [
        {"after": "720h"},
        {"budgets": [{"nodes": "1"}]},
        {"budgets": [{"nodes": "0", "schedule": "0 0 * * *", "duration": "23h59m"}]},
        {"budgets": [{"nodes": "0", "reasons": ["Drifted"]}]},
    ],
)
def test_waiting_passes(audit, options):
    timed = pod("timed", "b", "1500m", annotations={"karpenter.sh/do-not-disrupt": "4h"})
    timed["status"]["startTime"] = "2100-01-01T00:00:00Z"
    report = audit(pool(**options), node("a", L, "1500m"), node("b", L), timed)
    assert (report["reachableCost"], report["blockers"]) == (0.192, [])


def test_a_node_that_is_not_ready_does_not_use_up_the_budget_for_ever(audit):
    (broken,) = node("broken", S)
    broken["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    assert audit(pool(budgets=[{"nodes": "1"}]), broken, node("a", L, "1500m"))["reachableCost"] == 0.192


def test_our_thresholds_hold(audit, monkeypatch):
    monkeypatch.setenv("TIDEPACK_MIN_SAVING_PER_HOUR", "0.1")
    report = audit(KARPENTERS, node("a", M, "1500m"))
    assert figures(report) == [0.192, 0.192, 0.096, 0.096]
    ((cause, saving),) = blockers(report)
    assert ("minSavingPerHour" in cause, saving) == (True, 0.096)


@pytest.mark.parametrize(
    ("pods", "gap", "policy", "estimated"),
    [(0, 0.6, {}, True), (1, 0.6, {}, False), (0, 0.4, {}, False), (0, 0.6, {"budgets": [{"nodes": "0"}]}, False)],
)
def test_thresholds_are_estimated_only_in_a_large_cluster_that_is_near_its_repack(
    audit, monkeypatch, pods, gap, policy, estimated
):
    monkeypatch.setenv("TIDEPACK_MIN_SAVING_PER_HOUR", "0" if policy else "0.1")
    monkeypatch.setattr(held_back, "PODS_A_SCAN", pods)
    monkeypatch.setattr(held_back, "_SMALL_GAP", gap)
    (found,) = audit(pool(**policy), node("a", M, "1500m"))["blockers"]
    assert (found["hourlySaving"], found["estimated"]) == (0.096, estimated)


def test_settings_that_share_one_estimate_name_each_other(audit, monkeypatch):
    monkeypatch.setenv("TIDEPACK_MIN_SAVING_PER_HOUR", "0.1")
    monkeypatch.setattr(held_back, "PODS_A_SCAN", 0)
    monkeypatch.setattr(held_back, "_SMALL_GAP", 0.6)
    one, other = audit(pool(), pool("other", policy="Balanced"), node("a", M, "1500m"))["blockers"]
    assert (one["togetherWith"], other["togetherWith"]) == ([other["cause"]], [one["cause"]])


def test_what_only_delays_a_move_changes_no_figure(audit, monkeypatch):
    monkeypatch.setenv("TIDEPACK_RESTART_PRICE", "100")
    monkeypatch.setenv("TIDEPACK_MAX_RESTARTS_PER_HOUR", "1")
    monkeypatch.setenv("TIDEPACK_MIN_NODE_AGE_SECONDS", "864000")
    report = audit(KARPENTERS, six_nodes())
    assert (figures(report), report["blockers"]) == ([1.152, 0.384, 0.384, report["lowerBound"]], [])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({}, "keepReplicasApart"), ({"KEEP_REPLICAS_APART": "0", "MAX_OWNER_SHARE_PER_NODE": "0.5"}, "maxOwnerShare")],
)
def test_a_setting_that_keeps_replicas_apart_is_a_blocker(audit, monkeypatch, settings, cause):
    for name, value in settings.items():
        monkeypatch.setenv(f"TIDEPACK_{name}", value)
    report = audit(KARPENTERS, *(node(name, S) for name in "ab"), *(pod(f"web-{n}", n, app="web") for n in "ab"))
    ((found, saving),) = blockers(report)
    assert (report["reachableCost"], cause in found, saving) == (0.192, True, 0.096)


def test_too_few_spot_types_are_a_blocker(tmp_path):
    prices = {S: "2,8192,3,10,us-east-1a,0.096,0.04", L: "8,32768,4,15,us-east-1a,0.384,0.16"}
    (catalog := tmp_path / "types.csv").write_text(HEADER + "".join(f"{n},amd64,{row}\n" for n, row in prices.items()))
    objects = pool(capacity=("spot",)), node("a", L, "1500m", capacity="spot")
    ((cause, saving),) = blockers(report_of("audit", tmp_path, objects, "--catalog", catalog, "--max-seconds", 600))
    assert ("minSpotTypes" in cause, saving) == (True, 0.12)


def test_a_restart_price_that_is_no_number_is_a_blocker(audit):
    report = audit(KARPENTERS, node("a", L), pod("web", "a", annotations={"tidepack.dev/restart-price": "high"}))
    assert report["reachableCost"] == 0.384
    assert blockers(report) == [
        ("the pods of default/ReplicaSet/web have a tidepack.dev/restart-price that is no number", 0.288)
    ]


def test_blockers_are_ranked_by_what_their_change_would_save(audit):
    def alone(name, kind, cpu, **more):
        """Its pod can use no other node of today."""
        (machine,) = node(name, kind, pool=name, annotations=more.pop("on_node", None))
        return [pool(name), machine, pod(name, name, cpu, nodeSelector={"karpenter.sh/nodepool": name}, **more)]

    report = audit(
        alone("bare", M, "1500m", owned=False),
        alone("full", L, "7800m", on_node=KEPT),
        alone("guarded", L, "3000m"),
        pdb("guarded", allowed=0),
        alone("marked", L, "1500m", annotations=KEPT),
    )
    assert blockers(report) == [
        ("the pods of default/ReplicaSet/marked have do-not-disrupt", 0.288),
        ("PDB default/guarded allows no disruption", 0.192),
        ("pod default/bare has no controller", 0.096),
        ("nodes of pool full have do-not-disrupt", 0),
    ]
    assert [found["nodes"] for found in report["blockers"]] == [["marked"], ["guarded"], ["bare"], ["full"]]
    assert all(found["change"] and not found["estimated"] for found in report["blockers"])


def test_two_blockers_of_one_node_name_each_other(audit):
    report = audit(pool(policy="WhenEmpty"), node("a", L, "1500m"), pdb("a-0", allowed=0))
    policy, budget = report["blockers"]
    assert (policy["togetherWith"], budget["togetherWith"]) == ([budget["cause"]], [policy["cause"]])
    assert policy["hourlySaving"] == budget["hourlySaving"] == 0.288


def test_a_limit_that_leaves_no_room_for_a_replacement_is_a_blocker(audit):
    ((cause, saving),) = blockers(audit(pool(limits={"cpu": 0}), node("a", L, "1500m")))
    assert ("pool general has limits on cpu" in cause, saving) == (True, 0.288)


def test_a_node_that_its_pool_no_longer_allows_is_replaced_even_for_more(audit):
    report = audit(pool(types=(M,)), node("a", S, "1500m"))
    assert ([move["reason"] for move in report["moves"]], report["reachableCost"]) == (["Drifted"], 0.192)


def test_it_says_when_it_was_cut_short(tmp_path, table):
    objects = pool(budgets=[{"nodes": "1"}]), six_nodes(), node("kept", L, annotations=KEPT)
    report = report_of("audit", tmp_path, objects, "--max-seconds", 0)
    assert (report["reachable"]["moves"], report["reachable"]["cutShort"]) == (1, True)
    assert warned(report, "cut short after 1 move") and report["blockers"][0]["estimated"]
    assert "cut short" in table(*objects, seconds=0)


def test_the_state_is_left_as_it_was():
    state = cluster(pool(policy="WhenEmpty"), node("a", L, "1500m"), node("b", S))
    before = list(state.records())
    reports.audit(state, Planner(Policy()), NOW, Thresholds(0.05, 0.01))
    assert list(state.records()) == before


@pytest.mark.parametrize("plural", ["replicasets", "csidrivers", "csistoragecapacities", "poddisruptionbudgets"])
def test_it_needs_no_more_access_than_the_first_release(plural, monkeypatch):
    class Restricted:
        def items(self, path):
            if path.endswith(f"/{plural}"):
                raise RefusedError(f"GET {path}: 403 forbidden")
            return []

        def call(self, method, path):
            return b"{}"

    monkeypatch.setattr("tidepack_workers.wiring.kube_client", lambda _: Restricted())
    result = invoke("audit", "-o", "json", catch_exceptions=True)
    if plural == "poddisruptionbudgets":
        assert result.exit_code and not result.stdout
    else:
        assert warned(json.loads(result.stdout), f"You may not list {plural}")
