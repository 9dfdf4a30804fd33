"""Pods that run to completion get nodes that empty soon."""

from benchmarks import workloads
from benchmarks.workloads import deployment, pod
from tests.planning.support import bought, planned
from tests.simulation.support import job

# Every node pays for it, so large nodes are the cheapest while they are full.
AGENT = deployment("agent", 1, "300m") | {"kind": "DaemonSet"}
del AGENT["spec"]["replicas"]
ONE_SHOTS = [pod(f"run-{number}", "1500m", restartPolicy="Never") for number in range(60)]


def nodes(*objects, **settings):
    return planned(workloads.pool(), AGENT, *objects, **settings)


def test_unrelated_jobs_get_smaller_nodes():
    assert len(bought(nodes(*ONE_SHOTS))) >= 2 * len(bought(nodes(*ONE_SHOTS, size_for_lifetimes=False)))


def test_the_pods_of_one_job_end_together_and_are_packed_by_price():
    training = job("training", "1500m", parallelism=60, completions=60)
    assert bought(nodes(training)) == bought(nodes(training, size_for_lifetimes=False))


def test_jobs_and_services_get_separate_new_nodes():
    report = nodes(*ONE_SHOTS, deployment("web", 30, "700m"))
    assert all(len({"run-" in name for name in node["pods"]}) == 1 for node in report["nodes"])
