"""A lane for scenarios in which a launch goes wrong."""

from benchmarks import workloads
from benchmarks.workloads import HOST, pod_rule, requirement
from tests.e2e.lane import POOL_TAG, Lane
from tests.harness.judge import NODES, is_ready
from tests.harness.kubelet import Boot
from tests.planning.support import CAPACITY, TYPE
from tests.stages.rig import L, M, S

boots, fleet_hooks = {}, {}  # by pool


class LaunchLane(Lane):
    """It has a node class of its own, and chooses how its instances boot."""

    def pool(self, types=(S, M, L), suffix="", capacity="on-demand", **spec):
        rules, never = [requirement(TYPE, *types), requirement(CAPACITY, capacity)], {"consolidateAfter": "Never"}
        labels = {"lane": self.name}
        return workloads.pool(self.name + suffix, rules, labels=labels, node_class=self.name, disruption=never, **spec)

    def set_up(self, *pools, boot=None, **class_spec):
        boots[self.name] = boot
        self.api.apply([workloads.node_class(self.name, **class_spec), *(pools or [self.pool()])])

    def add_pod(self, suffix="", *size, alone=False, **spec):
        own = {"lane": self.name}
        spec |= {"affinity": pod_rule("podAntiAffinity", own, HOST)} if alone else {}
        return self.api.apply(workloads.pod(self.name + suffix, *size, labels=own, nodeSelector=own, **spec))[0]

    def remove(self, found):
        self.api.delete(self.api.path_of(found), grace=0)

    def running(self, pod):
        """Waits until it runs, and returns its confirmation."""
        uid, system = pod["metadata"]["uid"], self.system
        self.until(lambda: any(p["metadata"]["uid"] == uid and is_ready(p) for p in system.judge.pods()), "the pod")
        return self.until(lambda: next((c for c in system.confirmations if c["id"] == uid), None), "its confirmation")

    def why_not_ready(self, plural, name):
        def message():
            conditions = self.api.get(f"/apis/tidepack.dev/v1/{plural}/{name}").get("status", {}).get("conditions", ())
            return next((c["message"] for c in conditions if (c["type"], c["status"]) == ("Ready", "False")), None)

        return self.until(message, f"the status of {name}")

    def fleet_calls(self):
        return [call for call in self.aws.calls_to("CreateFleet") if self.owns(pool_of(call))]

    def end_instance(self, instance):
        self.system.judge.doomed.add(instance.id)
        self.aws.terminate(instance.id)
        # The node controller would take most of a minute to notice.
        silent = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        self.api.patch(f"{NODES}/{self.system.kubelets.nodes[instance.id]}/status", silent, "strategic")

    def await_a_whole_reaping(self):
        def listings():
            return sum(len(call.params.get("Filters", ())) == 1 for call in self.aws.calls_to("DescribeInstances"))

        before = listings()
        self.until(lambda: listings() >= before + 2, "the reaper")


def pool_of(call):
    return next(tag["Value"] for tag in call.params["TagSpecifications"][0]["Tags"] if tag["Key"] == POOL_TAG)


def boot_of(instance):
    if POOL_TAG not in instance.tags:
        return Boot(never_registers=True)
    boot = boots.get(instance.tags[POOL_TAG])
    return boot(instance) if callable(boot) else boot
