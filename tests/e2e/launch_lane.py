"""A launch scenario's own part of a shared System."""

from benchmarks import workloads
from benchmarks.workloads import HOST, pod_rule, requirement
from tests.harness.judge import NODES, is_ready
from tests.harness.kubelet import Boot
from tests.harness.process import wait_for
from tests.planning.support import CAPACITY, TYPE
from tests.stages.rig import L, M, S

POOL_TAG, PATIENCE = "tidepack.dev/nodepool", 90
boots, fleet_hooks = {}, {}  # by pool


class Scene:
    """One scenario's part of the system: the pools, pods and instances that carry its name."""

    def __init__(self, system, name):
        self.system, self.api, self.aws, self.name = system, system.api, system.aws, name

    def pool(self, types=(S, M, L), suffix="", capacity="on-demand", **spec):
        rules, never = [requirement(TYPE, *types), requirement(CAPACITY, capacity)], {"consolidateAfter": "Never"}
        labels = {"scene": self.name}
        return workloads.pool(self.name + suffix, rules, labels=labels, node_class=self.name, disruption=never, **spec)

    def set_up(self, *pools, boot=None, **class_spec):
        boots[self.name] = boot
        self.api.apply([workloads.node_class(self.name, **class_spec), *(pools or [self.pool()])])

    def add_pod(self, suffix="", *size, alone=False, **spec):
        own = {"scene": self.name}
        spec |= {"affinity": pod_rule("podAntiAffinity", own, HOST)} if alone else {}
        return self.api.apply(workloads.pod(self.name + suffix, *size, labels=own, nodeSelector=own, **spec))[0]

    def remove(self, found):
        self.api.delete(self.api.path_of(found), grace=0)

    def until(self, condition, what):
        return wait_for(condition, PATIENCE, f"{what} ({self.name})", 0.2)

    def running(self, pod):
        """Waits until it runs, and returns its confirmation."""
        uid, system = pod["metadata"]["uid"], self.system
        self.until(lambda: any(p["metadata"]["uid"] == uid and is_ready(p) for p in system.judge.pods()), "the pod")
        return self.until(lambda: next((c for c in system.confirmations if c["id"] == uid), None), "its confirmation")

    def told(self, pod, *reasons):
        def message():
            events = self.api.list("/api/v1/events", fieldSelector=f"involvedObject.uid={pod['metadata']['uid']}")
            return next((event["message"] for event in events if event["reason"] in reasons), None)

        return self.until(message, f"an Event {reasons}")

    def why_not_ready(self, plural, name):
        def message():
            conditions = self.api.get(f"/apis/tidepack.dev/v1/{plural}/{name}").get("status", {}).get("conditions", ())
            return next((c["message"] for c in conditions if (c["type"], c["status"]) == ("Ready", "False")), None)

        return self.until(message, f"the status of {name}")

    def instances(self, state=None):
        return [i for i in self.aws.instances(state) if i.tags.get(POOL_TAG, "").partition(".")[0] == self.name]

    def claims(self):
        return [claim for claim in self.system.claims() if claim["spec"]["nodeClassRef"]["name"] == self.name]

    def fleet_calls(self):
        return [call for call in self.aws.calls_to("CreateFleet") if pool_of(call).partition(".")[0] == self.name]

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
