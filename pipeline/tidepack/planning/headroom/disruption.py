"""Has the disruption methods keep the buffers' room.

To the methods, a chunk is one more pod on the node that has its room. So they keep that node, or find the chunk other
room, or size a replacement for it. Their decisions then lose the chunks again, since nothing evicts or binds those.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from tidepack.model.base import counted
from tidepack.model.nodepools import DRIFTED, EMPTY
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod
from tidepack.model.resources import summed
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.drift import Drift
from tidepack.planning.disruption.method import Decision, ScanContext
from tidepack.planning.disruption.proposal import Proposal
from tidepack.planning.headroom.chunks import buffer_of, hidden_from_pods, is_chunk, served_chunks
from tidepack.planning.headroom.precedence import nodes_to_give_up
from tidepack.planning.headroom.room import Room, find_room
from tidepack.planning.plan import Plan
from tidepack.planning.planner import context_after
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import PodIndex, StateNode

RunMethods = Callable[[ScanContext, Sequence[Candidate], frozenset[str]], Iterator[Decision]]
_SINGLE_TRIES = 5
_MAX_NAMED = 3


def keeping_headroom(
    run: RunMethods, scan: ScanContext, candidates: Sequence[Candidate], closed: frozenset[str]
) -> Iterator[Decision]:
    """The decisions of `run` that leave the buffers as much room as they have now."""
    chunks = served_chunks(scan.state, scan.scheduling.policy)
    headroom = _Headroom(scan, candidates, chunks) if chunks else None
    if (placed := headroom.room.chunks_on if headroom else {}) != scan.trials.chunks_on:
        scan.trials.clear()
        scan.trials.chunks_on = placed
    return headroom.decisions(run, closed) if headroom and placed else run(scan, candidates, closed)


def with_chunks(
    state: ClusterState, context: SchedulingContext, candidates: list[Candidate]
) -> tuple[SchedulingContext, list[Candidate]]:
    """The context and the candidates as if the chunks ran where they have room."""
    room = find_room(context, served_chunks(state, context.policy))
    return _loaded(context, candidates, room) if room.chunks_on else (context, candidates)


def _loaded(
    context: SchedulingContext, candidates: Sequence[Candidate], room: Room
) -> tuple[SchedulingContext, list[Candidate]]:
    chunks_on = {name: hidden_from_pods(chunks) for name, chunks in room.chunks_on.items()}

    def loaded(own: Candidate) -> Candidate:
        requests = summed((own.requests, *(chunk.shape.requests for chunk in chunks_on[own.name])))
        return dataclasses.replace(own, pods=[*own.pods, *chunks_on[own.name]], requests=requests)

    return context_after(context, Plan(existing=chunks_on)), [
        loaded(c) if c.name in chunks_on else c for c in candidates
    ]


class _Headroom:
    def __init__(self, scan: ScanContext, candidates: Sequence[Candidate], chunks: Sequence[Pod]) -> None:
        self._scan, self._chunks, self._candidates = scan, chunks, {c.name: c for c in candidates}
        self._plain = dataclasses.replace(scan, kept={})  # it stays without chunks
        self._given_up = nodes_to_give_up(scan.state, scan.scheduling)
        self.room = find_room(scan.scheduling, chunks, self._given_up)

    def decisions(self, run: RunMethods, closed: frozenset[str]) -> Iterator[Decision]:
        scan, drifted = self._scan, False
        scan.scheduling, loaded = _loaded(scan.scheduling, list(self._candidates.values()), self.room)
        scan.idle = scan.idle - self.room.chunks_on.keys()
        for decision in map(self._without_chunks, run(scan, loaded, closed)):
            drifted = drifted or decision.reason == DRIFTED
            if safe := decision if decision.reason == DRIFTED else self._safe_part(decision):
                self._explain({source.name for source in safe.proposal.sources})
                yield safe
        self._explain(set())
        if not drifted:
            yield from self._drift_at_the_buffers_cost(closed)

    def _drift_at_the_buffers_cost(self, closed: frozenset[str]) -> Iterator[Decision]:
        """A buffer never keeps an outdated node, as it would in a pool at its limit. A refill follows the move."""
        drift = Drift(self._plain)
        if own := [c for c in self._candidates.values() if drift.applies_to(c) and not drift.blocker(c)]:
            yield from drift.decisions(own, closed | {candidate.name for candidate in own})

    def _without_chunks(self, decision: Decision) -> Decision:
        """A new node keeps its requests, so it is launched with the room for its chunks."""
        old = decision.proposal
        existing = {name: real for name, pods in old.plan.existing.items() if (real := _real(pods))}
        nodes = [dataclasses.replace(node, pods=_real(node.pods)) for node in old.plan.nodes]
        sources = tuple(self._candidates[source.name] for source in old.sources)
        new = Proposal(sources, dataclasses.replace(old.plan, existing=existing, nodes=nodes))
        summary = decision.summary.replace(str(old), str(new))
        return decision._replace(summary=summary, context=self._plain.scheduling, proposal=new)

    def _safe_part(self, decision: Decision) -> Decision | None:
        """One empty node that the buffers need, if only as a domain of a spread, must not keep all the others."""
        proposal = decision.proposal
        singles = (Proposal((source,), Plan()) for source in proposal.sources[:_SINGLE_TRIES])
        for part in chain([proposal], singles if decision.reason == EMPTY else ()):
            if self._leaves_room(part):
                return decision if part is proposal else decision._replace(summary=str(part), proposal=part)
        for source in proposal.sources:
            self._scan.kept.setdefault(source.name, "without it, a CapacityBuffer would lack room")
        return None

    def _leaves_room(self, proposal: Proposal) -> bool:
        """Asks as the next refill will. If that found less room than the move's own plan, it would buy a node back."""
        gone = frozenset(source.name for source in proposal.sources)
        known, key = self._scan.known_trials.may_succeed, ("headroom", gone, str(proposal))
        if key not in known:
            after = _after_move(self._plain.scheduling, proposal.plan, gone)
            known[key] = len(find_room(after, self._chunks, self._given_up).missing) <= len(self.room.missing)
        return known[key]

    def _explain(self, going: set[str]) -> None:
        """A node without a pod would otherwise seem to stay for no reason."""
        for name, chunks in self.room.chunks_on.items():
            if name in self._candidates and not self._candidates[name].pods and name not in going:
                own, other = f"it keeps room for {describe_chunks(chunks)}", self._scan.kept.get(name, "")
                if not other.startswith(own):
                    self._scan.kept[name] = f"{own}, and {other}" if other else own


def describe_chunks(chunks: Sequence[Pod]) -> str:
    buffers = [key for key, _ in Counter(map(buffer_of, chunks)).most_common()]
    more = f" and {len(buffers) - _MAX_NAMED:,} more" if len(buffers) > _MAX_NAMED else ""
    return f"{counted(len(chunks), 'chunk')} of CapacityBuffer {', '.join(buffers[:_MAX_NAMED])}{more}"


def _real(pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if not is_chunk(pod)]


def _after_move(context: SchedulingContext, planned: Plan, gone: frozenset[str]) -> SchedulingContext:
    """The cluster once the move is over, and its new nodes are open."""
    snapshot, pod_index = context_after(context, planned).snapshot, PodIndex()
    for old in snapshot.pod_indexes:
        for terminating, by_shape in ((False, old.living), (True, old.terminating)):
            for shape_id, by_node in by_shape.items():
                for name in by_node.keys() - gone:
                    pod_index.add(name, old.shapes[shape_id], by_node[name], terminating=terminating)
    nodes = [
        node if node.claim or node.node else _opened(node) for node in snapshot.state_nodes if node.name not in gone
    ]
    snapshot = dataclasses.replace(snapshot, state_nodes=nodes, pod_indexes=(pod_index,))
    return SchedulingContext(snapshot, context.offerings, context.policy)


def _opened(new: StateNode) -> StateNode:
    return dataclasses.replace(new, node=Node(new.name, dict(new.labels), new.capacity, new.allocatable))
