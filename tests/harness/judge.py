"""Watches the API server and EC2, and says what must never have happened. It reads none of tidepack's own books."""

import threading
from collections import Counter

PODS, NODES, CLAIMS = "/api/v1/pods", "/api/v1/nodes", "/apis/tidepack.dev/v1/nodeclaims"
DISRUPTED = "tidepack.dev/disrupted"


def is_workload(pod):
    daemon = any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))
    return not daemon and pod["metadata"]["namespace"] != "tidepack"


def is_ready(pod):
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", ()))
    return ready and "deletionTimestamp" not in pod["metadata"]


class Judge:
    def __init__(self, api, aws, kubelets):
        self._api, self._aws, self._kubelets = api, aws, kubelets
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._pods, self._nodes = {}, {}
        self.bound = {}  # UID to node, for every pod that was ever bound
        self.bound_by_tidepack = set()
        self.planned = set()  # UIDs that a claim named
        self.evicted = set()
        self.attempts = {}  # token to the claims that it serves
        self.instances_of = {}  # claim to every instance id that it ever had
        self.most_disrupted = self.most_vcpus = self.most_instances = 0
        self.terminated_in_use = []
        self.doomed = set()  # instances that a test ended itself, or took away otherwise
        self._ended = set()
        self._watches = [api.watch(PODS, self._pod), api.watch(NODES, self._node), api.watch(CLAIMS, self._claim)]
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._sampler.start()

    def stop(self):
        self._stopped.set()
        self._sampler.join()
        for watch in self._watches:
            watch.stop()

    def _pod(self, change, pod):
        uid = pod["metadata"]["uid"]
        with self._lock:
            self._pods[uid] = pod
            if change == "DELETED":
                del self._pods[uid]
            if node := pod["spec"].get("nodeName"):
                self.bound[uid] = node
            if "tidepack.dev/bound-by" in pod["metadata"].get("annotations", {}):
                self.bound_by_tidepack.add(uid)
            if is_workload(pod) and any(
                c.get("reason") == "EvictionByEvictionAPI" for c in pod["status"].get("conditions", ())
            ):
                self.evicted.add(uid)

    def _node(self, change, node):
        with self._lock:
            self._nodes[node["metadata"]["name"]] = node
            if change == "DELETED":
                del self._nodes[node["metadata"]["name"]]
            tainted = (
                n for n in self._nodes.values() if any(t["key"] == DISRUPTED for t in n["spec"].get("taints", ()))
            )
            by_pool = Counter(n["metadata"].get("labels", {}).get("karpenter.sh/nodepool") for n in tainted)
            self.most_disrupted = max([self.most_disrupted, *by_pool.values()])  # a budget is a pool's

    def _claim(self, change, claim):
        with self._lock:
            self.attempts[claim["spec"]["attempt"]["token"]] = claim["spec"]["attempt"]["claims"]
            self.planned.update(claim["spec"].get("pods", ()))
            if instance := claim.get("status", {}).get("instanceID"):
                self.instances_of.setdefault(claim["metadata"]["name"], set()).add(instance)

    def _sample(self):
        while not self._stopped.wait(0.1):
            instances = self.ours()
            running = [instance for instance in instances if instance.state == "running"]
            vcpus = sum(self._aws.spec(instance.type)["VCpuInfo"]["DefaultVCpus"] for instance in running)
            self.most_vcpus, self.most_instances = max(self.most_vcpus, vcpus), max(self.most_instances, len(running))
            for instance in instances:
                if instance.state != "running" and instance.id not in self._ended:
                    self._ended.add(instance.id)
                    self._check_was_empty(instance)

    def _check_was_empty(self, instance):
        name = self._kubelets.nodes.get(instance.id)
        if instance.id not in self.doomed and any(
            p["spec"].get("nodeName") == name and is_ready(p) for p in self.pods()
        ):
            # Our own watch may lag, so the API server has the last word.
            pods = self._api.list(PODS, fieldSelector=f"spec.nodeName={name}")
            self.terminated_in_use += [
                (instance.id, p["metadata"]["name"]) for p in pods if is_workload(p) and is_ready(p)
            ]

    def ours(self, state=None):
        return [instance for instance in self._aws.instances(state) if "tidepack.dev/attempt" in instance.tags]

    def pods(self):
        """Those of workloads, not of DaemonSets."""
        with self._lock:
            return [pod for pod in self._pods.values() if is_workload(pod)]

    def nodes(self):
        with self._lock:
            return dict(self._nodes)

    def running(self):
        return sum(map(is_ready, self.pods()))

    def cost(self):
        return sum(instance.price for instance in self.ours("running"))

    def zones_of(self, app):
        zone = {name: node["metadata"]["labels"]["topology.kubernetes.io/zone"] for name, node in self.nodes().items()}
        pods = (pod for pod in self.pods() if pod["metadata"]["labels"].get("app") == app and is_ready(pod))
        return Counter(zone[pod["spec"]["nodeName"]] for pod in pods)

    def harm(self):
        """What may not happen even for a moment."""
        kubelets, per_token = self._kubelets, Counter(i.tags["tidepack.dev/attempt"] for i in self.ours())
        with self._lock:
            found = [f"claim {name} had the instances {ids}" for name, ids in self.instances_of.items() if len(ids) > 1]
            found += [
                f"the attempt for {self.attempts[token]} launched {count} instances"
                for token, count in per_token.items()
                if count > len(self.attempts.get(token, range(count)))
            ]
        found += [f"{instance} was terminated under pod {pod}" for instance, pod in self.terminated_in_use]
        found += [f"a kubelet rejected {rejection}" for rejection in kubelets.rejected]
        return found + [str(fault) for fault in (*kubelets.refused.items(), *kubelets.errors, *self._aws.mistakes)]

    def loose_ends(self, confirmations):
        """What must be gone once things have settled. `confirmations` are as `tidepack events -o json` prints them."""
        claimed = {claim.get("status", {}).get("instanceID") for claim in self._api.list(CLAIMS)}
        running = {instance.id for instance in self.ours("running")}
        found = [f"instance {instance} has no claim" for instance in running - claimed]
        found += [f"a claim has no running instance ({instance})" for instance in claimed - running]
        found += [
            f"node {name} is still held"
            for name, node in self.nodes().items()
            if node["spec"].get("unschedulable") and all(t["key"] != DISRUPTED for t in node["spec"].get("taints", ()))
        ]
        confirmed = {confirmation["id"] for confirmation in confirmations}
        with self._lock:
            found += [f"untrue: {c}" for c in confirmations if self.bound.get(c["id"], c["node"]) != c["node"]]
            found += [f"untrue: {c}" for c in confirmations if c["id"] in self._pods and c["id"] not in self.bound]
            owed = (self.planned | self.bound_by_tidepack) & self.bound.keys() & self._pods.keys()
            found += [f"pod {self._pods[uid]['metadata']['name']} has no confirmation" for uid in owed - confirmed]
        return found
