"""The surplus nodes of a large cluster, kept from scan to scan so that the work follows the changes.

The layout is advice, and every move is planned in full. So a node that is surplus stays so while its pods still have
their room, and each scan tries only a bounded number of pods: those of changed nodes, then others in rotation.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from weakref import WeakKeyDictionary

from tidepack.model.disruption import NodeTarget
from tidepack.model.pods import Pod
from tidepack.model.resources import Resources, add, available, summed
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.method import ScanContext
from tidepack.planning.disruption.surplus import surplus_nodes
from tidepack.planning.disruption.trials import TrialCache
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.state.nodes import StateNode

PODS_A_SCAN = 4000  # a cluster with no more is laid out afresh after every change


def is_large(candidates: Iterable[Candidate]) -> bool:
    return sum(len(candidate.pods) for candidate in candidates) > PODS_A_SCAN


def find_surplus(scan: ScanContext, ordered: Sequence[Candidate], closed: frozenset[str]) -> list[str]:
    if not is_large(ordered):
        _by_cache.pop(scan.trials, None)
        return surplus_nodes(scan.scheduling, ordered, closed)
    lasting = lasting_surplus(scan.trials)
    return sorted(lasting.update(scan.scheduling, ordered, closed, scan.targets or {}, scan.width.retries))


class LastingSurplus:
    def __init__(self) -> None:
        self._nodes: dict[str, StateNode] = {}  # as the last scan saw them
        self._surplus: dict[str, Candidate] = {}
        self._source: dict[str, str] = {}  # by UID, the surplus node of each of their pods
        self._received = defaultdict[str, list[Pod]](list)  # by node that stays, the pods that it has room for
        self._taken: dict[str, Resources] = {}  # what those request
        self._current: dict[str, None] = {}  # the nodes that were tried since the cluster last changed
        self._stale: dict[str, None] = {}  # those that were tried before, longest ago first
        self.is_complete = True  # every node has been tried since the cluster last changed

    def update(
        self,
        context: SchedulingContext,
        ordered: Sequence[Candidate],
        closed: frozenset[str],
        targets: Mapping[str, NodeTarget],
        retries: int,
    ) -> set[str]:
        """Returns the surplus nodes. One that `targets` has as surplus counts as such until it has been tried.

        So many `retries` go to unchanged nodes, and as many again for each node that has changed.
        """
        prospects = {candidate.name: candidate for candidate in ordered}
        changes = self._follow(context, prospects, closed)
        untried = [c for c in ordered if c.name not in self._current and c.name not in self._stale]
        presumed = {c.name for c in untried if (old := targets.get(c.name)) and old.surplus and not old.lapsed}
        untried.sort(key=lambda candidate: candidate.name not in presumed)
        again = [prospects[name] for name in islice(self._stale, retries * (1 + changes))]
        if due := _within_budget([*untried, *again]):
            names = {candidate.name for candidate in due}
            presumed -= names
            self._drop(names)
            self._try(context, [c for c in ordered if c.name in names], closed | presumed)
        self.is_complete = len(self._current) == len(ordered)
        return self._surplus.keys() | presumed

    def _follow(self, context: SchedulingContext, prospects: Mapping[str, Candidate], closed: frozenset[str]) -> int:
        """Forgets what no longer holds. Returns how many nodes have changed."""
        before, self._nodes = self._nodes, {node.name: node for node in context.snapshot.state_nodes}
        changed = {name for name, node in self._nodes.items() if not _is_alike(node, before.get(name))}
        changed |= before.keys() - self._nodes.keys()
        if changed:
            self._stale, self._current = self._stale | self._current, {}
        lost = {name for name, old in self._surplus.items() if not _has_no_new_pod(prospects.get(name), old)}
        for name in (changed | closed) & self._received.keys():
            node = None if name in closed else self._nodes.get(name)
            lost.update(self._source[pod.uid] for pod in _without_room(node, self._received[name]))
        gone = (self._stale.keys() | self._current.keys()) - prospects.keys()
        self._drop(lost | gone | (changed - self._surplus.keys()))
        return len(changed)

    def _drop(self, names: Collection[str]) -> None:
        """Makes the nodes untried, and frees the room of their pods."""
        known = len(self._source)
        for name in names:
            self._stale.pop(name, None)
            self._current.pop(name, None)
            if old := self._surplus.pop(name, None):
                for pod in old.pods:
                    self._source.pop(pod.uid, None)
        for name, pods in list(self._received.items()) if len(self._source) < known else ():
            if len(left := [pod for pod in pods if pod.uid in self._source]) < len(pods):
                self._set_received(name, left)

    def _set_received(self, name: str, pods: list[Pod]) -> None:
        if pods:
            self._received[name], self._taken[name] = pods, summed(pod.shape.requests for pod in pods)
        else:
            del self._received[name]
            self._taken.pop(name, None)

    def _try(self, context: SchedulingContext, due: Sequence[Candidate], closed: frozenset[str]) -> None:
        counts = {name: len(pods) for name, pods in self._received.items()}
        found = set(surplus_nodes(context, due, closed.union(self._surplus), self._received, self._taken))
        self._surplus |= {candidate.name: candidate for candidate in due if candidate.name in found}
        self._source |= {pod.uid: name for name in found for pod in self._surplus[name].pods}
        self._current |= dict.fromkeys(candidate.name for candidate in due)
        for name, pods in list(self._received.items()):
            if name in found or len(pods) != counts.get(name):
                self._set_received(name, [] if name in found else pods)


_by_cache: WeakKeyDictionary[TrialCache, LastingSurplus] = WeakKeyDictionary()


def lasting_surplus(cache: TrialCache) -> LastingSurplus:
    """The one that belongs to a planner. The planner cannot make it itself, since it is built on the planner."""
    return _by_cache.setdefault(cache, LastingSurplus())


def _within_budget(candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    left = PODS_A_SCAN
    for number, candidate in enumerate(candidates):
        if left <= 0:
            return candidates[:number]
        left -= len(candidate.pods)
    return candidates


def _is_alike(node: StateNode, old: StateNode | None) -> bool:
    """Whether it offers other nodes' pods the same."""
    if old is None or node is old:
        return node is old
    return all(
        getattr(node, name) == getattr(old, name) for name in ("used", "allocatable", "usable", "taints", "labels")
    )


def _has_no_new_pod(candidate: Candidate | None, old: Candidate) -> bool:
    if candidate is None or candidate.pods is old.pods:
        return candidate is not None
    return {(pod.uid, pod.shape.id) for pod in candidate.pods} <= {(pod.uid, pod.shape.id) for pod in old.pods}


def _without_room(node: StateNode | None, pods: Sequence[Pod]) -> Sequence[Pod]:
    """The last of the pods, from the first for which the node has no room any more."""
    if node is None or not node.usable:
        return pods
    used = dict(node.used)
    for number, pod in enumerate(pods):
        add(used, pod.shape.requests)
        if any(used[resource] > available(node.allocatable, resource) for resource in pod.shape.requests):
            return pods[number:]
    return ()
