"""What the API server's built-in admission plugins add to a new pod."""

from tidepack.manifests.common import Document
from tidepack.manifests.core.pods import SYSTEM_PRIORITIES
from tidepack.simulation.apiserver.storage import Storage


def admit_pod(storage: Storage, pod: Document) -> Document:
    spec = dict(pod["spec"])
    for limit_range in storage["limitranges"].items.values():
        if limit_range["metadata"]["namespace"] == pod["metadata"]["namespace"]:
            for item in limit_range["spec"].get("limits", ()):
                if item.get("type") == "Container":
                    for field in spec.keys() & {"containers", "initContainers"}:
                        spec[field] = [_with_defaults(container, item) for container in spec[field]]
    if runtime := storage["runtimeclasses"].items.get(spec.get("runtimeClassName", "")):
        scheduling = runtime.get("scheduling", {})
        spec["overhead"] = runtime.get("overhead", {}).get("podFixed", {})
        spec["nodeSelector"] = scheduling.get("nodeSelector", {}) | spec.get("nodeSelector", {})
        spec["tolerations"] = spec.get("tolerations", []) + scheduling.get("tolerations", [])
    spec.setdefault("priority", _priority(storage, spec.get("priorityClassName", "")))
    return pod | {"spec": spec, "status": {"phase": "Pending"}}


def _with_defaults(container: Document, item: Document) -> Document:
    own = container.get("resources", {})
    limits = item.get("max", {}) | item.get("default", {})
    requests = item.get("min", {}) | limits | item.get("defaultRequest", {})
    resources = {
        "requests": requests | own.get("limits", {}) | own.get("requests", {}),
        "limits": limits | own.get("limits", {}),
    }
    return container | {"resources": resources}


def _priority(storage: Storage, name: str) -> int:
    classes = storage["priorityclasses"].items
    if name:
        return int(classes[name].get("value", 0)) if name in classes else SYSTEM_PRIORITIES.get(name, 0)
    defaults = (found for found in classes.values() if str(found.get("globalDefault")).lower() == "true")
    return min((int(found.get("value", 0)) for found in defaults), default=0)
