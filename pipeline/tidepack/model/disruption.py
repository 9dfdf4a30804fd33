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


class PauseState(Value, frozen=True):
    launches: bool = False
    disruption: bool = False
