"""tidepack on the simulated cluster, and the figures of a run."""

import pytest
from msgspec.structs import replace

from benchmarks import catalogs, workloads
from benchmarks.workloads import deployment, pod, pool, requirement
from tests.simulation.support import CATALOG, job, pdb, played, ready, simulation, stateful_set
from tidepack.simulation.autoscaler.faults import FaultRates
from tidepack.simulation.bounds import lower_bounds
from tidepack.simulation.result import summarize
from tidepack.simulation.scenario import CostChange, Event, Recorded
from tidepack.stages.settings import PipelineSettings

PRICE = {kind.name: kind.on_demand_price for kind in CATALOG.types}


def result_of(made):
    return summarize(made, lower_bounds(made.scenario, CATALOG, PipelineSettings(), lambda share: None))


def test_a_node_is_billed_from_its_launch_until_its_instance_has_shut_down():
    timings = {"boot_seconds": 40, "shutdown_seconds": 25}
    result = result_of(played([], [Event(50, run=pod("task", "1"), seconds=60)], timings=timings))
    ((kind, launched, ended),) = result.nodes
    assert (kind, launched) == ("m5.large", 51)
    assert result.longest_wait_seconds == pytest.approx(41, abs=0.5)
    assert 51 + 40 + 60 + 25 <= ended <= 51 + 40 + 60 + 25 + 20  # a scan comes every ten seconds, then the notice
    assert result.costs[:5] == [0] * 5 and result.costs[10] == PRICE[kind] and result.final_cost == 0
    assert result.mean_cost == pytest.approx(PRICE[kind] * (ended - launched) / 300, abs=0.001)
    assert [bool(bound) for bound in result.lower_bounds] == [False] * 5 + [True] * 6 + [False] * 19
    assert (result.pods_created, result.evictions, result.violations) == (1, 0, [])


def test_a_job_runs_its_completions_in_waves_and_its_node_goes():
    made = played([], [Event(0, run=job("batch", parallelism=2, completions=5), seconds=30)])
    result = result_of(made)
    assert result.pods_created == 5
    assert result.last_bound_at == pytest.approx(32 + 2 * 31, abs=3)
    assert result.final_cost == 0 and not made.cluster.api["jobs"].items


def test_a_workload_appears_grows_and_goes():
    web = workloads.deployment("web", 2, "500m")
    larger = workloads.deployment("web", 2, "3")
    events = [Event(10, apply=web), Event(100, apply=larger), Event(400, delete="web")]
    result = result_of(played([], events, 600))
    assert result.lower_bounds[0] == result.lower_bounds[-1] == 0
    assert (result.lower_bounds[5], result.lower_bounds[20]) == (PRICE["m5.large"], 2 * PRICE["m5.xlarge"])
    assert result.costs[5] == PRICE["m5.large"] and result.costs[38] == 2 * PRICE["m5.xlarge"]
    assert (result.final_cost, result.pending_at_end, result.violations) == (0, 0, [])


def test_an_interrupted_spot_node_is_drained_and_replaced():
    spot = pool(requirements=[requirement("karpenter.sh/capacity-type", "spot")])
    made = played([spot, stateful_set("db", 1)], [Event(100, interrupt=1)], catalog=catalogs.broad(spot=True))
    first, second = made.cluster.ec2.machines.values()
    assert first.ended and not first.reclaimed and second.running
    assert first.instance.zone == second.instance.zone
    assert len(ready(made.cluster, "db")) == 1 and made.judge.violations == []


def test_a_pod_that_no_node_can_hold_is_a_warning_with_its_reason():
    result = result_of(played([pod("huge", "100")], seconds=700))
    assert (result.pending_at_end, result.longest_wait_seconds, result.violations) == (1, 700, [])
    assert "1 of the pods had no node" in result.warnings[0] and "100" in result.warnings[0]


def test_the_recorded_bill_is_averaged_over_the_same_steps():
    made = played([], seconds=40)
    recorded = Recorded((CostChange(0, 1), CostChange(15, 3), CostChange(30, 0)), evictions=7)
    made.scenario = replace(made.scenario, warm_up_seconds=10, recorded=recorded)
    beside = result_of(made).recorded
    assert (beside.costs, beside.mean_cost, beside.evictions) == ([2, 3, 0], 1.667, 7)


@pytest.mark.parametrize("seed", range(3))
def test_tidepack_survives_a_fault_schedule(seed):
    objects = [deployment("web", 6, "700m"), deployment("api", 4, "1500m"), pdb("web", maxUnavailable=1)]
    events = [Event(60 * n, scale="web", replicas=size) for n, size in enumerate((20, 8, 30, 12, 4, 25, 3), 1)]
    rates = FaultRates(0.04, 0.05, 0.05, 0.05, 0.1, 0.2, 0.3, wipes_per_hour=20, stale_watches_per_hour=60)
    made = simulation(objects, events, 1100, fault_rates=rates, fault_seed=seed)
    made.run()
    assert made.judge.violations == []
    assert len(made.faults.drawn) >= 8
    assert (len(ready(made.cluster, "web")), len(ready(made.cluster, "api"))) == (3, 4)


def test_a_crashed_task_keeps_its_lease_and_does_nothing_more():
    made, done = simulation([], seconds=60), []
    store = made.autoscaler.store

    def task():
        with store.lease("work", 10):
            try:
                made.clock.halt()
            finally:
                done.append("clean-up")

    made.clock.spawn(0, task)
    made.clock.run(9)
    assert (store.leased(["work"]), done) == ([True], [])
    made.clock.run(2)
    assert (store.leased(["work"]), done) == ([False], [])
