"""Turns a pod's volumes into rules that the planner already knows: node affinity, pod affinity and attach slots."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tidepack.model.labels import GROUP, HOSTNAME, NODE_NAME, ZONE
from tidepack.model.pods import AffinityTerm, Pod, PodSelector, PodShape
from tidepack.model.requirements import Clause, Requirement, equal_to
from tidepack.model.resources import EBS_VOLUMES, VOLUMES, Resources, add, summed
from tidepack.model.storage import MANY_NODES, READ_WRITE_ONCE, PersistentVolume, PersistentVolumeClaim, StorageClass
from tidepack.planning.scheduling.volume_binding import Supply, VolumeIndex
from tidepack.state.nodes import StateNode
from tidepack.state.storage import VolumeError, pvc_keys

SHARING = f"{GROUP}/volume/"  # with a PVC's key, the label by which the pods that share it find each other
_NOT_THERE = "That node has no room for the pod, or a scheduling rule keeps the pod off it."
_SEPARATE_TERM = -1  # the weight of a term that is required, but met apart from the pod's own required terms


class VolumeNeeds(NamedTuple):
    """What a pod's volumes ask that its shape cannot say."""

    supplies: tuple[Supply, ...] = ()  # of its PVCs that compete for free volumes, smallest first
    company: tuple[tuple[str, int], ...] = ()  # the requests of all the pods that must share its node, itself included
    pinned: str = ""  # if only certain existing nodes can take it, the reason to give when they do not


NO_NEEDS = VolumeNeeds()


@dataclass
class _Draft:
    labels: dict[str, str]
    requests: Resources
    topology: list[Clause] = field(default_factory=list)
    affinity: list[AffinityTerm] = field(default_factory=list)
    supplies: list[Supply] = field(default_factory=list)
    company: dict[str, Pod] = field(default_factory=dict)
    pinned: str = ""


class VolumeRules:
    """The volume rules of pods that are planned together, as if the nodes in `without` were gone."""

    def __init__(self, index: VolumeIndex, pods: Iterable[Pod], without: Collection[str]) -> None:
        self._index, self._storage, self._without = index, index.storage, without
        self._users: dict[str, list[Pod]] = {}  # by PVC, highest priority first
        for pod in sorted((pod for pod in pods if pod.volume_claims), key=lambda pod: -pod.shape.priority):
            for key in pvc_keys(pod.shape, pod.volume_claims):
                self._users.setdefault(key, []).append(pod)

    def apply(self, pod: Pod) -> tuple[PodShape, VolumeNeeds]:
        """The pod's shape with its volumes' rules added. Raises VolumeError if no node would help."""
        shape = pod.shape
        draft = _Draft(dict(shape.labels), dict(shape.requests))
        for key in pvc_keys(shape, pod.volume_claims):
            self._add_claim(draft, pod, key)
        changed = shape.changed(
            requests=draft.requests,
            node_affinity=(*shape.node_affinity, *dict.fromkeys(draft.topology)),
            labels=draft.labels,
            affinity=(*shape.affinity, *draft.affinity),
        )
        company = summed(other.shape.requests for other in draft.company.values())
        supplies = sorted(draft.supplies, key=lambda supply: supply.size)
        return changed, VolumeNeeds(tuple(supplies), tuple(sorted(company.items())), draft.pinned)

    def _add_claim(self, draft: _Draft, pod: Pod, key: str) -> None:
        pvc = self._storage.claims.get(key)
        renewed = pvc is not None and _is_renewed(pvc, pod)
        if pvc and renewed:
            pvc = PersistentVolumeClaim(storage_class=pvc.storage_class, request=pvc.request)
        elif pvc and not pvc.volume:
            pvc = self._index.settled(key, pvc)
        source = self._storage.source(key, pvc)
        assert pvc is not None
        sharers = [pod] if renewed else self._users[key]
        homes = [] if renewed else self._homes(key, pvc, pod, sharers)
        if isinstance(source, PersistentVolume):
            draft.topology += source.topology
        else:
            self._add_unbound(draft, key, pvc, source, shared=len(sharers) > 1)
        shared = bool(homes) or len(sharers) > 1
        single_node = shared and self._is_single_node(pvc, source)
        if source.driver and not (single_node and homes):  # there, it is attached already
            add(draft.requests, {VOLUMES + source.driver: 1})
        if not shared:
            return
        if single_node:
            if homes:
                draft.topology.append(_same(NODE_NAME, homes))
                where = homes[0].labels[NODE_NAME]
                draft.pinned = f"Its volume claim {key} is ReadWriteOnce and in use on {where}. {_NOT_THERE}"
            else:
                draft.company |= {other.uid: other for other in sharers}
                _share(draft, pod, key, HOSTNAME)
        elif isinstance(source, StorageClass) and (source.topology or VOLUMES + source.driver == EBS_VOLUMES):
            # The volume will be made in the first pod's zone, so all of its pods must go there.
            if homes:
                draft.topology.append(_same(ZONE, homes))
            else:
                _share(draft, pod, key, ZONE)

    def _homes(self, key: str, pvc: PersistentVolumeClaim, pod: Pod, sharers: list[Pod]) -> list[StateNode]:
        """The nodes on which pods outside this plan will go on using the PVC."""
        planned = {other.uid for other in sharers}
        others = [
            (node, mount)
            for node, mount in self._index.users.get(key, ())
            if mount.pod not in planned and node.name not in self._without
        ]
        if pvc.single_pod and (others or sharers[0].uid != pod.uid):
            raise VolumeError(f"its volume claim {key} is ReadWriteOncePod, and another pod has it")
        return [node for node, mount in others if not (mount.terminating or (node.leaving and not mount.planned))]

    def _add_unbound(
        self, draft: _Draft, key: str, pvc: PersistentVolumeClaim, storage_class: StorageClass, *, shared: bool
    ) -> None:
        if node := pvc.selected_node:
            waiting = f"volume claim {key} waits for a volume on {node}"
            if node not in self._index.node_names:
                raise VolumeError(
                    f"its {waiting}, which is gone. Remove the claim's annotation volume.kubernetes.io/selected-node"
                )
            draft.topology.append((equal_to({NODE_NAME: node}),))
            draft.pinned = f"Its {waiting}. {_NOT_THERE}"
        supply = self._index.supply(key, pvc, storage_class)
        draft.topology += self._index.reach(supply)
        if supply.volumes and supply.provisioning != ():  # a class that provisions everywhere never runs out
            draft.supplies.append(supply._replace(shared=key) if shared else supply)

    def _is_single_node(self, pvc: PersistentVolumeClaim, source: PersistentVolume | StorageClass) -> bool:
        """kube-scheduler does not check this, but a pod on a second node would never start."""
        modes = pvc.request.access_modes
        if isinstance(source, PersistentVolume):
            if not source.attaches:
                return False
            modes = source.access_modes or modes
        driver = self._storage.drivers.get(source.driver)
        return READ_WRITE_ONCE in modes and not modes & MANY_NODES and (driver is None or driver.attaches)


def _is_renewed(pvc: PersistentVolumeClaim, pod: Pod) -> bool:
    """Whether the PVC is that of an ephemeral volume, and the pod that arrives will get a new one."""
    if not pvc.pod_name:
        return False
    if pod.node:  # its successor is what is planned
        return pod.uid == pvc.pod_uid or pod.name == pvc.pod_name
    return pod.name == pvc.pod_name and pod.uid != pvc.pod_uid  # a StatefulSet's earlier pod left it


def _same(key: str, nodes: Iterable[StateNode]) -> Clause:
    return ((Requirement(key, frozenset(node.labels.get(key, "") for node in nodes)),),)


def _share(draft: _Draft, pod: Pod, key: str, topology_key: str) -> None:
    label = {SHARING + key: ""}
    draft.labels |= label
    sharers = PodSelector(equal_to(label), frozenset((pod.shape.namespace,)))
    draft.affinity.append(AffinityTerm(topology_key, sharers, _SEPARATE_TERM))


def shared_claim(selectors: Iterable[PodSelector]) -> str:
    """The PVC whose pods these selectors pick, or "" if they are a pod's own."""
    found = (r.key for selector in selectors for r in selector.labels if r.key.startswith(SHARING))
    return next(found, "").removeprefix(SHARING)


def single_node_claim(shape: PodShape) -> str:
    """The ReadWriteOnce PVC that alone ties this planned shape to other pods' node, or "" if there is none."""
    on_host = [term for term in shape.affinity if term.key == HOSTNAME]
    return "" if any(not term.weight for term in on_host) else shared_claim(term.selector for term in on_host)
