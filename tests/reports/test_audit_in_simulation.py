"""The simulator comes to rest at the cost that an audit of its objects said that tidepack would reach.

`AUDIT_SEEDS=20 pytest -s tests/reports/test_audit_in_simulation.py` tries more and larger clusters.
"""

import os
import random

import pytest
from structlog.testing import capture_logs

from benchmarks import workloads
from tests.reports.support import report_of
from tests.simulation.support import pdb, simulation
from tidepack.manifests.files.catalog import read_catalog
from tidepack.simulation.objects import KINDS
from tidepack.stages.settings import PipelineSettings

SEEDS = int(os.environ.get("AUDIT_SEEDS", "3"))
QUIET_SECONDS = 2 * 3600  # the smallest saving that is allowed takes over an hour to repay its restarts
# These tasks only look for lost work. Running them less often makes the hours cheap.
SETTINGS = PipelineSettings(sweep_seconds=20, reap_seconds=1800, refresh_seconds=1800, disruption_seconds=20)


@pytest.fixture(autouse=True)
def without_logs():
    with capture_logs():
        yield


def generated(seed):
    """Services, some of them under a PDB that allows nothing; and the pool's settings for the audit."""
    rng = random.Random(seed)
    objects = workloads.services(rng.choice((40, 60) if seed < 2 else (60, 120, 250, 500)), seed)
    sizes = workloads.requirement("karpenter.k8s.aws/instance-cpu", str(rng.choice((5, 9, 17))), operator="Lt")
    pool = objects.pop(0)
    pool["spec"]["template"]["spec"]["requirements"].append(sizes)
    apps = [made["metadata"]["name"] for made in objects if made["kind"] == "Deployment"]
    objects += [pdb(app, maxUnavailable=rng.choice((0, 1, 1))) for app in apps if rng.random() < 0.1]
    disruption = {
        "consolidationPolicy": rng.choice(("WhenEmptyOrUnderutilized",) * 4 + ("Balanced", "WhenEmpty")),
        "consolidateAfter": rng.choice(("0s", "1m")),
        "budgets": [{"nodes": rng.choice(("10%", "30%", "100%"))}],
    }
    return pool, objects, disruption, rng


def with_disruption(pool, **disruption):
    return pool | {"spec": pool["spec"] | {"disruption": disruption}}


def run_to_rest(made):
    """Returns the hourly cost once no instance has come or gone for a while."""
    ec2, before = made.cluster.ec2, None
    for _ in range(60):
        if (now := set(ec2.running)) == before:
            return sum(machine.price for machine in ec2.running.values())
        before = now
        made.clock.run(QUIET_SECONDS)
    raise AssertionError("it never came to rest")


def said_and_reached(seed, tmp_path):
    pool, objects, disruption, rng = generated(seed)
    at_first = [with_disruption(pool, consolidateAfter="Never"), *objects]
    made = simulation(at_first, catalog=read_catalog(None), settings=SETTINGS)
    made.clock.run(120)
    made.cluster.scale(lambda workload: round(workload["spec"]["replicas"] * rng.uniform(0.2, 0.8)))
    made.clock.run(60)
    pool = with_disruption(pool, **disruption)
    kinds = (kind for name, kind in KINDS.items() if name != "NodePool")
    dump = [found for kind in kinds for found in made.cluster.api[kind.plural].items.values()]

    report = report_of("audit", tmp_path, [pool, *dump], "--max-seconds", 600)
    made.cluster.apply(pool)
    cost = run_to_rest(made)

    said = report["reachableCost"]
    print(
        f"seed {seed}, {disruption['consolidationPolicy']}: {report['nodes']} nodes at ${report['currentCost']:.3f}/h; "
        f"said {said:.3f}, reached {cost:.3f} ({cost / said - 1:+.1%}); repack {report['achievableCost']:.3f}"
    )
    assert not report["reachable"]["cutShort"] and not made.autoscaler.errors
    return said, cost


@pytest.mark.timeout(300 * SEEDS)
def test_the_simulator_comes_to_rest_where_the_audit_said(tmp_path):
    said, reached = zip(*(said_and_reached(seed, tmp_path) for seed in range(SEEDS)), strict=True)
    assert sum(reached) == pytest.approx(sum(said), rel=0.03)
    # The scheduler's choices decide which of several ends one cluster reaches, and those can be a small node apart.
    assert reached == pytest.approx(said, rel=0.05, abs=0.15)
