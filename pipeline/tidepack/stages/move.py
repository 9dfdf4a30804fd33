"""Carries a move out. Its sources' claims are deleted only once they are empty, so until then it can be undone."""

from collections.abc import Iterable

from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.model.claims import Claim
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod
from tidepack.model.pools import DRIFTED, UNDERUTILIZED
from tidepack.model.records import Kind, Move, MoveStep, Stage
from tidepack.planning.consolidation.candidates import PodGuards
from tidepack.planning.state import ClusterState
from tidepack.ports import Change, ConflictError, Task
from tidepack.stages import brakes
from tidepack.stages.context import Context, log
from tidepack.stages.drain import remove
from tidepack.stages.eviction import current_node, evict, first_wave, taint, to_drain, untaint
from tidepack.stages.metrics import Metric

_STEP = 0.5  # seconds between looks
_BIND_GAP = 0.2  # seconds for a bind that the scheduler decided before it saw the taint


class _CalledOffError(Exception):
    pass


def move(context: Context, name: str) -> str:
    with context.lease(f"move:{name}") as held:
        with context.view.current() as state:
            found = state.moves.get(name)
            stopped = brakes.paused(state).disruption or brakes.dry_run(state, context.tuning)
        if found is None or not held:
            return ""
        try:
            try:
                if stopped and found.step is not MoveStep.SETTLING:
                    raise _CalledOffError("disruption was stopped")
                story, following = _STEPS[found.step](context, found)
            except _CalledOffError as why:
                return _roll_back(context, found, str(why))
        except ConflictError:
            story, following = "", found
        if following != found:
            context.apply([Change(Kind.MOVE, name, found, following)])
    if following:
        context.later(Task.MOVE, name, delay=_STEP if following.step is found.step else 0.05)
    if following and found.step is MoveStep.CHECKING and following.step is MoveStep.WAITING:
        with context.view.current() as state:
            tokens = {state.claims[claim].attempt.token for claim in found.replacements if claim in state.claims}
        for token in tokens:
            context.queue.send(Task.LAUNCH, token)
    return story and f"move {name}: {story}"


def _sources(context: Context, found: Move) -> list[tuple[Claim, Node]]:
    """Those that are still there and not being removed."""
    claims = (context.cluster.claim(name) for name in found.sources)
    return [(c, node) for c in claims if c and not c.leaving and (node := current_node(context, c))]


def _forced(found: Move, claim: Claim) -> bool:
    """With terminationGracePeriod, pods can delay the replacement of an outdated node but not prevent it."""
    return found.reason == DRIFTED and claim.termination_grace is not None


def _verify(context: Context, found: Move, claim: Claim, node: Node) -> list[Pod]:
    """Reads the node's pods from the API server, after the taint: the plan was made from a mirror, a while ago."""
    pods = context.cluster.pods_on(node.name)
    if node.protected:
        raise _CalledOffError(f"{node.name} has do-not-disrupt")
    if not _forced(found, claim) and (blocker := PodGuards((), context.clock.time()).blocker(pods)):
        raise _CalledOffError(blocker)
    if stranger := next((pod for pod in pods if pod.movable and pod.uid not in found.pods), None):
        raise _CalledOffError(f"pod {stranger.key} has landed on {node.name}")
    return pods


def _verify_all(context: Context, found: Move, sources: list[tuple[Claim, Node]]) -> str:
    """Returns the objection of a PDB, if there is one."""
    guards = PodGuards(context.cluster.budgets() if found.pods else (), context.clock.time())
    verified = [(claim, _verify(context, found, claim, node)) for claim, node in sources]
    return guards.blocker(pod for claim, pods in verified if not _forced(found, claim) for pod in pods)


def _check(context: Context, found: Move) -> tuple[str, Move]:
    sources = _sources(context, found)
    if len(sources) < len(found.sources):
        raise _CalledOffError("one of its nodes is being removed already")
    sources = [(claim, taint(context, node, leaving=False)) for claim, node in sources]
    context.clock.sleep(_BIND_GAP)
    if blocker := _verify_all(context, found, sources):
        raise _CalledOffError(blocker)
    for claim, _ in sources:
        context.tell(claim, "Disrupting", f"Move {found.id} ({found.reason}): {found.summary}.")
    return f"tainted {counted(len(sources), 'node')}", replace(found, step=MoveStep.WAITING)


def _lost_room(state: ClusterState, found: Move, uids: Iterable[str]) -> str:
    """Whether each of these pods still has its slot, on a node with the room for it."""
    for uid in (uid for uid in uids if uid in state.pods and state.pods[uid].movable):
        slot = state.tickets.get(uid)
        host = state.hosts.get(slot.holder) if slot and slot.slot else None
        if not slot or not slot.slot or not host or not host.usable:
            return "a node that was to take its pods is gone"
        over = (r for r in slot.slot.requests if r in host.allocatable and host.used.get(r, 0) > host.allocatable[r])
        # Once evictions have begun, successors that the scheduler placed are counted twice for a moment.
        if found.step is MoveStep.WAITING and (resource := next(over, None)):
            return f"{host.name} no longer has the {resource} for its pods"
    return ""


def _wait(context: Context, found: Move) -> tuple[str, Move]:
    with context.view.current() as state:
        claims = [state.claims.get(name) for name in found.replacements]
        lost = _lost_room(state, found, found.pods)
    if lost or not all(claim and not claim.leaving for claim in claims):
        raise _CalledOffError(lost or "a replacement could not be started")
    if not all(claim and claim.initialized for claim in claims):  # their own deadlines end this wait
        return "", found
    now, patience = context.clock.time(), context.tuning.move_timeout_seconds
    # A PDB is at zero during every rollout. That is worth waiting out, now that the replacements are paid for.
    if claims and (blocker := _verify_all(context, found, _sources(context, found))):
        if now > max(claim.initialized for claim in claims if claim) + patience:
            raise _CalledOffError(blocker)
        return "", found
    deadline = now + patience
    return "its replacements are ready" * bool(claims), replace(found, step=MoveStep.DRAINING, deadline=deadline)


def _drain(context: Context, found: Move) -> tuple[str, Move]:
    now, moving = context.clock.time(), list[tuple[Claim, list[Pod]]]()
    for claim, node in _sources(context, found):
        pods = _verify(context, found, claim, taint(context, node, leaving=False))
        moving.append((claim, [pod for pod in to_drain(pods, now) if not pod.shape.is_daemon]))
    everyone = [pod for _, pods in moving for pod in pods]
    with context.view.current() as state:
        if lost := _lost_room(state, found, (pod.uid for pod in everyone if pod.movable)):
            raise _CalledOffError(lost)
        due = _due(state, found, everyone)
    evicted, left = 0, False
    for claim, pods in moving:
        forced = _forced(found, claim)
        started, capped = evict(context, pods if forced else [pod for pod in pods if pod.uid in due], voluntary=True)
        evicted += started
        # What still resists on a forced node is left to the drain and its deadline.
        if not pods or (forced and not started and not capped):
            remove(context, claim.name, found.reason, f"move {found.id}, {found.summary}")
        else:
            left = True
    renewed = replace(found, deadline=now + context.tuning.move_timeout_seconds)
    if not left:
        return "its nodes are empty", replace(renewed, step=MoveStep.SETTLING)
    if evicted or any(pod.deleted for pod in everyone):  # a long grace period is not a stall
        return f"evicted {counted(evicted, 'pod')}" if evicted else "", renewed
    if now > found.deadline:
        raise _CalledOffError("no pod could be evicted for too long")
    return "", found


def _due(state: ClusterState, found: Move, pods: list[Pod]) -> set[str]:
    """Pods planned on open nodes go first: the scheduler gives that room to whichever successor it sees first."""
    wave = [pod.uid for pod in first_wave(pods) if pod.movable]
    early = {uid for uid in wave if (slot := state.tickets.get(uid)) and slot.holder not in found.replacements}
    return early or set(wave)


def _settle(context: Context, found: Move) -> tuple[str, Move | None]:
    """Its destinations stay held and exempt until the successors have come, or will not, and its nodes are gone."""
    with context.view.current() as state:
        slots = [uid for uid in found.pods if uid in state.tickets]
        heirs = any(
            t.stage is Stage.PLACED and not t.batch for name in found.destinations for _, t in state.reserved_on(name)
        )
        # Until then they take up the budget, and the next move would be a smaller and poorer one.
        lingering = found.reason == UNDERUTILIZED and any(name in state.claims for name in found.sources)
    if (slots or heirs or lingering) and context.clock.time() < found.deadline:
        return "", found
    context.metrics.count(Metric.MOVES, found.reason, "done")
    return f"done, saving ${found.saving:,.2f}/h", None


def _roll_back(context: Context, found: Move, why: str) -> str:
    """Replacements that were launched stay; the next scans use them or remove them."""
    for claim, node in () if context.tuning.dry_run else _sources(context, found):
        untaint(context, node)
        context.tell(claim, "DisruptionCalledOff", f"Move {found.id} was called off: {why}.")
    with context.view.current() as state:
        # The slots of pods that have been evicted already still serve their successors.
        staying = [uid for uid in found.pods if uid in state.tickets and uid in state.pods and state.pods[uid].movable]
        changes = [Change(Kind.TICKET, uid, state.tickets[uid], None) for uid in staying]
        planned = state.records[Kind.PLANNED]
        changes += [Change(Kind.PLANNED, name, planned[name], None) for name in found.replacements if name in planned]
    context.apply([*changes, Change(Kind.MOVE, found.id, found, None)])
    context.metrics.count(Metric.MOVES, found.reason, "called-off")
    log.info("move called off", move=found.id, why=why)
    return f"move {found.id} was called off: {why}"


_STEPS = {MoveStep.CHECKING: _check, MoveStep.WAITING: _wait, MoveStep.DRAINING: _drain, MoveStep.SETTLING: _settle}
