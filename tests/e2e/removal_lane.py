"""A lane for scenarios that remove nodes."""

from benchmarks import workloads
from benchmarks.workloads import requirement
from tests.e2e.lane import Lane
from tests.harness.judge import CLAIMS, DISRUPTED, NODES, PODS, is_ready
from tests.planning.support import CAPACITY, POOL, TYPE

PROTECTED = "karpenter.sh/do-not-disrupt"


class RemovalLane(Lane):
    """A pool that only its own pods tolerate. It does not consolidate unless a scenario says so."""

    def __init__(self, system, name):
        super().__init__(system, name)
        self.path = f"/apis/tidepack.dev/v1/nodepools/{name}"
        self.rules = {"nodeSelector": {POOL: name}, "tolerations": [{"key": "lane", "value": name}]}
        self.deleted, self.tainted = {}, set()  # pods by UID, as and when their deletion began; names of nodes
        self.watches = [self.api.watch(PODS, self._pod, labelSelector=f"lane={name}")]
        self.watches.append(self.api.watch(NODES, self._node, labelSelector=f"{POOL}={name}"))

    def _pod(self, change, pod):
        if "deletionTimestamp" in pod["metadata"]:
            self.deleted.setdefault(pod["metadata"]["uid"], pod)

    def _node(self, change, node):
        if is_tainted(node):
            self.tainted.add(node["metadata"]["name"])

    def pool(self, types=("m5.large",), capacity="on-demand", node_class="default", **node):
        rules = [requirement(CAPACITY, capacity), requirement(TYPE, *types)]
        taints = [{"key": "lane", "value": self.name, "effect": "NoSchedule"}]
        disruption = {"consolidateAfter": "Never", "budgets": [{"nodes": "100%"}]}
        made = workloads.pool(self.name, rules, taints=taints, node_class=node_class, disruption=disruption)
        made["spec"]["template"]["spec"] |= node
        self.api.apply(made)

    def change(self, **spec):
        self.api.patch(self.path, {"spec": spec})

    def deployment(self, app="web", replicas=2, cpu="100m", *, protected=False, **spec):
        made = workloads.deployment(
            f"{self.name}-{app}", replicas, cpu, labels={"lane": self.name}, **self.rules, **spec
        )
        made["spec"]["template"]["metadata"]["annotations"] = {PROTECTED: "true"} if protected else {}
        return made

    def run(self, *objects):
        """Returns the claims, once all the pods run on open nodes."""
        self.api.apply(objects)
        count = sum(found["spec"].get("replicas", found["kind"] == "DaemonSet") for found in objects)
        self.until(lambda: sum(map(is_ready, self.pods())) == count, "its pods")
        self.until(lambda: not any(node["spec"].get("unschedulable") for node in self.nodes()), "open nodes")
        return self.claims()

    def pods(self, on=None):
        pods = self.api.list(PODS, labelSelector=f"lane={self.name}")
        return [pod for pod in pods if on is None or pod["spec"].get("nodeName") == node_of(on)]

    def apps(self, pods):
        return [pod["metadata"]["labels"]["app"].removeprefix(f"{self.name}-") for pod in pods]

    def nodes(self):
        return self.api.list(NODES, labelSelector=f"{POOL}={self.name}")

    def instance(self, claim):
        return next(found for found in self.system.aws.instances() if found.id == claim["status"]["instanceID"])

    def told(self, reason, claim):
        return " ".join(self.event_messages(claim, reason))

    def delete(self, claim):
        self.api.delete(f"{CLAIMS}/{claim['metadata']['name']}")

    def await_gone(self, claim):
        self.until(lambda: not self.api.find(f"{CLAIMS}/{claim['metadata']['name']}"), "the claim's end")
        assert self.instance(claim).state == "terminated"
        assert not self.api.find(f"{NODES}/{node_of(claim)}")

    def await_replaced(self, claim, pods=2):
        """Returns the pool's claims."""
        self.await_gone(claim)
        self.until(lambda: sum(map(is_ready, self.pods())) == pods, "the pods' successors")
        assert not any(map(is_ready, self.pods(on=claim)))
        return self.claims()

    def await_bound_by_us(self, pods):
        uids = {pod["metadata"]["uid"] for pod in pods}
        self.until(lambda: uids <= {found["id"] for found in self.system.confirmations}, "confirmations")
        ours = [found for found in self.system.confirmations if found["id"] in uids]
        assert {(found["boundBy"], found["node"] == found["plannedNode"]) for found in ours} == {("tidepack", True)}

    def close(self):
        for watch in self.watches:
            watch.stop()


def node_of(claim):
    return claim["status"]["nodeName"]


def is_tainted(node):
    return any(taint["key"] == DISRUPTED for taint in node["spec"].get("taints", ()))
