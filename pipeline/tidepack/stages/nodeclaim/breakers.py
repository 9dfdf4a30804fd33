"""Trips and resets the breakers that keep tidepack from buying node after node that never starts."""

from collections.abc import Iterator

from msgspec.structs import replace

from tidepack.model.catalog import ANY
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.records import Event, Kind
from tidepack.model.safeguards import Breaker
from tidepack.model.taints import TRANSIENT
from tidepack.ports.store import Change
from tidepack.stages.context import ClusterContext, log
from tidepack.stages.nodeclaim.overlay_faults import blame_overlay, review_faults
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration
from tidepack.state.readiness import missing_device, must_go

_SHORTEST_BACKOFF, _LONGEST_BACKOFF = 5, 3600  # seconds
_FIRST_BACKOFF = 1 / 15  # of registrationTimeoutSeconds, which is a minute by default
_FORGOTTEN_SECONDS = 3600  # after the back-off, if nothing has been tried there since


def record_failure(context: ClusterContext, claim: NodeClaim, cause: str) -> None:
    if blame_overlay(context, claim):
        return
    now, first_backoff = context.clock.time(), context.settings.registration_timeout_seconds * _FIRST_BACKOFF
    changes = []
    with context.view.current() as state:
        for suspect in _suspects(state, claim):
            last = state.all_breakers.get(suspect.key)
            # The failures of one wave of launches count once, and not at all if a node has started there meanwhile.
            if (last and claim.created < last.failed) or _has_started_node(state, suspect, claim.launched, claim):
                continue
            failures = last.failures + 1 if last else 1
            wait = min(max(first_backoff, _SHORTEST_BACKOFF) * 2 ** min(failures - 1, 10), _LONGEST_BACKOFF)
            tripped = replace(
                suspect,
                failures=failures,
                failed=now,
                until=now + wait,
                cause=cause,
                configuration=configuration(state),
            )
            changes.append((last, tripped))
    made = context.apply([Change(Kind.BREAKER, tripped.key, last, tripped) for last, tripped in changes])
    for (_, tripped), done in zip(changes, made, strict=True):
        if done:
            message = (
                f"Launches for {tripped.scope} wait {tripped.until - now:.0f} s and then go one node at a time, "
                f"because {claim.name} failed: {cause}. A change to a pool or node class ends the wait."
            )
            log.warning(message, claim=claim.name)
            context.cluster.post(
                Event(Kind.POOL, claim.pool, "LaunchBackoff", message, uid=claim.pool_uid, warning=True)
            )


def _suspects(state: ClusterState, claim: NodeClaim) -> Iterator[Breaker]:
    """The narrowest scopes that explain the failure."""
    node = state.node_at(claim.provider_id)
    if (
        node
        and node.ready
        and claim.phase is Phase.REGISTERED
        and not any(taint.key in TRANSIENT for taint in node.taints)
    ):
        # The machine works, so the fault is with the pool's taints and labels or with the devices of these types.
        missing = missing_device(claim.requests, node) or state.overlays.missing(claim, node)
        devices = missing and not any(must_go(taint, claim) for taint in node.taints)
        yield Breaker(claim.node_class, pool=claim.pool, instance_types=claim.options if devices else ())
        return
    yield Breaker(claim.node_class, claim.zone)
    others = (b for b in state.breakers.values() if b.node_class == claim.node_class and b.pool == ANY)
    if any(other.zone != claim.zone for other in others):
        yield Breaker(claim.node_class)


def _has_started_node(state: ClusterState, breaker: Breaker, since: float, but: NodeClaim | None = None) -> bool:
    started = (c for c in state.claims.values() if c.initialized > since and not c.leaving and breaker.covers(c))
    return any((node := state.node_at(c.provider_id)) and node.ready for c in started if not but or c.name != but.name)


def resets(state: ClusterState, now: float) -> list[Change]:
    """Lifts the breakers and the nodes' back-offs that no longer apply."""
    configured, changes = configuration(state) if state.all_breakers or state.node_backoffs else "", []
    for key, breaker in state.all_breakers.items():
        if breaker.configuration != configured or now > breaker.until + _FORGOTTEN_SECONDS:
            changes.append(Change(Kind.BREAKER, key, breaker, None))
        elif not breaker.recovered and _has_started_node(state, breaker, breaker.failed):
            changes.append(Change(Kind.BREAKER, key, breaker, replace(breaker, recovered=True)))
    changes += review_faults(state, now)
    return changes + [
        Change(Kind.NODE_BACKOFF, name, backoff, None)
        for name, backoff in state.node_backoffs.items()
        if backoff.configuration != configured or name not in state.state_nodes
    ]
