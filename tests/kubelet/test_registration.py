"""A real kubelet joins from the user data that tidepack sent to EC2, with only its own node's rights."""

import subprocess

from tests.harness.judge import NODES
from tests.harness.tools import require
from tests.kubelet.cluster import UNINITIALIZED

RESTRICTED = {"node-restriction.kubernetes.io/tier": "secure", "node-role.kubernetes.io/worker": ""}
# Go's YAML parser would read these values as a boolean and as a number.
TAINTS = [
    {"key": "dedicated", "value": "y", "effect": "NoSchedule"},
    {"key": "example.com/scale", "value": "1e3", "effect": "NoExecute"},
]
AGENT = {"key": "example.com/agent-not-ready", "effect": "NoSchedule"}
THEIR_USER_DATA = """
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    config: {maxPods: 5}
    flags: [--node-labels=theirs=kept]
"""


def taints_of(node):
    return {taint["key"]: taint for taint in node["spec"].get("taints", ())}


def test_it_registers_with_our_labels_and_taints_and_gets_the_restricted_labels_from_us(scene):
    pool = scene.pool(labels={"team": "y", "empty": "", **RESTRICTED}, taints=TAINTS, startupTaints=[AGENT])
    pod = scene.pod("web", tolerations=[{"key": taint["key"], "operator": "Exists"} for taint in TAINTS])
    pod["spec"]["nodeSelector"] = scene.own | RESTRICTED  # the kubelet checks this too
    scene.api.apply([scene.node_class(userData=THEIR_USER_DATA), pool, pod])
    machine = scene.until(lambda: next((found for found in scene.machines() if found.registered), None), "a node")

    first, labels = machine.registered, machine.registered["metadata"]["labels"]
    assert first["spec"]["providerID"] == machine.instance.provider_id
    ours = {"team": "y", "empty": "", "karpenter.sh/nodepool": scene.name, "karpenter.sh/capacity-type": "on-demand"}
    assert labels.items() >= (ours | {"theirs": "kept"}).items() and not labels.keys() & RESTRICTED.keys()
    taints = taints_of(first)
    assert taints.pop(UNINITIALIZED) and taints.pop("node.kubernetes.io/not-ready")
    unregistered = {"key": "tidepack.dev/unregistered", "effect": "NoSchedule"}
    assert taints == {taint["key"]: taint for taint in (*TAINTS, AGENT, unregistered)}
    assert first["status"]["capacity"]["pods"] == "58"

    # The node waits, held, for the agent that removes the start-up taint.
    waiting = {AGENT["key"], "node.kubernetes.io/unschedulable", *(taint["key"] for taint in TAINTS)}
    scene.until(lambda: taints_of(scene.node(machine)).keys() == waiting, "a Ready node under the hold")
    assert "nodeName" not in scene.pods()[0]["spec"]
    scene.cluster.plane.kubectl("taint", "node", machine.name, f"{AGENT['key']}-")
    scene.await_running(1)
    scene.until(lambda: list(taints_of(scene.node(machine)).values()) == TAINTS, "the end of the hold")
    assert scene.node(machine)["metadata"]["labels"].items() >= (ours | RESTRICTED).items()
    assert machine.runtime.running() == {pod["metadata"]["name"]}
    _check_that_it_is_restricted(scene, machine)


def _check_that_it_is_restricted(scene, machine):
    def as_the_node(*arguments):
        command = [require("kubectl"), f"--kubeconfig={machine.directory / 'kubeconfig'}", *arguments]
        done = subprocess.run(command, env={"HOME": machine.directory}, capture_output=True, text=True, timeout=60)
        return done.stdout + done.stderr

    assert f"system:node:{machine.name}" in as_the_node("auth", "whoami")
    assert "not allowed to modify labels" in as_the_node("label", "node", machine.name, "node-role.kubernetes.io/x=")
    assert "Forbidden" in as_the_node("get", "--raw", NODES)
