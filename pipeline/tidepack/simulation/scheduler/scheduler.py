"""The scheduling queue, and the loop that takes one pod at a time from it."""

import heapq
import itertools
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.pods import PodInfo, labels_of, node_of, occupied_node, pod_info, with_condition
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import StatusError, is_deleting, key_of, uid_of
from tidepack.simulation.clock import RateLimiter
from tidepack.simulation.scheduler.cache import Cache, NodeInfo
from tidepack.simulation.scheduler.filters import POD_AFFINITY, SPREAD, Filter, node_rejection, topology_filters
from tidepack.simulation.scheduler.scores import total_scores
from tidepack.simulation.scheduler.volumes import VOLUME_BINDING, provision_volumes, volume_filters

_CYCLE_SECONDS = 0.001
_BIND_SECONDS = 0.005
_RETRY_SECONDS = 300  # an unschedulable pod is tried again this often, whatever happens
_MIN_NODES_TO_SCORE = 100


@dataclass
class _Waiting:
    key: str
    info: PodInfo
    verdict: Counter[str] | None = None  # how many nodes each plugin rejected last time


class Scheduler:
    def __init__(self, api: ApiServer, qps: float, random: Random) -> None:
        self.cache = Cache(api)
        self.binds = True  # a test can turn this off, so that every pod is marked unschedulable
        self.paused = False  # or turn this on, so that no pod gets a verdict
        self._api, self._clock, self._random = api, api.clock, random
        self._limiter = RateLimiter(api.clock, qps, 2 * qps)
        self._waiting: dict[str, _Waiting] = {}
        self._queue: list[tuple[bool, int, int, str]] = []
        self._unschedulable: dict[PodInfo, dict[str, _Waiting]] = {}
        self._await_pods: dict[PodInfo, None] = {}  # those of them that another pod's bind could help
        self._arrivals = itertools.count()
        self._running = False
        self._next_node = 0
        self._failures: tuple[int, dict[PodInfo, Counter[str]]] = (0, {})  # valid for one generation of the cache
        api.pods.observers.append(self._on_pod)
        api.nodes.observers.append(self._on_node)
        for plural in ("persistentvolumeclaims", "persistentvolumes", "storageclasses"):
            api[plural].observers.append(lambda old, new: self._retry(None, VOLUME_BINDING))
        api.clock.every(_RETRY_SECONDS, self.retry_all)

    def rank(self, pod: Document) -> tuple[dict[NodeInfo, int], Counter[str]]:
        """The scores of the nodes that pass the filters, and how many nodes each plugin rejected."""
        info, rejections, feasible = pod_info(pod), Counter[str](), list[NodeInfo]()
        filters: list[Filter] | None = None  # they count pods across the cluster, and often no node gets so far
        nodes = self._candidates(info)
        # In a large cluster it stops at a share of the nodes, and the next pod's search starts from there.
        wanted = max(len(nodes) * max(50 - len(nodes) // 125, 5) // 100, _MIN_NODES_TO_SCORE)
        start = self._next_node % len(nodes) if nodes else 0
        for node in nodes[start:] + nodes[:start]:
            if not (plugin := node_rejection(info, node)):
                if filters is None:
                    filters = [*volume_filters(self._api, pod), *topology_filters(self.cache, info)]
                plugin = next(filter(None, (check(node) for check in filters)), "")
            if plugin:
                rejections[plugin] += 1
            else:
                feasible.append(node)
                if len(feasible) == wanted:
                    break
        self._next_node += len(feasible) + rejections.total()
        scores = total_scores(self.cache, info, feasible) if len(feasible) > 1 else [0] * len(feasible)
        return dict(zip(feasible, scores, strict=True)), rejections

    def choose(self, scores: dict[NodeInfo, int]) -> NodeInfo:
        best = max(scores.values())
        return self._random.choice([node for node, score in scores.items() if score == best])

    def _candidates(self, info: PodInfo) -> list[NodeInfo]:
        """A DaemonSet's pod names its node, so the others need no look."""
        terms, nodes = info.required_nodes or [], self.cache.nodes
        if len(terms) == 1 and terms[0].match_fields and terms[0].match_fields[0].operator == "In":
            return [nodes[name] for name in terms[0].match_fields[0].values if name in nodes]
        return list(nodes.values())

    def retry_all(self) -> None:
        for info in list(self._unschedulable):
            self._requeue(info)

    def _on_node(self, old: Document | None, new: Document | None) -> None:
        if new is None:
            self.cache.remove_node(key_of(old or {}))
            self._retry(None, SPREAD, POD_AFFINITY)
        elif self.cache.set_node(new):
            self._retry(self.cache.nodes[key_of(new)], SPREAD, POD_AFFINITY)

    def _on_pod(self, old: Document | None, new: Document | None) -> None:
        pod = new or old or {}
        uid = uid_of(pod)
        if new and not node_of(new) and not is_deleting(new):
            if uid not in self._waiting and not new["spec"].get("schedulingGates"):
                self._waiting[uid] = _Waiting(key_of(new), pod_info(new))
                self._enqueue(uid)
            return
        if (waiting := self._waiting.pop(uid, None)) and (same := self._unschedulable.get(waiting.info)):
            same.pop(uid, None)
            if not same:
                del self._unschedulable[waiting.info]
        if not occupied_node(new):
            if freed := self.cache.remove(uid):
                self._retry(freed if freed.name in self.cache.nodes else None, SPREAD, POD_AFFINITY)
        elif old is None or _placement(old) != _placement(pod):
            self.cache.place(uid, pod_info(pod), node_of(pod), terminating=is_deleting(pod))
            for info in list(self._await_pods):
                self._requeue(info)

    def _retry(self, node: NodeInfo | None, *plugins: str) -> None:
        """Like the queueing hints: only pods that now fit this node, or that one of these plugins rejected."""
        for info, same in list(self._unschedulable.items()):
            verdict = next(iter(same.values())).verdict or ()
            if any(plugin in verdict for plugin in plugins) or (node and not node_rejection(info, node)):
                self._requeue(info)

    def _requeue(self, info: PodInfo) -> None:
        self._await_pods.pop(info, None)
        for uid in self._unschedulable.pop(info, ()):
            self._enqueue(uid)

    def _enqueue(self, uid: str) -> None:
        # Since 1.33 an idle scheduler takes pods from the backoff queue, so a retry only goes behind new pods.
        waiting = self._waiting[uid]
        order = waiting.verdict is not None, -(waiting.info.spec.priority or 0), next(self._arrivals)
        heapq.heappush(self._queue, (*order, uid))
        if not self._running:
            self._running = True
            self._clock.spawn(_CYCLE_SECONDS, self._run)

    def _run(self) -> None:
        while self._queue and not self.paused:
            uid = heapq.heappop(self._queue)[-1]
            if uid in self._waiting:
                self._schedule(uid, self._waiting[uid])
                self._clock.sleep(_CYCLE_SECONDS)
        self._running = False

    def _schedule(self, uid: str, waiting: _Waiting) -> None:
        pod, info = self._api.pods.items[waiting.key], waiting.info
        if self._failures[0] != self.cache.generation:
            self._failures = self.cache.generation, {}
        if (verdict := self._failures[1].get(info)) is None:
            scores, verdict = self.rank(pod)
            if scores and self.binds:
                node = self.choose(scores)
                self.cache.place(uid, info, node.name)
                provision_volumes(self._api, pod, node)
                # The room is taken at once, but the bind waits for the rate limit while the loop goes on.
                self._clock.after(self._limiter.reserve() + _BIND_SECONDS, self._bind, waiting.key, uid, node.name)
                return
            if not scores and VOLUME_BINDING not in verdict:  # it holds for the pod's replicas too
                self._failures[1][info] = verdict
        first, changed, waiting.verdict = waiting.verdict is None, verdict != waiting.verdict, verdict
        self._unschedulable.setdefault(info, {})[uid] = waiting
        if SPREAD in verdict or POD_AFFINITY in verdict:
            self._await_pods[info] = None
        if changed:  # the loop itself waits for this write, which is why a burst is marked so slowly
            self._clock.sleep(self._limiter.reserve())
        if first and uid in self._waiting:
            marked = with_condition(pod, "PodScheduled", "False", self._clock.time(), "Unschedulable")
            self._api.pods.patch(waiting.key, marked)

    def _bind(self, key: str, uid: str, node: str) -> None:
        with suppress(StatusError):  # the pod is gone or was bound by tidepack, and the cache has seen that
            self._api.bind(key, uid, node)


def _placement(pod: Document) -> tuple[object, ...]:
    return node_of(pod), is_deleting(pod), labels_of(pod)
