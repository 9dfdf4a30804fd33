"""Commits a scan's decision as a move. After a conflict, it commits the part of the move that still holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tidepack.model.assignments import PodAssignment
from tidepack.model.disruption import CommandStep, DisruptionCommand
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodepools import DRIFTED
from tidepack.model.pods import PodShape
from tidepack.model.records import Kind
from tidepack.planning.capacity.probes import probes
from tidepack.planning.disruption.method import Decision
from tidepack.planning.disruption.rebooking import Rebooking
from tidepack.planning.disruption.scan import DisruptionScan
from tidepack.planning.plan import Plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.static_pools import with_stated_limits
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.disruption.drift_loops import loop_backoffs
from tidepack.stages.disruption.narrowing import narrowed, reservations_for
from tidepack.stages.disruption.validation import lost_reservations
from tidepack.stages.provisioning.commit import guards, make_claims
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState

_RETRIES = 3  # each takes a fraction of a scan's time, so it is less likely to be overtaken

Occupants = dict[tuple[str, str], PodShape]  # by node and UID, the pods that run or have room there


@dataclass(frozen=True)
class _Draft:
    """A move that is not stored yet."""

    command: DisruptionCommand
    claims: Sequence[NodeClaim]
    reservations: Mapping[str, PodAssignment]
    plan: Plan  # all the room that it has counted on
    scheduling: SchedulingContext


class MoveStart:
    """Make it while the view still shows the state that was scanned."""

    def __init__(self, context: Context, name: str, decision: Decision) -> None:
        self._context, self._decision, self._epoch = context, decision, context.view.epoch
        reason, summary, scheduling, proposal = decision
        now, planned = context.clock.time(), proposal.plan
        claims = make_claims(context, planned, f"Move {name} ({summary})", move=name)
        replacements = tuple(claim.name for claim in claims)
        command = DisruptionCommand(
            name,
            reason,
            summary,
            tuple(source.name for source in proposal.sources),
            replacements,
            (*planned.existing, *replacements),
            tuple(pod.uid for pod in proposal.pods),
            CommandStep.CHECKING,
            now + context.settings.move_timeout_seconds,
            proposal.saving(),
        )
        self._draft = _Draft(command, claims, reservations_for(planned, now), planned, scheduling)
        self._occupants: Occupants = {}
        self._moves: set[str] = set()

    def commit(self, state: ClusterState, granted: Mapping[str, int]) -> str:
        """Commits the command, its replacements and its reservations together. Returns "" after a conflict."""
        context, draft, command = self._context, self._draft, self._draft.command
        changes = [Change(Kind.DISRUPTION_COMMAND, command.id, None, command), *_records(draft)]
        if command.reason == DRIFTED:
            min_age = context.settings.min_node_age_seconds
            changes += loop_backoffs(state, command, draft.claims, min_age, context.clock.time())
        taken = [f"room:{name}" for name in command.sources]
        taken += [f"budget:{state.state_nodes[name].pool}" for name in command.sources]
        taken += [f"breaker:{key}" for key in probes(state.breakers.values(), draft.plan)[0]]
        scheduling = with_stated_limits(draft.scheduling)
        result = context.commit(changes, guards(scheduling, draft.plan, context.view.position, granted, taken))
        if not result.committed:
            log.info("move conflicted", over=result.conflict)
            self._occupants, self._moves = _occupants(state), set(state.commands)
            return ""
        context.queue.send(Task.MOVE, command.id)
        log.info(command.summary, move=command.id, reason=command.reason, claims=command.sources)
        return f"move {command.id} ({command.reason}): {command.summary}"

    def retry(self, scan_of: Callable[[ClusterState], DisruptionScan]) -> str:
        """After a conflict, catches up with the cluster and commits what still holds. Returns "" if nothing does."""
        for _ in range(_RETRIES):
            granted = self._context.store.granted()
            with self._context.view.current() as state:
                if (draft := self._revised(state, scan_of(state))) is None:
                    return ""
                self._draft = draft
                if summary := self.commit(state, granted):
                    return summary
        return ""

    def _revised(self, state: ClusterState, scan: DisruptionScan) -> _Draft | None:
        context, draft, command = self._context, self._draft, self._draft.command
        # A move that another worker has started meanwhile may count on the same PDBs.
        if context.view.epoch != self._epoch or not self._moves.issuperset(state.commands):
            return None
        if (review := scan.review(self._decision, command.sources)) is None:
            return None
        staying = {name: "it may no longer go" for name in command.sources if name not in review.sources}
        before, after = self._occupants, _occupants(state)
        # As with the guards, any new pod on a node puts all of the room there in doubt, since rules by host may apply.
        doubted = {node for node, _ in after.keys() - before.keys()} | review.needed
        changed = [after.get(key) or before[key] for key in after.keys() ^ before.keys()]
        lost = {uid for uid, reservation in draft.reservations.items() if reservation.node in doubted}
        with _as_if_stored(state, _records(draft)):
            lost.update(uid for uid, _ in lost_reservations(state, command, command.pods))
            rebooking = Rebooking(state, context.planner, scan.thresholds, command, scan.now)
            rebooked = rebooking.without(staying, lost, changed)
            if rebooked is None or (rest := narrowed(state, command, rebooked, scan.now)) is None:
                return None
        # A pod that has gone meanwhile needs no room.
        reservations = {
            uid: found
            for uid, found in {**draft.reservations, **rest.reservations}.items()
            if found and uid in state.pods
        }
        existing = {name: list(pods) for name, pods in draft.plan.existing.items()}
        for name, pods in rebooked.plan.existing.items():
            existing.setdefault(name, []).extend(pods)
        planned = replace(draft.plan, existing=existing, shapes=draft.plan.shapes | rebooked.plan.shapes)
        return _Draft(rest.command, draft.claims, reservations, planned, review.scheduling)


def _records(draft: _Draft) -> list[Change]:
    return [
        *(Change(Kind.PLANNED, claim.name, None, claim) for claim in draft.claims),
        *(Change(Kind.ASSIGNMENT, uid, None, reservation) for uid, reservation in draft.reservations.items()),
    ]


@contextmanager
def _as_if_stored(state: ClusterState, changes: Sequence[Change]) -> Iterator[None]:
    stored = dict(state.assignments)
    try:
        for change in changes:
            state.set(change.kind, change.key, change.new)
        yield
    finally:
        for change in changes:
            state.set(change.kind, change.key, stored.get(change.key) if change.kind is Kind.ASSIGNMENT else None)


def _occupants(state: ClusterState) -> Occupants:
    found: Occupants = {}
    for name, state_node in state.state_nodes.items():
        found.update(((name, pod.uid), pod.shape) for pod in state.node_pods(state_node).all)
        for uid, assignment in state.reserved_on(name):
            found[name, uid] = assignment.reservation or state.pods[uid].shape
    return found
