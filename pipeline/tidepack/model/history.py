"""What is kept after pods and nodes are gone: the entries of the history, and the bill by period."""

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from tidepack.model.base import Value
from tidepack.model.commitment_usage import NO_USAGE, CommitmentUsage

HOUR, DAY = 3600, 86400
# An entry takes about 600 bytes, so a full history takes about 30 MB of Redis.
MAX_ENTRIES, ENTRY_SECONDS = 50_000, 30 * DAY


class Action(StrEnum):
    """The values are public. An entry can also have the reason of an Event on a NodeClaim."""

    LAUNCHED = "Launched"
    TERMINATED = "Terminated"
    EVICTED = "Evicted"
    DELETED = "Deleted"  # at the end of terminationGracePeriod, whatever protected the pod
    LOST = "Lost"  # the pod was still on the node when its instance ended
    EVICTION_REQUESTED = "EvictionRequested"
    EVICTION_REFUSED = "EvictionRefused"


RESTARTS = frozenset((Action.EVICTED, Action.DELETED, Action.LOST))


class HistoryEntry(Value, frozen=True):
    """One thing that happened to a node or a pod. The id names that thing, so recording it again changes nothing."""

    id: str
    time: float
    action: str
    message: str
    format: int
    reason: str = ""  # one word for why a node or its pod went
    pool: str = ""
    claim: str = ""
    node: str = ""
    instance_id: str = ""
    instance_type: str = ""
    price: float = 0  # $/h
    launched: float = 0
    pod: str = ""  # namespace/name
    workloads: tuple[str, ...] = ()  # each as namespace/Kind/name: the pod's, or those that a node was bought for
    provisional: bool = False  # a later entry with the same id replaces it


class PoolUsage(Value, frozen=True):
    """What a pool used over some time."""

    cost: float = 0  # dollars
    bound: float = 0  # dollars
    node_hours: float = 0
    cpu_hours: float = 0  # cores that pods other than DaemonSets' requested, times hours
    memory_hours: float = 0  # the same in GiB
    restarts: dict[str, int] = {}  # by reason

    def scaled(self, share: float) -> "PoolUsage":
        amounts = self.cost, self.bound, self.node_hours, self.cpu_hours, self.memory_hours
        cost, bound, nodes, cpu, memory = (amount * share for amount in amounts)
        restarts = {reason: kept for reason, count in self.restarts.items() if (kept := round(count * share))}
        return PoolUsage(cost, bound, nodes, cpu, memory, restarts)

    def __add__(self, other: "PoolUsage") -> "PoolUsage":
        return PoolUsage(
            self.cost + other.cost,
            self.bound + other.bound,
            self.node_hours + other.node_hours,
            self.cpu_hours + other.cpu_hours,
            self.memory_hours + other.memory_hours,
            dict(Counter(self.restarts) + Counter(other.restarts)),
        )


class BillPeriod(Value, frozen=True):
    start: float
    end: float
    pools: dict[str, PoolUsage]
    format: int
    commitments: CommitmentUsage = NO_USAGE

    def share(self, since: float, until: float) -> float:
        return max(min(self.end, until) - max(self.start, since), 0) / (self.end - self.start)

    def within(self, since: float, until: float) -> Mapping[str, PoolUsage]:
        """The share of the usage that falls between these times, were it spread evenly."""
        share = self.share(since, until)
        return {pool: usage.scaled(share) for pool, usage in self.pools.items()} if share > 0 else {}


def by_pool(parts: Iterable[Mapping[str, PoolUsage]]) -> dict[str, PoolUsage]:
    total: dict[str, PoolUsage] = {}
    for part in parts:
        for pool, usage in part.items():
            total[pool] = total[pool] + usage if pool in total else usage
    return total


class Resolution(NamedTuple):
    """The bill is kept once in each of these, so that its size is bounded however long tidepack runs."""

    seconds: int  # part of the stored format
    periods: int

    def merged(self, last: BillPeriod | None, new: BillPeriod) -> BillPeriod:
        """The period to store for `new`. It replaces `last` if it has the same start."""
        if last is None or last.end != new.start or last.start // self.seconds != new.start // self.seconds:
            return new
        pools, commitments = by_pool((last.pools, new.pools)), last.commitments + new.commitments
        return BillPeriod(last.start, new.end, pools, new.format, commitments)


# Finest first: three hours at one period every 15 s, two days, 35 days and 400 days.
RESOLUTIONS = Resolution(10, 720), Resolution(300, 576), Resolution(HOUR, 840), Resolution(DAY, 400)
FORMAT = 1
