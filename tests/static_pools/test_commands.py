"""The pool's reader, and the commands that read files."""

import copy
import subprocess

import pytest

from benchmarks import workloads
from tests.conversion.support import convert, running_node, their_class, their_pool
from tests.outages.stages.world import pool
from tests.reports.diffing import diff_of, dump_of, run_diff
from tests.reports.support import report_of, warned
from tests.simulation.support import pdb, played, simulation
from tests.static_pools.support import static_pool
from tests.upgrade.releases import RELEASES, check_out
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.model.base import InputError, encode
from tidepack.simulation.autoscaler.faults import FaultRates
from tidepack.simulation.scenario import Event
from tidepack.stages.static_pools import reconcile

CLASS = workloads.node_class()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"replicas": 2, "weight": 0}, "spec.weight: a pool with spec.replicas has no weight"),
        (
            {"replicas": 0, "limits": {"nodes": 3, "cpu": 8}},
            "spec.limits.cpu: a pool with spec.replicas can limit only",
        ),
        ({"replicas": -1}, "spec.replicas: Expected `int` >= 0"),
        ({"replicas": "three"}, "spec.replicas: expected a whole number"),
    ],
)
def test_a_bad_pool_is_refused_by_its_field(spec, message):
    with pytest.raises(InputError, match=message):
        read_pool(workloads.pool(**spec))


def test_scaling_drifts_no_node():
    assert read_pool(static_pool(1)).template_hash == read_pool(static_pool(5, most=9)).template_hash


def test_a_worker_of_the_first_release_neither_buys_nor_removes(tmp_path):
    reader = """
import sys, msgspec
from tidepack.model.records import TYPES, Kind
pool = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=TYPES[Kind.POOL])
print(pool.limits, [pool.allowance(reason, 100, 0) for reason in ("Empty", "Underutilized", "Drifted")])
"""
    today = read_pool(static_pool(3, most=5, budget="50%"))
    answer = subprocess.check_output([*check_out(RELEASES[0], tmp_path).python, "-c", reader], input=encode(today))
    assert answer == b"{'nodes': 0} [0, 0, 0]\n"
    assert today.allowance("Drifted", 100, 0) == 50


def test_convert_keeps_the_replicas():
    done = convert(their_pool(replicas=0, limits={"nodes": 5}), their_class())
    spec = done.pools["general"]["spec"]
    assert (spec["replicas"], spec["limits"], done.losses) == (0, {"nodes": "5"}, [])


def test_plan_buys_the_replicas_and_fills_them_first(tmp_path):
    objects = [static_pool(3, most=2), pool(), CLASS, workloads.deployment("web", 3, "1500m")]
    report = report_of("plan", tmp_path, objects)
    assert sorted((n["nodePool"], len(n["pods"])) for n in report["nodes"]) == [("fixed", 1)] * 2 + [("general", 1)]
    assert report["hourlyCost"] == pytest.approx(3 * 0.096) and report["lowerBound"] > 2 * 0.096
    assert report["existing"] == [] and warned(report, "Pool fixed would lack 1 node")


def test_audit_promises_no_saving_on_it(tmp_path):
    nodes = [running_node(name, {"karpenter.sh/nodepool": "general"}) for name in "ab"]
    report = report_of("audit", tmp_path, [workloads.pool(replicas=2), CLASS, nodes])
    assert report["currentCost"] == report["reachableCost"] == report["achievableCost"] > 0
    assert [blocker["cause"] for blocker in report["blockers"]] == ["pool general is static"]
    assert all("static" in node["reason"] for node in report["blocked"]) and len(report["blocked"]) == 2


def test_diff_shows_a_scaling_and_a_drift_and_refuses_a_change_of_kind(tmp_path):
    made = played([static_pool(2), workloads.deployment("web", 2, "1500m")], seconds=60)
    dump, now = dump_of(made), made.clock.time()

    def diff(proposal):
        return diff_of(tmp_path, [proposal], copy.deepcopy(dump), now=now)

    more, fewer, drifted = diff(static_pool(5)), diff(static_pool(1)), diff(static_pool(2, expireAfter="1s"))
    assert more["hourlyChange"] == pytest.approx(3 * 0.096) and warned(more, "from 2 to 5 nodes")
    assert fewer["hourlyChange"] == pytest.approx(-0.096) and warned(fewer, "1 pod of pool fixed would be left pending")
    assert [node["outcome"] for node in drifted["drifted"]] == ["Replaced"] * 2 and drifted["hourlyChange"] == 0
    with pytest.raises(InputError, match=r"NodePool fixed: spec\.replicas cannot be added to a pool or removed"):
        run_diff(tmp_path, [pool("fixed")], dump, now=now)


def scenario(**options):
    drifted = static_pool(3, most=4, taints=[{"key": "soft", "effect": "PreferNoSchedule"}])
    events = [
        Event(60, scale="NodePool/fixed", replicas=5),
        Event(150, scale="nodepool/fixed", replicas=3),
        Event(200, apply=drifted),
    ]
    objects = [
        static_pool(2),
        pool(consolidate=True),
        workloads.deployment("web", 4, "900m"),
        pdb("web", minAvailable=3),
    ]
    return simulation(objects, events, **options)


def test_simulate_scales_it_under_faults():
    made = scenario(seconds=600, fault_rates=FaultRates(), fault_seed=1)
    made.run()
    assert made.judge.violations == []
    assert sum(machine.request.pool == "fixed" for machine in made.cluster.ec2.running.values()) >= 3


def test_the_judge_notices_a_pool_that_is_left_short(monkeypatch):
    monkeypatch.setattr(reconcile, "scale_out", lambda context, name: "")
    [violation] = played([static_pool(1)], seconds=700).judge.violations
    assert (violation.invariant, violation.subject) == ("StaticPoolSizeWrong", "fixed")


def test_simulate_refuses_to_scale_a_dynamic_pool():
    with pytest.raises(InputError, match=r"events\[0\].*spec.replicas cannot be added"):
        simulation([pool()], [Event(5, scale="NodePool/general", replicas=2)])
