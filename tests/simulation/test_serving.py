"""The simulated cluster over HTTP, with what the demo loads into it."""

import json

import pytest
import yaml

from benchmarks import workloads
from tests.harness.process import wait_for
from tests.simulation.support import CATALOG, job, node, stateful_set
from tidepack.adapters.kube.client import Client, ExpiredError
from tidepack.simulation.serving import Simulator
from tidepack_workers.demo.progress import figures
from tidepack_workers.demo.simulator import read_workload

PODS = "/api/v1/pods"


@pytest.fixture
def simulator():
    with Simulator(CATALOG) as simulator:
        yield simulator


def watch(simulator, version):
    client = Client(simulator=simulator.url)
    return client.watch(PODS, 30, resourceVersion=version, timeoutSeconds=0.2)


def test_a_watch_goes_on_from_a_list_and_a_version_that_it_does_not_have_is_gone(simulator):
    version = json.loads(Client(simulator=simulator.url).call("GET", PODS))["metadata"]["resourceVersion"]
    simulator.ask(lambda cluster: (cluster.apply(workloads.pod("brief")), cluster.delete("Pod", "default/brief")))
    events = [json.loads(line) for line in watch(simulator, version).data.splitlines()]
    assert [event["type"] for event in events] == ["ADDED", "DELETED"]
    assert watch(simulator, events[-1]["object"]["metadata"]["resourceVersion"]).data == b""
    for other in (1, 1000):
        with pytest.raises(ExpiredError):
            watch(simulator, other)


def test_every_pod_that_a_plan_counts_is_made_and_can_be_bound(simulator, tmp_path):
    cron = job("nightly") | {"kind": "CronJob", "spec": {"jobTemplate": {"spec": job("x", parallelism=2)["spec"]}}}
    old = workloads.deployment("old", 2) | {"apiVersion": "v1", "kind": "ReplicationController"}
    old["spec"]["selector"] = {"app": "old"}
    manifests = [cron, old, stateful_set("db", 3), workloads.pod("pinned", nodeName="gone"), node("gone")]
    (path := tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    simulator.ask(read_workload([str(path)], None).load)
    wait_for(lambda: simulator.ask(lambda cluster: len(cluster.api.pods.items)) == 8, 30, "the pods")
    assert simulator.ask(figures)[:3] == (8, 0, 0)
    simulator.ask(lambda cluster: cluster.apply(node("new")))
    wait_for(lambda: simulator.ask(figures).bound == 8, 30, "the binds")
