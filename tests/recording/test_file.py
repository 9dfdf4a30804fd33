"""What the file leaves out, and how large it gets."""

import msgspec
import pytest

from tests.recording.support import document, node, pod, pool, replica_set, workload
from tidepack.model.base import InputError
from tidepack.recording import limits
from tidepack.recording.script import WARM_UP_SECONDS
from tidepack_workers.cli.record import run

SECRET = "canary"
FREE_TEXT = {
    "labels": {"app": "web", "app.kubernetes.io/version": SECRET},
    "annotations": {"note": SECRET, "karpenter.sh/do-not-disrupt": "true", "tidepack.dev/do-not-disrupt": SECRET},
}
CONTAINER = {
    **dict.fromkeys(("name", "image", "workingDir", "aFutureField"), SECRET),
    **dict.fromkeys(("command", "args"), (SECRET,)),
    "env": [{"name": SECRET, "value": SECRET}],
    "envFrom": [{"secretRef": {"name": SECRET}}],
    "ports": [{"name": SECRET, "containerPort": 80, "hostPort": 8080, "hostIP": SECRET}],
    "livenessProbe": {"exec": {"command": [SECRET]}},
    "resources": {"requests": {"cpu": "1"}, "claims": [{"name": SECRET}]},
}
SPEC = {
    **dict.fromkeys(("serviceAccountName", "hostname", "aFutureField"), SECRET),
    "containers": [CONTAINER],
    "initContainers": [CONTAINER],
    "ephemeralContainers": [CONTAINER],
    "imagePullSecrets": [{"name": SECRET}],
    "volumes": [
        {"name": SECRET, "secret": {"secretName": SECRET}},
        {"name": SECRET, "image": {"reference": SECRET}},
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"metadata": FREE_TEXT, "spec": {"x": SECRET}}}},
    ],
}
NODE_CLASS = {
    **dict.fromkeys(("role", "userData"), SECRET),
    "tags": {SECRET: SECRET},
    "amiSelectorTerms": [{"name": SECRET}],
    "subnetSelectorTerms": [{"id": SECRET}],
    "kubelet": {"maxPods": 42, "clusterDNS": [SECRET]},
    "blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"kmsKeyID": SECRET, "snapshotID": SECRET}}],
}


@pytest.mark.parametrize(("written", "kept"), [("0.25", "0.25"), (" $2 ", "2.0"), ("0", "0.0"), (SECRET, "inf")])
def test_a_restart_price_is_kept_as_tidepack_reads_it_and_steering_leaves_no_trace(cluster, written, kept):
    costs = dict.fromkeys(("controller.kubernetes.io/pod-deletion-cost", "tidepack.dev/deletion-cost"), "2147483647")
    web = workload("Deployment", "web", 1)
    owner, annotations = replica_set(web, "a"), costs | {"tidepack.dev/restart-price": written}
    tainted = node("node-1", taints=[{"key": "tidepack.dev/surplus-1", "effect": "PreferNoSchedule"}])
    cluster.put(-1, web, owner, pod("a", owner=owner, annotations=annotations), tainted)
    template = cluster.objects("Deployment")[0]["spec"]["template"]
    assert template["metadata"]["annotations"] == {"tidepack.dev/restart-price": kept}
    assert b"surplus" not in msgspec.json.encode(cluster.recording().scenario)


def test_nothing_but_scheduling_fields_is_kept(cluster):
    claims = [{"metadata": {"name": "data", **FREE_TEXT}, "spec": {"dataSource": {"name": SECRET}}}]
    web, general = workload("Deployment", "web", 1, SPEC), pool("general")
    general["spec"]["template"]["metadata"] = {"annotations": FREE_TEXT["annotations"]}
    objects = [
        *(web, owner := replica_set(web, "a"), pod("a", SPEC, owner), pod("bare", SPEC)),
        pod("task", SPEC | {"restartPolicy": "Never"}, document("batch/v1", "Job", "job", {})),
        workload("StatefulSet", "db", 1, SPEC, volumeClaimTemplates=claims, serviceName=SECRET),
        workload("DaemonSet", "agent", template=SPEC),
        document("policy/v1", "PodDisruptionBudget", "web", {"maxUnavailable": 1}),
        document("v1", "Namespace", "default", {}, ""),
        document("karpenter.k8s.aws/v1", "EC2NodeClass", "default", NODE_CLASS, ""),
        *(general, node(SECRET)),
    ]
    for found in objects:
        found["metadata"] |= FREE_TEXT
        if found["apiVersion"] == "apps/v1":
            found["spec"]["template"]["metadata"] = FREE_TEXT
    cluster.put(-1, *objects)
    cluster.put(10, pod("later", SPEC, created=10, **FREE_TEXT))
    scenario = cluster.recording().scenario
    text = msgspec.json.encode(scenario).decode()
    assert SECRET not in text
    kinds = {found["kind"] for found in scenario.objects}
    assert kinds >= {found["kind"] for found in objects} - {"ReplicaSet", "Node"} | {"Job"}
    for kept in ('"hostPort":8080', '"maxPods":42', '"karpenter.sh/do-not-disrupt":"true"', '"app":"web"', '"later"'):
        assert kept in text


@pytest.mark.parametrize(("limit", "value"), [("MAX_EVENTS", 20), ("MAX_FILE_BYTES", 6000)])
def test_a_recording_ends_at_the_size_limit(cluster, monkeypatch, limit, value):
    for second in range(1, 100):
        cluster.put(second, pod(f"pod-{second}", created=second), node(f"node-{second}", created=second))
    assert not cluster.recording().full
    monkeypatch.setattr(limits, limit, value)
    scenario, warnings, full = cluster.recording()
    size = len(scenario.events) if limit == "MAX_EVENTS" else len(msgspec.json.encode(scenario)) + 1
    assert full
    assert 0 < size <= value
    assert scenario.seconds - WARM_UP_SECONDS == len(scenario.events) + 1 > 1
    assert max(change.at for change in scenario.recorded.costs) <= scenario.seconds
    assert "size limit" in warnings[-1]


@pytest.mark.parametrize(
    ("name", "length", "message"),
    [
        ("missing/day.json", "1h", "day.json: No such file or directory"),
        (".", "1h", "name a regular file"),
        ("day.json", "1d", "--for: '1d' is not a duration"),
        ("day.json", "0s", "--for: a recording lasts from 1s to 743h"),
        ("day.json", "744h", "--for: a recording lasts"),
    ],
)
def test_bad_arguments_are_refused_before_the_cluster_is_asked(tmp_path, name, length, message):
    with pytest.raises(InputError, match=message):
        run(str(tmp_path / name), length, None)
    assert not list(tmp_path.iterdir())
