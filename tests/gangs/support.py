"""Gangs as manifests, and a simulation in which the cheapest zone is short of GPUs."""

from collections import Counter

from msgspec.structs import replace

from benchmarks import workloads
from benchmarks.workloads import ZONES, requirement
from tests.simulation.support import pods, simulation
from tidepack.manifests.files.catalog import make_catalog, read_catalog
from tidepack.model.records import Kind
from tidepack.simulation.apiserver.pods import node_of
from tidepack.stages.settings import PipelineSettings

A, B, C = ZONES
TYPE, GPU = "g4dn.xlarge", {"nvidia.com/gpu": "1"}
ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
_TYPES = {kind.name: kind for kind in read_catalog(None).types}
CATALOG = make_catalog([replace(_TYPES[TYPE], spot_prices={A: 0.2, B: 0.25, C: 0.3}), _TYPES["m5.large"]])
QUICK = {"drain_notice_seconds": 0, "task_deadline_seconds": 4, "min_node_age_seconds": 0}


def gpu_pool(name="gpu", capacity="spot", node_class="default", **spec):
    rules = [requirement("node.kubernetes.io/instance-type", TYPE), requirement("karpenter.sh/capacity-type", capacity)]
    return workloads.pool(name, rules, node_class=node_class, **spec)


def job(name="train", count=16, *, labels=None, annotations=None, more=GPU, cpu="1", **spec):
    template = workloads.template(name, cpu, labels=labels, more=more, restartPolicy="Never", **spec)
    template["metadata"]["annotations"] = annotations or {}
    spec = {"parallelism": count, "completions": count, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "namespace": "default"}, "spec": spec}


def kueue_job(name="train", count=16, total=None, group=None, **options):
    labels = {"kueue.x-k8s.io/pod-group-name": group or name}
    annotations = {"kueue.x-k8s.io/pod-group-total-count": str(count if total is None else total)}
    return job(name, count, labels=labels, annotations=annotations, **options)


def pod_group(name="train", count=16, minimum=None, *, volcano=False, **options):
    """The PodGroup, and its Job."""
    version = "scheduling.volcano.sh/v1beta1" if volcano else "scheduling.x-k8s.io/v1alpha1"
    spec = {"minMember": count if minimum is None else minimum}
    group = {
        "apiVersion": version,
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    }
    if volcano:
        return [group, job(name, count, annotations={"scheduling.k8s.io/group-name": name}, **options)]
    return [group, job(name, count, labels={"scheduling.x-k8s.io/pod-group": name}, **options)]


def request(name="train", count=16, class_name=ATOMIC, parameters=None, **options):
    """The PodTemplate, and the ProvisioningRequest."""
    meta = {"name": name, "namespace": "default"}
    spec = {"provisioningClassName": class_name, "podSets": [{"podTemplateRef": {"name": name}, "count": count}]}
    spec |= {"parameters": parameters} if parameters else {}
    template = job(name, **options)["spec"]["template"]
    return [
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": meta, "template": template},
        {"apiVersion": "autoscaling.x-k8s.io/v1", "kind": "ProvisioningRequest", "metadata": meta, "spec": spec},
    ]


def consumers(name="train", count=16, **options):
    annotations = {
        "autoscaling.x-k8s.io/consume-provisioning-request": name,
        "autoscaling.x-k8s.io/provisioning-class-name": ATOMIC,
    }
    return job(name, count, annotations=annotations, **options)


class World:
    def __init__(self, *objects, stock=None, settings=None, timings=None, **options):
        pools = [] if any(found["kind"] == "NodePool" for found in objects) else [gpu_pool()]
        self.run = simulation(
            [*pools, *objects],
            catalog=CATALOG,
            settings=PipelineSettings(**QUICK | (settings or {})),
            timings={"boot_seconds": 5} | (timings or {}),
            **options,
        )
        self.cluster, self.api, self.ec2 = self.run.cluster, self.run.cluster.api, self.run.cluster.ec2
        self.ec2.stock |= {(TYPE, zone): left for zone, left in (stock or {}).items()}

    def wait(self, seconds):
        self.run.clock.run(seconds)
        assert not self.run.autoscaler.errors, self.run.autoscaler.errors
        assert not self.run.judge.violations, self.run.judge.violations
        return self

    def until(self, condition, seconds=120, step=1):
        for _ in range(round(seconds / step)):
            if condition():
                return self
            self.wait(step)
        raise AssertionError(f"it did not happen; the gangs are {self.gangs}")

    def bound(self, app="train"):
        """How many of its pods are in each zone."""
        nodes = (self.api.nodes.items.get(node_of(pod)) for pod in pods(self.cluster, app))
        return Counter(node["metadata"]["labels"][workloads.ZONE] for node in nodes if node)

    def running(self):
        return Counter(machine.instance.zone for machine in self.ec2.running.values())

    def launched(self):
        return Counter(machine.instance.zone for machine in self.ec2.machines.values())

    def settles(self, zone, count=16, seconds=120):
        """The gang ends whole in the zone, and nothing is left over."""
        self.until(lambda: self.bound().total() == count and not self.gangs and len(self.claims) == count, seconds)
        assert self.bound() == self.running() == {zone: count}
        return self.until(lambda: not any(n["spec"].get("unschedulable") for n in self.api.nodes.items.values()), 20)

    @property
    def claims(self):
        return self.api["nodeclaims"].items

    @property
    def gangs(self):
        return self.run.autoscaler.store.records[Kind.GANG]

    def events(self, reason):
        return [event["message"] for event in self.api["events"].items.values() if event["reason"] == reason]

    def conditions(self, name="train"):
        found = self.api["provisioningrequests"].items[f"default/{name}"].get("status", {}).get("conditions", ())
        return {condition["type"]: condition for condition in found}

    def holds(self, name="train"):
        return {kind for kind, found in self.conditions(name).items() if found["status"] == "True"}
