"""Objects as an API server has them, read as the watcher reads them."""

import json

from benchmarks import workloads
from tidepack.manifests.common import Object, decode, format_time
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.records import Kind
from tidepack.state.cluster import ClusterState

_KINDS = {resource.name: kind for kind, resource in RESOURCES.items() if kind is not Kind.KARPENTER_POOL}


def mirror(*documents, state=None):
    state = state or ClusterState(live=True)
    for document in documents:
        kind, raw = _KINDS[document["kind"]], json.dumps(document).encode()
        state.set(kind, RESOURCES[kind].key(decode(raw, Object).metadata), RESOURCES[kind].read(raw))
    return state


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


def controller(kind, cpu="100m", *, status=None, metadata=None, more_spec=None, **options):
    made = workloads.deployment("web", 1, cpu, **options) | {"kind": kind, "status": status or {}}
    made["metadata"] |= metadata or {}
    made["spec"] |= more_spec or {}
    return made


def pod_of(owner, name, cpu="100m", *, sidecar="", created=1, generation=1, on="one", labels=None, **spec):
    """`owner` is a controller's manifest, or a kind."""
    kind, owner_name = (owner, "web") if isinstance(owner, str) else (owner["kind"], owner["metadata"]["name"])
    inherited = {} if isinstance(owner, str) else owner["spec"]["template"]["metadata"]["labels"]
    made = workloads.pod(name, cpu, labels={"app": "web"} | inherited | (labels or {}), nodeName=on, **spec)
    if sidecar:
        made["spec"]["containers"].append({"name": "proxy", "resources": {"requests": {"cpu": sidecar}}})
    made["metadata"] |= {"uid": name, "generation": generation, "creationTimestamp": format_time(created)}
    made["metadata"] |= owned_by(kind, owner_name)
    return made
