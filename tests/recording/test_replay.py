"""A recording of a mixed cluster is a scenario that the simulator plays."""

import json
import subprocess
import sys

import msgspec
import pytest

from tests.recording.support import document, node, pod, pod_spec, pool, price, replica_set, workload


@pytest.mark.parametrize("pools", [[], [pool("general")]], ids=["node groups", "karpenter"])
def test_every_recorded_pod_gets_a_node_and_the_bills_are_side_by_side(cluster, pools, tmp_path):
    taint = {"key": "team", "value": "data", "effect": "NoSchedule"}
    data = pod_spec(nodeSelector={"team": "data"}, tolerations=[taint])
    claims = [{"metadata": {"name": "data"}, "spec": {}}]
    cluster.put(-1, *pools, node("a"), node("b", "c5.xlarge", taints=[taint], labels={"team": "data"}))
    cluster.put(-1, web := workload("Deployment", "web", 2, namespace="shop"), replica_set(web, "a"))
    cluster.put(-1, workload("StatefulSet", "db", 1, data, volumeClaimTemplates=claims))
    cluster.put(-1, workload("DaemonSet", "agent", template=pod_spec("50m")), pod("old", bound=-1))
    cluster.put(-1, document("policy/v1", "PodDisruptionBudget", "web", {"maxUnavailable": 1}, "shop"))
    cluster.put(10, workload("Deployment", "web", 3, namespace="shop"))
    cluster.put(20, pod("kafka-0", owner=document("kafka.example/v1", "PodSet", "kafka", {}), created=20))

    # The pods of one Job want to be together, although each is replayed as a Job of its own.
    labels, job = {"job-name": "train"}, document("batch/v1", "Job", "train", {})
    together = [{"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": labels}}]
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": together}}
    spec = pod_spec(restartPolicy="Never", affinity=affinity)
    tasks = [pod(name, spec, job, created=30, bound=30, labels=labels) for name in ("train-a", "train-b")]
    cluster.put(30, *tasks)
    cluster.delete(60, *tasks, pod("old"))
    cluster.put(100, workload("Deployment", "web", 3, pod_spec(image="app:2"), "shop"))

    (file := tmp_path / "day.json").write_bytes(msgspec.json.encode(cluster.recording(300).scenario))
    done = subprocess.run(
        [sys.executable, "-m", "tidepack_workers", "simulate", "-f", file, "-o", "json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr + done.stdout
    result = json.loads(done.stdout)
    assert (result["podsCreated"], result["pendingAtEnd"]) == (7 + result["evictions"], 0)
    assert result["recorded"]["meanCost"] == pytest.approx(price("m5.large") + price("c5.xlarge"))
    assert len(result["warnings"]) == 1, "only the note on the sample catalog"
