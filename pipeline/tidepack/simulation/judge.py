"""Checks the invariants from the API server's objects and the cloud's books alone. It knows nothing of the stages."""

from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from cronsim import CronSim

from tidepack.manifests.common import Document, duration
from tidepack.manifests.crds.nodepools import cron_expression
from tidepack.model.resources import PRICE, Quantity
from tidepack.simulation.apiserver.pods import (
    NodeUsage,
    amounts,
    is_active,
    is_daemon,
    is_ready,
    labels_of,
    node_of,
)
from tidepack.simulation.apiserver.server import Request, scaled
from tidepack.simulation.apiserver.storage import Index, is_deleting, key_of, uid_of
from tidepack.simulation.cloud.ec2 import Machine
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.statuses import StatusCheck

LONGEST_WAIT_SECONDS = 600  # for a pod to be bound, and for an instance to have a NodeClaim
_CHECK_SECONDS = 30
_DECISION_SECONDS = 60  # a disruption is judged by the most lenient budget of this long before it
_DISRUPTED, _POOL = "tidepack.dev/disrupted", "karpenter.sh/nodepool"
_REASONS = ("Empty", "Underutilized", "Drifted")


class Invariant(StrEnum):
    """The values are public."""

    PDB_EXCEEDED = "PodDisruptionBudgetExceeded"
    BUDGET_EXCEEDED = "DisruptionBudgetExceeded"
    LIMIT_EXCEEDED = "LimitExceeded"
    STATIC_POOL_SIZE = "StaticPoolSizeWrong"
    MOVE_RAISED_BILL = "MoveRaisedBill"
    NODE_OVERFULL = "NodeOverfull"
    INSTANCE_LEAKED = "InstanceLeaked"
    INSTANCE_DOUBLED = "InstanceDoubled"
    GANG_SPLIT = "GangSplit"
    GANG_BOUND_EARLY = "GangBoundEarly"
    GANG_DISRUPTED = "GangDisrupted"
    STATUS_MISSING = "StatusMissing"
    RESERVATION_MISLABELLED = "ReservationMislabelled"
    BLOCK_NOT_DRAINED = "CapacityBlockNotDrained"
    POD_KILLED = "PodKilledWithoutEviction"
    POD_LEFT_WAITING = "PodLeftWaiting"
    BUFFER_LEFT_SHORT = "BufferLeftShort"
    TASK_FAILED = "TaskFailed"


class Violation(NamedTuple):
    at: float
    invariant: Invariant
    subject: str
    message: str


class Judge:
    def __init__(self, cluster: SimulatedCluster, cluster_limits: Mapping[str, Quantity]) -> None:
        self._api, self._ec2, self._clock, self._cluster_limits = (
            cluster.api,
            cluster.ec2,
            cluster.clock,
            cluster_limits,
        )
        self._violations: dict[tuple[Invariant, str], Violation] = {}
        self.refusals: dict[str, str] = {}  # by the UID of a waiting pod, why tidepack said that it gets no node
        api = cluster.api
        self._usage = NodeUsage(api.pods)
        self._claims_at = Index(api["nodeclaims"], lambda claim: [claim.get("status", {}).get("providerID", "")])
        self._launches = Counter[str]()
        self._unclaimed_since: dict[str, float] = {}
        self._waiting_since: dict[str, float] = {}
        self._disrupted: dict[str, str] = {}  # the pool of each node that is being disrupted by choice
        self._departures: deque[tuple[float, str]] = deque()  # when a node of which pool went
        self._statuses = StatusCheck(api, LONGEST_WAIT_SECONDS, partial(self.report, Invariant.STATUS_MISSING))
        api.request_hooks.append(self._on_request)
        api.pods.observers.append(self._on_pod)
        api.nodes.observers.append(self._on_node)
        cluster.ec2.observers.append(self._on_machine)
        cluster.clock.every(_CHECK_SECONDS, self.check_overdue)

    @property
    def violations(self) -> list[Violation]:
        """Each invariant is reported once for each subject."""
        return sorted(self._violations.values())

    def report(self, invariant: Invariant, subject: str, message: str, at: float | None = None) -> None:
        moment = round(self._clock.elapsed if at is None else at, 1)
        self._violations.setdefault((invariant, subject), Violation(moment, invariant, subject, message))

    # Pods

    def _on_request(self, request: Request) -> None:
        if request.plural == "events" and request.method == "POST" and request.body.get("reason") == "NoNode":
            self.refusals[request.body["involvedObject"]["uid"]] = request.body["message"]
        elif request.plural == "pods" and request.method == "DELETE":
            pod = self._api.pods.items.get(request.key)
            if pod and is_active(pod) and not self._may_force(node_of(pod)):
                self._killed(pod, "tidepack deleted it")

    def _killed(self, pod: Document, how: str) -> None:
        self.report(Invariant.POD_KILLED, key_of(pod), f"It was not evicted: {how}.")
        self._check_pdbs(pod)

    def _may_force(self, node_name: str) -> bool:
        """Pods may go unasked from a node that is not Ready, or whose NodeClaim has a terminationGracePeriod."""
        node = self._api.nodes.items.get(node_name)
        if node is None or not is_ready(node):
            return True
        machine = self._ec2.machines.get(node["spec"].get("providerID", "").rpartition("/")[2])
        if machine and (machine.reclaimed or self._ec2.reservations.is_expiring(machine.instance.reservation)):
            return True
        claims = self._claims_at[node["spec"].get("providerID", "none")].values()
        return any(claim["spec"].get("terminationGracePeriod", "Never") != "Never" for claim in claims)

    def _on_pod(self, old: Document | None, new: Document | None) -> None:
        pod = new or old or {}
        if new and not node_of(new):
            if not is_daemon(new) and not new["spec"].get("schedulingGates"):
                self._waiting_since.setdefault(key_of(new), self._clock.elapsed)
            return
        self._waiting_since.pop(key_of(pod), None)
        self.refusals.pop(uid_of(pod), None)
        if new and not (old and node_of(old)):
            node = self._api.nodes.items.get(node_of(new))
            if node and (resource := self._usage.exceeded(node)):
                message = f"With pod {key_of(new)}, its pods request more {resource} than it has."
                self.report(Invariant.NODE_OVERFULL, node_of(new), message)
        elif old and new and _evicted(new) and not _evicted(old):
            self._check_pdbs(new)

    def _check_pdbs(self, pod: Document) -> None:
        """Counts for itself, so that it also checks the simulated Eviction API."""
        for budget in self._api.budgets_of(pod) if is_ready(pod) else ():
            spec, pods = budget["spec"], list(self._api.selected_pods(budget))
            workloads = {uid_of(found): found for found in map(self._api.workload_of, pods) if found}
            replicas = sum(workload["spec"].get("replicas", 0) for workload in workloads.values())
            if "maxUnavailable" in spec:
                needed = replicas - scaled(spec["maxUnavailable"], replicas)
            else:
                needed = scaled(spec.get("minAvailable", 0), replicas)
            if (left := sum(is_ready(found) and is_active(found) for found in pods) - 1) < needed:
                message = f"Without pod {key_of(pod)} it has {left} ready pods, and it needs {needed}."
                self.report(Invariant.PDB_EXCEEDED, key_of(budget), message)

    # Nodes

    def _on_node(self, old: Document | None, new: Document | None) -> None:
        node = new or old or {}
        name, pool = key_of(node), labels_of(node).get(_POOL, "")
        if new is None:
            self._departures.append((self._clock.elapsed, pool))
        if not (new and _is_tainted(new)):
            self._disrupted.pop(name, None)
        elif not (old and _is_tainted(old)) and not is_deleting(new):
            # A node whose NodeClaim was deleted first is going for a reason that no budget holds back.
            claims = self._claims_at[new["spec"].get("providerID", "none")].values()
            if claims and not any(map(is_deleting, claims)):
                self._disrupted[name] = pool
                self._check_budget(pool)

    def _check_budget(self, name: str) -> None:
        if (pool := self._api["nodepools"].items.get(name)) is None:
            return
        while self._departures and self._departures[0][0] < self._clock.elapsed - _DECISION_SECONDS:
            self._departures.popleft()
        size = sum(labels_of(node).get(_POOL) == name for node in self._api.nodes.items.values())
        size += sum(gone == name for _, gone in self._departures)
        budgets, now = pool["spec"].get("disruption", {}).get("budgets", [{"nodes": "10%"}]), self._clock.time()
        in_force = [budget for budget in budgets if _active(budget, now) and _active(budget, now - _DECISION_SECONDS)]
        allowed = max(
            min((scaled(b["nodes"], size) for b in in_force if reason in (b.get("reasons") or _REASONS)), default=size)
            for reason in _REASONS
        )
        if (count := sum(found == name for found in self._disrupted.values())) > allowed:
            message = f"{count} of its {size} nodes are being disrupted, and its budgets allow {allowed}."
            self.report(Invariant.BUDGET_EXCEEDED, name, message)

    # Instances

    def _on_machine(self, machine: Machine) -> None:
        if machine.running:
            self._launches[machine.claim] += 1
            if self._launches[machine.claim] > 1:
                self.report(Invariant.INSTANCE_DOUBLED, machine.claim, "A second instance was launched for it.")
            pool = self._api["nodepools"].items.get(machine.request.pool, {"spec": {}})
            self._check_limits(machine.request.pool, pool["spec"].get("limits", {}))
            self._check_limits("", self._cluster_limits)
        elif not self._may_force(machine.node_name):
            for pod in self._api.pods_on[machine.node_name].values():
                if is_active(pod) and not is_daemon(pod):
                    self._killed(pod, f"tidepack terminated its instance {machine.instance.id}")

    def _check_limits(self, pool: str, limits: Mapping[str, Quantity]) -> None:
        for resource, limit in amounts(limits).items():
            machines = (m for m in self._ec2.running.values() if pool in ("", m.request.pool))
            if sum(_share(machine, resource) for machine in machines) > limit:
                message = f"Its instances pass the limit of {limits[resource]} on {resource}."
                self.report(Invariant.LIMIT_EXCEEDED, pool or "the cluster", message)

    def check_overdue(self) -> None:
        self._statuses.check()
        now, since = self._clock.elapsed, self._unclaimed_since
        unclaimed = (name for name, m in self._ec2.running.items() if not self._claims_at[m.instance.provider_id])
        self._unclaimed_since = {name: since.get(name, now) for name in unclaimed}
        for name, start in self._unclaimed_since.items():
            if now - start > LONGEST_WAIT_SECONDS:
                self.report(Invariant.INSTANCE_LEAKED, name, f"It has run for {now - start:.0f} s with no NodeClaim.")
        for key, start in self._waiting_since.items():
            if now - start > LONGEST_WAIT_SECONDS and uid_of(self._api.pods.items[key]) not in self.refusals:
                message = f"It has waited for {now - start:.0f} s, and tidepack has given no reason."
                self.report(Invariant.POD_LEFT_WAITING, key, message)


def _evicted(pod: Document) -> bool:
    return any(found.get("reason") == "EvictionByEvictionAPI" for found in pod["status"].get("conditions", ()))


def _is_tainted(node: Document) -> bool:
    return any(taint["key"] == _DISRUPTED for taint in node["spec"].get("taints", ()))


def _share(machine: Machine, resource: str) -> int:
    if resource == PRICE:
        return round(machine.price * 1e6)
    return 1 if resource == "nodes" else machine.option.capacity.get(resource, 0)


def _active(budget: dict[str, Any], now: float) -> bool:
    if not budget.get("schedule"):
        return True
    moment = datetime.fromtimestamp(now, UTC)
    with suppress(StopIteration):
        last = next(CronSim(cron_expression(budget["schedule"]), moment + timedelta(seconds=1), reverse=True))
        return (moment - last).total_seconds() < (duration(budget["duration"]) or 0)
    return False
