"""Several pack workers at once, as real processes on the simulated cluster."""

from benchmarks import workloads
from tests.e2e.lane import PATIENCE
from tests.harness.process import wait_for
from tests.planning.support import POOL
from tests.stages.rig import CATALOG, UNSCHEDULABLE
from tidepack.simulation.scenario import Timings
from tidepack.simulation.serving import Simulator
from tidepack_workers.broker import make_app
from tidepack_workers.demo.stack import running_stack

POOLS = ("red", "green", "blue")


def load(cluster):
    cluster.scheduler.paused = True
    cluster.load([workloads.node_class(), *map(workloads.pool, POOLS)])
    cluster.load(workloads.deployment(name, 2000, "250m", nodeSelector={POOL: name}) for name in POOLS)


def pools_of_pods(cluster):
    return {pod["metadata"]["uid"]: pod["spec"]["nodeSelector"][POOL] for pod in cluster.api.pods.items.values()}


def mark_one_pod_of_each_pool(cluster):
    for key in {pod["spec"]["nodeSelector"][POOL]: key for key, pod in cluster.api.pods.items.items()}.values():
        cluster.api.pods.patch(key, UNSCHEDULABLE)


def claimed(cluster):
    claims = cluster.api["nodeclaims"].items.values()
    launched = [claim for claim in claims if claim.get("status", {}).get("instanceID")]
    return [(uid, claim["metadata"]["labels"][POOL]) for claim in launched for uid in claim["spec"]["pods"]]


def test_three_pools_of_2000_pods_are_packed_by_different_workers_and_no_pod_is_claimed_twice():
    # Its nodes never boot, so nothing may be replaced or sent twice meanwhile.
    patient = {"registration_timeout_seconds": 900, "task_deadline_seconds": 60, "disruption_seconds": 900}
    with Simulator(CATALOG, Timings(boot_seconds=3600, controller_qps=1e6)) as simulator:
        simulator.ask(load)
        wait_for(lambda: len(simulator.ask(pools_of_pods)) == 6000, PATIENCE, "the pods")
        with running_stack(simulator.url, 3, patient, flower=False) as stack:
            with make_app(stack.settings) as app:
                wait_for(lambda: len(app.control.ping(timeout=1, limit=4)) == 4, PATIENCE, "the workers")
            simulator.ask(mark_one_pod_of_each_pool)
            wait_for(lambda: len(simulator.ask(claimed)) >= 6000, PATIENCE, "a launched claim for each pod", 0.3)

            assert sorted(simulator.ask(claimed)) == sorted(simulator.ask(pools_of_pods).items())
            assert simulator.ask(lambda c: len(c.ec2.machines) - len(c.api["nodeclaims"].items)) == 0
            packed = [log.read_text().count(": 2,000 pods ") for log in stack.folder.glob("pack-*.log")]
            assert sum(packed) == 3 > max(packed)
