"""Plans manifests by the same calls as `tidepack plan`, and builds the objects that the tests need."""

import itertools
import json
from collections import Counter

from benchmarks import workloads
from benchmarks.workloads import HOST, PREFERRED, REQUIRED, ZONE, ZONES, requirement
from tidepack.manifests.files.catalog import read_catalog
from tidepack.manifests.files.inventory import read_inventory
from tidepack.model.policy import Policy
from tidepack.model.records import ONLY, Kind
from tidepack.planning.disruption.candidates import find_candidates
from tidepack.planning.disruption.proposal import simulate_removal
from tidepack.planning.plan import Plan
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.reports.base import to_json
from tidepack.reports.plan import describe_plan
from tidepack.state.cluster import ClusterState

A, B, C = ZONES
S, M, L = "m5.large", "m5.xlarge", "m5.2xlarge"
TYPE, ARCH = "node.kubernetes.io/instance-type", "kubernetes.io/arch"
POOL, CAPACITY = "karpenter.sh/nodepool", "karpenter.sh/capacity-type"
INSTANCE = "karpenter.k8s.aws/instance-"
EBS, EBS_ZONE, GPU = "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone", "nvidia.com/gpu"
SAMPLE = read_catalog(None)


def state_of(objects, catalog, unavailable_offerings):
    """Without a pool among the objects, there is one of S, M and L."""
    if not any(found["kind"] == "NodePool" for found in objects):
        objects = (*objects, pool())
    inventory = read_inventory(("test", found) for found in json.loads(json.dumps(objects)))
    return ClusterState(
        [
            *inventory,
            (Kind.CATALOG, ONLY, catalog),
            *((Kind.UNAVAILABLE_OFFERING, s.key, s) for s in unavailable_offerings),
        ]
    )


def planned(*objects, catalog=SAMPLE, unavailable_offerings=(), **settings):
    """The plan's JSON."""
    state = state_of(objects, catalog, unavailable_offerings)
    pods = [pod for same in state.pending.values() for pod in same.values()]
    context = Planner(Policy(**settings)).prepare(state.snapshot(), pods)
    return to_json(describe_plan(plan(context, PlanRequest(pods), relax=True)))


def first_move(*objects, catalog=SAMPLE, unavailable_offerings=(), **settings):
    """The JSON of the first plan that lets one node go, with that node's name under `removed`."""
    state = state_of(objects, catalog, unavailable_offerings)
    candidates = [candidate for candidate in find_candidates(state)[0] if candidate.pods]
    pods = [pod for candidate in candidates for pod in candidate.pods]
    context = Planner(Policy(**settings)).prepare(state.snapshot(), pods)
    for launch, candidate in itertools.product((False, True), candidates):
        if not (planned := simulate_removal(context, [candidate], launch=launch).plan).refused:
            return to_json(describe_plan(planned)) | {"removed": candidate.name}
    return to_json(describe_plan(Plan()))


def bought(report, field="instanceType"):
    return sorted(node[field] for node in report["nodes"])


def pods_by(report, label, app=""):
    """How many of an app's pods the new nodes have for each value of a label."""
    values = (n["labels"].get(label) for n in report["nodes"] for key in n["pods"] if f"/{app}" in key)
    return dict(Counter(values))


def home(report, name):
    """The node, new or existing, of the pod with that name."""
    return next(n for n in report["nodes"] + report["existing"] if any(k.endswith(f"/{name}") for k in n["pods"]))


def refused(report):
    return {entry["pod"].partition("/")[2]: entry["reason"] for entry in report["unschedulable"]}


def dropped(report):
    return {entry["pod"].partition("/")[2]: entry["dropped"] for entry in report["relaxed"]}


def pool(name="general", *more, types=(S, M, L), capacity=("on-demand",), **spec):
    kinds = [requirement(TYPE, *types)] if types else []
    return workloads.pool(name, [*kinds, requirement(CAPACITY, *capacity), *more], **spec)


def manifest(kind, name, version="v1", *, namespace=None, labels=None, **body):
    metadata = {"name": name, "labels": labels or {}} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def node(name, zone=A, cpu="1930m", memory="6903Mi", *, labels=None, taints=(), capacity=None, **more):
    allocatable = {"cpu": cpu, "memory": memory, "pods": "29", **more}
    own = {HOST: name, ARCH: "amd64", CAPACITY: "on-demand"} | ({ZONE: zone} if zone else {})
    status = {"capacity": allocatable | (capacity or {}), "allocatable": allocatable}
    return manifest("Node", name, labels=own | (labels or {}), spec={"taints": list(taints)}, status=status)


def full_node(name, zone=A, **more):
    return node(name, zone, cpu="1m", **more)


def running(name, on, app, *args, namespace="default", labels=None, **spec):
    made = workloads.pod(name, *args, labels={"app": app} | (labels or {}), nodeName=on, **spec)
    made["metadata"]["namespace"] = namespace
    return made


def taint(key, effect="NoSchedule", value=""):
    return {"key": key, "effect": effect, "value": value}


def needs(*terms):
    """Required node affinity. Each term is a list of expressions."""
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": list(term)} for term in terms]}}}


def prefers(*weighted):
    terms = [{"weight": weight, "preference": {"matchExpressions": [wish]}} for weight, wish in weighted]
    return {"nodeAffinity": {PREFERRED: terms}}


def pod_term(labels, key, **more):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **more}


def pod_wish(kind, labels, key, weight=1):
    return {kind: {PREFERRED: [{"weight": weight, "podAffinityTerm": pod_term(labels, key)}]}}


def container(name, cpu, *, guaranteed=False, **more):
    amounts = {"cpu": cpu, "memory": "64Mi"}
    return {"name": name, "image": "app", "resources": {"limits" if guaranteed else "requests": amounts}, **more}


def with_port(made, port, **more):
    spec = made["spec"].get("template", made)["spec"]
    spec["containers"][0]["ports"] = [{"containerPort": port, "hostPort": port, **more}]
    return made


def mounts(*claims):
    return [{"name": f"v{n}", "persistentVolumeClaim": {"claimName": claim}} for n, claim in enumerate(claims)]


def claim(name, storage_class="", *, volume="", mode="ReadWriteOnce", namespace="default"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": storage_class}
    made = manifest("PersistentVolumeClaim", name, namespace=namespace, spec=spec | {"volumeName": volume})
    if volume:
        made["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return made


def bound_claim(name, *zones, key=ZONE, mode="ReadWriteOnce", namespace="default"):
    """The claim and its volume."""
    volume = f"{namespace}-{name}"
    spec = {"accessModes": [mode], "capacity": {"storage": "1Gi"}, "csi": {"driver": EBS, "volumeHandle": volume}}
    if zones:
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement(key, *zones)]}]}}
    return [claim(name, volume=volume, mode=mode, namespace=namespace), manifest("PersistentVolume", volume, spec=spec)]


def storage_class(name, *zones, key=EBS_ZONE, driver=EBS, mode="WaitForFirstConsumer"):
    allowed = [{"matchLabelExpressions": [{"key": key, "values": list(zones)}]}] if zones else []
    body = {"provisioner": driver, "volumeBindingMode": mode, "allowedTopologies": allowed}
    return manifest("StorageClass", name, "storage.k8s.io/v1", **body)


def attach_limit(name, count):
    drivers = [{"name": EBS, "nodeID": name, "allocatable": {"count": count}}]
    return manifest("CSINode", name, "storage.k8s.io/v1", spec={"drivers": drivers})
