"""Decides a gang's next step: to wait, to buy, to give its nodes back, or to let its pods be bound.

Each decision follows from which of its pods have room. So a crash repeats a step at worst, and after Redis has lost
its data the pods' room comes back from the NodeClaims.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.base import counted
from tidepack.model.catalog import ANY
from tidepack.model.gangs import ACCEPTED, PROVISIONED
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.planning.gangs import no_zone
from tidepack.stages.context import log
from tidepack.stages.gangs.bookings import bookings, has_room, is_booking, is_consumed
from tidepack.stages.gangs.crashes import counted_start
from tidepack.stages.gangs.purchase import Purchase, obstacle
from tidepack.stages.gangs.step import Step
from tidepack.stages.provisioning.batch import awaiting_cloud
from tidepack.stages.provisioning.crashes import FATAL_STARTS
from tidepack.state import assignments as transitions
from tidepack.state.fingerprints import configuration
from tidepack.state.gangs import has_pods, is_kept_for_gang

_GRACE_SECONDS = 30  # for a controller to replace a pod, or for the mirror to show a declaration, before nodes go
_QUIET_SECONDS = 10  # for a gang's pods to be made, before they are told that it is incomplete
_CLOUD_SECONDS = 60  # for the catalog to be read and the node classes to be resolved
_SHUTDOWN_SECONDS = 600  # for the nodes that it gave back to stop counting against limits and quotas
_UNUSED_SECONDS = 600  # for another scheduler to bind its pods to nodes that are ready
_LAUNCHES_A_ROUND = 8
_FIRST_BACKOFF, _LONGEST_BACKOFF, _AVOIDED_SECONDS = 60, 1800, 3600


class Progress:
    def __init__(self, step: Step, claims: Sequence[NodeClaim], fingerprint: Callable[[], str]) -> None:
        """`claims` are all that were ever bought for the gang and are still there."""
        self._step, self._state, self._gang, self._fingerprint = step, step.state, step.gang, fingerprint
        state, gang, request = step.state, step.gang, step.gang.request
        self._real = is_consumed(step)
        accepted = request is not None and request.has(ACCEPTED)
        self._waiting = gang.waiting if self._real else gang.placeholders if accepted else []
        present = {claim.name for claim in claims if not has_pods(state, state.state_nodes[claim.name])}
        step.update(given_back={name: why for name, why in step.status.given_back.items() if name in present})
        self._leave_earlier_zones(claims)
        given_back, wanted = step.status.given_back, {pod.uid for pod in self._waiting}
        self._leaving = [claim for claim in claims if claim.leaving or claim.name in given_back]
        self._own = [
            claim
            for claim in claims
            if not (claim.leaving or claim.name in given_back)
            and (
                is_kept_for_gang(state, claim) or claim.name in step.status.claims or not wanted.isdisjoint(claim.pods)
            )
        ]
        assigned = ((pod.uid, state.assignments.get(pod.uid)) for pod in self._waiting)
        self._rooms = {uid: found.node for uid, found in assigned if found and has_room(state, step.status, found)}
        self._nodes = {*self._rooms.values(), *(booking.node for booking in bookings(state, step.status).values())}

    def _leave_earlier_zones(self, claims: Sequence[NodeClaim]) -> None:
        """Redis may have lost that they were given back, and their pods' room on them is then restored."""
        kept = [c for c in claims if not (c.leaving or c.name in self._step.status.given_back)]
        kept = [claim for claim in kept if is_kept_for_gang(self._state, claim)]
        if latest := max(kept, key=lambda claim: claim.created, default=None):
            earlier = (claim for claim in kept if claim.zone != latest.zone and not claim.unlaunched)
            self._release(earlier, f"{self._gang.name} has gone on to {latest.zone}")

    def advance(self, granted: Mapping[str, int]) -> None:
        step, gang = self._step, self._gang
        if any(claim.unlaunched for claim in self._own):  # only when every fleet has answered is it known to be short
            return
        started = step.status.started or (is_booking(step) and bool(gang.request and gang.request.has(PROVISIONED)))
        incomplete = gang.why_incomplete(step.now) if self._real and self._waiting and not started else ""
        if incomplete or not (self._waiting or (self._nodes and is_booking(step))):
            self._wait_for_pods(incomplete)
            return
        step.update(incomplete_since=0)
        missing = [pod for pod in self._waiting if pod.uid not in self._rooms]
        bound = len(gang.bound) if self._real else 0
        needed = missing[: max(gang.size - bound - len(self._rooms), 0)]
        if needed:
            step.update(ready=False)
        if missing:
            self._find_room(needed or missing, granted, optional=not needed)
        if not needed and not step.guards:  # after a plan, the next look sees the new room
            self._await_nodes(running=bound >= gang.size)

    def _wait_for_pods(self, incomplete: str) -> None:
        step = self._step
        since = step.status.incomplete_since or step.now
        step.update(incomplete_since=since, ready=False)
        idle = self._nodes or any(is_kept_for_gang(self._state, claim) for claim in self._own)
        if not idle:
            if incomplete and step.now > since + _QUIET_SECONDS:
                step.refuse(self._waiting, incomplete)
            step.finished = not (incomplete or step.status.given_back or self._is_open_request())
        elif step.now > since + _GRACE_SECONDS:
            self._give_back(f"{self._gang.name} {'is incomplete' if incomplete else 'has no pod left for it'}")

    def _is_open_request(self) -> bool:
        return self._gang.request is not None and not self._gang.request.finished

    def _await_nodes(self, *, running: bool) -> None:
        step, status = self._step, self._step.status
        claims = (self._state.claims.get(name) for name in self._nodes)
        starting = sum(not claim.initialized for claim in claims if claim)
        unused = (
            claim for claim in self._own if claim.name not in self._nodes and is_kept_for_gang(self._state, claim)
        )
        self._release(unused, f"{self._gang.name} has no pod left for it")
        nodes = counted(len(self._nodes), "node")
        if starting:
            step.update(ready=False, message=f"{starting:,} of the {nodes} of {self._gang.name} are still starting.")
            return
        since = (status.ready_since or step.now) if self._real and self._rooms else 0
        step.update(ready=True, started=True, ready_since=since)
        if not status.ready and self._nodes:
            step.to_bind |= self._nodes
            step.update(message=f"{self._gang.name} has {nodes} ready.")
        if since and not running and step.now > since + _UNUSED_SECONDS:
            cause = f"the pods of {self._gang.name} were not bound within {_UNUSED_SECONDS // 60} min"
            self._give_back(cause)
            self._back_off(self._waiting, f"Its nodes were ready, but {cause}.")

    def _find_room(self, pods: list[Pod], granted: Mapping[str, int], *, optional: bool) -> None:
        """`optional` pods are those beyond the gang's minimum. They get what there is."""
        step, state, status = self._step, self._state, self._step.status
        if not optional and (short := self._short_fleet()):
            self._give_back(short, zone_failed=True)
            return
        if self._real and not (status.claims or self._is_unschedulable()):
            return
        if awaiting_cloud(state) and (self._nodes or step.now < status.since + _CLOUD_SECONDS):
            return
        if status.retry and not transitions.is_due(status.retry, step.now, configuration(state), self._fingerprint()):
            step.refuse(self._refusable(pods), status.retry.reason)
            return
        if reason := obstacle(step, pods):
            self._refuse(pods, reason)
            return
        if status.starts >= FATAL_STARTS:
            log.error("gang crashed its workers", gang=self._gang.key)
            set_aside(step, self._refusable(pods), f"Planning {self._gang.name} crashed its worker several times.")
            return
        with counted_start(step), state.without_assignments(pod.uid for pod in pods if pod.uid in state.assignments):
            purchase = Purchase(step, pods, self._nodes, self._own)
            self._decide(purchase, pods, granted, optional=optional)

    def _decide(self, purchase: Purchase, pods: list[Pod], granted: Mapping[str, int], *, optional: bool) -> None:
        step, status, (plan, zone, reason) = self._step, self._step.status, purchase.found
        leaving = [claim for claim in self._leaving if not 0 < claim.deleted < step.now - _SHUTDOWN_SECONDS]
        falls_back = not {node.target.pool.name for node in plan.nodes} <= {claim.pool for claim in leaving}
        failed = bool(reason) and not (optional and len(plan.refused) < len(pods))
        if failed and self._state.pause.launches:
            self._refuse(pods, "Launches are paused, and no zone has room for it; `tidepack resume` ends the pause.")
        elif leaving and (failed or falls_back):  # they count against limits and quotas until they are gone
            self._refuse(pods, f"{self._gang.name} waits for {counted(len(leaving), 'node')} to shut down.")
        elif failed and optional:
            self._refuse(pods, f"{self._gang.name} has its minimum, and its zone has room for no more. {reason}")
        elif failed and self._nodes:
            self._give_back(f"{self._gang.name} has lost room that cannot be replaced. {reason}", zone_failed=True)
        elif failed and status.launches:
            step.update(avoided=(), short_zones=())
            self._back_off(pods, no_zone(self._gang, reason))
        elif failed:
            step.update(avoided=(), short_zones=())
            self._refuse(pods, no_zone(self._gang, reason))
        elif step.context.settings.dry_run:
            self._refuse(pods, f"Dry run, as dryRun is set. {self._gang.name} would go to {zone}.")
        elif plan.nodes and status.launches >= _LAUNCHES_A_ROUND:
            cause = f"{status.launches} launches have not made {self._gang.name} whole"
            if not optional:
                self._give_back(cause)
            self._back_off(pods, f"{cause}.")
        else:
            purchase.make(granted)

    def _is_unschedulable(self) -> bool:
        """Until its scheduler has tried, the nodes that are there may be enough."""
        return bool(self._nodes) or any(pod.unschedulable for pod in self._waiting)

    def _short_fleet(self) -> str:
        """A NodeClaim that is gone before any node has appeared got no instance. Nothing has been invested yet."""
        status = self._step.status
        asked = {*status.claims, *(name for claim in self._own for name in claim.attempt.claims)}
        if (status.started and not self._own) or asked <= self._state.claims.keys():
            return ""
        if any(claim.registered for claim in self._own):
            return ""
        zone = self._own[0].zone if self._own else status.zone
        return (
            f"EC2 launched only {len(self._own):,} of the {counted(len(asked), 'node')} of {self._gang.name} in {zone}"
        )

    def _give_back(self, cause: str, *, zone_failed: bool = False) -> None:
        step, status, request = self._step, self._step.status, self._gang.request
        step.drop([*(pod.uid for pod in self._waiting), *status.bookings])
        self._release(self._own, cause.removesuffix("."))
        count = len(step.status.given_back) - len(status.given_back)
        message = f"{cause.removesuffix('.')}." + (f" It gives {counted(count, 'node')} back." if count else "")
        step.update(message=message, ready=False, ready_since=0, claims=(), bookings=(), retry=None)
        step.update(started=status.started and bool(self._gang.bound))
        if request and request.has(PROVISIONED) and not self._real:
            step.update(revoked=True)
        if zone_failed:
            self._avoid(self._own[0].zone if self._own else status.zone)
        if self._waiting:
            step.record_event(self._waiting[0], "GangGivenBack", message, warning=True)

    def _avoid(self, zone: str) -> None:
        step, status = self._step, self._step.status
        shunned = (found for found in self._state.unavailable_offerings.values() if found.until > step.now)
        sold_out = (found for found in shunned if found.zone == zone and found.instance_type != ANY)
        avoided = {found.key: found for found in status.avoided}
        avoided |= {found.key: replace(found, until=step.now + _AVOIDED_SECONDS) for found in sold_out}
        step.update(avoided=tuple(avoided.values()), short_zones=tuple(sorted({*status.short_zones, zone})))

    def _release(self, claims: Iterable[NodeClaim], cause: str) -> None:
        state = self._state
        bound_to = state.assignments_by[AssignmentPhase.BOUND]
        empty = (c.name for c in claims if c.name not in bound_to and not has_pods(state, state.state_nodes[c.name]))
        self._step.update(given_back=self._step.status.given_back | dict.fromkeys(empty, cause))

    def _refusable(self, pods: list[Pod]) -> list[Pod]:
        """With no room at all, its optional pods wait for the same reason."""
        return pods if self._rooms else self._waiting

    def _refuse(self, pods: list[Pod], reason: str) -> None:
        step = self._step
        unplanned = transitions.join_batch(transitions.enter_window("", step.status.since), "", step.now)
        configured = configuration(self._state)
        step.update(retry=transitions.refuse(unplanned, reason, step.now, configured, self._fingerprint()))
        step.refuse(self._refusable(pods), reason)

    def _back_off(self, pods: list[Pod], reason: str) -> None:
        back_off(self._step, self._refusable(pods), reason)


def set_aside(step: Step, pods: Sequence[Pod], reason: str) -> None:
    """For a gang that crashes the planner. After the wait, one more crash is enough."""
    back_off(step, pods, reason)
    step.update(starts=FATAL_STARTS - 1)


def back_off(step: Step, pods: Sequence[Pod], reason: str) -> None:
    wait = min(_FIRST_BACKOFF * 2 ** min(step.status.rounds, 10), _LONGEST_BACKOFF)
    reason = f"{reason} The next try waits {wait // 60} min, or until a pool or node class changes."
    retry = transitions.back_off(step.unplanned(""), reason, step.now, configuration(step.state), wait)
    step.update(retry=retry, launches=0, rounds=step.status.rounds + 1)
    step.refuse(pods, reason)
