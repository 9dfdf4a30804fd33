"""The simulated cluster's and cloud's answer to each call, apart from HTTP."""

import re
from typing import Any

import msgspec
from msgspec.structs import replace

from tidepack.adapters.sim.cluster import SimulatedCluster
from tidepack.adapters.sim.machines import Order
from tidepack.adapters.sim.objects import Collection, StatusError
from tidepack.manifests.common import Document

_PATH = re.compile(r"/(?:api/v1|apis/([^/]+)/v1)(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?")
_EVENTS_KEPT = 1000


def split_path(path: str) -> tuple[str, ...]:
    """The namespace, plural, name and subresource."""
    if not (match := _PATH.fullmatch(path)) or match[1] == "karpenter.sh":
        raise StatusError(404, "the simulator does not serve this")
    return match.groups("")[1:]


class Api:
    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster

    def answer(self, method: str, path: str, body: Any, selector: str = "") -> object:
        if path.startswith("/cloud/"):
            return self._cloud(path.removeprefix("/cloud/"), body)
        namespace, plural, name, action = split_path(path)
        collection = self._cluster.objects[plural]
        if not name and method == "GET":
            return self._list(collection, namespace, selector)
        if not name:
            if plural == "events" and len(collection.items) >= _EVENTS_KEPT:
                collection.delete(next(iter(collection.items)))
            body["metadata"] |= {"namespace": namespace} if namespace else {}
            return collection.create(body)
        if (method, plural) == ("DELETE", "pods"):
            uid = body.get("preconditions", {}).get("uid", "")
            return self._cluster.delete_pod(f"{namespace}/{name}", uid, body.get("gracePeriodSeconds"))
        return self._one(method, collection, f"{namespace}/{name}", action, body)

    def _list(self, collection: Collection, namespace: str, selector: str) -> Document:
        items = [item for key, item in collection.items.items() if not namespace or key.startswith(f"{namespace}/")]
        if (node := selector.removeprefix("spec.nodeName=")) != selector:
            items = [collection.items[pod.key] for pod in self._cluster.state.pods_on.get(node, {}).values()]
        elif (name := selector.removeprefix("metadata.name=")) != selector:
            items = [item for item in items if item["metadata"]["name"] == name]
        return {"metadata": {"resourceVersion": str(self._cluster.objects.version)}, "items": items}

    def _one(self, method: str, collection: Collection, key: str, action: str, body: Any) -> object:
        if action == "binding":
            self._cluster.bind(key, body["metadata"]["uid"], body["target"]["name"], body["metadata"]["annotations"])
            return {}
        if action == "eviction":
            self._cluster.evict(key, body["deleteOptions"]["preconditions"]["uid"])
            return {}
        if method == "GET":
            return collection.get(key)
        if method == "DELETE":
            return collection.delete(key, body.get("preconditions", {}).get("uid", ""))
        if isinstance(body, list):  # the one JSON patch that tidepack sends: a version, and a whole status
            stored, (version, status) = collection.get(key), (step["value"] for step in body)
            return collection.replace(
                stored | {"metadata": stored["metadata"] | {"resourceVersion": version}, "status": status}
            )
        return collection.patch(key, body)

    def _cloud(self, action: str, body: Document) -> object:
        machines = self._cluster.machines
        match action:
            case "catalog":
                return replace(machines.catalog, fetched=machines.now())
            case "zones":
                return sorted({zone for kind in machines.catalog.types for zone in kind.zones})
            case "launch":
                return machines.launch(msgspec.convert(body, Order))
            case "instances":
                boxes = filter(None, map(machines.boxes.get, body["ids"])) if body["ids"] else machines.boxes.values()
                return [box.instance for box in boxes if box.tagged and body["token"] in ("", box.instance.token)]
            case "lookup":
                return [box.instance] if (box := machines.boxes.get(body["id"])) else []
            case "name":
                return machines.update(body["id"], claim=body["claim"])
            case "terminate":
                return machines.terminate(body["id"])
            case "notices":
                return list(machines.notices.values())[:10]
            case "acknowledge":
                return machines.notices.pop(body["receipt"], None) is not None
        raise StatusError(404, f"no action {action}")
