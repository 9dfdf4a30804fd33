"""Voluntary disruption: commands under way, each node's status, and the pause."""

from enum import StrEnum

from tidepack.model.base import Value


class CommandStep(StrEnum):
    CHECKING = "checking"
    WAITING = "waiting"
    DRAINING = "draining"
    SETTLING = "settling"


class DisruptionCommand(Value, frozen=True):
    """A voluntary disruption under way. The docs, Events and metrics call it a move."""

    id: str
    reason: str
    summary: str
    sources: tuple[str, ...]  # the NodeClaims that go
    replacements: tuple[str, ...]  # the NodeClaims that are launched for it
    destinations: tuple[str, ...]  # all nodes that take its pods
    pods: tuple[str, ...]  # UIDs
    step: CommandStep
    deadline: float
    saving: float = 0


class DisruptionStatus(Value, frozen=True):
    """What the last disruption scan found out about a node."""

    pods: str  # a digest, which shows when they change
    changed: float
    kept: str = ""  # why it stays


NEXT_RANK, SURPLUS_RANK = 1, 2


class NodeTarget(Value, frozen=True):
    """A node that the target layout would delete or replace. A node that stays as it is has no such record."""

    since: float
    # How many soft taints it gets: 0 if only a cheaper node could replace it, 1 if it would be the next to become
    # surplus, 2 if it is surplus, and 3 if it is also nearly empty.
    rank: int = 0
    lapsed: float = 0  # since when scans have no longer found it so

    @property
    def surplus(self) -> bool:
        return self.rank >= SURPLUS_RANK


class Restart(Value, frozen=True):
    """Pods of one workload that a move evicted together."""

    time: float
    share: float  # of the workload's pods at that time


class PauseState(Value, frozen=True):
    launches: bool = False
    disruption: bool = False
