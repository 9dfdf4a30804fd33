"""The billed cost and the unused commitment, wherever a cost is shown."""

import json
import math

import pytest

from benchmarks.workloads import deployment
from tests.commitments.support import figures, reserved, savings_plan
from tests.planning.disruption.support import node, pool
from tests.planning.support import L, M, S
from tests.reports.diffing import diff_of, dump_of, run_diff
from tests.reports.support import report_of, tidepack, warned
from tests.simulation.support import played
from tidepack.manifests.common import format_time
from tidepack.reports.base import to_json
from tidepack.reports.explain import explain_node
from tidepack.reports.savings import savings_report
from tidepack.reports.status import status_report
from tidepack.simulation.clock import START
from tidepack.simulation.result import figures as lines_of
from tidepack.simulation.result import summarize
from tidepack.simulation.scenario import Event
from tidepack.stages.settings import PipelineSettings

approx = pytest.approx
ROOMY = pool(), node("roomy", L, "1500m")


@pytest.mark.parametrize("command", ["plan", "audit"])
def test_one_that_has_ended_changes_nothing_but_the_warnings(tmp_path, command):
    objects = *ROOMY, deployment("web", 1, "7")
    plain, ended = (report_of(command, tmp_path, (*objects, *more)) for more in ((), [reserved(end="2020-01-01")]))
    assert warned(ended, "Commitment ri: spec.end: it ended")
    varying = dict.fromkeys(("warnings", "planSeconds", "scanSeconds"))
    assert plain | varying == ended | varying
    assert "billing" not in json.dumps(plain)


def test_a_plan_gets_what_the_existing_nodes_leave(tmp_path):
    objects = pool(), node("full", S, "1900m"), deployment("web", 1, "3"), reserved(S, 4)
    billing = report_of("plan", tmp_path, objects)["billing"]
    assert figures(billing) == approx((0.192, 0.18, 0.06))
    assert (billing["uncoveredCost"], billing["commitments"]) == (0, [{"name": "ri", "cost": 0.18, "unused": 0.06}])
    assert "$0.0600/h ($44/month) of the commitments is unused" in tidepack("plan", tmp_path, objects).stdout


def test_one_that_covers_nothing_is_pointed_out(tmp_path):
    assert warned(report_of("plan", tmp_path, (pool(), reserved("m55.large"))), "match nothing in the catalog")


def test_an_audit_promises_nothing_where_all_is_paid_for(tmp_path):
    objects = *ROOMY, reserved(L, 1, 0.24)
    report = report_of("audit", tmp_path, objects, "--html", tmp_path / "page.html")
    assert [report[key] for key in ("currentCost", "reachableCost", "achievableCost", "lowerBound")] == [0.24] * 4
    assert not any(found["hourlySaving"] for found in (*report["moves"], *report["blockers"]))
    assert figures(report["billing"]["current"]) == (0.384, 0.24, 0)
    assert "would save nothing" in (tmp_path / "page.html").read_text()


def test_an_audit_promises_only_what_is_above_the_commitment(tmp_path):
    objects = *ROOMY, savings_plan(0.144)
    report = report_of("audit", tmp_path, objects)
    assert [report[key] for key in ("currentCost", "reachableCost", "lowerBound")] == approx([0.336, 0.144, 0.144])
    assert [move["hourlySaving"] for move in report["moves"]] == approx([0.192])
    assert report["billing"]["reachable"]["billedCost"] == approx(0.144)
    assert "Billed afterwards:    $0.1440/h" in tidepack("audit", tmp_path, objects).stdout


def test_a_blocker_on_a_node_that_is_paid_for_holds_back_nothing(tmp_path):
    kept = node("kept", L, "1500m", annotations={"karpenter.sh/do-not-disrupt": "true"})
    for seconds in (0, 600):
        report = report_of("audit", tmp_path, (pool(), kept, reserved(L, 1, 0.24)), "--max-seconds", seconds)
        assert [found["hourlySaving"] for found in report["blockers"]] == [0]


@pytest.fixture(scope="module")
def run():
    """One m5.xlarge, which uses two of three Reserved Instances. A plan that it does not need ends half-way."""
    objects = pool(), deployment("web", 1, "3"), reserved(S, 3), savings_plan(0.5, end=format_time(START + 100))
    return played(objects, [Event(150, apply=reserved("c5.large", name="late", price=0))], seconds=200)


def test_simulate_integrates_the_bill(run):
    result = summarize(run, [0, 0])
    assert [kind for kind, _, _ in result.nodes] == [M]
    assert result.billed_costs == approx([0.68, 0.18])
    assert (result.billing.billed_cost, result.billing.unused_commitment) == approx((0.43, 0.31), abs=0.003)
    assert ("Mean billed cost", "$0.43/h") in lines_of(result)
    assert result.violations == []


def test_the_objects_show_their_use_and_their_end(run):
    statuses = {name: found["status"] for name, found in run.cluster.api["commitments"].items.items()}
    ready = {name: status.pop("conditions")[0] for name, status in statuses.items()}
    assert (statuses["ri"], ready["ri"]["status"]) == ({"hourlyCost": 0.18, "unusedHourlyCost": 0.06}, "True")
    assert (statuses["plan"], ready["plan"]["status"]) == ({}, "False")
    assert ready["plan"]["message"].startswith("spec.end")


def test_status_explain_and_savings_agree_with_the_cloud(run):
    now = run.clock.time()
    with run.autoscaler.context.view.current() as state:
        status = to_json(status_report(PipelineSettings(), state, now, mirror_current=True))
        assert explain_node(state, min(state.claims), now).summary.endswith("as far as they reach: ri.")
    assert (status["hourlyCost"], *figures(status["billing"])) == approx((0.192, 0.192, 0.18, 0.06))

    report = savings_report(run.autoscaler.store.history, {}, START + 120, math.inf, now)
    hours = (report.until - report.since) / 3600
    assert [amount / hours for amount in figures(to_json(report.billing))] == approx([0.192, 0.18, 0.06], rel=0.01)


def test_diff_shows_what_a_changed_commitment_does(run, tmp_path):
    dump, now = dump_of(run), run.clock.time()
    assert not diff_of(tmp_path, [reserved(S, 3)], dump, now=now)["changed"]
    report = diff_of(tmp_path, [reserved(S, 2)], dump, now=now)
    assert [field["field"] for field in report["objects"][0]["fields"]] == ["spec.reservedInstances.count"]
    assert (report["drifted"], report["currentCost"], report["hourlyChange"]) == ([], 0.18, -0.06)
    assert figures(report["withChange"]["billing"]) == (0.192, 0.12, 0)
    assert "Billed with" in run_diff(tmp_path, [reserved(S, 2)], dump, "-o", "markdown", now=now).stdout
