"""What tidepack predicts of a node, against what a real kubelet reports and admits."""

import re

import pytest

from tests.harness.quantity import quantity
from tidepack.model.kubelet import cpu_list

RESOURCES = ("cpu", "memory", "pods", "ephemeral-storage")
DISK = {"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100Gi"}}
OWN_RESERVATIONS = {
    "maxPods": 110,
    "podsPerCore": 3,
    "kubeReserved": {"cpu": "250m", "memory": "1G"},
    "systemReserved": {"cpu": "0.1", "memory": "300Mi", "ephemeral-storage": "2Gi"},
    "evictionHard": {"memory.available": "500Mi", "nodefs.available": "5Gi"},
}
PERCENTAGES = {
    "evictionHard": {"memory.available": "3%", "nodefs.available": "15%"},
    "evictionSoft": {"memory.available": "5%"},
    "evictionSoftGracePeriod": {"memory.available": "1m"},
}
THEIR_RESERVATIONS = """
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    config:
      kubeReserved: {memory: 4Gi}
      systemReserved: {cpu: 500m, memory: 1Gi}
      evictionHard: {memory.available: 2Gi}
"""


def amounts(resources):
    return {name: quantity(resources[name]) for name in RESOURCES}


def bound_by_tidepack(scene):
    return all("tidepack.dev/bound-by" in pod["metadata"].get("annotations", {}) for pod in scene.pods())


@pytest.mark.parametrize(
    ("instance_type", "spec"),
    [
        pytest.param("r5.2xlarge", {}, id="defaults"),
        pytest.param("r6i.4xlarge", {"kubelet": OWN_RESERVATIONS, "blockDeviceMappings": [DISK]}, id="reservations"),
        pytest.param("r5.2xlarge", {"kubelet": PERCENTAGES}, id="percentages"),
        pytest.param("m5.12xlarge", {"userData": THEIR_RESERVATIONS}, id="their-user-data"),
        # A kubelet does not start if it is given one of these as it stands.
        pytest.param("r5.2xlarge", {"kubelet": {"reservedSystemCPUs": "1, 6"}}, id="mended-cpu-list"),
        pytest.param("r5.2xlarge", {"kubelet": {"evictionHard": {"memory.available": "0Mi"}}}, id="mended-zero"),
        pytest.param("r5.2xlarge", {"kubelet": {"imageGCHighThresholdPercent": 70}}, id="mended-gc-high"),
        pytest.param("r5.2xlarge", {"kubelet": {"imageGCLowThresholdPercent": 90}}, id="mended-gc-low"),
    ],
)
def test_allocatable_is_as_predicted(scene, instance_type, spec):
    objects = [scene.pool(instance_type), scene.node_class(**spec), scene.pod("small")]
    planned = amounts(scene.plan(objects)["allocatable"])
    machine = scene.launch(*objects[:2], objects[2:])

    assert amounts(scene.claim(machine)["spec"]["expected"]["allocatable"]) == planned
    status = scene.node(machine)["status"]
    reported, capacity = amounts(status["allocatable"]), amounts(status["capacity"])
    print("reported minus predicted:", {name: int(reported[name] - planned[name]) for name in RESOURCES})
    # The kubelet holds a percentage as a 32-bit float, so a threshold can be off by one part in 2**23 of itself.
    thresholds = {"nodefs.available": "10%"} | spec.get("kubelet", {}).get("evictionHard", {})
    for name, signal in (("memory", "memory.available"), ("ephemeral-storage", "nodefs.available")):
        if (threshold := thresholds.get(signal, "")).endswith("%"):
            rounding = capacity[name] * quantity(threshold[:-1]) / 100 / 2**23
            assert abs(reported.pop(name) - planned.pop(name)) <= rounding + 1
    assert reported == planned


def test_direct_binds_that_fill_the_node_to_the_last_byte_are_admitted(scene):
    pool, node_class = scene.pool(), scene.node_class(kubelet={"maxPods": 12})
    room = amounts(scene.plan([pool, node_class, scene.pod("small")])["allocatable"])
    last = f"{room['cpu'] * 1000 - 11 * 650}m", str(room["memory"] - 11 * 4 * 2**30)
    pods = [*(scene.pod(number, "650m", "4Gi") for number in range(11)), scene.pod("last", *last)]
    machine = scene.launch(pool, node_class, pods)

    assert bound_by_tidepack(scene)
    assert machine.runtime.running() == {pod["metadata"]["name"] for pod in pods}
    assert scene.refusal(machine, scene.pod("extra", "0", "0")) == "OutOfpods"
    # With one pod's place free again, the node shows that it was as full of the rest.
    scene.api.delete(scene.api.path_of(pods[0]))
    scene.until(lambda: not scene.api.find(scene.api.path_of(pods[0])), "the pod to go")
    assert scene.refusal(machine, scene.pod("cpu", "651m", "4Gi")) == "OutOfcpu"
    assert scene.refusal(machine, scene.pod("memory", "650m", str(4 * 2**30 + 1))) == "OutOfmemory"


NO_CPU_TO_PIN = 1, "UnexpectedAdmissionError"
FULL_CORES = {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}


@pytest.mark.parametrize(
    ("kubelet", "reserved", "sizes", "too_much"),
    [
        pytest.param({}, [0], (4, 2, 1), NO_CPU_TO_PIN, id="default"),
        pytest.param({"systemReserved": {"cpu": "1010m"}}, [0, 4], (3, 3), NO_CPU_TO_PIN, id="one-core"),
        pytest.param({"kubeReserved": {"cpu": "2500m"}}, [0, 4, 1], (4, 1), NO_CPU_TO_PIN, id="a-core-and-a-half"),
        pytest.param({"reservedSystemCPUs": "1,6"}, [1, 6], (4, 2), NO_CPU_TO_PIN, id="listed"),
        pytest.param({"reservedSystemCPUs": "0-1"} | FULL_CORES, [0, 1], (2, 2), (2, "SMTAlignmentError"), id="full"),
    ],
)
def test_the_reserved_cores_are_as_planned_and_all_the_others_can_be_pinned(scene, kubelet, reserved, sizes, too_much):
    def pinned(suffix, cpus):
        pod = scene.pod(suffix, str(cpus), "1Gi")
        resources = pod["spec"]["containers"][0]["resources"]
        resources["limits"] = resources["requests"]
        return pod

    pool, node_class = scene.pool(), scene.node_class(kubelet={"cpuManagerPolicy": "static"} | kubelet)
    pods = [pinned(number, cpus) for number, cpus in enumerate(sizes)]
    planned = scene.plan([pool, node_class, *pods])
    machine = scene.launch(pool, node_class, pods)

    logged = re.search(r'"Reserved CPUs not available for exclusive assignment".* reserved="(.*?)"', machine.log())
    assert cpu_list(logged[1]) == sorted(planned["reservedCpus"]) == sorted(reserved)
    assert quantity(scene.node(machine)["status"]["allocatable"]["cpu"]) == quantity(planned["allocatable"]["cpu"])
    given = [cpu_list(machine.runtime.cpus[pod["metadata"]["name"]]) for pod in pods]
    assert tuple(map(len, given)) == sizes and len(set(reserved).union(*given)) == len(reserved) + sum(sizes)
    assert bound_by_tidepack(scene)
    cpus, reason = too_much
    assert scene.refusal(machine, pinned("extra", cpus)) == reason
