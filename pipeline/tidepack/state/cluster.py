"""The cluster as records, with the indexes that keep a snapshot cheap. Files and the live mirror both fill it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.structs import force_setattr

from tidepack.model.addresses import AddressSupply
from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.catalog import InstanceType
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.pods import ContainerSize, Pod, PodSelector, PodShape
from tidepack.model.quotas import QuotaSupply
from tidepack.model.records import TEMPLATE_KINDS, Kind
from tidepack.state.breakers import closed_offerings
from tidepack.state.capacity_reservations import launchable_reservations
from tidepack.state.corrections import corrected_classes, corrected_pools
from tidepack.state.daemons import Daemons
from tidepack.state.invalidation import NOT_PLANNED_FROM, SHAPES_NODES, SHAPES_PRICES
from tidepack.state.node_builder import NodeBuilder, Reserved
from tidepack.state.node_pods import NodePods
from tidepack.state.nodes import PodIndex, StateNode, lookups
from tidepack.state.records import Records
from tidepack.state.snapshot import Snapshot
from tidepack.state.storage import Storage
from tidepack.state.successors import Successors

T = TypeVar("T")
_PLACEMENT = attrgetter("node", "nominated", "shape.id", "volume_claims", "deleted", "detached")  # what shapes a node
_ADMISSION = attrgetter("shape.id", "generation", "containers", "created")  # what its siblings' successors depend on
_RESERVATION = attrgetter("reservation")
_REVISIONS = itertools.count()
_POD, _ASSIGNMENT = Kind.POD, Kind.ASSIGNMENT  # nearly every change is one of these, and a member is slow to look up
_KEEPS_ROOM = (AssignmentPhase.PLACED, AssignmentPhase.BOUND)


def file_under(index: dict[str, dict[str, T]], group: str, key: str, value: T | None) -> None:
    """Adds to an index or, with None, removes from it; empty groups do not stay."""
    if value is not None:
        index.setdefault(group, {})[key] = value
    elif group in index:
        index[group].pop(key, None)
        if not index[group]:
            del index[group]


@lru_cache(maxsize=1 << 14)
def _shared(containers: tuple[ContainerSize, ...]) -> tuple[ContainerSize, ...]:
    """One object for all the replicas that have these."""
    return containers


class ClusterState(Records):
    def __init__(self, records: Iterable[tuple[Kind, str, object]] = (), *, live: bool = False) -> None:
        """Only a `live` state knows NodeClaims and resolved node classes; in files a node's label names its pool."""
        super().__init__()
        self._live = live
        self.revision = next(_REVISIONS)  # changes with whatever a plan reads, and no two states share one
        self.pods_of: dict[str, dict[str, Pod]] = {}  # by workload
        self.gang_pods: dict[str, dict[str, Pod]] = {}  # by the key of the gang that they name
        self.claims: dict[str, NodeClaim] = {}  # stored and planned ones
        self.pending: dict[str, dict[str, Pod]] = {}  # by shape
        self._pending_shapes: dict[str, str] = {}  # shape ids by pod UID; empty for a pod with volumes
        self.pods_on: dict[str, dict[str, Pod]] = {}  # by node, nominated pods included
        self.detached: dict[str, Pod] = {}  # the pods that wait for their successors, by UID
        # By phase, then by pool, batch, node or retry fingerprint, then by pod UID.
        self.assignments_by: dict[AssignmentPhase, dict[str, dict[str, PodAssignment]]] = {
            phase: {} for phase in AssignmentPhase
        }
        self._shapes: dict[str, PodShape] = {}
        self._shape_users: Counter[str] = Counter()
        self._nodes_at: dict[str, dict[str, Node]] = {}  # by provider id
        self._claims_at: dict[str, dict[str, NodeClaim]] = {}
        self._state_nodes: dict[str, StateNode] = {}
        self._node_pods: dict[str, NodePods] = {}  # by node
        self._pod_index = PodIndex()
        self._stale: set[str] = set()  # names of nodes and NodeClaims
        self.storage = Storage(self.pvcs, self.volumes, self.storage_classes, self.csi_drivers, self.capacities)
        self._daemons = Daemons(self, self.pods_of, self.claim_of)
        self._successors = Successors(self, self.pods_of)
        self._builder = NodeBuilder(self, self.storage, self._pod_index, self._shapes, self._daemons.shapes, live=live)
        for kind, key, value in records:
            self.set(kind, key, value)

    @property
    def types(self) -> Mapping[str, InstanceType]:
        return self._builder.types

    @property
    def pending_uids(self) -> KeysView[str]:
        return self._pending_shapes.keys()

    def set(self, kind: Kind, key: str, value: Any) -> None:
        """None removes the record."""
        if kind not in NOT_PLANNED_FROM:
            self.revision = next(_REVISIONS)
        old = self._by_kind[kind].pop(key, None)
        if value is not None:
            self._by_kind[kind][key] = value
        if kind is not _POD and kind is not _ASSIGNMENT:
            self._note_arrivals(kind, key, old, value)
            if kind in SHAPES_PRICES:
                self._forget_prices()
        if kind is _POD:
            self._index_pod(key, old, value)
        elif kind is _ASSIGNMENT:
            self._index_assignment(key, old, value)
        elif kind is Kind.NODE:
            self._index_machine(self._nodes_at, key, old, value)
        elif kind in (Kind.NODE_CLAIM, Kind.PLANNED):
            old = self.claims.pop(key, None)
            if claim := self.stored_claims.get(key) or self.planned_claims.get(key):
                self.claims[key] = claim
            self._index_machine(self._claims_at, key, old, claim)
        elif kind is Kind.VOLUME_LIMITS:
            self._stale.add(key)
        elif kind is Kind.DISRUPTION_COMMAND:
            self._stale.update((value or old).sources if value or old else ())
        elif kind in SHAPES_NODES and (old and SHAPES_NODES[kind](old)) != (value and SHAPES_NODES[kind](value)):
            self._stale.update(self._state_nodes)
            if kind is Kind.CATALOG:
                self._builder.types = {found.name: found for found in self.catalog.types}

    def _forget_prices(self) -> None:
        vars(self).pop("commitments", None)
        known = vars(self).pop("overlays", None)
        if self.own_overlays or self.karpenter_overlays or (known and known.in_force):
            self._stale.update(self._state_nodes)

    def set_all(self, kind: Kind, keys: Sequence[str], value: Any) -> None:
        """The same as `set` for each key. Every worker applies every plan, so a node's pods are placed in one step."""
        if not (kind is _ASSIGNMENT and len(keys) > 1 and value and self._advance_together(keys, value)):
            for key in keys:
                self.set(kind, key, value)

    def _advance_together(self, uids: Sequence[str], new: PodAssignment) -> bool:
        """It does nothing, and returns False, unless the pods all have one assignment that keeps no room."""
        stored = self._by_kind[_ASSIGNMENT]
        if not (old := stored.get(uids[0])) or old.phase in _KEEPS_ROOM or old.reservation or new.reservation:
            return False
        advanced, group = dict.fromkeys(uids, new), self.assignments_by[old.phase][old.group]
        if list(map(group.get, advanced)).count(old) < len(advanced):
            return False
        self.revision = next(_REVISIONS)
        for uid in advanced:
            del group[uid]
        if not group:
            del self.assignments_by[old.phase][old.group]
        stored.update(advanced)
        self.assignments_by[new.phase].setdefault(new.group, {}).update(advanced)
        if new.phase in _KEEPS_ROOM and not self.pending_uids.isdisjoint(uids):
            self._stale.add(new.group)
        return True

    def _note_arrivals(self, kind: Kind, key: str, old: Any, new: Any) -> None:
        """Passes on the changes, other than pods', that bear on which pods will arrive."""
        if kind is Kind.DAEMON_SET:
            self._daemons.note_template(old, new)
        elif kind in (Kind.ARRIVED_POD, Kind.REFUSED_NODES):
            self._daemons.doubt(key)
            self._successors.doubt(key)
        elif kind in TEMPLATE_KINDS.values() and (new or old):
            self._successors.doubt((new or old).shape.workload)
        elif kind is Kind.NODE:
            self._daemons.note_node(old, new)
        elif kind is Kind.POOL:
            self._daemons.note_pool()

    def _index_pod(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        if new:  # one object a shape, however many pods have it
            force_setattr(new, "shape", self._shapes.setdefault(new.shape.id, new.shape))
            self._shape_users[new.shape.id] += 1
            if new.containers:
                force_setattr(new, "containers", _shared(new.containers))
        self.detached.pop(uid, None)
        if new and new.detached and not new.deleted:
            self.detached[uid] = new
        # Most events only bring a new status. Pods with volumes are recounted, as their PVCs may have been bound.
        same_placement = old and new and _PLACEMENT(old) == _PLACEMENT(new) and not new.volume_claims
        was_pending = self._pending_shapes.pop(uid, None) is not None
        for pod, value in ((old, None), (new, new)):
            if pod is None:
                continue
            if pod.shape.owner:
                file_under(self.pods_of, pod.shape.workload, uid, value)
            if gang := pod.shape.gang:
                file_under(self.gang_pods, gang, uid, value)
            if where := pod.node or pod.nominated:
                file_under(self.pods_on, where, uid, value)
                self._node_pods.pop(where, None)
                if not same_placement:
                    self._stale.add(where)
            elif pod.pending:
                file_under(self.pending, pod.shape.id, uid, value)
                if value:
                    self._pending_shapes[uid] = "" if pod.volume_claims else pod.shape.id
        if not (old and new and _ADMISSION(old) == _ADMISSION(new)):
            self._note_siblings(old, new)
        if old:
            self._shape_users[old.shape.id] -= 1
            if not self._shape_users[old.shape.id]:
                del self._shape_users[old.shape.id], self._shapes[old.shape.id]
        same_room = same_placement and was_pending == (uid in self._pending_shapes)
        if not same_room and (assignment := self.assignments.get(uid)) and assignment.node:
            self._stale.add(assignment.node)

    def _note_siblings(self, old: Pod | None, new: Pod | None) -> None:
        for pod in (old, new):
            if pod and pod.shape.is_daemon:
                self._daemons.note_pod(old, new)
            elif pod:
                self._successors.doubt(pod.shape.workload)

    def _index_assignment(self, uid: str, old: PodAssignment | None, new: PodAssignment | None) -> None:
        if old is not None:
            file_under(self.assignments_by[old.phase], old.group, uid, None)
            self._note_room(uid, old)
        if new is not None:
            file_under(self.assignments_by[new.phase], new.group, uid, new)
            self._note_room(uid, new)

    def _note_room(self, uid: str, assignment: PodAssignment) -> None:
        if assignment.phase in _KEEPS_ROOM and (assignment.reservation or uid in self._pending_shapes):
            self._stale.add(assignment.group)
        if assignment.reservation and uid in self.pods:
            self._stale.add(self.pods[uid].node)

    def _index_machine(self, index: dict[str, dict[str, Any]], name: str, old: Any, new: Any) -> None:
        self._stale.add(name)
        for machine, value in ((old, None), (new, new)):
            if machine and machine.provider_id:
                file_under(index, machine.provider_id, name, value)
                self._stale.update(self._nodes_at.get(machine.provider_id, ()))
                self._stale.update(self._claims_at.get(machine.provider_id, ()))

    def node_pods(self, state_node: StateNode) -> NodePods:
        if state_node.node is None or (name := state_node.node.name) not in self.pods_on:
            return NodePods(())
        self._refresh_successors()
        if name not in self._node_pods:
            self._node_pods[name] = NodePods(self.pods_on[name].values(), self._successors.of)
        return self._node_pods[name]

    def successor(self, pod: Pod) -> Pod:
        """The pod with the shape of the one that its controller would make in its place."""
        self._refresh_successors()
        return self._successors.of(pod)

    def _refresh_successors(self) -> None:
        for workload in self._successors.refresh():
            for pod in self.pods_of[workload].values():
                self._node_pods.pop(pod.node or pod.nominated, None)

    @property
    def daemons(self) -> Daemons:
        if self._daemons.refresh():
            self._stale.update(self._state_nodes)
        return self._daemons

    def owners_selected_by(self, selector: PodSelector) -> frozenset[str]:
        """The owners of the pods on nodes that the selector matches."""
        _ = self.state_nodes  # brings the index up to date
        shapes = self._pod_index.shapes_with(self._pod_index.narrowest(lookups(selector)))
        return frozenset(shape.owner for shape in shapes if selector.selects(shape, self.namespaces))

    def node_at(self, provider_id: str) -> Node | None:
        return next(iter(self._nodes_at.get(provider_id, {}).values()), None)

    def claim_of(self, node: Node) -> NodeClaim | None:
        return next(iter(self._claims_at.get(node.provider_id, {}).values()), None)

    @property
    def state_nodes(self) -> Mapping[str, StateNode]:
        if self._daemons.refresh():
            self._stale.update(self._state_nodes)
        if not self._stale:
            return self._state_nodes
        owners = (self.claim_of(self.nodes[name]) for name in self._stale if name in self.nodes)
        # Sorted, since the order of nodes breaks ties in a plan and a set's order differs between processes.
        for name in sorted(self._stale | {claim.name for claim in owners if claim}):
            self._state_nodes.pop(name, None)
            self._pod_index.clear(name)
            if claim := self.claims.get(name):
                self._state_nodes[name] = self._build(name, self.node_at(claim.provider_id), claim)
            elif (node := self.nodes.get(name)) and not self.claim_of(node):
                self._state_nodes[name] = self._build(name, node, None)
        self._stale.clear()
        return self._state_nodes

    def _build(self, name: str, node: Node | None, claim: NodeClaim | None) -> StateNode:
        pods = self.pods_on.get(node.name, {}).values() if node else ()
        return self._builder.build(name, node, claim, pods, self._reserved(name))

    def _reserved(self, name: str) -> Reserved:
        """Every worker builds every planned node, so the usual pods are only counted."""
        counts: Counter[str | None] = Counter()
        for phase in _KEEPS_ROOM:
            if group := self.assignments_by[phase].get(name):
                counts.update(map(self._pending_shapes.get, group))
                if "" in counts or any(map(_RESERVATION, group.values())):
                    return Reserved({}, self.reserved_on(name))
        return Reserved({shape_id: count for shape_id, count in counts.items() if shape_id}, ())

    def snapshot(self, now: float = 0, *, probing: bool = True) -> Snapshot:
        """Without `probing`, a zone whose last nodes did not start is left out even when its back-off is over."""
        return Snapshot(
            catalog=self.catalog,
            pools=corrected_pools(self),
            node_classes=corrected_classes(self),
            resolved=self.resolved if self._live else None,
            daemons=[shape for _, shape in sorted(self.daemons.shapes.items())],
            state_nodes=list(self.state_nodes.values()),
            pod_indexes=(self._pod_index,),
            namespaces=self.namespaces,
            commitments=self.commitments_at(now),
            overlays=self.overlays,
            storage=self.storage,
            addresses=(self._live and self.addresses) or AddressSupply(),
            quotas=(self._live and self.quotas) or QuotaSupply(),
            capacity_reservations=launchable_reservations(self, self.state_nodes.values(), now),
            spot_interruptions=list(self.spot_interruptions.values()),
            unavailable_offerings=[
                unavailable for unavailable in self.unavailable_offerings.values() if unavailable.until > now
            ]
            + closed_offerings(self.breakers.values(), self.claims.values(), self.pools.values(), now, probing),
        )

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
        """The assignments that keep room on that node for pods which the mirror does not show there yet."""
        for phase in _KEEPS_ROOM:
            for uid, assignment in self.assignments_by[phase].get(state_node, {}).items():
                if assignment.reservation or uid in self._pending_shapes:
                    yield uid, assignment
