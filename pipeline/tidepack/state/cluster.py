"""The cluster as records, with the indexes that keep a snapshot cheap. Files and the live mirror both fill it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.structs import force_setattr

from tidepack.model import labels as keys
from tidepack.model.assignments import AssignmentPhase, Batch, PodAssignment
from tidepack.model.catalog import Catalog, InstanceType, UnavailableOffering
from tidepack.model.disruption import DisruptionCommand
from tidepack.model.kubelet import pinning_limits
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.nodepools import NodePool
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod, PodDisruptionBudget, PodShape
from tidepack.model.records import ONLY, Kind
from tidepack.model.requirements import satisfies
from tidepack.model.resources import CPU, EBS_VOLUMES, Resources, add, is_extended
from tidepack.model.safeguards import AwaitedWorkload, Breaker, NodeBackoff, TimedCondition, Timer
from tidepack.model.taints import CORDON, DISRUPTED, TRANSIENT, UNREGISTERED, Taint, untolerated
from tidepack.state.breakers import closed_offerings
from tidepack.state.nodes import PodIndex, StateNode
from tidepack.state.snapshot import Snapshot
from tidepack.state.storage import Storage, claim_keys

T = TypeVar("T")
_NO_CATALOG = Catalog((), "")
# A change in one of these fields makes every host stale.
_SHAPING_HOSTS = {
    Kind.DAEMON_SET: attrgetter("id"),
    Kind.POOL: attrgetter("node_class"),
    Kind.NODE_CLASS: attrgetter("launch_hash"),
    Kind.CATALOG: attrgetter("id"),
}
_SEAT = attrgetter("node", "nominated", "shape.id", "volume_claims", "deleted")  # what a host knows of its pods
# No snapshot holds records of these kinds, so they cannot change a plan.
_NOT_PLANNED_FROM = frozenset((Kind.DISRUPTION_STATUS, Kind.TIMER, Kind.NOTE, Kind.EVENTS, Kind.DISRUPTION_BUDGET))
_REVISIONS = itertools.count()


def file_under(index: dict[str, dict[str, T]], group: str, key: str, value: T | None) -> None:
    """Adds to an index or, with None, removes from it; empty groups do not stay."""
    if value is not None:
        index.setdefault(group, {})[key] = value
    elif group in index:
        index[group].pop(key, None)
        if not index[group]:
            del index[group]


class ClusterState:
    def __init__(self, records: Iterable[tuple[Kind, str, object]] = (), *, live: bool = False) -> None:
        """Only a `live` state knows claims and resolved node classes; in files a node's label names its pool."""
        self._live = live
        self.revision = next(_REVISIONS)  # changes with whatever a plan reads, and no two states share one
        self.records: dict[Kind, dict[str, Any]] = {kind: {} for kind in Kind}
        self.pods: Mapping[str, Pod] = self.records[Kind.POD]
        self.nodes: Mapping[str, Node] = self.records[Kind.NODE]
        self.pools: Mapping[str, NodePool] = self.records[Kind.POOL]
        self.node_classes: Mapping[str, NodeClass] = self.records[Kind.NODE_CLASS]
        self.resolved: Mapping[str, ResolvedNodeClass] = self.records[Kind.RESOLVED]
        self.budgets: Mapping[str, PodDisruptionBudget] = self.records[Kind.DISRUPTION_BUDGET]
        self.assignments: Mapping[str, PodAssignment] = self.records[Kind.ASSIGNMENT]
        self.batches: Mapping[str, Batch] = self.records[Kind.BATCH]
        self.commands: Mapping[str, DisruptionCommand] = self.records[Kind.DISRUPTION_COMMAND]
        self.unavailable_offerings: Mapping[str, UnavailableOffering] = self.records[Kind.UNAVAILABLE_OFFERING]
        self._timers: Mapping[str, Timer] = self.records[Kind.TIMER]
        self.awaited_workloads: Mapping[str, AwaitedWorkload] = self.records[Kind.AWAITED_WORKLOAD]
        self.node_backoffs: Mapping[str, NodeBackoff] = self.records[Kind.NODE_BACKOFF]
        self.all_breakers: Mapping[str, Breaker] = self.records[Kind.BREAKER]
        self.unreadable: dict[tuple[Kind, str], str] = {}  # why each record that could not be decoded is missing
        self.pods_of: dict[str, dict[str, Pod]] = {}  # by workload
        self.claims: dict[str, NodeClaim] = {}  # recorded ones, and planned ones that are not recorded yet
        self.pending: dict[str, dict[str, Pod]] = {}  # by shape
        self.pods_on: dict[str, dict[str, Pod]] = {}  # by node, nominated pods included
        self.assignments_by: dict[AssignmentPhase, dict[str, dict[str, PodAssignment]]] = {
            stage: {} for stage in AssignmentPhase
        }
        self.types: dict[str, InstanceType] = {}
        self._shapes: dict[str, PodShape] = {}
        self._shape_users: Counter[str] = Counter()
        self._mounted: dict[str, dict[str, bool]] = {}
        self._nodes_at: dict[str, dict[str, Node]] = {}  # by provider id
        self._claims_at: dict[str, dict[str, NodeClaim]] = {}
        self._state_nodes: dict[str, StateNode] = {}
        self._pod_index = PodIndex()
        self._stale: set[str] = set()  # names of nodes and claims
        self.storage = Storage(
            self.records[Kind.VOLUME_CLAIM], self.records[Kind.VOLUME], self.records[Kind.STORAGE_CLASS], self._mounted
        )
        for kind, key, value in records:
            self.set(kind, key, value)

    @property
    def catalog(self) -> Catalog:
        catalog: Catalog = self.records[Kind.CATALOG].get(ONLY, _NO_CATALOG)
        return catalog

    @property
    def breakers(self) -> Mapping[str, Breaker]:
        """Those that restrict launches now."""
        return {key: breaker for key, breaker in self.all_breakers.items() if not breaker.recovered}

    def set(self, kind: Kind, key: str, value: Any) -> None:
        """None removes the record."""
        if kind not in _NOT_PLANNED_FROM:
            self.revision = next(_REVISIONS)
        old = self.records[kind].pop(key, None)
        if value is not None:
            self.records[kind][key] = value
        if kind is Kind.POD:
            self._index_pod(key, old, value)
        elif kind is Kind.ASSIGNMENT:
            self._index_assignment(key, old, value)
        elif kind is Kind.NODE:
            self._index_machine(self._nodes_at, key, old, value)
        elif kind in (Kind.NODE_CLAIM, Kind.PLANNED):
            old = self.claims.pop(key, None)
            if claim := self.records[Kind.NODE_CLAIM].get(key) or self.records[Kind.PLANNED].get(key):
                self.claims[key] = claim
            self._index_machine(self._claims_at, key, old, claim)
        elif kind is Kind.VOLUME_LIMITS:
            self._stale.add(key)
        elif kind is Kind.DISRUPTION_COMMAND:
            self._stale.update((value or old).sources if value or old else ())
        elif kind in _SHAPING_HOSTS and (old and _SHAPING_HOSTS[kind](old)) != (value and _SHAPING_HOSTS[kind](value)):
            self._stale.update(self._state_nodes)
            if kind is Kind.CATALOG:
                self.types = {found.name: found for found in self.catalog.types}

    def _index_pod(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        if new:  # one object a shape, however many pods have it
            force_setattr(new, "shape", self._shapes.setdefault(new.shape.id, new.shape))
            self._shape_users[new.shape.id] += 1
        # Most events only bring a new status. Pods with volumes are recounted, as their claims may have been bound.
        same_seat = old and new and _SEAT(old) == _SEAT(new) and not new.volume_claims
        for pod, value in ((old, None), (new, new)):
            if pod is None:
                continue
            if pod.shape.owner:
                file_under(self.pods_of, pod.shape.workload, uid, value)
            if where := pod.node or pod.nominated:
                file_under(self.pods_on, where, uid, value)
                if not same_seat:
                    self._stale.add(where)
                for key in claim_keys(pod.shape, pod.volume_claims):
                    file_under(self._mounted, key, uid, True if value else None)
            elif pod.pending:
                file_under(self.pending, pod.shape.id, uid, value)
        if old:
            self._shape_users[old.shape.id] -= 1
            if not self._shape_users[old.shape.id]:
                del self._shape_users[old.shape.id], self._shapes[old.shape.id]
        if (assignment := self.assignments.get(uid)) and assignment.phase in (
            AssignmentPhase.PLACED,
            AssignmentPhase.BOUND,
        ):
            self._stale.add(assignment.holder)

    def _index_assignment(self, uid: str, old: PodAssignment | None, new: PodAssignment | None) -> None:
        for assignment, value in ((old, None), (new, new)):
            if assignment:
                file_under(self.assignments_by[assignment.phase], assignment.holder, uid, value)
                if assignment.phase in (AssignmentPhase.PLACED, AssignmentPhase.BOUND):
                    self._stale.add(assignment.holder)
                if assignment.reservation and uid in self.pods:
                    self._stale.add(self.pods[uid].node)

    def _index_machine(self, index: dict[str, dict[str, Any]], name: str, old: Any, new: Any) -> None:
        self._stale.add(name)
        for machine, value in ((old, None), (new, new)):
            if machine and machine.provider_id:
                file_under(index, machine.provider_id, name, value)
                self._stale.update(self._nodes_at.get(machine.provider_id, ()))
                self._stale.update(self._claims_at.get(machine.provider_id, ()))

    def timer(self, condition: TimedCondition, name: str) -> Timer | None:
        return self._timers.get(f"{condition}/{name}")

    def timers(self, condition: TimedCondition) -> dict[str, Timer]:
        prefix = f"{condition}/"
        return {key.removeprefix(prefix): found for key, found in self._timers.items() if key.startswith(prefix)}

    def node_at(self, provider_id: str) -> Node | None:
        return next(iter(self._nodes_at.get(provider_id, {}).values()), None)

    def claim_of(self, node: Node) -> NodeClaim | None:
        return next(iter(self._claims_at.get(node.provider_id, {}).values()), None)

    @property
    def state_nodes(self) -> Mapping[str, StateNode]:
        owners = (self.claim_of(self.nodes[name]) for name in self._stale if name in self.nodes)
        # Sorted, since the order of hosts breaks ties in a plan and a set's order differs between processes.
        for name in sorted(self._stale | {claim.name for claim in owners if claim}):
            self._state_nodes.pop(name, None)
            self._pod_index.clear(name)
            if claim := self.claims.get(name):
                self._state_nodes[name] = self._state_node(name, self.node_at(claim.provider_id), claim)
            elif (node := self.nodes.get(name)) and not self.claim_of(node):
                self._state_nodes[name] = self._state_node(name, node, None)
        self._stale.clear()
        return self._state_nodes

    def snapshot(self, now: float = 0, *, probing: bool = True) -> Snapshot:
        """Without `probing`, a zone whose last nodes did not start is left out even when its back-off is over."""
        return Snapshot(
            catalog=self.catalog,
            pools=self.pools_in_order(),
            node_classes=self.node_classes,
            resolved=self.resolved if self._live else None,
            daemons=[shape for _, shape in sorted(self.records[Kind.DAEMON_SET].items())],
            state_nodes=list(self.state_nodes.values()),
            pod_indexes=(self._pod_index,),
            namespaces=self.records[Kind.NAMESPACE],
            storage=self.storage,
            unavailable_offerings=[
                unavailable for unavailable in self.unavailable_offerings.values() if unavailable.until > now
            ]
            + closed_offerings(self.breakers.values(), self.claims.values(), self.pools.values(), now, probing),
        )

    def pools_in_order(self) -> list[NodePool]:
        return sorted((pool for pool in self.pools.values() if not pool.deleting), key=lambda p: (-p.weight, p.name))

    @contextmanager
    def without_assignments(self, uids: Iterable[str]) -> Iterator[None]:
        """Frees their room for a moment, to ask whether they would be placed again."""
        assignments = {uid: self.assignments[uid] for uid in uids}
        for uid in assignments:
            self.set(Kind.ASSIGNMENT, uid, None)
        try:
            yield
        finally:
            for uid, assignment in assignments.items():
                self.set(Kind.ASSIGNMENT, uid, assignment)

    def reserved_on(self, state_node: str) -> Iterator[tuple[str, PodAssignment]]:
        """Tickets that hold room there which the mirror does not show as taken yet."""
        for stage in (AssignmentPhase.PLACED, AssignmentPhase.BOUND):
            for uid, assignment in self.assignments_by[stage].get(state_node, {}).items():
                pod = self.pods.get(uid)
                if assignment.reservation or (pod and pod.pending):
                    yield uid, assignment

    def _state_node(self, name: str, node: Node | None, claim: NodeClaim | None) -> StateNode:
        """Also enters the host's pods in the census."""
        machine = node or claim
        assert machine is not None
        booting = claim is not None and not claim.initialized and claim.phase is not Phase.TERMINATING
        labels = {keys.HOSTNAME: name, **(claim.labels if claim and booting else {}), **machine.labels}
        labels[keys.NODE_NAME] = node.name if node else name
        if booting:
            labels |= {keys.REGISTERED: "true", keys.INITIALIZED: "true"}
        taints = _planning_taints(node, claim, booting)
        pool = claim.pool if claim else "" if self._live else labels.get(keys.POOL, "")
        leaving = bool(node and node.deleting) or bool(claim and claim.leaving) or DISRUPTED in taints
        leaving = leaving or any(name in move.sources for move in self.commands.values())
        kind = self.types.get(labels.get(keys.INSTANCE_TYPE, ""))
        listed = kind and kind.price(labels.get(keys.ZONE, ""), labels.get(keys.CAPACITY_TYPE, keys.ON_DEMAND))
        used, daemons = self._occupy(name, node, labels, taints)
        return StateNode(
            name=name,
            labels=labels,
            taints=taints,
            capacity=(claim.capacity if claim else {}) | {r: n for r, n in machine.capacity.items() if n},
            allocatable=self._allocatable(node, claim, booting, pool or labels.get(keys.POOL, ""), kind),
            used=used,
            daemons=daemons,
            pool=pool,
            price=listed or (claim.price if claim else 0),
            usable=not leaving and (booting or bool(node and node.ready)),
            leaving=leaving,
            unsettled=claim.unsettled if claim else (),
            node=node,
            claim=claim,
        )

    def _allocatable(
        self, node: Node | None, claim: NodeClaim | None, booting: bool, pool: str, kind: InstanceType | None
    ) -> Resources:
        if node is None:
            return claim.allocatable if claim else {}
        allocatable = dict(node.allocatable)
        if claim:
            # Plan as if device plugins had reported already, or the node would be bought twice.
            expected = claim.allocatable.items()
            allocatable |= {r: n for r, n in expected if booting and is_extended(r) and not allocatable.get(r)}
            allocatable |= {r: n for r, n in expected if r == EBS_VOLUMES}
        class_name = claim.node_class if claim else self.pools[pool].node_class if pool in self.pools else ""
        node_class = self.node_classes.get(class_name)
        if claim and (node_class is None or node_class.launch_hash != claim.class_hash):
            allocatable |= {r: n for r, n in claim.allocatable.items() if r.startswith(keys.GROUP)}
        elif node_class and CPU in node.capacity and CPU in allocatable:
            threads = kind.threads_per_core if kind else 2
            allocatable |= pinning_limits(node_class.spec.kubelet, threads, node.capacity, allocatable)
        limits: Resources = self.records[Kind.VOLUME_LIMITS].get(node.name, {})
        return allocatable | limits

    def _occupy(
        self, name: str, node: Node | None, labels: Mapping[str, str], taints: tuple[Taint, ...]
    ) -> tuple[Resources, Resources]:
        shapes: dict[str, PodShape] = {}
        counts: dict[str, int] = {}
        volumes: list[str] = []

        def seat(shape: PodShape, claims: tuple[str, ...]) -> None:
            shapes[shape.id] = shape
            counts[shape.id] = counts.get(shape.id, 0) + 1
            if claims:
                volumes.extend(claim_keys(shape, claims))

        for pod in self.pods_on.get(node.name, {}).values() if node else ():
            seat(pod.shape, pod.volume_claims)
            assignment = self.assignments.get(pod.uid)
            if not (
                assignment and assignment.reservation and assignment.phase is not AssignmentPhase.REFUSED
            ):  # else its slot stands for it
                self._pod_index.add(name, pod.shape, terminating=bool(pod.deleted))
        for uid, assignment in self.reserved_on(name):
            shape = assignment.reservation or self.pods[uid].shape
            seat(shape, assignment.volume_claims if assignment.reservation else self.pods[uid].volume_claims)
            self._pod_index.add(name, shape)
        used, daemons, present = self.storage.attachments(volumes) if volumes else {}, Resources(), set()
        for shape, count in zip(shapes.values(), counts.values(), strict=True):
            if shape.is_daemon:
                present.add((shape.namespace, shape.owner))
                add(daemons, shape.requests, count)
            else:
                add(used, shape.requests, count)
        for daemon in self.records[Kind.DAEMON_SET].values():
            if (daemon.namespace, daemon.owner) not in present and runs_on(daemon, labels, taints):
                add(daemons, daemon.requests)
                self._pod_index.add(name, daemon)
        add(used, daemons)
        return used, daemons


def runs_on(daemon: PodShape, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
    return not untolerated(taints, daemon.tolerations) and satisfies(daemon.node_affinity, labels)


def _planning_taints(node: Node | None, claim: NodeClaim | None, booting: bool) -> tuple[Taint, ...]:
    """Without those that a booting node will lose, and without our own hold."""
    if node is None:
        return claim.taints if claim else ()
    passing = {CORDON.key, UNREGISTERED.key} if claim else {CORDON.key}
    if claim and booting:
        passing |= TRANSIENT | {taint.key for taint in claim.startup_taints}
    taints = [Taint(taint.key, taint.effect, taint.value) for taint in node.taints if taint.key not in passing]
    taints += claim.taints if claim and booting else ()
    return tuple(dict.fromkeys(taints + [CORDON] * (node.cordoned and not node.held)))
