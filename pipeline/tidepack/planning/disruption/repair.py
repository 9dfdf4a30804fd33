"""Repair: which nodes have been unhealthy for too long, and whether it is safe to replace them.

It is not among the registered methods, because it needs no plan and no budget: the node fails its pods already.
`stages/nodeclaim/termination.py` applies these rules.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import AGENT_CONDITIONS, FailedCondition, Node
from tidepack.model.records import ONLY
from tidepack.model.safeguards import TimedCondition
from tidepack.state.cluster import ClusterState

_MAX_UNHEALTHY_SHARE = 0.2  # a larger share points to a fault that new nodes would have too
# The tolerations are multiples of repairAfterSeconds. By default they are Karpenter's: 2, 10 and 30 minutes.
_STATUS_CHECK_TOLERATION = 0.2
_AGENT_TOLERATIONS = dict.fromkeys(AGENT_CONDITIONS, 3) | {"AcceleratedHardwareReady": 1}
_STATUS_FRESH_SECONDS = 75  # an older reading of the status checks removes no node


class Fault(NamedTuple):
    detail: str
    since: float


def not_ready_period(node: Node) -> str:
    """Tells one period of NotReady from the next. The kubelet's clock wrote it, so it is never read as a time."""
    return str(node.ready_changed)


def condition_timer(claim: NodeClaim, condition: FailedCondition) -> str:
    return f"{claim.name}/{condition.type}"


def is_long_not_ready(
    state: ClusterState, repair_after_seconds: float, claim: NodeClaim, node: Node, now: float
) -> bool:
    """Whether the node has been NotReady without a break for longer than that, by tidepack's own clock."""
    timer = state.timer(TimedCondition.NOT_READY, claim.name)
    if node.ready or timer is None or timer.detail != not_ready_period(node):
        return False
    return now > timer.since + repair_after_seconds


def impaired_since(state: ClusterState, repair_after_seconds: float, claim: NodeClaim, now: float) -> float | None:
    """When its status checks were first seen to fail, if a fresh reading shows that they have failed for too long."""
    timer, read = state.timer(TimedCondition.IMPAIRED, claim.name), state.timer(TimedCondition.STATUS_READ, ONLY)
    if timer is None or read is None or now > read.since + _STATUS_FRESH_SECONDS:
        return None
    lasted = read.since - timer.since
    return timer.since if lasted >= repair_after_seconds * _STATUS_CHECK_TOLERATION else None


def lasting_faults(
    state: ClusterState, repair_after_seconds: float, claim: NodeClaim, node: Node | None, now: float
) -> Iterator[Fault]:
    """The faults that have outlasted their tolerations."""
    if (since := impaired_since(state, repair_after_seconds, claim, now)) is not None:
        yield Fault(f"its instance {claim.instance_id} keeps failing EC2's status checks", since)
    if node is None or not claim.initialized:
        return
    if is_long_not_ready(state, repair_after_seconds, claim, node, now):
        yield Fault("its Node has stayed NotReady", now - repair_after_seconds)
    for condition in node.failed_conditions:
        timer = state.timer(TimedCondition.CONDITION_FAILED, condition_timer(claim, condition))
        toleration = repair_after_seconds * _AGENT_TOLERATIONS.get(condition.type, float("inf"))
        if timer and timer.detail == condition.period and now > timer.since + toleration:
            reason = f" ({condition.reason})" if condition.reason else ""
            yield Fault(f"its Node's condition {condition.type} has stayed False{reason}", timer.since)


class RepairGuard:
    """Stops repairs while many nodes are unhealthy. It counts the initialized nodes once, when it is made."""

    def __init__(self, state: ClusterState) -> None:
        self._nodes, self._unhealthy = Counter[str](), Counter[str]()  # by pool
        self._word = "NotReady"
        for claim in state.claims.values():
            if claim.initialized and (node := state.node_at(claim.provider_id)):
                self._nodes[claim.pool] += 1
                if not node.ready:
                    self._unhealthy[claim.pool] += 1
                elif node.failed_conditions or state.timer(TimedCondition.IMPAIRED, claim.name):
                    self._unhealthy[claim.pool] += 1
                    self._word = "unhealthy"

    def blocker(self, pool: str) -> str:
        """Why no node of the pool may be repaired now, or "" if one may. A single unhealthy node never blocks."""
        for scope, unhealthy, total in (
            ("pool", self._unhealthy[pool], self._nodes[pool]),
            ("cluster", self._unhealthy.total(), self._nodes.total()),
        ):
            if unhealthy > max(_MAX_UNHEALTHY_SHARE * total, 1):
                return f"{unhealthy} of the {scope}'s {total} nodes are {self._word}, so new nodes may fail too"
        return ""
