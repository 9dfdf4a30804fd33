"""One test's own pool, class and pods in the shared cluster."""

import json

from benchmarks import workloads
from tests.harness.judge import NODES, is_ready
from tests.harness.process import wait_for

# Its memory is more than the host is likely to use, which the kubelet takes for the node's own use.
TYPE = "r5.2xlarge"
PATIENCE = 300


class Scene:
    def __init__(self, cluster, name):
        self.cluster, self.api, self.name = cluster, cluster.api, name
        self.own = {"scene": name}

    def pool(self, instance_type=TYPE, labels=None, **node):
        rules = [workloads.requirement("node.kubernetes.io/instance-type", instance_type)]
        rules += [workloads.requirement("karpenter.sh/capacity-type", "on-demand")]
        labels, never = self.own | (labels or {}), {"consolidateAfter": "Never"}
        pool = workloads.pool(self.name, rules, labels=labels, node_class=self.name, disruption=never)
        pool["spec"]["template"]["spec"] |= node
        return pool

    def node_class(self, **spec):
        return workloads.node_class(self.name, **spec)

    def pod(self, suffix, *size, **spec):
        return workloads.pod(f"{self.name}-{suffix}", *size, **self.placement(), **spec)

    def placement(self):
        # A token's volume would be a mount, which the contained kubelet cannot make.
        return {"labels": self.own, "nodeSelector": self.own, "automountServiceAccountToken": False}

    def plan(self, objects):
        """The one node that `tidepack plan` predicts."""
        path = self.cluster.directory / f"{self.name}.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        (node,) = json.loads(self.cluster.cli("plan", "-f", path, "-o", "json").stdout)["nodes"]
        return node

    def launch(self, pool, node_class, pods):
        """The pool comes last, so that all the pods are in one batch. Returns their one machine once they run."""
        self.api.apply([node_class, *pods])
        self.until(lambda: all(pod["status"].get("conditions") for pod in self.pods()), "the scheduler")
        self.api.apply(pool)
        self.await_running(len(pods))
        (machine,) = self.machines()
        return machine

    def check(self):
        self.cluster.check()
        for machine in self.machines():
            assert not machine.crashed, f"The kubelet ended: {machine.log()[-1000:]}"

    def until(self, condition, what):
        return wait_for(lambda: self.check() or condition(), PATIENCE, f"{what} ({self.name})", 0.2)

    def await_running(self, count):
        def running():
            pods = self.pods()
            assert [pod["status"] for pod in pods if pod["status"]["phase"] == "Failed"] == []
            return sum(map(is_ready, pods)) == count

        self.until(running, f"{count} running pods")

    def pods(self):
        return self.api.list("/api/v1/namespaces/default/pods", labelSelector=f"scene={self.name}")

    def machines(self):
        machines = list(self.cluster.machines.values())
        return [machine for machine in machines if machine.instance.tags["tidepack.dev/nodepool"] == self.name]

    def node(self, machine):
        return self.api.get(f"{NODES}/{machine.name}")

    def claim(self, machine):
        claims = self.cluster.claims()
        return next(claim for claim in claims if claim.get("status", {}).get("instanceID") == machine.instance.id)

    def refusal(self, machine, pod):
        """Binds a pod past the planner and the scheduler, and returns why the kubelet rejects it."""
        pod["spec"]["nodeName"] = machine.name
        path = self.api.path_of(self.api.apply(pod)[0])
        self.until(lambda: self.api.get(path)["status"]["phase"] != "Pending", "the kubelet's answer")
        return self.api.get(path)["status"].get("reason")
