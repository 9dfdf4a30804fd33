"""Lets the drains of all workers share their calls to the cloud.

Drains take turns. The one whose turn it is calls for all that wait, and leaves the answers in the store. Turns come
from a token bucket, so a few nodes never wait, and hundreds cost no more calls than a few.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tidepack.model.base import digest
from tidepack.model.catalog import ANY
from tidepack.model.instances import InstanceLookup, TerminateOutcome, TerminateRequest, TerminateResult
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.records import ONLY, Kind
from tidepack.model.safeguards import TimedCondition, Timer
from tidepack.ports.cloud import Instances, InstanceState
from tidepack.ports.errors import BusyError, RefusedError
from tidepack.ports.store import Change
from tidepack.stages.context import CloudContext, Context
from tidepack.stages.nodeclaim.dead_on_arrival import report_launch_failure
from tidepack.stages.nodeclaim.termination import TerminationRules
from tidepack.stages.timers import set_timer
from tidepack.state.cluster import ClusterState

T = TypeVar("T")

_FREE_TURNS, _TURN_SECONDS = 10, 3  # so many calls are made at once, and after those one in so many seconds
_LOOKUP_SECONDS = 3  # how long a lookup counts as fresh
_SECONDS_PER_INSTANCE, _LONGEST_SHUTDOWN_WAIT = 0.02, 10
_REQUEST_SECONDS = 5  # how long a drain's checks hold; after that, it must make them again before its instance ends
_RESULT_SECONDS = 15  # before an instance that is still there is terminated again
_BY_ZONE_SECONDS = 60  # after a call has failed
_KEPT_SECONDS = 30  # a lookup that no other has replaced
_SHORTEST_WAIT = 0.5


class NotYetError(Exception):
    """The answer will come with a later call, which any drain may make."""

    def __init__(self, wait: float = _TURN_SECONDS) -> None:
        super().__init__("it waits for the next call to the cloud")
        self.wait = max(wait, _SHORTEST_WAIT)


def instance_state(context: CloudContext[Instances], claim: NodeClaim) -> InstanceState | None:
    """What the cloud has just said when asked for the instance by id. None if it does not know the instance."""
    now = context.clock.time()
    with context.view.current() as state:
        found, zone = _fresh_state(state, claim, now), _zone_to_call(state, claim, now)
    if found is None:
        if wait := context.store.take(f"lookup-turns:{zone}", _FREE_TURNS, 1 / _TURN_SECONDS):
            raise NotYetError(wait)
        found = _look_up_all(context, claim, zone).get(claim.instance_id)
    if found is None:
        raise NotYetError
    return InstanceState(found) if found else None


def shutdown_wait(state: ClusterState, claim: NodeClaim, now: float) -> float:
    """The time until the next look at an instance that is known to be shutting down, and 0 for any other.

    A late answer only delays the end of a NodeClaim, so a large removal, whose lookups are large, looks less often.
    """
    lookup = _last_lookup(state, claim) if claim.phase is Phase.TERMINATING else None
    if lookup is None or lookup.states[claim.instance_id] != InstanceState.STOPPED:
        return 0
    wait = min(max(len(lookup.states) * _SECONDS_PER_INSTANCE, _LOOKUP_SECONDS), _LONGEST_SHUTDOWN_WAIT)
    return wait if _is_within(wait, lookup.answered, now) else 0


def _last_lookup(state: ClusterState, claim: NodeClaim) -> InstanceLookup | None:
    lookups = (lookup for lookup in state.instance_lookups.values() if claim.instance_id in lookup.states)
    return max(lookups, key=lambda lookup: lookup.asked, default=None)


def _fresh_state(state: ClusterState, claim: NodeClaim, now: float) -> str | None:
    lookup, request = _last_lookup(state, claim), state.terminate_requests.get(claim.name)
    if lookup is None or not _is_within(_LOOKUP_SECONDS, lookup.answered, now):
        return None
    found = lookup.states[claim.instance_id]
    terminated_since = request and request.result and request.time >= lookup.asked
    return None if terminated_since and found != InstanceState.GONE else found


def _look_up_all(context: CloudContext[Instances], own: NodeClaim, zone: str) -> dict[str, str]:
    asked = context.clock.time()
    with context.view.current() as state:
        rules = TerminationRules(state, context.settings, asked)
        launched = (c for c in state.claims.values() if c.instance_id and c.name != own.name and zone in (ANY, c.zone))
        claims = [own, *(c for c in launched if rules.termination(c, state.node_at(c.provider_id)))]
    instances = _call(context, context.cloud.lookup, claims)
    states = {name: instance.state.value if instance else "" for name, instance in instances.items()}
    lookup = InstanceLookup(asked, context.clock.time(), states)
    for claim in claims:  # first, since a NodeClaim can go as soon as the lookup is stored
        if instance := instances.get(claim.instance_id):
            report_launch_failure(context, claim, instance)
    with context.view.current() as state:
        last = state.instance_lookups.get(zone)
        if last is None or last.asked <= asked:
            context.apply([Change(Kind.INSTANCE_LOOKUP, zone, last, lookup)])
    return states


def terminate(context: CloudContext[Instances], claim: NodeClaim) -> TerminateOutcome:
    """Only for a drain that has just found that nothing holds its instance. A refusal is raised."""
    now = context.clock.time()
    with context.view.current() as state:
        last, zone = state.terminate_requests.get(claim.name), _zone_to_call(state, claim, now)
        request = TerminateRequest(now, node=_node_digest(state, claim))
    result = last.result if last and _is_within(_RESULT_SECONDS, last.time, now) else None
    if result is None:
        if wait := context.store.take(f"terminate-turns:{zone}", _FREE_TURNS, 1 / _TURN_SECONDS):
            context.apply([Change(Kind.TERMINATE_REQUEST, claim.name, last, request)])
            raise NotYetError(wait)
        result = _terminate_all(context, claim, zone).get(claim.instance_id)
    if result is None:
        raise NotYetError
    if result.outcome is TerminateOutcome.REFUSED:
        raise RefusedError(result.refusal)
    return result.outcome


def _terminate_all(context: CloudContext[Instances], own: NodeClaim, zone: str) -> dict[str, TerminateResult]:
    now = context.clock.time()
    with context.view.current() as state:
        others = (c for name in state.terminate_requests if name != own.name and (c := state.claims.get(name)))
        claims = [own, *(claim for claim in others if zone in (ANY, claim.zone) and _request_holds(state, claim, now))]
    results = _call(context, context.cloud.terminate, claims)
    now = context.clock.time()
    answered = {c.name: TerminateRequest(now, results[c.instance_id]) for c in claims if c.instance_id in results}
    with context.view.current() as state:
        stored = state.terminate_requests
        context.apply([Change(Kind.TERMINATE_REQUEST, name, stored.get(name), new) for name, new in answered.items()])
    return results


def _request_holds(state: ClusterState, claim: NodeClaim, now: float) -> bool:
    request = state.terminate_requests[claim.name]
    fresh = request.result is None and _is_within(_REQUEST_SECONDS, request.time, now)
    return fresh and claim.leaving and request.node == _node_digest(state, claim)


def _node_digest(state: ClusterState, claim: NodeClaim) -> str:
    """Changes when the Node registers or recovers, or when a pod arrives or turns Ready."""
    node = state.node_at(claim.provider_id)
    pods = state.pods_on.get(node.name if node else claim.node, {}).values()
    return digest((node and node.ready, sorted((pod.uid, pod.ready) for pod in pods)))


def was_terminated(context: Context, claim: NodeClaim) -> bool:
    """Whether another drain's call has ended the instance."""
    with context.view.current() as state:
        request = state.terminate_requests.get(claim.name)
    return bool(request and request.result and request.result.outcome is TerminateOutcome.ACCEPTED)


def withdraw_request(context: Context, claim: NodeClaim) -> None:
    with context.view.current() as state:
        if (request := state.terminate_requests.get(claim.name)) and request.result is None:
            context.apply([Change(Kind.TERMINATE_REQUEST, claim.name, request, None)])


def _call(context: Context, call: Callable[..., T], claims: Sequence[NodeClaim]) -> T:
    try:
        return call(*(claim.instance_id for claim in claims))
    except BusyError:
        with context.view.current() as state:
            context.apply([set_timer(state, TimedCondition.SHARED_CALL_FAILED, ONLY, Timer(context.clock.time()))])
        raise


def _zone_to_call(state: ClusterState, claim: NodeClaim, now: float) -> str:
    """EC2 fails a call that names an instance of a disrupted zone, so after a failure each zone has its own calls."""
    failed = state.timer(TimedCondition.SHARED_CALL_FAILED, ONLY)
    return claim.zone if failed and _is_within(_BY_ZONE_SECONDS, failed.since, now) else ANY


def _is_within(seconds: float, time: float, now: float) -> bool:
    """A time far ahead is not fresh either, in case the cluster's clock has been set back."""
    return abs(now - time) < seconds


def finished_calls(state: ClusterState, now: float) -> list[Change]:
    """Removes the requests of NodeClaims that are gone, and the last lookups."""
    requests, lookups = state.terminate_requests.items(), state.instance_lookups.items()
    return [
        *(Change(Kind.TERMINATE_REQUEST, name, found, None) for name, found in requests if name not in state.claims),
        *(
            Change(Kind.INSTANCE_LOOKUP, zone, found, None)
            for zone, found in lookups
            if not _is_within(_KEPT_SECONDS, found.answered, now)
        ),
    ]
