"""Lets a move go on with fewer nodes or other room, when the cluster has changed under it before its drain."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.assignments import PodAssignment
from tidepack.model.base import counted
from tidepack.model.disruption import DisruptionCommand
from tidepack.model.records import Kind
from tidepack.planning.disruption.rebooking import Rebooked, Rebooking
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.plan import Plan
from tidepack.ports.errors import BusyError, ConflictError, RefusedError
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, Context, log
from tidepack.stages.disruption.rollback import backoffs, let_stay
from tidepack.stages.disruption.validation import CalledOffError, lost_reservations
from tidepack.stages.provisioning.commit import guards, placements
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState

# A move that keeps losing its room is better planned afresh. It may be narrowed so often, and once more each minute.
_NARROWINGS, _NARROWINGS_PER_SECOND = 5, 1 / 60
_NARROWED = "; narrowed to "


class Narrowed(NamedTuple):
    command: DisruptionCommand
    reservations: dict[str, PodAssignment | None]  # those that change, by UID


def thresholds_of(context: Context) -> Thresholds:
    return Thresholds(*(getattr(context.settings, name) for name in Thresholds._fields))


def reservations_for(planned: Plan, now: float) -> Mapping[str, PodAssignment]:
    return {
        pod.uid: transitions.reserve(pod, now, state_node, planned.relaxed.get(pod.uid, ()))
        for state_node, pod in placements(planned)
    }


def narrowed(state: ClusterState, command: DisruptionCommand, rebooked: Rebooked, now: float) -> Narrowed | None:
    """The records of what is left of the move, or None if it would launch a node that takes no pod."""
    changed = dict.fromkeys(rebooked.released) | dict(reservations_for(rebooked.plan, now))
    pods = tuple(uid for uid in command.pods if uid not in rebooked.released)
    reservations = (changed.get(uid) or state.assignments.get(uid) for uid in pods)
    destinations = tuple(dict.fromkeys(found.node for found in reservations if found and found.node))
    if not set(command.replacements).issubset(destinations):
        return None
    sources = tuple(name for name in command.sources if name not in rebooked.staying)
    summary = command.summary
    if rebooked.staying:
        size = f"{counted(len(sources), 'node')} and {counted(len(pods), 'pod')}"
        summary = summary.partition(_NARROWED)[0] + _NARROWED + size
    saving = command.saving - rebooked.forgone
    rest = replace(command, summary=summary, sources=sources, destinations=destinations, pods=pods, saving=saving)
    return Narrowed(rest, changed)


def narrow(context: ClusterContext, command: DisruptionCommand, why: CalledOffError) -> str:
    """Stores the move without what stands in its way, or raises `why`. Its step then checks all of it again."""
    if why.staying is None or context.store.take(f"narrowing:{command.id}", _NARROWINGS, _NARROWINGS_PER_SECOND):
        raise why
    with context.view.current() as state:
        if not all(name in state.claims for name in command.replacements):
            raise why
        now = context.clock.time()
        lost = dict(lost_reservations(state, command, command.pods))
        rebooked = Rebooking(state, context.planner, thresholds_of(context), command, now).without(why.staying, lost)
        if rebooked is None or (rest := narrowed(state, command, rebooked, now)) is None:
            raise why
        changes = [Change(Kind.DISRUPTION_COMMAND, command.id, command, rest.command)]
        changes += [Change(Kind.ASSIGNMENT, uid, state.assignments.get(uid), r) for uid, r in rest.reservations.items()]
        for name, reason in rebooked.staying.items():
            culprits = [name] if name in (why.culprits or ()) else None
            changes += backoffs(state, replace(command, sources=(name,)), CalledOffError(reason, culprits), now)
        room = guards(rebooked.scheduling, rebooked.plan, context.view.position, {}) if rebooked.scheduling else None
        if conflict := context.commit(changes, room).conflict:
            raise ConflictError(f"another plan has changed {conflict}")
    for name, reason in rebooked.staying.items():
        # The move goes on whatever happens here. The sweep finds marks that no move accounts for.
        with suppress(BusyError, ConflictError, RefusedError):
            let_stay(context, [name], f"Move {command.id} goes on without this node: {reason}.")
    placed = sum(map(len, rebooked.plan.existing.values()))
    log.info("move narrowed", move=command.id, why=str(why), staying=list(rebooked.staying), placed_again=placed)
    return f"goes on with {counted(len(rest.command.sources), 'node')}, although {why}"
