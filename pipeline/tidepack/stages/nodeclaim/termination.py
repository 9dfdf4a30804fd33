"""Decides that a node must go. Every removal starts in `remove`, and `drain` carries it out."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.catalog import is_metal
from tidepack.model.migration import ForeignClaim
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.nodes import Node
from tidepack.model.records import ONLY, Kind
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.disruption.removal_cap import RemovalCap
from tidepack.planning.disruption.repair import RepairGuard, lasting_faults
from tidepack.ports.cloud import INSTANCE_STOPPING
from tidepack.ports.errors import ConflictError
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, Context
from tidepack.stages.metrics import Metric
from tidepack.stages.migration.foreign import hand_over
from tidepack.stages.nodeclaim.breakers import record_failure
from tidepack.stages.nodeclaim.corrections import correction_for
from tidepack.stages.nodeclaim.register import initialization_blocker
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState

INSTANCE_GONE, UNHEALTHY, NODE_DELETED = "InstanceGone", "Unhealthy", "NodeDeleted"
NEVER_REGISTERED, NEVER_INITIALIZED = "NeverRegistered", "NeverInitialized"
_FAILURES = NEVER_REGISTERED, NEVER_INITIALIZED, INSTANCE_GONE, INSTANCE_STOPPING, UNHEALTHY
_METAL_SECONDS = 600  # how much longer bare metal may take to register, as it can take that long to boot
_YOUNG_SECONDS = 300  # a node that fails so soon after its start counts as a failed launch


class Termination(NamedTuple):
    reason: str  # one word, for metrics
    detail: str
    capped: bool = True  # False if a person asked for it, or if the machine is lost whatever we do
    objection: str = ""  # why it must wait
    since: float = 0  # when the fault began, if that was a while ago


class TerminationRules:
    """Which nodes must go, in one state of the cluster."""

    def __init__(self, state: ClusterState, settings: PipelineSettings, now: float) -> None:
        self._state, self._settings, self._now = state, settings, now

    def termination(self, claim: NodeClaim, node: Node | None, *, running: bool = False) -> Termination | None:
        """For a launched NodeClaim. `running` says that EC2 has just shown its instance to run, whatever it listed."""
        lost = None if running else self._lost(claim, node)
        found = self._requested(claim, node) or lost or self._announced(claim) or self._never_started(claim, node)
        found = found or self._unhealthy(claim, node)
        if found and found.capped and not found.objection and runs_workloads(self._state, claim):
            return found if self._cap.allows([claim.name]) else found._replace(objection=self._cap.reason)
        return found

    def _requested(self, claim: NodeClaim, node: Node | None) -> Termination | None:
        # A missing pool is no reason by itself. The garbage collector deletes its NodeClaims, or orphans them.
        pool = self._state.pools.get(claim.pool)
        if claim.leaving and (pool is None or pool.deleting):
            return Termination("PoolDeleted", f"its pool {claim.pool} was deleted", capped=False)
        if claim.leaving:
            return Termination("Deleted", "its NodeClaim was deleted", capped=False)
        if node.deleting if node else claim.node:
            return Termination(NODE_DELETED, "its Node was deleted", capped=False)
        return None

    def _lost(self, claim: NodeClaim, node: Node | None) -> Termination | None:
        if not (node and node.ready):
            if down := self._state.timer(TimedCondition.INSTANCE_DOWN, claim.name):
                why = f" ({down.detail})" if down.detail else ""
                return Termination(INSTANCE_GONE, f"its instance {claim.instance_id} has stopped{why}", capped=False)
            if is_long_unlisted(self._state, self._settings, claim, self._now):
                detail = f"EC2 no longer lists its instance {claim.instance_id}"
                return Termination(INSTANCE_GONE, detail, objection=self._hold(claim) if claim.initialized else "")
        return None

    def _announced(self, claim: NodeClaim) -> Termination | None:
        if notice := self._state.timer(TimedCondition.NOTICE, claim.name):
            return Termination(notice.detail, f"the cloud sent a notice for {claim.instance_id}")
        return None

    def _never_started(self, claim: NodeClaim, node: Node | None) -> Termination | None:
        settings, now = self._settings, self._now
        boot_time = settings.registration_timeout_seconds + (_METAL_SECONDS if is_metal(claim.instance_type) else 0)
        if claim.phase is Phase.LAUNCHED and now > claim.launched + boot_time:
            if node is None:
                return Termination(NEVER_REGISTERED, "no Node appeared in time; check the node role's access entry")
            # A Node that is only late because we were away is registered, not removed.
            if refusal := self._state.timer(TimedCondition.BLOCKED, claim.name):
                return Termination(NEVER_REGISTERED, refusal.detail.removesuffix("."))
        if node is None:
            return None
        if claim.phase is Phase.REGISTERED and now > claim.registered + settings.initialization_timeout_seconds:
            if correction_for(self._state, settings, claim, node, now):  # the sweep then stores it, and the node starts
                return None
            why = initialization_blocker(claim, node, self._state)
            return Termination(NEVER_INITIALIZED, f"{why} after the time allowed") if why else None
        return None

    def _unhealthy(self, claim: NodeClaim, node: Node | None) -> Termination | None:
        fault = next(lasting_faults(self._state, self._settings.repair_after_seconds, claim, node, self._now), None)
        if fault is None:
            return None
        # A node that is Ready may still do the work for which someone has protected it.
        objection = "it has do-not-disrupt" if node and node.ready and node.protected else self.repair_objection(claim)
        return Termination(UNHEALTHY, fault.detail, objection=objection, since=fault.since)

    def repair_objection(self, claim: NodeClaim) -> str:
        return self._hold(claim) or self._repair_guard.blocker(claim.pool)

    def _hold(self, claim: NodeClaim) -> str:
        if self._state.pause.disruption:
            return "disruption is paused"
        # A node that never started may go all the same, since its pods wait for it and could run in another zone.
        shift = self._state.zonal_shifts.get(claim.zone)
        return shift.cause if shift and claim.initialized else ""

    @cached_property
    def _repair_guard(self) -> RepairGuard:
        return RepairGuard(self._state)

    @cached_property
    def _cap(self) -> RemovalCap:
        return removal_cap(self._state, self._settings, self._now)


def is_long_unlisted(state: ClusterState, settings: PipelineSettings, claim: NodeClaim, now: float) -> bool:
    unlisted = state.timer(TimedCondition.INSTANCE_UNLISTED, claim.name)
    return unlisted is not None and now > unlisted.since + settings.visibility_seconds


def runs_workloads(state: ClusterState, claim: NodeClaim) -> bool:
    node = state.node_at(claim.provider_id)
    return node is not None and any(pod.movable for pod in state.pods_on.get(node.name, {}).values())


def removal_cap(state: ClusterState, settings: PipelineSettings, now: float) -> RemovalCap:
    return RemovalCap(state, settings.max_removed_share, settings.removal_window_seconds, now)


def count_against_cap(context: Context, names: Collection[str]) -> str:
    """Returns why these NodeClaims may not go now, or else counts them as gone."""
    with context.view.current() as state:
        loaded = [name for name in names if name in state.claims and runs_workloads(state, state.claims[name])]
        if not loaded:
            return ""
        cap = removal_cap(state, context.settings, context.clock.time())
        if not cap.allows(loaded):
            return cap.reason
        if not context.apply([Change(Kind.REMOVALS, ONLY, cap.stored, cap.record_with(loaded))])[0]:
            raise ConflictError("another node was counted against the cap on removals first")
    return ""


def remove(context: ClusterContext, claim: NodeClaim, reason: str, detail: str, *, failed: float = 0) -> None:
    """There is no way back from here. `claim` must have come from the API server. `failed` is when its fault began."""
    if isinstance(claim, ForeignClaim):
        hand_over(context, claim, detail)
        return
    if not claim.removal:
        failed = failed or context.clock.time()
        if reason in _FAILURES and not 0 < claim.initialized < failed - _YOUNG_SECONDS:
            record_failure(context, claim, detail)  # first, so that its pods are not planned on the same again
        deadline = 0 if claim.termination_grace is None else context.clock.time() + claim.termination_grace
        context.cluster.update_claim(replace(claim, removal=f"{reason}: {detail}", drain_deadline=deadline))
        context.metrics.count(Metric.REMOVALS, reason)
        warning = reason in (NEVER_REGISTERED, NEVER_INITIALIZED, UNHEALTHY)
        context.record_event(claim, reason, f"Removing it: {detail}.", warning=warning)
    if not claim.deleted:
        context.cluster.delete_claim(claim.name)
    context.queue.send(Task.DRAIN, claim.name)
