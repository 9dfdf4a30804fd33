"""Measurements on the real control plane, against the strict EC2 double, with default settings."""

import os
import statistics
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import yaml
from pydantic.alias_generators import to_snake

from benchmarks import workloads
from benchmarks.e2e.figures import print_stages
from benchmarks.running import parse, plan_inventory
from tests.harness.ec2 import StrictAws
from tests.harness.process import wait_for
from tests.harness.system import QUICK, ROOT, System
from tidepack.manifests.files.catalog import read_catalog
from tidepack_workers.settings import Settings
from tidepack_workers.tasks import tune_collector

SAMPLE = ROOT / "pipeline/tidepack/data/sample-catalog.csv"
_DEFAULTS = {name: Settings.model_fields[to_snake(name)].default for name in QUICK}


@contextmanager
def ready_system(aws, objects, **settings):
    """With everything applied but the Deployments, and the catalog loaded."""
    with tempfile.TemporaryDirectory() as folder, System(folder, aws, settings=_DEFAULTS | settings, qps=500) as system:
        ours = {"apiVersion": "tidepack.dev/v1"}
        pools = [found | ours for found in objects if found["kind"] == "NodePool"]
        system.api.apply(
            [workloads.node_class(), *pools, *(found for found in objects if found["kind"] == "DaemonSet")]
        )
        wait_for(lambda: system.api.get("/apis/tidepack.dev/v1/ec2nodeclasses/default").get("status"), 120, "the class")
        time.sleep(2)  # start-up is over
        tune_collector()  # of this process, which plays EC2 and the kubelets
        yield system


def _deployments(objects):
    return [found for found in objects if found["kind"] == "Deployment"]


def _workload(path):
    objects = yaml.safe_load(Path(path).read_text())["items"] if path else workloads.services(2000)
    return objects, sum(found["spec"]["replicas"] for found in _deployments(objects))


def _time_to_bind(system, objects, pods):
    def done():  # the cheap test first, as this process shares the cores
        return len(judge.bound) >= pods and sum("nodeName" in pod["spec"] for pod in judge.pods()) == pods

    judge, started = system.judge, time.monotonic()
    system.api.apply(_deployments(objects))
    wait_for(done, 600, "the binds", 0.25)
    return time.monotonic() - started


def burst(workload, catalog, bindings, runs):
    """From creating the Deployments until every pod is bound."""
    objects, pods = _workload(workload)
    bound = plan_inventory(parse(objects), read_catalog(catalog)).lower_bound
    with StrictAws(catalog=catalog or SAMPLE) as aws:
        for binding in bindings:
            seconds = []
            for _ in range(runs):
                aws.reset(catalog=catalog or SAMPLE)
                with ready_system(aws, objects, binding=binding) as system:
                    judge = system.judge
                    seconds.append(_time_to_bind(system, objects, pods))
                    cost = sum(instance.price for instance in judge.ours())
                    sizes = [entry["pods"] for entry in system.logs() if entry["event"] == "batch closed"]
                    print(f"  {pods:,} pods bound in {seconds[-1]:.1f} s on {len(judge.ours())} nodes,", end=" ")
                    print(f"${cost:.2f}/h, {cost / bound - 1:.1%} over the bound of {bound:.2f}; batches {sizes}")
                    print(f"    load average {os.getloadavg()[0]:.1f}; problems:", system.verdict() or "none")
                    print_stages(system.confirmations)
            print(f"  binding {binding}: median {statistics.median(seconds):.1f} s")


def _first_fleet_delay(system, aws, calls_before):
    call = wait_for(lambda: aws.calls_to("ec2:CreateFleet")[calls_before:], 120, "a fleet call")[0]
    closings = [entry for entry in system.logs() if entry["event"] == "batch closed"]
    closed = max(
        (datetime.fromisoformat(e["timestamp"]).timestamp(), e["pods"]) for e in closings if e["why"] != "relax"
    )
    return call.time - closed[0], closed[1]


def first_fleet():
    """From a batch's closing until EC2 receives its first fleet call."""
    objects = workloads.services(2000)
    with StrictAws() as aws, ready_system(aws, objects, batchIdleSeconds=5, batchMaxSeconds=120) as system:
        delays = []
        apart = workloads.pod_rule("podAntiAffinity", {"app": "single"}, workloads.HOST)
        for count in range(1, 6):
            calls = len(aws.calls_to("ec2:CreateFleet"))
            system.api.apply([workloads.deployment("single", count, "1500m", "1Gi", affinity=apart)])
            delays.append(_first_fleet_delay(system, aws, calls)[0])
            system.await_pods(count)
        print(f"  one pod, the very first: {delays[0]:.3f} s; then {', '.join(f'{d:.3f}' for d in delays[1:])} s")
        # The pods are made while the watcher is down, so that the cores are free when their window closes.
        system.kill("watcher")
        system.api.apply(_deployments(objects))
        wait_for(
            lambda: sum(bool(pod["status"].get("conditions")) for pod in system.judge.pods()) == 2005,
            120,
            "the pods",
            1,
        )
        time.sleep(5)
        calls = len(aws.calls_to("ec2:CreateFleet"))
        system.start("watcher")
        delay, pods = _first_fleet_delay(system, aws, calls)
        print(f"  {pods:,} pods: {delay:.3f} s")


def many_nodes(count=500):
    """One node a pod, against AWS's documented rate limits."""
    apart = workloads.deployment(
        "alone", count, "1", "1Gi", affinity=workloads.pod_rule("podAntiAffinity", {"app": "alone"}, workloads.HOST)
    )
    with StrictAws() as aws, ready_system(aws, workloads.base()[:2]) as system:
        started, before = time.monotonic(), len(aws.calls)
        system.api.apply([apart])
        system.await_pods(count, 600)
        seconds, calls = time.monotonic() - started, aws.calls[before:]
        claims = {name for names in system.judge.attempts.values() for name in names}
        print(f"  {len(system.judge.ours())} instances for {len(claims)} claims in {seconds:.1f} s;", end=" ")
        print(
            f"{sum(bool(call.error) for call in calls)} calls failed or were throttled; problems:",
            system.verdict() or "none",
        )
        print("   ", dict(Counter(call.action for call in calls).most_common()))
