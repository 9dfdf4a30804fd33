"""The API server. Simulated components call its methods, and tidepack's requests come through `handle`."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from random import Random
from typing import Any, NamedTuple

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.admission import admit_pod
from tidepack.simulation.apiserver.pods import (
    deletion_cost,
    is_active,
    is_daemon,
    is_finished,
    is_ready,
    labels_of,
    node_of,
    pod_info,
    with_condition,
)
from tidepack.simulation.apiserver.selectors import Selector, label_values
from tidepack.simulation.apiserver.storage import Index, StatusError, Storage, is_deleting, key_of, merged, owner_of
from tidepack.simulation.clock import VirtualClock

_PATH = re.compile(r"/(?:api/v1|apis/([^/]+)/v1)(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?")
_EVENTS_KEPT = 1000


class Request(NamedTuple):
    method: str
    plural: str
    key: str  # empty for the whole collection
    subresource: str
    body: Any


def scaled(amount: object, total: int, rounding: Callable[[float], int] = math.ceil) -> int:
    """A number, or a percentage of the total."""
    text = str(amount)
    return rounding(int(text[:-1]) * total / 100) if text.endswith("%") else int(text)


class ApiServer(Storage):
    def __init__(self, clock: VirtualClock, random: Random) -> None:
        super().__init__(clock, random)
        self.pods, self.nodes, self.budgets = self["pods"], self["nodes"], self["poddisruptionbudgets"]
        self.pods_on = Index(self.pods, lambda pod: [node_of(pod)])
        self.active_pods = Index(self.pods, lambda pod: _owner_uid(pod) if is_active(pod) else [])
        self.ready_pods = Index(self.pods, lambda pod: _owner_uid(pod) if is_active(pod) and is_ready(pod) else [])
        self.owned_pods = Index(self.pods, _owner_uid, by_identity=True)
        self._pods_by_label = Index(
            self.pods, lambda pod: _in_namespace(pod, label_values(labels_of(pod))), by_identity=True
        )
        self._budgets_by_label = Index(self.budgets, lambda pdb: _in_namespace(pdb, _selector_values(pdb)))
        # Each sees a client's request before it is carried out, and may refuse it by raising StatusError.
        self.request_hooks: list[Callable[[Request], None]] = []
        # Each may change or refuse a new pod, as an admission webhook does.
        self.pod_webhooks: list[Callable[[Document], Document]] = []
        self.evictions = 0  # of pods other than a DaemonSet's

    def create_pod(self, pod: Document) -> Document:
        pod = admit_pod(self, pod)
        for webhook in self.pod_webhooks:
            pod = webhook(pod)
        return self.pods.create(pod)

    def delete_pod(self, key: str, uid: str = "", grace: int | None = None, *, disrupted_by: str = "") -> Document:
        """A running pod stays until its kubelet has stopped it. `disrupted_by` is the reason of a DisruptionTarget."""
        pod = self.pods.get(key, uid)
        if disrupted_by and is_active(pod):
            self.pods.patch(key, with_condition(pod, "DisruptionTarget", "True", self.clock.time(), disrupted_by))
        if not node_of(pod) or is_finished(pod):
            grace = 0
        elif grace is None:
            grace = max(pod_info(pod).spec.termination_grace_period_seconds, 0)
        return self.pods.delete(key, grace=min(grace, 1 << 30))

    def bind(self, key: str, uid: str, node: str, annotations: Document | None = None) -> None:
        pod = self.pods.get(key, uid)
        if node_of(pod) or is_deleting(pod) or pod["spec"].get("schedulingGates"):
            raise StatusError(409, f"pod {key} cannot be bound")
        patch = {"metadata": {"annotations": annotations or {}}, "spec": {"nodeName": node}}
        self.pods.patch(key, patch | with_condition(pod, "PodScheduled", "True", self.clock.time()))

    def evict(self, key: str, uid: str = "") -> None:
        pod = self.pods.get(key, uid)
        budgets = self.budgets_of(pod) if pod["status"]["phase"] == "Running" and not is_deleting(pod) else []
        if len(budgets) > 1:
            raise StatusError(500, "This pod has more than one PodDisruptionBudget.")
        for budget in budgets:
            status = self.budget_status(budget)
            always = budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
            exempt = not is_ready(pod) and (always or status["currentHealthy"] >= status["desiredHealthy"] > 0)
            if not exempt and status["disruptionsAllowed"] < 1:
                raise StatusError(429, "Cannot evict pod as it would violate the pod's disruption budget.")
        self.evictions += is_active(pod) and not is_daemon(pod)
        self.delete_pod(key, disrupted_by="EvictionByEvictionAPI")

    def budgets_of(self, pod: Document) -> list[Document]:
        values = _in_namespace(pod, label_values(labels_of(pod)))
        candidates = (budget for value in values for budget in self._budgets_by_label[value].values())
        return [budget for budget in candidates if Selector.in_spec(budget).matches(labels_of(pod))]

    def selected_pods(self, document: Document) -> Iterator[Document]:
        """The pods that its `spec.selector` matches."""
        selector = Selector.in_spec(document)
        for value in _in_namespace(document, selector.index_values()):
            yield from (pod for pod in self._pods_by_label[value].values() if selector.matches(labels_of(pod)))

    def budget_status(self, budget: Document) -> dict[str, int]:
        spec, pods = budget["spec"], list(self.selected_pods(budget))
        expected = len(pods)
        if "maxUnavailable" in spec or str(spec.get("minAvailable")).endswith("%"):
            one_of_each_owner = {uid: pod for pod in pods for uid in _owner_uid(pod)}
            workloads = {key_of(found): found for found in map(self.workload_of, one_of_each_owner.values()) if found}
            expected = sum(workload["spec"].get("replicas", 0) for workload in workloads.values())
        if "maxUnavailable" in spec:
            desired = max(expected - scaled(spec["maxUnavailable"], expected), 0)
        else:
            desired = scaled(spec.get("minAvailable", 0), expected)
        healthy = sum(is_ready(pod) and not is_deleting(pod) for pod in pods)
        allowed = max(healthy - desired, 0) if expected else 0
        return {"currentHealthy": healthy, "desiredHealthy": desired, "disruptionsAllowed": allowed}

    def workload_of(self, document: Document) -> Document | None:
        """Its topmost controller, such as a pod's Deployment."""
        if not (owner := owner_of(document)):
            return None
        found = self[f"{owner['kind'].lower()}s"].items.get(f"{document['metadata']['namespace']}/{owner['name']}")
        return found and (self.workload_of(found) or found)

    def handle(self, method: str, path: str, body: Any, query: Mapping[str, Any]) -> object:
        """One REST call, watches aside. A failure raises StatusError."""
        if not (match := _PATH.fullmatch(path)) or match[1] == "karpenter.sh":
            raise StatusError(404, "the simulator does not serve this")
        _, namespace, plural, name, subresource = match.groups("")
        if method == "POST" and namespace and not name:
            body = merged(body, {"metadata": {"namespace": namespace}})
        request = Request(method, plural, f"{namespace}/{name}" if namespace and name else name, subresource, body)
        for hook in self.request_hooks:
            hook(request)
        if name and query.get("dryRun"):
            return self[plural].get(request.key)
        if name:
            return self._on_object(request)
        if method == "GET":
            items = self._list(plural, namespace, query.get("fieldSelector") or "")
            return {"metadata": {"resourceVersion": str(self.version)}, "items": items}
        if plural == "events" and len(self[plural].items) >= _EVENTS_KEPT:
            self[plural].delete(next(iter(self[plural].items)))
        return self.create_pod(body) if plural == "pods" else self[plural].create(body)

    def _list(self, plural: str, namespace: str, field_selector: str) -> list[Document]:
        field, _, value = field_selector.partition("=")
        items = list((self.pods_on[value] if field == "spec.nodeName" else self[plural].items).values())
        if field == "metadata.name":
            items = [item for item in items if item["metadata"]["name"] == value]
        return [item for item in items if not namespace or item["metadata"].get("namespace") == namespace]

    def _on_object(self, request: Request) -> object:
        method, plural, key, subresource, body = request
        collection = self[plural]
        if subresource == "binding":
            self.bind(key, body["metadata"].get("uid", ""), body["target"]["name"], body["metadata"].get("annotations"))
            return {}
        if subresource == "eviction":
            self.evict(key, _precondition(body.get("deleteOptions")))
            return {}
        if method == "GET":
            return collection.get(key)
        if method == "DELETE" and plural == "pods":
            return self.delete_pod(key, _precondition(body), (body or {}).get("gracePeriodSeconds"))
        if method == "DELETE":
            return collection.delete(key, _precondition(body))
        if isinstance(body, list):
            return collection.replace(_json_patched(collection.get(key), body))
        if plural == "pods" and deletion_cost(merged({}, body)) is None:
            raise StatusError(422, "the annotation pod-deletion-cost must be a 32bit integer")
        return collection.patch(key, body)


def _json_patched(document: Document, steps: list[Document]) -> Document:
    """It sets fields of maps, which is all that tidepack's JSON patches do."""
    for step in steps:
        if step["op"] not in ("add", "replace"):
            raise StatusError(422, f"the simulator has no JSON patch operation {step['op']}")
        for value in (None, step["value"]):
            for field in reversed(step["path"].split("/")[1:]):
                value = {field: value}
            document = merged(document, value)
    return document


def _precondition(options: Document | None) -> str:
    return str((options or {}).get("preconditions", {}).get("uid", ""))


def _owner_uid(pod: Document) -> list[str]:
    return [owner["uid"]] if "uid" in (owner := owner_of(pod)) else []


def _selector_values(document: Document) -> list[str]:
    return Selector.in_spec(document).index_values()


def _in_namespace(document: Document, values: list[str]) -> list[str]:
    return [f"{document['metadata']['namespace']} {value}" for value in values]
