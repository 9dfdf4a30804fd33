"""The metrics. Workers add to them in the store, so the totals are right across processes."""

from bisect import bisect_left
from enum import Enum
from typing import NamedTuple

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 60, 90, 120, 300, 900)
SEPARATOR = "|"  # no label value holds it


class Definition(NamedTuple):
    type: str
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()


class Metric(Enum):
    """Exported as tidepack_<name in lower case>."""

    BIND_SECONDS = Definition("histogram", "Time from seeing a pod to its bind, by stage.", ("stage",), _SECONDS)
    PODS_BOUND = Definition("counter", "Confirmed binds.", ("by",))
    BATCH_PODS = Definition("histogram", "Batch sizes, by why they closed.", ("why",), (1, 5, 20, 100, 500, 1999, 5000))
    PLAN_SECONDS = Definition("histogram", "Time to plan one batch.", (), _SECONDS)
    FLEET_SECONDS = Definition("histogram", "Time from a batch's closing to each fleet call.", (), _SECONDS)
    PLANNED_COST = Definition("counter", "The $/h of all planned nodes, summed.")
    PLANNED_BOUND = Definition("counter", "The lower bounds of those plans, summed.")
    COMMITS = Definition("counter", "Attempts to commit a plan.", ("outcome",))
    SOLVER_FAILURES = Definition("counter", "Plans that fell back on greedy packing.")
    RELAXATIONS = Definition("counter", "Preferences dropped.")
    REPLANS = Definition("counter", "Pods sent back to packing.", ("why",))
    CLOUD_ERRORS = Definition("counter", "Errors from the cloud.", ("code",))
    LAUNCHES = Definition("counter", "Instances launched.", ("pool", "capacity_type"))
    REMOVALS = Definition("counter", "NodeClaims removed.", ("reason",))
    MOVES = Definition("counter", "Voluntary disruptions that have ended.", ("reason", "outcome"))
    EVICTIONS = Definition("counter", "Pods evicted.")
    POD_RESTARTS = Definition("counter", "Pods that were evicted, deleted or lost with a node.", ("pool", "reason"))
    SPENT_DOLLARS = Definition("counter", "The bill for all NodeClaims.", ("pool",))
    STEERING_WRITES = Definition("counter", "Patches of soft taints and deletion costs.", ("kind",))
    RECORDS_SET_ASIDE = Definition("counter", "Records in Redis that could not be decoded.", ("kind",))
    TASK_FAILURES = Definition("counter", "Tasks that ended in an error.", ("task",))

    HOURLY_COST = Definition("gauge", "The $/h of all NodeClaims.", ("pool",))
    TARGET_NODES = Definition("gauge", "Nodes that the target layout keeps.", ("pool",))
    TARGET_HOURLY_COST = Definition("gauge", "The $/h of the nodes that the target layout keeps.", ("pool",))
    SURPLUS_NODES = Definition("gauge", "Nodes whose pods fit on those that the target layout keeps.", ("pool",))
    BOUND_HOURLY_COST = Definition("gauge", "The lower bound in $/h for the pods that run on our nodes.")
    EXCESS_HOURLY_COST = Definition("gauge", "The $/h above that bound.", ("cause",))
    STEERING_REFUSALS = Definition("gauge", "Nodes, pods and namespaces that steering could not patch.")
    POOL_BOUND_HOURLY_COST = Definition("gauge", "The least $/h that the running pods could cost.", ("pool",))
    BASELINE_HOURLY_COST = Definition("gauge", "The $/h before the migration, scaled by the load.", ("pool",))
    CLAIMS = Definition("gauge", "NodeClaims.", ("pool", "phase"))
    BUFFER_CHUNKS = Definition("gauge", "Chunks that are wanted, and that are ready.", ("buffer", "state"))
    PENDING_PODS = Definition("gauge", "Pods in the pipeline.", ("stage",))
    LIMIT_USED_RATIO = Definition("gauge", "The share of a limit in use.", ("pool", "resource"))
    SHUNNED_OFFERINGS = Definition("gauge", "Offerings that are being left alone.")
    INVALID_OBJECTS = Definition("gauge", "Objects that cannot be read, and node classes that are not ready.")
    BRAKES = Definition("gauge", "1 while paused, or in dry run.", ("brake",))
    LAST_SWEEP_TIMESTAMP_SECONDS = Definition("gauge", "When the last sweep ran.")
    ORPHANS_IN_USE = Definition("gauge", "Instances with no NodeClaim, kept because pods run on them.")
    FOREIGN_INSTANCES = Definition("gauge", "Instances that have our cluster's name and are not ours.")
    LAUNCHES_STOPPED = Definition("gauge", "1 while pods wait and no node can be launched for them.", ("cause",))
    BLOCKED_NODES = Definition("gauge", "Nodes whose registration, repair or removal cannot go on.")
    STALLED_WORKLOADS = Definition("gauge", "Workloads whose evicted pods have no Ready replacements.")
    QUEUE_DEPTH = Definition("gauge", "Tasks waiting.", ("queue",))

    def key(self, *labels: str) -> str:
        return SEPARATOR.join((self.name.lower(), *labels))


class MetricValues(dict[str, float]):
    """One task's increments, written in one call when it ends."""

    def count(self, metric: Metric, *labels: str, by: float = 1) -> None:
        key = metric.key(*labels)
        self[key] = self.get(key, 0) + by

    def observe(self, metric: Metric, value: float, *labels: str) -> None:
        self.count(metric, *labels, str(bisect_left(metric.value.buckets, value)))
        self.count(metric, *labels, "sum", by=value)
