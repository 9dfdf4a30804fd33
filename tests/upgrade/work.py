"""Work that is held half-way, so that one release starts it and another has to finish it."""

import threading

from benchmarks.workloads import HOST, pod_rule
from tests.e2e.removal_lane import RemovalLane
from tests.harness.judge import PODS, is_ready
from tests.harness.kubelet import Boot


class Work:
    """A pool with one Deployment. Between `begin` and `resume`, its new instances do not finish booting."""

    types = ("m5.large",)
    replicas, cpu = 3, "100m"  # before it begins
    final_replicas = 3
    fewest_allowed = 2  # ready pods

    def __init__(self, system, name):
        self.system, self.name, self.lane = system, name, RemovalLane(system, name)
        self.app, self.sources = f"{name}-web", []
        self._booting, self._launched = threading.Event(), 0
        self._booting.set()
        self._ready, self.fewest = set(), None
        self.lane.watches.append(system.api.watch(PODS, self._count, labelSelector=f"lane={name}"))

    def _count(self, change, pod):
        (self._ready.add if change != "DELETED" and is_ready(pod) else self._ready.discard)(pod["metadata"]["uid"])
        if self.fewest is not None:
            self.fewest = min(self.fewest, len(self._ready))

    def boot(self):
        """Instances take turns at stopping before they register and before they are Ready."""
        self._launched += 1
        return Boot(registers_when=self._booting) if self._launched % 2 else Boot(ready_when=self._booting)

    def rules(self):
        return {}

    def create(self):
        budget = {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": self.app},
            "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": self.app}}},
        }
        self.lane.pool(self.types)
        self.system.api.apply([budget, self.lane.deployment(replicas=self.replicas, cpu=self.cpu, **self.rules())])

    def await_created(self):
        self._await_serving(self.replicas)
        self.first_claims = self.lane.claims()
        self.fewest = self.replicas

    def _await_serving(self, count):
        lane = self.lane
        lane.until(lambda: len(self._ready) == len(lane.pods()) == count, f"{count} ready pods")
        lane.until(lambda: not any(node["spec"].get("unschedulable") for node in lane.nodes()), "open nodes")

    def begin(self):
        self._booting.clear()

    def _await_new_instances(self, count):
        def launched():
            return sum(bool(claim.get("status", {}).get("instanceID")) for claim in self.lane.claims())

        self.lane.until(lambda: launched() >= len(self.first_claims) + count, "new instances")

    def resume(self):
        self._booting.set()

    def await_done(self):
        for claim in self.sources:
            self.lane.await_gone(claim)
        self._await_serving(self.final_replicas)

    def faults(self):
        """Only the nodes that this work removes may be touched, so a node that drifts shows here."""
        sources = {claim["status"]["nodeName"] for claim in self.sources}
        found = [f"{self.name}: node {name} was disrupted for no reason" for name in self.lane.tainted - sources]
        if self.fewest < self.fewest_allowed:
            found.append(f"{self.name}: only {self.fewest} pods were ready")
        return found


class ScaleUp(Work):
    """It is held with one instance that has no Node yet, and one whose Node is not Ready."""

    replicas = fewest_allowed = 1

    def rules(self):
        return {"affinity": pod_rule("podAntiAffinity", {"app": self.app}, HOST)}

    def begin(self):
        super().begin()
        self.system.scale(self.app, self.final_replicas)

    def await_half_way(self):
        self._await_new_instances(2)
        self.lane.until(lambda: len(self.lane.nodes()) == 2, "a Node that is not Ready")


class Drain(Work):
    """It is held with one pod evicted. The PDB keeps the other two until that one's successor runs."""

    def begin(self):
        super().begin()
        [claim] = self.sources = self.first_claims
        self.lane.delete(claim)

    def await_half_way(self):
        self._await_new_instances(1)
        self.lane.until(lambda: self.lane.deleted, "the first eviction")


class Consolidation(Work):
    """It is held with the large node tainted and its smaller replacement booting."""

    types = ("m5.large", "m5.xlarge")
    replicas, cpu = 5, "700m"
    final_replicas, fewest_allowed = 2, 1

    def begin(self):
        super().begin()
        [_] = self.sources = self.first_claims
        self.system.scale(self.app, self.final_replicas)
        self.lane.change(disruption={"consolidateAfter": "0s"})
        # One scan would put two pools' nodes into one move, and then neither could finish alone.
        self.lane.until(lambda: self.lane.tainted, "the taint")

    def await_half_way(self):
        self._await_new_instances(1)
