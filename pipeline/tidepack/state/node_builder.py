"""Works out a StateNode from a Node, its NodeClaim, its pods and the room that is reserved on it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.arrivals import PoolCorrection
from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.catalog import InstanceType
from tidepack.model.kubelet import pinning_limits
from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod, PodShape
from tidepack.model.requirements import satisfies
from tidepack.model.resources import CPU, EBS_VOLUMES, Resources, add, is_extended
from tidepack.model.taints import CORDON, DISRUPTED, SURPLUS_KEYS, UNREGISTERED_KEYS, Taint, untolerated
from tidepack.state.nodes import Launch, PodIndex, StateNode
from tidepack.state.readiness import OUR_LABELS, expected_labels, is_undeclared, must_go
from tidepack.state.records import Records
from tidepack.state.storage import Mount, Storage, pvc_keys

_Replicas = Iterable[tuple[PodShape, int]]


class Reserved(NamedTuple):
    """The pods that have room on a node, but that the mirror does not show there."""

    counted: Mapping[str, int]  # pending pods without volumes, by shape id
    others: Iterable[tuple[str, PodAssignment]]


class NodeBuilder:
    def __init__(
        self,
        records: Records,
        storage: Storage,
        pod_index: PodIndex,
        shapes: Mapping[str, PodShape],
        daemons: Mapping[str, PodShape],
        *,
        live: bool,
    ) -> None:
        self._records, self._storage, self._pod_index, self._live = records, storage, pod_index, live
        self._shapes, self._daemons = shapes, daemons
        self.types: dict[str, InstanceType] = {}

    def build(
        self, name: str, node: Node | None, claim: NodeClaim | None, pods: Iterable[Pod], reserved: Reserved
    ) -> StateNode:
        """This also enters the node's pods in the pod index."""
        booting = claim is not None and not claim.initialized and claim.phase is not Phase.TERMINATING
        correction = self._records.correction(claim.pool) if claim else None
        labels = _planning_labels(name, node, claim, booting, correction)
        taints = _planning_taints(node, claim, booting, correction)
        pool = claim.pool if claim else "" if self._live else labels.get(keys.POOL, "")
        leaving = bool(node and node.deleting) or bool(claim and claim.leaving) or DISRUPTED in taints
        leaving = leaving or any(name in command.sources for command in self._records.commands.values())
        shifted = bool(claim and claim.zone in self._records.zonal_shifts and (booting or (node and node.held)))
        kind = self.types.get(labels.get(keys.INSTANCE_TYPE, ""))
        offering = kind and kind.offering(labels.get(keys.ZONE, ""), labels.get(keys.CAPACITY_TYPE, keys.ON_DEMAND))
        list_price = offering.price if offering else claim.price if claim else 0
        price = self._records.overlays.price(pool, labels, list_price)
        capacity = claim.capacity if claim else {}
        mounts: list[Mount] = []
        used, daemons = self._count_pods(name, self._occupants(name, pods, reserved, mounts), mounts, labels, taints)
        return StateNode(
            name=name,
            labels=labels,
            taints=taints,
            capacity=capacity | {r: n for r, n in node.capacity.items() if n} if node else capacity,
            allocatable=self._allocatable(node, claim, booting, pool or labels.get(keys.POOL, ""), kind),
            used=used,
            daemons=daemons,
            pool=pool,
            price=price,
            overlaid_from=None if price == list_price else list_price,
            usable=not (leaving or shifted) and (booting or bool(node and node.ready)),
            leaving=leaving,
            unsettled=claim.unsettled if claim else (),
            node=node,
            claim=claim,
            mounts=tuple(mounts),
            launch=Launch.of(claim) if claim else None,
        )

    def _occupants(self, name: str, pods: Iterable[Pod], reserved: Reserved, mounts: list[Mount]) -> _Replicas:
        """Groups the pods by shape, enters them in the pod index, and adds their volumes to `mounts`."""
        assignments, all_pods = self._records.assignments, self._records.pods
        shapes = {key: self._shapes[key] for key in reserved.counted}
        living = dict(reserved.counted)
        terminating: dict[str, int] = {}
        replaced: dict[str, int] = {}
        for pod in pods:
            shape, assignment = pod.shape, assignments.get(pod.uid)
            # For topology rules, a pod that will be evicted counts where its replacement has room, and not here.
            if assignment and assignment.reservation and assignment.phase is not AssignmentPhase.REFUSED:
                counts = replaced
            else:
                counts = terminating if pod.deleted or pod.detached else living
            shapes[shape.id], counts[shape.id] = shape, counts.get(shape.id, 0) + 1
            if pod.volume_claims:
                for key in pvc_keys(shape, pod.volume_claims):
                    mounts.append(Mount(key, pod.uid, planned=not pod.node, terminating=bool(pod.deleted)))
        for uid, assignment in reserved.others:
            if assignment.reservation:
                shape, claims = assignment.reservation, assignment.volume_claims
            else:
                pod = all_pods[uid]
                shape, claims = pod.shape, pod.volume_claims
            shapes[shape.id], living[shape.id] = shape, living.get(shape.id, 0) + 1
            if claims:
                mounts += (Mount(key, uid, planned=True) for key in pvc_keys(shape, claims))
        self._pod_index.add_node(name, shapes, living)
        for key, count in terminating.items():
            self._pod_index.add(name, shapes[key], count, terminating=True)
        add(living, terminating)
        add(living, replaced)
        return zip(map(shapes.__getitem__, living), living.values(), strict=True)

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
            if booting:  # an overlay's huge pages may come late too
                promised = self._records.overlays.promises(claim.pool, claim.instance_type)
                allocatable |= {r: n for r, n in expected if r in promised and not allocatable.get(r)}
            allocatable |= {r: n for r, n in expected if r == EBS_VOLUMES}
        class_name = (
            claim.node_class if claim else self._records.pools[pool].node_class if pool in self._records.pools else ""
        )
        node_class = self._records.node_classes.get(class_name)
        if claim and (node_class is None or node_class.launch_hash != claim.class_hash):
            allocatable |= {r: n for r, n in claim.allocatable.items() if r.startswith(keys.GROUP)}
        elif node_class and CPU in node.capacity and CPU in allocatable:
            threads = kind.threads_per_core if kind else 2
            allocatable |= pinning_limits(node_class.spec.kubelet, threads, node.capacity, allocatable)
        return allocatable | self._records.volume_limits.get(node.name, {})

    def _count_pods(
        self,
        name: str,
        pods: _Replicas,
        mounts: list[Mount],
        labels: Mapping[str, str],
        taints: tuple[Taint, ...],
    ) -> tuple[Resources, Resources]:
        """Returns all that is used on the node, and the part of it that DaemonSets use."""
        used = self._storage.attachments([mount.claim for mount in mounts]) if mounts else {}
        daemons, present = Resources(), set()
        for shape, number in pods:
            if shape.is_daemon:
                present.add((shape.namespace, shape.owner))
                add(daemons, shape.requests, number)
            else:
                for resource, amount in shape.requests.items():  # `add`, which is called too often here
                    used[resource] = used.get(resource, 0) + amount * number
        for daemon in self._daemons.values():
            if (daemon.namespace, daemon.owner) not in present and runs_on(daemon, labels, taints):
                add(daemons, daemon.requests)
                self._pod_index.add(name, daemon)
        add(used, daemons)
        return used, daemons


def runs_on(daemon: PodShape, labels: Mapping[str, str], taints: Iterable[Taint]) -> bool:
    if taints and untolerated(taints, daemon.tolerations):
        return False
    return not daemon.node_affinity or satisfies(daemon.node_affinity, labels)


def _planning_labels(
    name: str, node: Node | None, claim: NodeClaim | None, booting: bool, correction: PoolCorrection | None
) -> dict[str, str]:
    """With those that a booting node has yet to get."""
    labels = expected_labels(claim, correction) if claim and booting else {}
    labels[keys.HOSTNAME] = name
    if claim and (booting or node is None):
        labels |= claim.labels
    if node:
        labels |= node.labels
    labels[keys.NODE_NAME] = node.name if node else name
    if booting or (claim and node and node.held):  # they are set before a pod that selects them is bound
        labels |= OUR_LABELS
    return labels


def _planning_taints(
    node: Node | None, claim: NodeClaim | None, booting: bool, correction: PoolCorrection | None
) -> tuple[Taint, ...]:
    """Without those that a booting node will lose, and without our own hold and steering."""
    lasting = (*claim.taints, *(correction.taints if correction else ())) if claim else ()
    if node is None:
        return tuple(dict.fromkeys(lasting))
    transient = {CORDON.key, *UNREGISTERED_KEYS} if claim else {CORDON.key}
    transient |= SURPLUS_KEYS
    if claim and booting:
        transient |= {t.key for t in node.taints if must_go(t, claim) or is_undeclared(t, claim, correction)}
    taints = [Taint(taint.key, taint.effect, taint.value) for taint in node.taints if taint.key not in transient]
    taints += lasting if booting else ()
    if node.cordoned and not node.held:
        taints.append(CORDON)
    return tuple(dict.fromkeys(taints))
