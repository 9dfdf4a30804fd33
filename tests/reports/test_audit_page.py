"""`tidepack audit --html`."""

import pytest

from benchmarks import workloads
from tests.conversion.support import running_node
from tests.harness.browser import self_contained_page
from tests.reports.support import report_of, tidepack
from tidepack.model.base import InputError

MARKUP = "<b id=markup>$title</b>"


def cluster():
    nodes = [running_node(name, {"karpenter.sh/nodepool": "general"}) for name in "abc"]
    nodes[0][1]["metadata"] |= {"name": MARKUP, "ownerReferences": []}
    return [workloads.pool(), workloads.node_class(), nodes]


def test_the_page_has_the_reports_figures_loads_nothing_and_keeps_text_as_text(tmp_path):
    report = report_of("audit", tmp_path, cluster(), "--html", file := tmp_path / "audit.html")

    costs = [730 * report[key] for key in ("currentCost", "reachableCost", "achievableCost", "lowerBound")]
    with self_contained_page(file) as page:
        page.locator(".bartext").nth(3).wait_for(state="attached")
        assert page.locator(".bartext").all_text_contents() == [f"${cost:,.0f}" for cost in costs]
        saving = f"${costs[0] - costs[1]:,.0f} a month ({1 - costs[1] / costs[0]:.0%})"
        assert page.locator("h1").inner_text() == f"tidepack would save {saving}"
        assert MARKUP in page.locator("table").inner_text() and not page.locator("#markup").count()
        assert "sample prices" in page.locator(".violations").inner_text()


def test_no_saving_is_promised_where_there_is_none(tmp_path):
    tidepack("audit", tmp_path, [workloads.pool()], "--html", file := tmp_path / "audit.html")

    assert "<h1>tidepack would save nothing" in file.read_text()


def test_a_wrong_path_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"--html: .*No such file"):
        tidepack("audit", tmp_path, cluster(), "--html", tmp_path / "missing/audit.html")
