"""Launches nodes for the chunks that have no room, and records how each buffer stands.

A chunk reserves nothing: kube-scheduler and the pack workers see its room as free. So a refill needs no memory. The
NodeClaims that an earlier one made are room like any other, whichever worker looks next.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain

from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.model.buffers import BUFFER_BATCH, BufferLaunches, BufferReason, BufferStatus
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.records import Kind
from tidepack.planning.capacity.probes import probes
from tidepack.planning.headroom.chunks import buffer_of, make_chunks
from tidepack.planning.headroom.disruption import describe_chunks
from tidepack.planning.headroom.precedence import (
    displaces_gangs,
    displaces_pods,
    nodes_to_give_up,
    refused_gangs,
    waiting_pods,
)
from tidepack.planning.headroom.purchase import plan_purchase, without_pods
from tidepack.planning.headroom.room import Room, find_room
from tidepack.planning.plan import Plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.headroom.launches import reviewed
from tidepack.stages.headroom.status import overdue_statuses
from tidepack.stages.provisioning.batch import awaiting_cloud
from tidepack.stages.provisioning.commit import guards, make_claims, send_launches
from tidepack.stages.provisioning.karpenter import rival_for, rival_pools
from tidepack.stages.scope import in_scope
from tidepack.stages.tasks import Task
from tidepack.state.buffers import ResolvedBuffer, resolve_buffers
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration

_IDLE_SECONDS = 30  # between two refills while no record changes
_WINDOW_SECONDS = 5  # a rollout's surge borrows room for a moment, and a scale-up needs more of it soon
_STATUS_SECONDS = 3  # between two rounds of status patches
_PODS_FIRST = "Pods that wait for a node come first, and they need what is left of a limit."


def request_refill(context: Context, state: ClusterState) -> None:
    view = context.view
    if (state.buffers or state.buffer_statuses) and context.once_per(
        _IDLE_SECONDS, f"refill:{view.epoch}:{view.position}"
    ):
        context.queue.send(Task.REFILL)


def refill(context: Context) -> str:
    with context.lease(Task.REFILL) as held:
        if not held:
            return ""
        granted = context.store.granted()
        with context.view.current() as state:
            if not state.catalog.id:
                return ""
            current = _Refill(context, state)
            summary = current.buy(granted)
            old, new = state.buffer_statuses, current.statuses()
            changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
            context.apply([Change(Kind.BUFFER_STATUS, key, old.get(key), new.get(key)) for key in changed])
            if not context.settings.dry_run and any(overdue_statuses(state, new)):
                context.send_later(Task.BUFFER_STATUS, delay=_STATUS_SECONDS)
    return summary


class _Refill:
    def __init__(self, context: Context, state: ClusterState) -> None:
        self._context, self._state, self._now = context, state, context.clock.time()
        self._buffers = resolve_buffers(state)
        self._rivals = rival_pools(state, context.settings, self._now)
        self._not_served = {buffer.key: why for buffer in self._buffers if (why := self._why_not_served(buffer))}
        self._chunks = make_chunks((b for b in self._buffers if b.key not in self._not_served), context.settings)
        self._waiting, self._gangs = waiting_pods(state), refused_gangs(state)
        self._scheduling = self._prepare(probing=False)
        self._given_up = nodes_to_give_up(state, self._scheduling)
        self._room = find_room(self._scheduling, self._chunks, self._given_up)
        since = {key: status.short_since for key, status in state.buffer_statuses.items()}
        self._short = {key: since.get(key) or self._now for key in map(buffer_of, self._room.missing)}
        self._configuration = configuration(state)
        self._launches = {buffer.key: self._launches_of(buffer.key) for buffer in self._buffers}
        self._obstacles: dict[str, str] = {}  # by buffer, why no node is launched for it

    def _why_not_served(self, buffer: ResolvedBuffer) -> str:
        if buffer.shape and not in_scope(self._state, self._context.settings, buffer.shape):
            return "Its pods are outside namespaceSelector or podSelector."
        if buffer.shape and (pool := rival_for(self._rivals, buffer.shape)):
            return f"Karpenter's pool {pool} can serve its pods, and two autoscalers would both buy them nodes."
        return ""

    def _prepare(self, *, probing: bool) -> SchedulingContext:
        snapshot = self._state.snapshot(self._now, probing=probing)
        return self._context.planner.prepare(snapshot, [*self._chunks, *self._waiting, *chain(*self._gangs)])

    def _launches_of(self, key: str) -> BufferLaunches:
        last = self._state.buffer_statuses.get(key)
        if last is None or last.launches.configuration != self._configuration:
            return BufferLaunches(configuration=self._configuration)
        patience = self._context.settings.max_launches_per_pod
        return reviewed(self._state, last.launches, self._room.chunks_on, patience, self._now)

    def buy(self, granted: Mapping[str, int]) -> str:
        state = self._state
        for key in self._short:
            launches = self._launches[key]
            if state.pause.launches:
                self._obstacles[key] = "Launches are paused; `tidepack resume` ends the pause."
            elif self._now < launches.until:
                self._obstacles[key] = (
                    f"The nodes of its last {launches.wasted} refills could not hold a chunk, so the next one waits. "
                    "A change to a pool or node class ends the wait."
                )
        missing = [chunk for chunk in self._room.missing if buffer_of(chunk) not in self._obstacles]
        # Until its launch, a node's labels are not all known, so chunks that it will hold may seem to lack room.
        launching = any(c.unlaunched and (c.batch == BUFFER_BATCH or c.move) for c in state.claims.values())
        if not missing or launching or awaiting_cloud(state):
            self._obstacles = self._known_obstacles() | self._obstacles
            return ""
        if (wait := min(self._short.values()) + _WINDOW_SECONDS - self._now) > 0:
            self._context.send_later(Task.REFILL, delay=wait + 0.01)
            return ""
        scheduling, purchase = self._plan(Room(self._room.chunks_on, missing))
        self._obstacles |= {buffer_of(refusal.pod): refusal.reason for refusal in purchase.refused}
        if not purchase.nodes:
            return ""
        summary = f"{counted(len(purchase.nodes), 'node')} at ${purchase.cost:,.2f}/h"
        displaces = displaces_pods(scheduling, purchase, self._waiting, self._given_up)
        if displaces or displaces_gangs(scheduling, purchase, self._gangs, self._given_up):
            obstacle = _PODS_FIRST
        elif self._context.settings.dry_run:
            obstacle = f"Dry run, as dryRun is set. Buffers would get {summary}."
        else:
            return f"buffers: {summary}" if self._commit(scheduling, purchase, granted) else ""
        self._obstacles = dict.fromkeys(self._short, obstacle) | self._obstacles
        return ""

    def _known_obstacles(self) -> dict[str, str]:
        """They stand until the next plan, so that another buffer's launch does not flip a condition."""
        statuses = self._state.buffer_statuses
        return {key: statuses[key].obstacle for key in self._short if key in statuses and statuses[key].obstacle}

    def _plan(self, room: Room) -> tuple[SchedulingContext, Plan]:
        """As for pods, a zone whose last nodes did not start is tried only for chunks that fit nowhere else."""
        scheduling, purchase = self._scheduling, plan_purchase(self._scheduling, room)
        if self._state.breakers and not purchase.nodes:
            scheduling = self._prepare(probing=True)
            purchase = plan_purchase(scheduling, room)
        held_back = probes(self._state.breakers.values(), purchase).extra_nodes
        purchase.nodes = [node for node in purchase.nodes if not any(node is other for other in held_back)]
        return scheduling, purchase

    def _commit(self, scheduling: SchedulingContext, purchase: Plan, granted: Mapping[str, int]) -> bool:
        context = self._context
        claims = make_claims(context, purchase, "", batch=BUFFER_BATCH)
        claims = [
            replace(claim, pods=(), reason=f"It was launched as room for {describe_chunks(node.pods)}.")
            for claim, node in zip(claims, purchase.nodes, strict=True)
        ]
        # It guards the limits and shuts other refills out, but touches no room that a pack worker may count on.
        shared = [BUFFER_BATCH, *(f"breaker:{key}" for key in probes(self._state.breakers.values(), purchase).breakers)]
        held = guards(scheduling, without_pods(purchase), context.view.position, granted, shared)
        if not context.commit([Change(Kind.PLANNED, claim.name, None, claim) for claim in claims], held).committed:
            return False
        send_launches(context, claims)
        self._note_launches(claims, purchase)
        log.info("buffers refilled", claims=[claim.name for claim in claims[:20]], hourly_cost=round(purchase.cost, 4))
        return True

    def _note_launches(self, claims: list[NodeClaim], purchase: Plan) -> None:
        for claim, node in zip(claims, purchase.nodes, strict=True):
            for key in set(map(buffer_of, node.pods)):
                self._launches[key] = replace(self._launches[key], claims=(*self._launches[key].claims, claim.name))

    def statuses(self) -> dict[str, BufferStatus]:
        """Call `buy` first."""
        nodes = defaultdict[str, Counter[str]](Counter)
        for name, chunks in self._room.chunks_on.items():
            for chunk in chunks:
                nodes[buffer_of(chunk)][name] += 1
        return {buffer.key: self._status(buffer, dict(nodes[buffer.key])) for buffer in self._buffers}

    def _status(self, buffer: ResolvedBuffer, nodes: dict[str, int]) -> BufferStatus:
        key, state_nodes = buffer.key, self._state.state_nodes
        if buffer.problem:
            return BufferStatus(BufferReason.INVALID, f"{buffer.problem}.")
        if key in self._not_served:
            return BufferStatus(BufferReason.NOT_SERVED, self._not_served[key], buffer.chunks)
        ready = sum(count for name, count in nodes.items() if state_nodes[name].is_open)
        if key in self._obstacles:
            reason, why = BufferReason.NO_ROOM, self._obstacles[key]
        elif ready < buffer.chunks:
            reason, why = BufferReason.NODES_STARTING, "Nodes are on their way for the rest."
        else:
            reason, why = BufferReason.HAS_ROOM, ""
        room = f"Open nodes have room for {ready:,} of {counted(buffer.chunks, 'chunk')}."
        message = " ".join(filter(None, (room, why, buffer.cap_warning)))
        # A starting node always seems to hold its chunks, so only room on open nodes shows that launches work.
        launches = self._launches[key] if ready < buffer.chunks else BufferLaunches()
        return BufferStatus(
            reason,
            message,
            buffer.chunks,
            ready,
            nodes,
            launches,
            self._short.get(key, 0),
            self._obstacles.get(key, ""),
        )
