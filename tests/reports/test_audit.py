import json
import subprocess

import pytest

from tests.harness.system import TIDEPACK
from tests.planning.disruption.support import flat, node, pod, pool
from tests.planning.support import L, M, S


def audit(folder, *objects, output="json"):
    (dump := folder / "dump.json").write_text(json.dumps({"kind": "List", "items": flat(*objects)}))
    done = subprocess.run([*TIDEPACK, "audit", "-f", dump, "-o", output], capture_output=True, text=True, check=True)
    return json.loads(done.stdout) if output == "json" else done.stdout


KARPENTERS = pool() | {"apiVersion": "karpenter.sh/v1"}
CLUSTER = KARPENTERS, node("roomy", L, "1500m"), node("pinned", S), pod("bare", "pinned", "1500m", owned=False)


def test_it_reports_costs_moves_blockers_and_the_whole_target(tmp_path):
    report = audit(tmp_path, *CLUSTER)
    costs = [report[key] for key in ("currentCost", "achievableCost", "lowerBound")]
    assert costs == pytest.approx([0.48, 0.192, 0.192])
    assert report["nodesScanned"] == 1
    assert [(move["remove"], move["hourlySaving"]) for move in report["moves"]] == [(["roomy"], 0.288)]
    assert report["blocked"] == [{"node": "pinned", "reason": "pod default/bare has no controller to recreate it"}]
    layout = [(found["instanceType"], found["pods"]) for found in report["target"]["nodes"]]
    assert layout == [(S, ["default/bare"]), (S, ["default/roomy-0"])]


def test_the_table_says_the_same(tmp_path):
    text = audit(tmp_path, *CLUSTER, output="table")
    assert "60% less" in text and "has no controller" in text


def test_a_cluster_that_cannot_be_cheaper_is_left_as_it_is(tmp_path):
    report = audit(tmp_path, KARPENTERS, node("a", M, "3800m"))
    assert report["achievableCost"] == report["currentCost"] == 0.192
    assert (report["moves"], [found["name"] for found in report["target"]["nodes"]]) == ([], ["a"])
