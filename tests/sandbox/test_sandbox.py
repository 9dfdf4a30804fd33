"""The sandbox as a user runs it."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import workloads
from tests.cli.test_demo import survivors
from tests.harness.api import Api
from tests.harness.control_plane import PROGRAMS
from tests.harness.judge import NODES, PODS, is_ready
from tests.harness.process import wait_for
from tests.harness.system import ROOT
from tests.harness.tools import require

CATALOG = """name,arch,vcpus,memory_mib,enis,ips_per_eni,zones,on_demand_price,spot_price
c5.large,amd64,2,4096,3,10,us-east-1a us-east-1c,0.5,0.25
m5.large,amd64,2,8192,3,10,us-east-1b,0.125,
"""
BOOT_SECONDS = 5


def scenario():
    """Karpenter's objects, written for some other account."""
    pool = workloads.pool() | {"apiVersion": "karpenter.sh/v1"}
    pool["spec"]["template"]["spec"]["startupTaints"] = [{"key": "example.com/agent", "effect": "NoSchedule"}]
    node_class = workloads.node_class(
        role="their-role",
        amiFamily="AL2023",
        amiSelectorTerms=[{"id": "ami-0123456789abcdef0"}],
        subnetSelectorTerms=[{"id": "subnet-0123456789abcdef0"}],
        securityGroupSelectorTerms=[{"name": "theirs"}],
    ) | {"apiVersion": "karpenter.k8s.aws/v1"}
    return {"seconds": 60, "objects": [pool, node_class, workloads.deployment("ignored", 1)]}


@contextmanager
def sandbox(folder, *arguments):
    """It runs in `folder`/tmp, which is also its TMPDIR, so that the test can find what it leaves."""
    for program in PROGRAMS:
        require(program)
    (folder / "objects.json").write_text(json.dumps(scenario()))
    (temporary := folder / "tmp").mkdir()
    command = [sys.executable, "-m", "tests.sandbox", folder / "new/box", "-f", folder / "objects.json", *arguments]
    env = os.environ | {"TMPDIR": str(temporary), "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, cwd=temporary, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_stops_cleanly(process, number, folder):
    process.send_signal(number)
    assert process.wait() == 0
    wait_for(lambda: not survivors(folder), 10, "its processes to end")
    assert not (folder / "new").exists() and list((folder / "tmp").iterdir()) == []


def offerings(text):
    columns = ("name", "zones", "on_demand_price", "spot_price")
    return [[row[column] for column in columns] for row in csv.DictReader(text.splitlines())]


def test_a_pod_gets_a_node_of_the_catalog_after_the_boot_time_and_nothing_is_left(tmp_path):
    (catalog := tmp_path / "types.csv").write_text(CATALOG)
    with sandbox(tmp_path, "--catalog", catalog, "--boot-seconds", str(BOOT_SECONDS)) as process:
        assert process.stdout.readline().startswith("ready")
        config = json.loads((tmp_path / "new/box/kubeconfig").read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        api = Api(cluster["server"], user["token"], Path(cluster["certificate-authority"]))
        assert api.list("/apis/apps/v1/deployments") == []
        command = tmp_path / "new/box/tidepack-sandbox/tidepack"
        assert offerings(subprocess.check_output([command, "catalog"], text=True)) == offerings(CATALOG)

        asked = time.monotonic()
        api.apply(workloads.deployment("web", 2))
        [node] = wait_for(lambda: api.list(NODES), 60, "a node")
        assert time.monotonic() - asked >= BOOT_SECONDS
        labels = node["metadata"]["labels"]
        assert (labels["node.kubernetes.io/instance-type"], labels[workloads.ZONE]) == ("m5.large", "us-east-1b")
        wait_for(lambda: sum(map(is_ready, api.list(PODS))) == 2, 60, "the pods")

        second = subprocess.run(process.args, cwd=ROOT, capture_output=True, text=True)
        assert second.returncode == 2 and "another sandbox is running there" in second.stderr
        assert_stops_cleanly(process, signal.SIGTERM, tmp_path)


def test_ctrl_c_while_it_starts_leaves_nothing(tmp_path):
    with sandbox(tmp_path) as process:
        log = tmp_path / "new/box/tidepack-sandbox/plane/kube-apiserver.log"
        wait_for(log.exists, 90, "the API server's start")
        assert_stops_cleanly(process, signal.SIGINT, tmp_path)
