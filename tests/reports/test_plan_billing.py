"""What `plan` says that its nodes add to the bill."""

import pytest

from benchmarks.workloads import deployment, node_class
from tests.commitments.support import figures, reserved
from tests.planning.support import M, S, pool
from tests.reports.support import report_of, tidepack
from tests.static_pools.support import static_pool


def test_a_static_pools_new_nodes_use_a_commitment_once(tmp_path):
    report = report_of("plan", tmp_path, (static_pool(3), node_class(), reserved(S, 2)))
    assert figures(report["billing"]) == pytest.approx((0.288, 0.216, 0))
    assert report["billing"]["uncoveredCost"] == report["billedBound"] == pytest.approx(0.096)


def test_what_the_new_nodes_add_has_a_bound(tmp_path):
    objects = pool(), deployment("web", 3, "3800m"), reserved(M, 1)
    report = report_of("plan", tmp_path, objects)
    assert 0.3 < report["billedBound"] <= report["billing"]["uncoveredCost"] == 0.384
    assert "No plan for their pods adds less than $0.3" in tidepack("plan", tmp_path, objects).stdout
    assert "billedBound" not in report_of("plan", tmp_path, objects[:2])
