"""Records an attempt on its NodeClaims, and only then spends money.

1. Every NodeClaim is written, with the token and the request.
2. The first NodeClaim is marked Launching. Before that mark no fleet call was made, so the attempt can be dropped;
   after it, only the same call can tell what was launched.
3. The answer is written to the NodeClaims, the first one last.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.assignments import AssignmentPhase
from tidepack.model.base import counted
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.disruption import CommandStep
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.overlays import with_capacity
from tidepack.model.records import Event, Kind
from tidepack.planning.capacity.offerings import predict_machine
from tidepack.ports.cloud import Fault, Fleet, Instance, Launcher, LaunchFailure, LaunchResult
from tidepack.ports.errors import BusyError, NodeClassError, RefusedError
from tidepack.ports.store import Change
from tidepack.stages.context import CloudContext, ClusterContext, Context, log
from tidepack.stages.metrics import Metric
from tidepack.stages.nodeclaim.class_faults import confined, report_class_fault
from tidepack.stages.nodeclaim.shortages import as_shortages
from tidepack.stages.tasks import Task
from tidepack.state import assignments as transitions
from tidepack.state.cluster import ClusterState

_POOL_REST = 30  # seconds after a refusal that only the operator can mend
_FAULT_REST = 5  # seconds after a passing fault that came twice within _POOL_REST; with none, replanning would spin
# So many failed spot offerings in one zone mean that the rest are not worth a call each.
_FAILURES_THAT_CLOSE_A_ZONE = 30


def launch(context: CloudContext[Launcher], token: str) -> str:
    with context.lease(Task.LAUNCH, token) as held:
        if not held:
            return ""
        try:
            return _launch(context, token)
        except BusyError as error:
            context.metrics.count(Metric.CLOUD_ERRORS, "Busy")
            context.send_later(Task.LAUNCH, token, delay=error.wait)
            return f"{error}; the same call will be repeated"


def _launch(context: CloudContext[Launcher], token: str) -> str:
    with context.view.current() as state:
        known = [claim for claim in state.claims.values() if claim.attempt.token == token]
        if not any(claim.unlaunched for claim in known):
            return ""
        planned: dict[str, NodeClaim] = {claim.name: claim for claim in known if not claim.version}
        sample, fleet = known[0], _fleet(state, known[0])
        closed = min(
            (t.batched for t in state.assignments_by[AssignmentPhase.PLACED].get(sample.name, {}).values()), default=0
        )
        move = state.commands.get(sample.move)
        if move and move.step is CommandStep.CHECKING:
            return ""
    try:
        claims = _record(context, sample.attempt.claims, planned, fleet)
    except (RefusedError, BusyError) as error:
        patient = (
            isinstance(error, BusyError)
            and context.clock.time() < sample.created + context.settings.launch_timeout_seconds
        )
        if patient or any(claim.phase is not Phase.PLANNED for claim in known):
            raise
        fault = Fault.NODE_CLASS if isinstance(error, NodeClassError) else None
        return _fail(context, known, "Refused", str(error), fault)
    unwritten = [claim for name, claim in planned.items() if name not in {stored.name for stored in claims}]
    waiting = [claim for claim in claims if claim.unlaunched] + unwritten
    if not waiting:
        return ""
    if not claims or claims[0].phase is not Phase.LAUNCHING:
        if objection := _objection(context, claims) if fleet else "its pool or node class has changed":
            return _give_up(context, waiting, objection)
        try:
            claims[0] = context.cluster.update_claim(claims[0].advanced(Phase.LAUNCHING))
        except RefusedError as error:
            return _fail(context, waiting, "Refused", str(error))
        if closed:
            context.metrics.observe(Metric.FLEET_SECONDS, context.clock.time() - closed)
    try:
        answer = context.cloud.launch(claims[0].attempt.request)
    except BusyError:
        if context.clock.time() < sample.created + context.settings.launch_timeout_seconds:
            raise
        # If an instance came of it after all, no NodeClaim will name it, and the reaper takes it.
        return _fail(context, waiting, "Timeout", "the cloud gave no answer in time")
    return _settle(context, claims, answer)


def _fleet(state: ClusterState, claim: NodeClaim) -> Fleet | None:
    """None if the node would not boot as the planner assumed."""
    pool, node_class = state.pools.get(claim.pool), state.node_classes.get(claim.node_class)
    resolved, types = state.resolved.get(claim.node_class), [state.types[n] for n in claim.options if n in state.types]
    if not (pool and node_class and resolved and types) or pool.deleting or resolved.problem:
        return None
    if node_class.launch_hash != claim.class_hash or resolved.spec_hash != node_class.spec_hash:
        return None
    overlaid = {kind.name: state.overlays.capacity(claim.pool, kind.name) for kind in types}
    return Fleet(claim, node_class, resolved, types, overlaid=overlaid)


def _record(
    context: CloudContext[Launcher], names: Sequence[str], planned: Mapping[str, NodeClaim], fleet: Fleet | None
) -> list[NodeClaim]:
    """The first stored request binds the rest: two workers must not send one token with different words."""
    claims: list[NodeClaim] = []
    for name in names:
        if name in planned and fleet:
            request = (
                claims[0].attempt.request
                if claims
                else context.cloud.prepare(fleet._replace(cluster_uid=context.cluster.identity()))
            )
            attempt = replace(planned[name].attempt, request=request)
            claims.append(context.cluster.create_claim(replace(planned[name], attempt=attempt)))
        elif stored := context.cluster.claim(name):
            claims.append(stored)
    return claims


def _objection(context: ClusterContext, claims: list[NodeClaim]) -> str:
    intact = [claim for claim in claims if claim.phase is Phase.PLANNED and not claim.leaving]
    if not intact or len(intact) < len((first := intact[0]).attempt.claims):
        return "a NodeClaim of its fleet was removed"
    # Asked after the NodeClaims are written: either a rebuild has seen them, or we see the rebuild.
    with context.view.current() as state:
        if first.attempt.epoch != context.view.epoch:
            return "it was planned before the mirror was rebuilt"
        if state.pause.launches:
            return "launches are paused"
        if shift := state.zonal_shifts.get(first.zone):
            return shift.cause
        if first.move and first.move not in state.commands:
            return "its move was called off"
    return (
        "it waited too long" if context.clock.time() > first.created + context.settings.launch_timeout_seconds else ""
    )


def _settle(context: ClusterContext, claims: list[NodeClaim], answer: LaunchResult) -> str:
    # By position, so that every replay pairs the same instance with the same NodeClaim.
    instances = dict(zip(claims[0].attempt.claims, sorted(answer.instances, key=lambda i: i.id), strict=False))
    _note_failures(context, claims[0], as_shortages(context, claims[0], answer.failures))
    unfilled = [claim for claim in claims if claim.unlaunched and claim.name not in instances]
    cause = answer.failures[0].code if answer.failures else "the fleet came back short"
    if not instances and not any(failure.unavailable or failure.report for failure in answer.failures):
        _rest_if_repeated(context, claims[0].pool, cause)
    # A filled first NodeClaim is written last; an unfilled one means that there is nothing to lose.
    summaries = [_give_up(context, unfilled, cause)] if unfilled else []
    for claim in reversed(claims):
        if claim.unlaunched and claim.name in instances:
            launched = context.cluster.update_claim(_launched(context, claim, instances[claim.name]))
            context.metrics.count(Metric.LAUNCHES, claim.pool, claim.capacity_type)
            log.info(
                "launched",
                claim=claim.name,
                batch=claim.batch,
                instance=launched.instance_id,
                type=launched.instance_type,
            )
    types = Counter(instance.instance_type for instance in instances.values())
    where = f"in {claims[0].zone}, {claims[0].capacity_type}"
    return "; ".join([f"launched {count} × {name} {where}" for name, count in types.items()] + summaries)


def _launched(context: ClusterContext, claim: NodeClaim, instance: Instance) -> NodeClaim:
    with context.view.current() as state:
        kind, fleet = state.types.get(instance.instance_type), _fleet(state, claim)
    machine = kind and fleet and predict_machine(kind, fleet.node_class, fleet.resolved, context.settings.reserved_enis)
    if machine and fleet:
        machine = with_capacity(machine, fleet.overlaid.get(instance.instance_type, {}))
        machine = machine.launched_for(fleet.node_class.spec, claim.requests)
    labels = {key: value for key, value in claim.labels.items() if key not in claim.unsettled}
    tenancy = {keys.TENANCY: claim.labels.get(keys.TENANCY, keys.DEFAULT_TENANCY)}
    offering = kind and kind.offering(claim.zone, claim.capacity_type)
    return claim.advanced(
        Phase.LAUNCHED,
        instance_id=instance.id,
        instance_type=instance.instance_type,
        provider_id=instance.provider_id,
        image=instance.image,
        subnet=instance.subnet,
        security_groups=instance.security_groups,
        launched=context.clock.time(),
        labels=labels | (kind.labels() if kind else {keys.INSTANCE_TYPE: instance.instance_type}) | tenancy,
        price=offering.price if offering else claim.price,
        capacity=machine.capacity if machine else claim.capacity,
        allocatable=machine.allocatable if machine else claim.allocatable,
    )


def _note_failures(context: ClusterContext, claim: NodeClaim, failures: Sequence[LaunchFailure]) -> None:
    now, settings, unavailable_offerings = context.clock.time(), context.settings, []
    with context.view.current() as state:
        failures = list(confined(state, claim, failures))
    for failure in failures:
        if failure.unavailable:
            unavailable_offerings.append(
                replace(failure.unavailable, until=now + settings.shun_seconds, cause=failure.code)
            )
        elif failure.report and failure.fault is not Fault.NODE_CLASS:
            rest = min(_POOL_REST, settings.shun_seconds)
            unavailable_offerings.append(
                UnavailableOffering(ANY, ANY, ANY, claim.pool, now + rest, f"{failure.code}: {failure.message}"[:200])
            )
    for failure in {failure.code: failure for failure in failures}.values():
        context.metrics.count(Metric.CLOUD_ERRORS, failure.code)
        log.warning("launch failed", claim=claim.name, batch=claim.batch, code=failure.code, detail=failure.message)
        if failure.report:
            message = f"{failure.code}: {failure.message}"
            context.cluster.post(
                Event(Kind.POOL, claim.pool, "LaunchFailed", message, uid=claim.pool_uid, warning=True)
            )
        if failure.fault is Fault.NODE_CLASS:
            report_class_fault(context, claim.node_class, f"{failure.code}: {failure.message}")
        elif failure.fault is Fault.VCPU_QUOTA and context.once_per(_POOL_REST, "quotas:refused"):
            context.queue.send(Task.QUOTAS)  # the last reading was wrong
    mark_unavailable(context, unavailable_offerings)


def _rest_if_repeated(context: Context, pool: str, cause: str) -> None:
    if not context.once_per(_POOL_REST, f"fault:{pool}"):
        mark_unavailable(context, [UnavailableOffering(ANY, ANY, ANY, pool, context.clock.time() + _FAULT_REST, cause)])


def mark_unavailable(context: Context, unavailable_offerings: Sequence[UnavailableOffering]) -> None:
    if not unavailable_offerings:
        return
    with context.view.current() as state:
        new, now = {found.key: found for found in unavailable_offerings}, context.clock.time()
        active = [
            s for s in {**state.unavailable_offerings, **new}.values() if s.until > now and s.capacity_type == keys.SPOT
        ]
        # An entry for every zone is about a quota or a type, and says nothing of the other spot offerings.
        # One for a single pool is about its placement, and says nothing of the other pools.
        pool = unavailable_offerings[0].pool
        for zone, count in Counter(found.zone for found in active if found.zone != ANY and found.pool == pool).items():
            whole = replace(unavailable_offerings[0], instance_type=ANY, zone=zone, capacity_type=keys.SPOT)
            if count >= _FAILURES_THAT_CLOSE_A_ZONE and (zone, keys.SPOT) == (
                unavailable_offerings[0].zone,
                unavailable_offerings[0].capacity_type,
            ):
                new[whole.key] = whole
        context.apply(
            [
                Change(Kind.UNAVAILABLE_OFFERING, key, state.unavailable_offerings.get(key), found)
                for key, found in new.items()
            ]
        )


def _fail(
    context: ClusterContext, claims: Sequence[NodeClaim], code: str, cause: str, fault: Fault | None = None
) -> str:
    """Gives the NodeClaims up, tells the operator, and lets their pool or their node class rest."""
    _note_failures(context, claims[0], [LaunchFailure(code, cause, report=True, fault=fault)])
    return _give_up(context, claims, cause)


def _give_up(context: ClusterContext, claims: Sequence[NodeClaim], cause: str) -> str:
    """The batcher then finds the pods' NodeClaim gone, and sends them back to packing."""
    now = context.clock.time()
    with context.view.current() as state:
        planned = state.planned_claims
        changes = [
            Change(Kind.PLANNED, claim.name, planned[claim.name], None) for claim in claims if claim.name in planned
        ]
        for claim in claims:
            placed = state.assignments_by[AssignmentPhase.PLACED].get(claim.name, {})
            for uid in filter(placed.__contains__, claim.pods):
                changes.append(Change(Kind.ASSIGNMENT, uid, placed[uid], transitions.forgive_launch(placed[uid], now)))
    context.apply(changes)
    for claim in reversed(claims):
        if (stored := context.cluster.claim(claim.name)) and stored.unlaunched:
            context.cluster.finish_claim(stored)
        context.metrics.count(Metric.REMOVALS, "NotLaunched")
    context.queue.send(Task.BATCH)
    log.info("claims given up", claims=[claim.name for claim in claims], batch=claims[0].batch, cause=cause)
    return f"{counted(len(claims), 'NodeClaim')} given up: {cause}"
