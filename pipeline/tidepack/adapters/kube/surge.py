"""Hands a pod from its ReplicaSet to its Deployment, and back. Each is one patch, so a crash cannot leave half."""

from urllib.parse import quote

import msgspec
from msgspec import field

from tidepack.adapters.kube.client import MERGE, Client, NotFoundError
from tidepack.manifests.common import Document, LabelSelector, Object, Wire, decode, timestamp
from tidepack.manifests.core.pods import read_pod, to_pod
from tidepack.manifests.core.podspec import PodObject
from tidepack.manifests.core.surge import read_detachment
from tidepack.manifests.core.workloads import read_workload
from tidepack.manifests.kinds import RESOURCES
from tidepack.model import labels as keys
from tidepack.model.pods import Pod
from tidepack.model.records import Kind
from tidepack.model.surge import Detachment
from tidepack.ports.cluster import ReplicaSet
from tidepack.ports.errors import ConflictError

_PODS = RESOURCES[Kind.POD]


class _Spec(Wire):
    selector: LabelSelector = field(default_factory=LabelSelector)
    min_ready_seconds: int = 0


class _ReplicaSet(Object, kw_only=True):
    spec: _Spec


def find_pod(client: Client, namespace: str, name: str) -> msgspec.Raw | None:
    """By a list, as launch workers may not get pods."""
    return next(client.items(_PODS.path(namespace), fieldSelector=f"metadata.name={name}"), None)


def read_replica_set(client: Client, namespace: str, name: str) -> ReplicaSet | None:
    if (source := client.find(RESOURCES[Kind.REPLICA_SET].path(namespace, quote(name, safe="")))) is None:
        return None
    found, workload = decode(source, _ReplicaSet), read_workload(source)
    selector = ",".join(f"{key}={value}" for key, value in found.spec.selector.match_labels.items())
    pods, available_at = [], {}
    for item in client.items(_PODS.path(namespace), labelSelector=selector):
        pod = to_pod(stored := decode(item, PodObject))
        if pod and pod.shape.owner == f"ReplicaSet/{name}":
            pods.append(pod)
            if pod.ready:
                since = next(c.last_transition_time for c in stored.status.conditions if c.type == "Ready")
                wait = found.spec.min_ready_seconds  # without one, a kubelet's fast clock must not delay the pod
                available_at[pod.uid] = timestamp(since) + wait if wait else 0
    owner = next((o for o in found.metadata.owner_references if o.controller and o.kind == "Deployment"), None)
    return ReplicaSet(name, found.metadata.uid, owner, workload.replicas, workload.failing, pods, available_at)


def detach(client: Client, pod: Pod, replica_set: ReplicaSet, detachment: Detachment) -> None:
    assert replica_set.deployment is not None
    stored = find_pod(client, pod.shape.namespace, pod.name)
    meta = decode(stored, Object).metadata if stored else None
    if not (stored and meta and (meta.uid, meta.controller) == (pod.uid, pod.shape.owner)) or meta.deletion_timestamp:
        raise ConflictError(f"pod {pod.key} has changed")
    owner = {"kind": "Deployment", "name": replica_set.deployment.name, "uid": replica_set.deployment.uid}
    _set_controller(client, stored, owner, msgspec.json.encode(detachment).decode())


def reattach(client: Client, namespace: str, name: str, *, dry_run: bool) -> bool:
    """Returns whether the pod was detached. If its ReplicaSet is gone, the garbage collector then deletes it."""
    stored = find_pod(client, namespace, name)
    if stored is None or (detachment := read_detachment(decode(stored, Object).metadata)) is None:
        return False
    # A Deployment makes a deleted ReplicaSet again, under the same name.
    current = client.find(RESOURCES[Kind.REPLICA_SET].path(namespace, quote(detachment.replica_set, safe="")))
    uid = decode(current, Object).metadata.uid if current else detachment.replica_set_uid
    owner = {"kind": "ReplicaSet", "name": detachment.replica_set, "uid": uid, "blockOwnerDeletion": True}
    _set_controller(client, stored, owner, None, dry_run=dry_run)
    return True


def detached_pods(client: Client) -> list[Pod]:
    marked = (item for item in client.items(_PODS.path()) if keys.DETACHED.encode() in bytes(item))
    return [pod for pod in map(read_pod, marked) if pod and pod.detached and not pod.deleted]


def _set_controller(
    client: Client, pod: msgspec.Raw, owner: Document, annotation: str | None, *, dry_run: bool = False
) -> None:
    meta = msgspec.json.decode(pod)["metadata"]
    others = [found for found in meta.get("ownerReferences", ()) if not found.get("controller")]
    patch = {
        "resourceVersion": meta["resourceVersion"],  # the list is replaced whole
        "ownerReferences": [{"apiVersion": "apps/v1", "controller": True, **owner}, *others],
        "annotations": {keys.DETACHED: annotation},
    }
    try:
        path = _PODS.path(meta["namespace"], meta["name"])
        client.call("PATCH", path, {"metadata": patch}, MERGE, dryRun="All" if dry_run else "")
    except NotFoundError as error:
        raise ConflictError(str(error)) from None
