"""The records that all workers share, with leases, rate limits and metrics."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tidepack.model.assignments import Confirmation
from tidepack.model.records import Kind
from tidepack.ports.history import History


class Change(NamedTuple):
    """Compare-and-set on one record. None is "absent"."""

    kind: Kind
    key: str
    old: object
    new: object
    confirmation: Confirmation | None = None  # published if, and only if, the change is made


class LimitGrant(NamedTuple):
    """A plan's use of one limit."""

    key: str
    amount: int
    ceiling: int  # for the running total of all grants under that key


class CommitGuards(NamedTuple):
    """What must be unchanged since a plan's snapshot for the plan to hold."""

    since: int = 0
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    grants: Sequence[LimitGrant] = ()


@dataclass(frozen=True)
class CommitResult:
    conflict: str = ""  # what another writer changed first, such as `room:NODE` or `limit:POOL/cpu`

    @property
    def committed(self) -> bool:
        return not self.conflict

    @property
    def outcome(self) -> str:
        """`committed`, or the kind of conflict."""
        return self.conflict.partition(":")[0] or "committed"


class Unreadable(NamedTuple):
    """Stands in a feed for a record that cannot be decoded. To a compare-and-set, such a record is absent."""

    problem: str


class ChangeFeed(NamedTuple):
    epoch: str  # empty while the mirror is missing, stale or being rebuilt
    position: int
    complete: bool  # these are all the records, not the changes
    records: Iterable[tuple[Kind, str, object]]


class Store(Protocol):
    @property
    def history(self) -> History: ...
    def read(self, epoch: str, position: int) -> ChangeFeed:
        """What has changed after `position`, or everything if that is no longer known."""

    def commit(self, epoch: str, changes: Sequence[Change], guards: CommitGuards | None = None) -> CommitResult:
        """Makes all of the changes or none."""

    def apply(self, epoch: str, changes: Sequence[Change]) -> list[bool]:
        """Makes each change whose record is as expected, and says which it made."""

    def set_aside(self, kind: Kind, key: str) -> bool:
        """Keeps a copy of an unreadable record, and has a mirrored one written again. False if that is under way."""

    def granted(self) -> dict[str, int]:
        """The running total of all grants, by limit."""

    def share(self, lease: str, since: int, names: Sequence[str] = ()) -> set[str]:
        """Replaces the names that the holder of this lease means to write. They lapse with the lease.

        Returns those of the other holders, and those that commits have written after that position. This is only
        advice, by which plans keep out of each other's way: `commit` does not look at it.
        """

    def lease(self, name: str, seconds: float) -> AbstractContextManager[bool]: ...
    def leased(self, names: Sequence[str]) -> list[bool]: ...
    def first(self, names: Sequence[str], seconds: float) -> list[bool]:
        """For each name, True if nobody has been answered True for it within that time."""

    def take(self, bucket: str, burst: float, refill: float, amount: float = 1) -> float:
        """From a token bucket that all workers share. Returns 0, or the seconds until there is enough."""

    def next_number(self, counter: str) -> int: ...
    def add_metrics(self, increments: Mapping[str, float]) -> None: ...
    def set_gauges(self, group: str, values: Mapping[str, float]) -> None: ...
