"""What a diff of the simulator's objects predicts is what happens when the change is applied there.

`DIFF_SEEDS=16 pytest -s tests/reports/test_diff_in_simulation.py` tries every kind of change, on larger clusters.
"""

import copy
import os
import random
from datetime import UTC, datetime

import pytest
from structlog.testing import capture_logs

from benchmarks import workloads
from benchmarks.workloads import ZONE, ZONES, requirement
from tests.reports.diffing import diff_of, dump_of
from tests.simulation.support import pdb, simulation
from tidepack.manifests.files.catalog import read_catalog
from tidepack.stages.settings import PipelineSettings

SEEDS = int(os.environ.get("DIFF_SEEDS", "2"))
# These tasks only look for lost work, so they may run less often. A price for restarts would delay consolidation for
# hours, and a diff says only where that ends.
SETTINGS = PipelineSettings(reap_seconds=1800, refresh_seconds=600, restart_price=0)
INSTANCE = "karpenter.k8s.aws/instance-"


@pytest.fixture(autouse=True)
def without_logs():
    with capture_logs():
        yield


def node_of(pool):
    return pool["spec"]["template"]["spec"]


def without_a_zone(pool, node_class, now):
    node_of(pool)["requirements"].append(requirement(ZONE, *ZONES[1:]))
    return f"spec.template.spec.requirements[{ZONE}]"


def new_user_data(pool, node_class, now):
    node_class["spec"]["userData"] = "#!/bin/sh\necho new"
    return "spec.userData"


def new_label(pool, node_class, now):
    pool["spec"]["template"]["metadata"]["labels"]["team"] = "a"
    return "spec.template.metadata.labels[team]"


def one_category(pool, node_class, now):
    node_of(pool)["requirements"][2] = requirement(INSTANCE + "category", "r")
    return f"spec.template.spec.requirements[{INSTANCE}category]"


def fewer_pods(pool, node_class, now):
    node_class["spec"]["kubelet"] = {"maxPods": 10}
    return "spec.kubelet.maxPods"


def new_taint(pool, node_class, now):
    node_of(pool)["taints"] = [{"key": "dedicated", "effect": "NoSchedule"}]
    return "spec.template.spec.taints"


def in_closed_hours(pool, node_class, now):
    at = datetime.fromtimestamp(now, UTC)
    closed = {"nodes": "0", "schedule": f"{at.minute} {at.hour} * * *", "duration": "10m"}
    pool["spec"]["disruption"]["budgets"].append(closed)
    return new_label(pool, node_class, now)


def harmless(pool, node_class, now):
    pool["spec"] |= {"weight": 5, "limits": {"cpu": "5000"}}


CHANGES = (without_a_zone, new_user_data, new_label, one_category, fewer_pods, new_taint, in_closed_hours, harmless)


def generated(seed):
    """Services, some under a PDB, and one that must stay in its zone. Odd rounds of the changes consolidate too."""
    rng = random.Random(seed)
    pool, *objects = workloads.services(40 if seed < 2 else rng.choice((40, 60, 120)), seed)
    objects = [made for made in objects if made["kind"] != "EC2NodeClass"]
    node_of(pool)["requirements"].append(
        requirement(INSTANCE + "cpu", "3" if seed < 2 else str(rng.choice((3, 5, 9))), operator="Lt")
    )
    after = "1m" if seed // len(CHANGES) % 2 else "Never"
    pool["spec"]["disruption"] = {"consolidateAfter": after, "budgets": [{"nodes": rng.choice(("1", "10%", "50%"))}]}
    apps = [made["metadata"]["name"] for made in objects if made["kind"] == "Deployment"]
    objects += [pdb(app, maxUnavailable=rng.choice((0, 1, 1, 1))) for app in apps if rng.random() < 0.15]
    objects.append(workloads.deployment("zonal", 1, nodeSelector={ZONE: ZONES[0]}))
    return pool, objects, {"boot_seconds": rng.choice((30, 90)), "pod_start_seconds": rng.choice((0, 10))}


def run_to_rest(made, quiet_seconds):
    """Returns when each instance that ran at the start was gone, in seconds from the start."""
    ec2, start, gone = made.cluster.ec2, made.clock.elapsed, {}
    first, last, changed = set(ec2.running), set(ec2.running), start
    while made.clock.elapsed < changed + quiet_seconds:
        assert made.clock.elapsed < start + 24 * 3600, "it never came to rest"
        made.clock.run(5)
        if (running := set(ec2.running)) != last:
            last, changed = running, made.clock.elapsed
            gone = dict.fromkeys(first - running, changed - start) | gone
    return gone


@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_the_diff_says_then_happens(seed, tmp_path):
    (pool, objects, timings), change = generated(seed), CHANGES[seed % len(CHANGES)]
    consolidates = pool["spec"]["disruption"]["consolidateAfter"] != "Never"
    quiet = 900 if change is in_closed_hours else 400
    made = simulation([pool, *objects], catalog=read_catalog(None), settings=SETTINGS, timings=timings)
    run_to_rest(made, 400 if consolidates else 150)
    pool, node_class, start = copy.deepcopy(pool), workloads.node_class(), made.clock.elapsed
    field = change(pool, node_class, made.clock.time())
    claims = made.cluster.api["nodeclaims"].items
    claim_of = {claim["status"]["instanceID"]: name for name, claim in claims.items()}

    said = diff_of(tmp_path, [pool, node_class], dump_of(made), now=made.clock.time())
    made.cluster.load([pool, node_class])
    gone = {claim_of[instance]: seconds for instance, seconds in run_to_rest(made, quiet).items()}

    drifted = {node["nodeClaim"]: node for node in said["drifted"]}
    replaced = {name for name, node in drifted.items() if node["outcome"] == "Replaced"}
    evicted = [pod for pod in made.history.pods.values() if pod.evicted is not None and pod.evicted > start]
    on_drifted = {pod.key for pod in evicted if pod.node in {node["node"] for node in drifted.values()}}
    # The scheduler may put a new pod on a node whose turn is still to come, and no diff can know that.
    again = {pod.key for pod in evicted if pod.created > start}
    cost = sum(machine.price for machine in made.cluster.ec2.running.values())
    took = max((gone.get(name, 0) for name in replaced), default=0)
    seconds, outlook = (said["duration"] or {}).get("seconds", 0), said["withChange"]
    print(
        f"\nseed {seed}, {change.__name__}: {len(drifted)} of {said['nodes']} drift, "
        f"{len(said['nowhereToGo'])} stranded; said/was: replaced {len(replaced)}/{len(gone.keys() & drifted.keys())}, "
        f"restarts {said['podsRestarted']}/{len(on_drifted - again)}+{len(on_drifted & again)} again, "
        f"all evictions {outlook['evictions']}/{len(evicted)}, "
        f"seconds {seconds}/{took:.0f}, $/h {outlook['hourlyCost']:.3f}/{cost:.3f} from {said['currentCost']:.3f}"
    )
    assert not made.autoscaler.errors and not made.judge.violations and not outlook["cutShort"]
    assert bool(drifted) == bool(field)
    assert all([found["field"] for found in node["fields"]] == [field] for node in drifted.values())
    assert replaced == gone.keys() & drifted.keys() and (consolidates or replaced == gone.keys())
    assert {pod for node in drifted.values() for pod in node["podsRestarted"]} == on_drifted - again
    assert bool(said["nowhereToGo"]) == (change in (without_a_zone, new_taint))
    assert on_drifted.isdisjoint(pod["pod"] for pod in said["nowhereToGo"])
    assert cost == pytest.approx(outlook["hourlyCost"], rel=0.05)
    assert took == pytest.approx(seconds, rel=0.25, abs=20)
