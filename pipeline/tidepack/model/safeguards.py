"""The records that bound what tidepack removes and launches.

They are kinds of their own, and not fields of older records, because the first release cannot update a record that
has a field which it does not know.
"""

from enum import StrEnum

from tidepack.model.base import Value
from tidepack.model.catalog import ANY
from tidepack.model.nodeclaims import NodeClaim


class TimedCondition(StrEnum):
    """The values are part of the stored format."""

    NOT_READY = "not-ready"
    INSTANCE_DOWN = "instance-down"  # EC2 lists the instance as stopped or terminated
    INSTANCE_UNLISTED = "instance-unlisted"
    IMPAIRED = "impaired"  # the instance fails a status check
    NOTICE = "notice"  # an interruption notice that waits for the cap on removals
    BLOCKED = "blocked"
    ORPHAN = "orphan"  # by instance id; the others above are by NodeClaim
    CONDITION_FAILED = "condition-failed"  # by NodeClaim and type of condition
    SCALING_BLOCKED = "scaling-blocked"  # by static pool; it is renewed at each try
    STATUS_READ = "status-read"  # the last reading of the status checks, while an instance fails one
    SHARED_CALL_FAILED = "shared-call-failed"
    KARPENTER_LEASE = "karpenter-lease"


class Timer(Value, frozen=True):
    """When tidepack first saw a condition, by its own clock."""

    since: float
    detail: str = ""


class Removal(Value, frozen=True):
    """A node that counts against the cap on removals."""

    time: float
    cluster_size: int
    weight: float = 1  # less for a lightly loaded node that consolidation removed


class AwaitedWorkload(Value, frozen=True):
    """A workload that moves have evicted pods from, until as many of its pods are Ready as before."""

    namespace: str
    owner: str
    ready: int  # how many were Ready before the first eviction
    last_eviction: float = 0
    evicted: frozenset[str] = frozenset()  # UIDs, since the mirror may still show these pods as Ready
    nodes: dict[str, str] = {}  # NodeClaim to pool; each keeps its share of the pool's budget
    problem: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.owner}"


class NodeBackoff(Value, frozen=True):
    """A node that is left alone for a while, because its move was called off or was one of a loop."""

    failures: int
    until: float
    reason: str
    configuration: str  # a change to a pool or node class ends the wait


class Breaker(Value, frozen=True):
    """Launches whose nodes did not start. Until a node starts there, they back off and go one at a time."""

    node_class: str
    zone: str = ANY
    pool: str = ANY
    instance_types: tuple[str, ...] = ()  # empty is every type
    failures: int = 0
    failed: float = 0
    until: float = 0
    cause: str = ""
    configuration: str = ""  # a change to a pool or node class resets it
    recovered: bool = False  # a node has started since; the count is kept in case that one dies young

    @property
    def key(self) -> str:
        return "/".join((self.node_class, self.zone, self.pool, *self.instance_types[:1]))

    @property
    def scope(self) -> str:
        owner = f"node class {self.node_class}" if self.pool == ANY else f"pool {self.pool}"
        types = f"{self.instance_types[0]} and its alternatives in " if self.instance_types else ""
        return f"{types}{owner}" if self.zone == ANY else f"{types}{owner} in {self.zone}"

    def applies_to(self, node_class: str, zone: str, pool: str, instance_type: str) -> bool:
        in_scope = node_class == self.node_class and self.zone in (ANY, zone) and self.pool in (ANY, pool)
        return in_scope and (not self.instance_types or instance_type in self.instance_types)

    def covers(self, claim: NodeClaim) -> bool:
        return self.applies_to(claim.node_class, claim.zone, claim.pool, claim.instance_type or claim.options[0])
