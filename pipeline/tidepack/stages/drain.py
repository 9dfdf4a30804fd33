"""Removes a claim, a short step at a time: taint, evict, await volumes, terminate, release.

Each step is decided from the API server, so a crash anywhere only repeats one.
"""

from msgspec.structs import replace

from tidepack.model.base import counted
from tidepack.model.claims import Claim, Phase
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod
from tidepack.model.records import Kind, Stage, Ticket
from tidepack.planning.state import ClusterState
from tidepack.ports import BusyError, ConflictError, State, Task
from tidepack.stages import brakes
from tidepack.stages.context import Context
from tidepack.stages.eviction import current_node, evict, is_tainted, taint, to_drain
from tidepack.stages.metrics import Metric
from tidepack.stages.register import awaited
from tidepack.stages.tickets import send_to_pack
from tidepack.stages.tuning import Tuning

INSTANCE_GONE, UNHEALTHY = "InstanceGone", "Unhealthy"
_STEP = 1  # seconds between looks
_DETACH_SECONDS = 120  # terminating detaches the volumes too, only more slowly
_MOST_UNHEALTHY = 0.2  # more points to a fault that new nodes would share


def remove(context: Context, name: str, reason: str, detail: str) -> None:
    """Decides a claim's end. `reason` is one word, for metrics."""
    claim = context.cluster.claim(name)
    if claim is None:
        return
    if not claim.removal or (reason == INSTANCE_GONE and not claim.removal.startswith(reason)):
        now = context.clock.time()
        # Nothing on a dead node answers an eviction, so there a budget could block for ever.
        grace = 0 if reason in (INSTANCE_GONE, UNHEALTHY) else claim.termination_grace
        deadline = 0 if grace is None else now + grace
        context.cluster.update_claim(replace(claim, removal=f"{reason}: {detail}", drain_deadline=deadline))
        if not claim.removal:
            context.metrics.count(Metric.REMOVALS, reason)
            context.tell(claim, reason, f"Removing it: {detail}.", warning=reason.startswith(("Never", UNHEALTHY)))
    if not claim.deleted:
        context.cluster.delete_claim(name)
    context.queue.send(Task.DRAIN, name)


def doomed(state: ClusterState, tuning: Tuning, claim: Claim, node: Node | None, now: float) -> tuple[str, str] | None:
    """Why a launched claim must go, if it must."""
    pool = state.pools.get(claim.pool)
    if claim.deleted or claim.removal:
        return "Deleted", "its NodeClaim was deleted"
    if (pool is None or pool.deleting) and f"{Kind.POOL}/{claim.pool}" not in state.records[Kind.PROBLEM]:
        return "PoolDeleted", f"its pool {claim.pool} was deleted"
    if node is None:
        if claim.node:
            return "NodeDeleted", "its Node is gone"
        late = now > claim.launched + tuning.registration_timeout_seconds
        return ("NeverRegistered", "no Node appeared in time; check the node role's access entry") if late else None
    if node.deleting:
        return "NodeDeleted", "its Node was deleted"
    if claim.phase is Phase.REGISTERED and now > claim.registered + tuning.initialization_timeout_seconds:
        return ("NeverInitialized", f"{why} after the time allowed") if (why := awaited(claim, node)) else None
    if claim.initialized and not node.ready and now > node.ready_changed + tuning.repair_after_seconds:
        peers = [state.node_at(c.provider_id) for c in state.claims.values() if c.pool == claim.pool and c.initialized]
        unhealthy = sum(not peer.ready for peer in peers if peer)
        if unhealthy <= max(_MOST_UNHEALTHY * len(peers), 1) and not brakes.paused(state).disruption:
            return UNHEALTHY, "its Node has stayed NotReady"
    return None


def drain(context: Context, name: str) -> str:
    if context.tuning.dry_run:
        return ""
    with context.lease(f"claim:{name}") as held:
        try:
            story, wait = _step(context, name) if held else ("", 0.2)
        except ConflictError:
            story, wait = "", 0.2
        except BusyError as error:
            story, wait = str(error), error.wait
    if wait:
        context.later(Task.DRAIN, name, delay=wait)
    return story


def _step(context: Context, name: str) -> tuple[str, float]:
    """Returns the story, and the time until the next look."""
    cluster, now = context.cluster, context.clock.time()
    claim = cluster.claim(name)
    if claim is None:
        return "", 0
    if claim.unlaunched:
        context.later(Task.LAUNCH, claim.attempt.token, delay=0.1)  # only the launch can tell what there is to remove
        return "", 0
    node = current_node(context, claim)
    if not (claim.removal and claim.deleted):
        with context.view.current() as state:
            verdict = doomed(state, context.tuning, claim, node, now)
        if verdict and not (verdict[0] == "PoolDeleted" and cluster.exists(Kind.POOL, claim.pool)):
            remove(context, name, *verdict)
        return f"{name} goes: {verdict[1]}" if verdict else "", 0
    if claim.phase is not Phase.TERMINATING:
        if node and not claim.removal.startswith(INSTANCE_GONE):
            if left := _evict(context, claim, node):
                return f"{node.name}: {counted(left, 'pod')} still to go", _STEP
            if cluster.attached_volumes(node.name) and not 0 < claim.drain_deadline < now:
                if not claim.drained:
                    claim = cluster.update_claim(replace(claim, drained=now))
                if now < claim.drained + _DETACH_SECONDS:
                    return f"{node.name}: volumes are detaching", _STEP
        elif node:
            taint(context, node, leaving=True)
        if not context.cloud.terminate(claim.instance_id) and now < claim.launched + context.tuning.visibility_seconds:
            return f"{claim.instance_id} is not listed yet", 2 * _STEP
        claim = cluster.update_claim(claim.advanced(Phase.TERMINATING))
    # While the machine runs, its kubelet could register again, and its pods could still be writing.
    if any(instance.state is not State.GONE for instance in context.cloud.instances(ids=[claim.instance_id])):
        return f"{claim.instance_id} is shutting down", 3 * _STEP
    if node := current_node(context, claim):
        cluster.delete_node(node)
    cluster.finish_claim(claim)
    return f"{name} is gone ({claim.removal})", 0


def _evict(context: Context, claim: Claim, node: Node) -> int:
    first_look, now = not is_tainted(node), context.clock.time()
    taint(context, node, leaving=True)
    pods = context.cluster.pods_on(node.name)
    if first_look:
        _plan_successors(context, pods)
    pods = to_drain(pods, now)
    evict(context, pods, claim.drain_deadline)
    return 0 if claim.drain_deadline and now > claim.drain_deadline + _STEP else len(pods)


def _plan_successors(context: Context, pods: list[Pod]) -> None:
    """The replacement launches now, not when each pod has been evicted and found unschedulable."""
    now = context.clock.time()
    with context.view.current() as state:
        moving = [p for p in pods if p.movable and p.shape.owner and brakes.in_scope(state, context.tuning, p.shape)]
        slots = {
            pod.uid: (None, Ticket(Stage.BATCH, "", now, seen=now, slot=pod.shape, volume_claims=pod.volume_claims))
            for pod in moving
            if pod.uid not in state.tickets
        }
    send_to_pack(context, slots, "drain")
