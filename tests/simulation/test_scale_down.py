"""A halved workload under the default price of a restart, for which a real control plane is too slow."""

from benchmarks import workloads
from benchmarks.running import parse, plan_inventory
from tests.simulation.support import pdb, played
from tidepack.manifests.files.catalog import read_catalog
from tidepack.simulation.scenario import Event
from tidepack.stages.settings import PipelineSettings


def test_it_comes_within_a_tenth_of_a_fresh_plan_with_no_more_evictions_than_pods():
    """With free restarts, this seed takes more evictions than there are pods."""
    objects, catalog = workloads.services(300), read_catalog(None)
    (pool,) = (found for found in objects if found["kind"] == "NodePool")
    pool["spec"].setdefault("disruption", {})["budgets"] = [{"nodes": "2"}]
    specs = {found["metadata"]["name"]: found["spec"] for found in objects if found["kind"] == "Deployment"}
    halves = {name: spec["replicas"] - spec["replicas"] // 2 for name, spec in specs.items()}
    made = played(
        [*objects, *(pdb(name, maxUnavailable=1) for name in specs)],
        [Event(30, scale=name, replicas=replicas) for name, replicas in halves.items()],
        2 * 3600,
        catalog=catalog,
        settings=PipelineSettings(disruption_seconds=60, sweep_seconds=20),
        timings={"boot_seconds": 2, "pod_start_seconds": 0.5},
    )
    for name, replicas in halves.items():
        specs[name]["replicas"] = replicas

    cost = sum(machine.price for machine in made.cluster.ec2.running.values())
    evictions = sum(pod.evicted is not None for pod in made.history.pods.values())
    assert cost <= 1.1 * plan_inventory(parse(objects), catalog).cost
    assert 0 < evictions <= sum(halves.values())
    assert made.judge.violations == []
