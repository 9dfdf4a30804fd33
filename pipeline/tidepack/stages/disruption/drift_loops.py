"""Slows drift down when each replacement has drifted as soon as it is up, as with a wrong image list or expiry."""

from collections.abc import Sequence

from tidepack.model.disruption import DisruptionCommand
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.records import Event, Kind
from tidepack.model.safeguards import NodeBackoff
from tidepack.ports.store import Change
from tidepack.stages.disruption.rollback import LONGEST_COSTLY_BACKOFF
from tidepack.stages.status.announce import queue_events
from tidepack.state.cluster import ClusterState
from tidepack.state.fingerprints import configuration

_PROMPT_SECONDS = 600  # a node that is replaced so soon after it may be counts as one more round of a loop


def loop_backoffs(
    state: ClusterState, command: DisruptionCommand, new: Sequence[NodeClaim], min_age: float, now: float
) -> list[Change]:
    """Has the replacements of a drift move left alone for twice as long as its nodes were."""
    rounds = 0
    for claim in (state.claims[name] for name in command.sources):
        last = state.node_backoffs.get(claim.name)
        if claim.move and now < max(claim.initialized + min_age, last.until if last else 0) + _PROMPT_SECONDS:
            rounds = max(rounds, last.failures + 1 if last else 1)
    if not rounds or not new:
        return []
    wait = min(max(min_age, 1) * 2 ** min(rounds, 15), LONGEST_COSTLY_BACKOFF)
    reason = "it replaced a node that had drifted as soon as it was up"
    backoff = NodeBackoff(rounds, now + wait, reason, configuration(state))
    message = (
        f"Move {command.id} replaces a node that a move had just launched ({command.summary}). Its replacement is "
        f"kept for {wait:.0f} s, or until a pool or node class changes."
    )
    event = Event(Kind.POOL, new[0].pool, "DriftLoop", message, uid=new[0].pool_uid, warning=True)
    return [
        *(Change(Kind.NODE_BACKOFF, claim.name, None, backoff) for claim in new),
        *queue_events(f"move-{command.id}", [event]),
    ]
