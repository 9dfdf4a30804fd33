"""What the controllers share: a work queue and a rate-limited client."""

from abc import ABC, abstractmethod
from collections import deque

from tidepack.manifests.common import Document
from tidepack.model.base import digest
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import StatusError, key_of, merged, owner_of, uid_of
from tidepack.simulation.clock import RateLimiter

_RETRY_SECONDS = 5
_INHERITED = ("labels", "annotations")


class Controller(ABC):
    """It syncs an object when that changes, or when a pod that the object owns does."""

    kind: str
    delay = 0.01  # seconds from a change until the sync

    def __init__(self, api: ApiServer, qps: float) -> None:
        self.api, self.clock, self.objects = api, api.clock, api[f"{self.kind.lower()}s"]
        self._limiter = RateLimiter(api.clock, qps, 1.5 * qps)
        self._queue: deque[str] = deque()
        self._queued: set[str] = set()
        self._running = False
        self.objects.observers.append(lambda old, new: self.enqueue(key_of(new or old or {})))
        api.pods.observers.append(self.on_pod)

    @abstractmethod
    def sync(self, document: Document) -> None: ...

    def on_pod(self, old: Document | None, new: Document | None) -> None:
        for pod in filter(None, (old, new)):  # a pod can change its controller
            self.enqueue_owner(pod)

    def enqueue_owner(self, document: Document) -> None:
        if (owner := owner_of(document)).get("kind") == self.kind:
            self.enqueue(f"{document['metadata']['namespace']}/{owner['name']}")

    def enqueue(self, key: str) -> None:
        if key not in self._queued:
            self._queued.add(key)
            self._queue.append(key)
        if not self._running:
            self._running = True
            self.clock.spawn(self.delay, self._work)

    def _work(self) -> None:
        for _ in range(len(self._queue)):
            key = self._queue.popleft()
            self._queued.remove(key)
            try:
                if document := self.objects.items.get(key):
                    self.sync(document)
            except StatusError:
                self.clock.after(_RETRY_SECONDS, self.enqueue, key)
        self._running = bool(self._queue)
        if self._running:
            self.clock.spawn(self.delay, self._work)

    def throttle(self) -> None:
        """Follows each write. Other things may change while it waits."""
        self.clock.sleep(self._limiter.reserve())

    def create_pod(self, owner: Document, changes: Document | None = None) -> None:
        self.objects.get(key_of(owner), uid_of(owner))  # it may have been deleted during the last wait
        template, meta = merged(owner["spec"]["template"], changes or {}), owner["metadata"]
        own = {field: value for field, value in template.get("metadata", {}).items() if field in _INHERITED}
        name = (changes or {}).get("metadata", {}).get("name")
        own |= {"name": name} if name else {"generateName": f"{meta['name']}-"}
        own |= {"namespace": meta["namespace"], "ownerReferences": [reference(self.kind, owner)]}
        self.api.create_pod({"apiVersion": "v1", "kind": "Pod", "metadata": own, "spec": template["spec"]})
        self.throttle()

    def delete_pod(self, pod: Document) -> None:
        if key_of(pod) in self.api.pods.items:
            self.api.delete_pod(key_of(pod), uid_of(pod))
            self.throttle()


def reference(kind: str, owner: Document) -> Document:
    return {"kind": kind, "name": owner["metadata"]["name"], "uid": uid_of(owner), "controller": True}


def revision(workload: Document) -> str:
    return digest(workload["spec"]["template"])[:10]
