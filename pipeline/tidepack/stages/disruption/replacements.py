"""Paces a move's evictions, and follows each workload until its replacement pods are Ready.

A workload's record changes only under that workload's lease, since moves that run side by side can share one.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.disruption import CommandStep, Restart
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod, PodShape
from tidepack.model.records import Event, Kind
from tidepack.model.safeguards import AwaitedWorkload
from tidepack.ports.errors import ConflictError
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, Context, log
from tidepack.stages.nodeclaim.eviction import Evictions, workload_lease
from tidepack.state.cluster import ClusterState

_MAX_UNAVAILABLE = 0.25  # of a workload that has no PDB; a Deployment's rollout takes as much by default
_OWNER_SECONDS = 2  # between two looks at an owner, to see whether it was scaled down
_LATE_SECONDS = 30
_UNKNOWN_OWNER_PATIENCE = 6  # times moveTimeoutSeconds


class MovePacer:
    """Keeps to evictionsPerMinute, and to a share of each workload that has no PDB."""

    def __init__(self, context: ClusterContext, evictions: Evictions) -> None:
        self._context, self._evictions = context, evictions
        self._stop = context.clock.time() + context.settings.task_deadline_seconds / 2  # well within the lease
        self._stored: dict[str, AwaitedWorkload] = {}
        self._awaited: dict[str, AwaitedWorkload] = {}
        self._ready: dict[str, int] = {}
        self._evicted: Counter[str] = Counter()  # by workload
        self._replicas: dict[str, int] = {}

    def begin(self, claim: NodeClaim, workloads: Mapping[str, PodShape]) -> None:
        """Records how many pods are Ready before any is evicted, so that a crash cannot lose the count."""
        changes = []
        with self._context.view.current() as state:
            for key, shape in workloads.items():
                stored = state.awaited_workloads.get(key)
                found = stored or AwaitedWorkload(shape.namespace, shape.owner, 0)
                self._replicas[key] = sum(pod.movable for pod in state.pods_of.get(key, {}).values())
                ready = self._ready[key] = _ready_pods(state, found)
                found = replace(found, ready=max(found.ready, ready), nodes=found.nodes | {claim.name: claim.pool})
                self._stored[key] = self._awaited[key] = found
                if found != stored:
                    changes.append(Change(Kind.AWAITED_WORKLOAD, key, stored, found))
        if not all(self._context.apply(changes)):
            raise ConflictError("another move has changed a workload's record")

    def allows(self, pod: Pod) -> bool:
        if self._context.clock.time() > self._stop:
            return False
        if _serves(pod):
            if (found := self._awaited.get(pod.shape.workload)) is None:  # another move has its lease
                return False
            missing = found.ready - self._ready[found.key]
            at_limit = missing >= max_unavailable(found.ready)
            if (found.problem and missing > 0) or (at_limit and not self._evictions.guards.is_covered(pod)):
                return False
        return pod.shape.is_daemon or spend_evictions(self._context, 1)

    def record(self, pod: Pod, *, evicted: bool) -> None:
        if not evicted and not pod.shape.is_daemon:
            # Or one blocked pod, asked again at every look, would use up the whole rate.
            spend_evictions(self._context, -1)
        if evicted and _serves(pod):
            found, now = self._awaited[pod.shape.workload], self._context.clock.time()
            self._awaited[found.key] = replace(found, evicted=found.evicted | {pod.uid}, last_eviction=now, problem="")
            self._ready[found.key] -= 1
            self._evicted[found.key] += 1

    def save(self) -> None:
        changed = ((key, found) for key, found in self._awaited.items() if found != self._stored[key])
        self._context.apply([Change(Kind.AWAITED_WORKLOAD, key, self._stored[key], found) for key, found in changed])
        count_restarts(self._context, self._evicted, self._replicas)


def count_restarts(context: Context, restarted: Mapping[str, int], replicas: Mapping[str, int]) -> None:
    """Both are numbers of pods, by workload."""
    if not restarted:
        return
    with context.view.current() as state:
        stored = {key: state.restarts.get(key) for key in restarted}
    now, changes = context.clock.time(), []
    for key, count in restarted.items():
        restart = Restart(now, count / max(replicas[key], count))
        changes.append(Change(Kind.RESTARTS, key, stored[key], (*(stored[key] or ()), restart)))
    context.apply(changes)


def spend_evictions(context: Context, evictions: int) -> bool:
    """Whether evictionsPerMinute allows so many now. A negative number gives them back."""
    rate = context.settings.evictions_per_minute
    # A small burst, so that no sixty seconds hold much more than the rate.
    return not context.store.take("evictions", max(rate / 10, 1), rate / 60, evictions)


@contextmanager
def paced(context: ClusterContext, evictions: Evictions, claim: NodeClaim, pods: Iterable[Pod]) -> Iterator[MovePacer]:
    pacer = MovePacer(context, evictions)
    workloads = {pod.shape.workload: pod.shape for pod in pods if _serves(pod)}
    with ExitStack() as leases:
        leased = {key: shape for key, shape in workloads.items() if leases.enter_context(workload_lease(context, key))}
        pacer.begin(claim, leased)
        leases.callback(pacer.save)
        yield pacer


def max_unavailable(replicas: int) -> int:
    return max(math.floor(_MAX_UNAVAILABLE * replicas), 1)


def _serves(pod: Pod) -> bool:
    return pod.ready and pod.movable and bool(pod.shape.owner)


def _ready_pods(state: ClusterState, found: AwaitedWorkload) -> int:
    return sum(_serves(pod) and uid not in found.evicted for uid, pod in state.pods_of.get(found.key, {}).items())


def awaited_by(state: ClusterState, sources: Iterable[str]) -> list[AwaitedWorkload]:
    names = set(sources)
    return [found for found in state.awaited_workloads.values() if names & found.nodes.keys()]


def is_recovering(state: ClusterState, found: AwaitedWorkload) -> bool:
    """Whether it still lacks Ready pods since a move evicted some."""
    return bool(found.last_eviction) and _ready_pods(state, found) < found.ready


def holds_last_endpoints(state: ClusterState, node: str, marked: Collection[str]) -> bool:
    """Whether the node has a workload's last Ready pods outside the `marked` nodes, while its others are moving.

    The marks take a node out of load balancers, and with externalTrafficPolicy Local that takes its pods out too.
    """
    for key in {pod.shape.workload for pod in state.pods_on.get(node, {}).values() if _serves(pod)}:
        others = {pod.node for pod in state.pods_of[key].values() if _serves(pod)} - {node}
        awaited = state.awaited_workloads.get(key)
        if others.issubset(marked) and (others or (awaited and is_recovering(state, awaited))):
            return True
    return False


def review_workloads(context: ClusterContext, sources: Iterable[str] | None = None) -> None:
    """Forgets the workloads that have recovered, and reports those that are late. `sources` narrows it to one move."""
    with context.view.current() as state:
        chosen = list(state.awaited_workloads.values()) if sources is None else awaited_by(state, sources)
        commands = state.commands.values()
        draining = {name for command in commands if command.step is CommandStep.DRAINING for name in command.sources}
        pools = {name: pool.uid for name, pool in state.pools.items()}
        reviews = [
            _Review(
                found,
                _ready_pods(state, found),
                sum(pod.movable for pod in state.pods_of.get(found.key, {}).values()),
                draining=not draining.isdisjoint(found.nodes),
                nodes_left=any(name not in state.claims or state.claims[name].leaving for name in found.nodes),
            )
            for found in chosen
        ]
    for review in reviews:
        if (new := _reviewed(context, review)) == (old := review.workload):
            continue
        with workload_lease(context, old.key) as held:
            made = held and context.apply([Change(Kind.AWAITED_WORKLOAD, old.key, old, new)])[0]
        if made and new and new.problem and not old.problem:
            _report(context, new, pools)


class _Review(NamedTuple):
    workload: AwaitedWorkload
    ready: int
    existing: int
    draining: bool  # a move may still evict its pods
    nodes_left: bool


def _reviewed(context: ClusterContext, review: _Review) -> AwaitedWorkload | None:
    found = review.workload
    if review.nodes_left and not found.last_eviction:  # its worker died between an eviction and the record of it
        found = replace(found, last_eviction=context.clock.time())
    short = review.ready < found.ready and (found.last_eviction or review.draining)
    new = _follow(context, found, review.ready, review.existing) if short else None
    if new is None and review.draining:
        return replace(found, ready=min(found.ready, review.ready), problem="")
    return new


def _follow(context: ClusterContext, found: AwaitedWorkload, ready: int, existing: int) -> AwaitedWorkload | None:
    """The record of a workload that is still short of Ready pods, or None if no more are to be expected."""
    waited, timeout = context.clock.time() - found.last_eviction, context.settings.move_timeout_seconds
    if waited < _OWNER_SECONDS or not context.once_per(_OWNER_SECONDS, f"workload:{found.key}"):
        return found
    workload = context.cluster.workload(found.namespace, found.owner)
    if workload and not (workload.missing and existing):
        found = replace(found, ready=min(found.ready, max(workload.replicas, existing)))
    elif waited > timeout:
        # An operator's pod may never be replaced, and we cannot ask. The budget is freed, and later its other pods.
        if not existing or waited > _UNKNOWN_OWNER_PATIENCE * timeout:
            return None
        found = replace(found, nodes={})
    if ready >= found.ready:
        return None
    if waited < min(_LATE_SECONDS, timeout) or not found.last_eviction:
        return found
    cause = "have not been created" if existing < found.ready else "are not Ready"
    problem = f"{found.owner} in {found.namespace} has {ready} of {found.ready} pods Ready since a move evicted some"
    return replace(found, problem=f"{problem}; their replacements {cause}")


def _report(context: ClusterContext, found: AwaitedWorkload, pools: dict[str, str]) -> None:
    message = (
        f"Disruption waits, because {found.problem}. It goes on when they are Ready, or when the workload is scaled "
        "down or deleted."
    )
    log.warning(message, claims=list(found.nodes))
    for pool in sorted(set(found.nodes.values())):
        event = Event(Kind.POOL, pool, "ReplacementsNotReady", message, uid=pools.get(pool, ""), warning=True)
        context.cluster.post(event)
