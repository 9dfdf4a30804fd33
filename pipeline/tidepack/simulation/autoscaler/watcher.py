"""Feeds the API server's changes to the real watcher's reduction, as its watches would."""

from functools import partial

from tidepack.adapters.kube.publisher import Publisher
from tidepack.adapters.kube.reflector import Reduced, Update, reduce
from tidepack.manifests.common import Document, Metadata, decode
from tidepack.manifests.kinds import PAUSE_CONFIG_MAP, RESOURCES
from tidepack.model.records import Kind
from tidepack.ports.queue import Queue
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import uid_of
from tidepack.simulation.autoscaler.store import MemoryMirror, MemoryStore
from tidepack.stages.tasks import Task

_TICK = 0.02
_RELIST_SECONDS = 2  # from the loss of the store until the mirror is whole again
WATCHED = [kind for kind in RESOURCES if kind not in (Kind.KARPENTER_POOL, Kind.KARPENTER_OVERLAY)]


class SimulatedWatcher:
    def __init__(self, api: ApiServer, store: MemoryStore, queue: Queue[Task]) -> None:
        self._api, self._clock, self._store, self._queue = api, api.clock, store, queue
        self._publisher: Publisher | None = None
        # The last event of each object that is still on its way, and whether the object is gone.
        self._events: dict[Kind, dict[str, tuple[Document, bool]]] = {}
        self._stalled: dict[Kind, float] = {}
        self._due = False
        for kind in WATCHED:
            api[RESOURCES[kind].plural].observers.append(partial(self._observe, kind))
        self._clock.after(0, self._list)

    def restart(self) -> None:
        """Begins a new term, as the watcher does when it finds the store empty."""
        self._publisher = None
        self._clock.after(_RELIST_SECONDS, self._list)

    def stall(self, kind: Kind, seconds: float) -> None:
        """Holds that kind's events back, while its watch looks healthy."""
        self._stalled[kind] = self._clock.elapsed + seconds
        self._clock.after(seconds, self._wake)

    def _list(self) -> None:
        if self._publisher:
            return
        self._publisher = Publisher(MemoryMirror(self._store), self._queue, self._clock.elapsed)
        self._events = {}
        for kind, resource in RESOURCES.items():
            stored = self._api[resource.plural].items.values() if kind in WATCHED else ()
            objects = [_reduced(kind, document, gone=False) for document in stored if _selected(kind, document)]
            self._publisher.absorb(Update(kind, objects, {reduced.key for reduced in objects}, current=True))
        self._wake()

    def _observe(self, kind: Kind, old: Document | None, new: Document | None) -> None:
        if _selected(kind, document := new or old or {}):
            self._events.setdefault(kind, {})[uid_of(document)] = document, new is None
            self._wake()

    def _wake(self) -> None:
        if not self._due:
            self._due = True
            self._clock.after(_TICK, self._tick)

    def _tick(self) -> None:
        self._due = False
        if self._publisher is None:
            return
        for kind in [kind for kind in self._events if self._stalled.get(kind, 0) <= self._clock.elapsed]:
            events = self._events.pop(kind).values()
            self._publisher.absorb(Update(kind, [_reduced(kind, document, gone=gone) for document, gone in events]))
        self._publisher.publish(self._clock.elapsed)
        if self._publisher.has_hints:
            self._wake()


def _selected(kind: Kind, document: Document) -> bool:
    return kind is not Kind.PAUSE or document["metadata"]["name"] == PAUSE_CONFIG_MAP


def _reduced(kind: Kind, document: Document, *, gone: bool) -> Reduced:
    meta = decode(document["metadata"], Metadata)
    return Reduced(RESOURCES[kind].key(meta), None) if gone else reduce(RESOURCES[kind], document, meta)
