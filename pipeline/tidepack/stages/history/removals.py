"""Records evictions and the end of a node. The entry comes before the effect, so that a crash cannot hide one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tidepack.model.history import Action, HistoryEntry
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.pods import Pod
from tidepack.ports.errors import OutageError
from tidepack.stages.context import ClusterContext, Context
from tidepack.stages.history.entries import launch_entry, pod_entry, removal_cause, termination_entry


class _Cause(NamedTuple):
    claim: NodeClaim | None
    reason: str = "Unknown"
    message: str = "No move or removal was on record for its node."


class RecordedEvictions:
    """Evicts and deletes pods for one task. If the history cannot be written, the pods go all the same."""

    def __init__(self, context: ClusterContext, reason: str = "", message: str = "") -> None:
        """Without a `reason`, each pod's is that of the move or the removal of its node."""
        self._context, self._reason, self._message = context, reason, message
        self._causes: dict[str, _Cause] = {}
        self._recording = True  # one timeout is all that a task can afford

    def evict(self, pod: Pod) -> str:
        """Returns the API server's refusal, if any."""
        return self._recorded(pod, Action.EVICTED, "", partial(self._context.cluster.evict, pod))

    def delete(self, pod: Pod, grace: int) -> str:
        note = " Its pool's terminationGracePeriod was running out, so the pod was deleted."
        return self._recorded(pod, Action.DELETED, note, partial(self._context.cluster.delete_pod, pod, grace))

    def _recorded(self, pod: Pod, action: Action, note: str, call: Callable[[], str]) -> str:
        self._record(pod, Action.EVICTION_REQUESTED, " The API server's answer was not recorded.")
        if refusal := call():
            self._record(pod, Action.EVICTION_REFUSED, f" The last attempt to evict the pod failed: {refusal}")
        else:
            self._record(pod, action, note)
        return refusal

    def _record(self, pod: Pod, action: Action, note: str) -> None:
        if not self._recording:
            return
        if pod.node not in self._causes:
            self._causes[pod.node] = self._cause(pod.node)
        claim, reason, message = self._causes[pod.node]
        entry = pod_entry(pod, claim, action, reason, message + note, self._context.clock.time())
        self._recording = self._context.record_history([entry])

    def _cause(self, name: str) -> _Cause:
        claim = move = None
        with suppress(OutageError):
            with self._context.view.current() as state:
                node = state.nodes.get(name)
                claim = (
                    state.claim_of(node) if node else next((c for c in state.claims.values() if c.node == name), None)
                )
                move = next((m for m in state.commands.values() if (claim.name if claim else name) in m.sources), None)
            if claim and not (claim.removal or move):  # the mirror is a moment behind the removal
                claim = self._context.cluster.claim(claim.name) or claim
        if self._reason:
            return _Cause(claim, self._reason, self._message)
        if claim and claim.removal:
            return _Cause(claim, *removal_cause(claim))
        if move:
            return _Cause(claim, move.reason, f"Move {move.id} ({move.reason}): {move.summary}.")
        return _Cause(claim)


def record_termination(context: Context, claim: NodeClaim) -> None:
    """Call it once the instance is gone, and before the NodeClaim is."""
    now, (reason, why) = context.clock.time(), removal_cause(claim)
    entries: list[HistoryEntry] = []
    with suppress(OutageError), context.view.current() as state:
        entries += launch_entry(state, claim), termination_entry(state, claim, now)
        for pod in state.pods_on.get(claim.node, {}).values():
            if pod.node and not (pod.shape.is_daemon or pod.shape.is_static):
                entries.append(pod_entry(pod, claim, Action.LOST, reason, f"{why} The pod was still on it.", now))
    context.record_history(entries)
