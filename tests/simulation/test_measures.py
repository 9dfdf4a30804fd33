"""The figures on availability and on writes, against clusters whose history is known."""

from contextlib import suppress

import pytest

from benchmarks.workloads import HOST, daemon_set, deployment, pod
from tests.simulation.support import cluster, job, node, played, pods
from tidepack.simulation.apiserver.storage import StatusError, key_of
from tidepack.simulation.availability import Restarts, SingleNodeShare
from tidepack.simulation.result import summarize
from tidepack.simulation.writes import Writes


def test_the_single_node_share_is_a_mean_over_time_and_over_replicated_services():
    made, on_a = cluster(node("a"), node("b")), {"nodeSelector": {HOST: "a"}}
    share = SingleNodeShare(made.api, start=102)
    uncounted = deployment("alone", 1), deployment("pending", 2, "99"), daemon_set("agent"), job("task", parallelism=2)
    made.load([deployment("spread", 4), deployment("pinned", 2, **on_a), *uncounted])
    made.clock.run(200)
    assert share.mean() == pytest.approx(1 / 2)
    made.apply(deployment("pinned", 1, **on_a))
    made.clock.run(100)
    assert share.mean() == pytest.approx(1 / 4)
    made.api.nodes.patch("b", {"spec": {"unschedulable": True}})
    for found in pods(made, "spread"):
        made.api.evict(key_of(found))
    made.clock.run(200)
    assert share.mean() == pytest.approx((50 + 0 + 200) / 400, abs=0.01)


def test_restarts_are_counted_per_replica_in_the_worst_hour_of_the_worst_owner():
    made = cluster(node("a"), deployment("web", 4), job("task", parallelism=2), daemon_set("agent"), pod("bare"))
    restarts, seen = Restarts(made.api), []
    for apps, seconds in ((["agent", "bare", "web"], 3000), (["web"], 1000), (["web"], 5), (["web", "task"], 5)):
        for app in apps:
            made.api.evict(key_of(pods(made, app)[0]))
        made.clock.run(seconds)
        seen.append(restarts.most_per_owner_hour())
    assert seen == [0.25, 0.5, 0.5, 0.75]


def test_writes_are_counted_by_kind_after_the_warm_up():
    made = cluster(node("a"), pod("web"))
    writes = Writes(made.api, start=10)
    for seconds in (50, 15, 15, 45, 0):
        made.handle("PATCH", "/api/v1/nodes/a", {"metadata": {"labels": {"seen": "yes"}}}, {})
        made.handle("GET", "/api/v1/nodes/a", None, {})
        made.clock.run(seconds)
    made.handle("POST", "/api/v1/namespaces/default/pods/web/eviction", {}, {})
    with suppress(StatusError):
        made.handle("PATCH", "/api/v1/namespaces/default/pods/missing", {}, {})
    assert +writes.by_kind == {"nodes": 4, "evictions": 1, "pods": 1}
    assert writes.most_patches_per_minute() == {"nodes": 3, "pods": 1}


def test_a_run_reports_them():
    result = summarize(played([deployment("web", 2)], seconds=60), [0.1])
    assert result.single_node_share == 1 and result.most_restarts_per_owner_hour == 0
    assert result.writes["bindings"] == 2 and result.writes["nodeclaims"] and result.most_writes_per_minute["nodes"]
