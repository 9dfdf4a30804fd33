"""Objects as the API server sends them, and a recorder that is fed through the real readers."""

import msgspec

from tidepack.manifests.common import Object, decode, format_time
from tidepack.manifests.files.catalog import read_catalog
from tidepack.recording import resources
from tidepack.recording.recorder import Recorder
from tidepack.recording.script import WARM_UP_SECONDS

START = 1_800_000_000
CATALOG = read_catalog(None)
RESOURCES = {(r.api_version, r.name): r for r in (*resources.REQUIRED, *resources.OPTIONAL)}


class Cluster:
    """Times are seconds from the start of the recording."""

    def __init__(self):
        self.recorder = Recorder(CATALOG)
        self.recorder.start = START

    def put(self, at, *documents, gone=False):
        for document in documents:
            resource = RESOURCES[document["apiVersion"], document["kind"]]
            value = None if gone else resource.read(msgspec.json.encode(document))
            self.recorder.observe(START + at, resource, resource.key(decode(document, Object).metadata), value)

    def delete(self, at, *documents):
        self.put(at, *documents, gone=True)

    def recording(self, at=1000):
        return self.recorder.recording(START + at)

    def objects(self, kind):
        return [found for found in self.recording().scenario.objects if found["kind"] == kind]

    def events(self):
        events = msgspec.to_builtins(self.recording().scenario.events)
        events = [{field: value for field, value in event.items() if value != "default"} for event in events]
        return [event | {"at": round(event["at"] - WARM_UP_SECONDS, 1)} for event in events]


def stamp(at):
    return format_time(START + at)


def document(api_version, kind, name, spec, namespace="default", owner=None, **metadata):
    metadata = {"name": name, "uid": f"{kind}-{namespace}-{name}", **metadata}
    if namespace:
        metadata["namespace"] = namespace
    if owner:
        reference = {field: owner[field] for field in ("apiVersion", "kind")} | {"controller": True}
        metadata["ownerReferences"] = [reference | {field: owner["metadata"][field] for field in ("name", "uid")}]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def pod_spec(cpu="1", image="app:1", **more):
    return {
        "containers": [{"name": "main", "image": image, "resources": {"requests": {"cpu": cpu, "memory": "1Gi"}}}],
        **more,
    }


def workload(kind, name, replicas=None, template=None, namespace="default", **more):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": template or pod_spec()}
    spec = {"selector": {"matchLabels": labels}, "template": template, **more}
    return document("apps/v1", kind, name, spec | ({} if replicas is None else {"replicas": replicas}), namespace)


def replica_set(owner, suffix):
    meta, template = owner["metadata"], owner["spec"]["template"]
    labels = template["metadata"]["labels"] | {"pod-template-hash": suffix}
    spec = owner["spec"] | {"template": template | {"metadata": {"labels": labels}}}
    return document("apps/v1", "ReplicaSet", f"{meta['name']}-{suffix}", spec, meta["namespace"], owner)


def pod(name, spec=None, owner=None, created=0, bound=None, conditions=(), finished=None, **metadata):
    spec, conditions = spec or pod_spec(), [{"type": kind, "status": "True"} for kind in conditions]
    status = {"phase": "Pending", "conditions": conditions}
    if bound is not None:
        spec = spec | {"nodeName": "node-1"}
        conditions.append({"type": "PodScheduled", "status": "True", "lastTransitionTime": stamp(bound)})
    if finished is not None:
        exits = [{"name": "main", "state": {"terminated": {"finishedAt": stamp(finished)}}}]
        status |= {"phase": "Succeeded", "containerStatuses": exits}
    return document("v1", "Pod", name, spec, owner=owner, creationTimestamp=stamp(created), **metadata) | {
        "status": status
    }


def node(name, instance_type="m5.large", created=-5000, taints=(), labels=None):
    labels = {"node.kubernetes.io/instance-type": instance_type, "topology.kubernetes.io/zone": "us-east-1a"} | (
        labels or {}
    )
    spec = {"providerID": f"aws:///us-east-1a/{name}", "taints": list(taints)}
    return document("v1", "Node", name, spec, "", labels=labels, creationTimestamp=stamp(created))


def pool(name, api_version="karpenter.sh/v1", **more):
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    return document(api_version, "NodePool", name, {"template": {"spec": {"nodeClassRef": reference}}, **more}, "")


def price(instance_type):
    return next(found.on_demand_price for found in CATALOG.types if found.name == instance_type)


def cpus(template):
    return [container["resources"]["requests"]["cpu"] for container in template["spec"]["containers"]]
