"""What format 1 of a migration's record looks like. Every later release must read this."""

import msgspec
import pytest

from benchmarks import workloads
from tidepack.manifests.crds.migrations import read_record
from tidepack.manifests.crds.nodepools import read_pool

FORMAT_1 = {
    "format": 1,
    "proposal": None,
    "plan": None,
    "request": {
        "id": "5f0c",
        "back": True,
        "selector": "karpenter.sh/nodepool=general",
        "karpenterPools": ["general"],
        "nodes": ["uid-1"],
        "staying": ["uid-2"],
        "closesPool": True,
        "aborted": False,
    },
    "progress": {"id": "5f0c", "phase": "Running", "nodesLeft": 1, "podsLeft": 7, "message": "waiting", "time": 9},
    "limits": [{"pool": "general", "original": {"cpu": 100}, "written": [{"cpu": "0"}, {"cpu": "116"}]}],
}


def pool_with(record):
    return workloads.pool() | {"status": {"migration": record}}


def test_format_1_is_read_whole():
    assert msgspec.json.decode(msgspec.json.encode(read_record(pool_with(FORMAT_1)))) == FORMAT_1


def test_a_pool_is_closed_only_while_it_goes_back_to_cluster_autoscaler():
    assert read_pool(pool_with(FORMAT_1)).limits == {"nodes": 0}
    assert read_pool(pool_with(FORMAT_1 | {"progress": FORMAT_1["progress"] | {"phase": "Stalled"}})).limits == {}


def test_neither_the_record_nor_the_baseline_causes_drift():
    pool = pool_with(FORMAT_1)
    pool["metadata"]["annotations"] = {"tidepack.dev/baseline": "{}"}
    assert read_pool(pool).template_hash == read_pool(workloads.pool()).template_hash


@pytest.mark.parametrize("record", [FORMAT_1 | {"format": 2}, {"request": {"id": 1}}, "text", [], None])
def test_a_record_that_cannot_be_read_leaves_the_pool_working(record):
    assert read_pool(pool_with(record)) == read_pool(workloads.pool())
