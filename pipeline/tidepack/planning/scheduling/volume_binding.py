"""Where an unbound PVC can get a volume, by the rules of kube-scheduler's VolumeBinding plugin.

On each node the PVC takes the smallest free PersistentVolume that suits it and that the node can reach. If there is
none, its class must be able to provision one there.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.requirements import NOTHING, Clause, Requirement, Term, satisfies, term
from tidepack.model.resources import STORAGE, format_amount
from tidepack.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeRequest
from tidepack.planning.capacity.targets import NEW_NODE
from tidepack.state.nodes import StateNode
from tidepack.state.snapshot import Snapshot
from tidepack.state.storage import Mount, VolumeError


class Supply(NamedTuple):
    """The ways in which an unbound PVC can get its volume."""

    storage_class: str
    size: int
    volumes: tuple[str, ...]  # the free ones that suit it, smallest first
    provisioning: tuple[Clause, ...] | None  # where its class can make a volume; None if nowhere
    shared: str = ""  # the PVC's key, if several pods of the plan use it


class VolumeIndex:
    """What one snapshot says about its volumes. Each part is built when a pod first needs it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self.storage = snapshot, snapshot.storage
        self._supplies: dict[tuple[str, VolumeRequest, bool], Supply] = {}
        self._reach: dict[Supply, tuple[Clause, ...]] = {}

    @cached_property
    def users(self) -> dict[str, list[tuple[StateNode, Mount]]]:
        """For each PVC, the pods that use it on a node or have room there."""
        users: dict[str, list[tuple[StateNode, Mount]]] = {}
        for node in self._snapshot.state_nodes:
            for mount in node.mounts:
                users.setdefault(mount.claim, []).append((node, mount))
        return users

    @cached_property
    def node_names(self) -> set[str]:
        return {node.node.name for node in self._snapshot.state_nodes if node.node}

    @cached_property
    def _unbound(self) -> list[tuple[str, PersistentVolume]]:
        offered = ((volume.offer.size, name) for name, volume in self.storage.volumes.items() if volume.offer)
        # A volume in a file often has no status, and only its PVC says that it is bound.
        bound = {pvc.volume for pvc in self.storage.claims.values()}
        return [(name, self.storage.volumes[name]) for _, name in sorted(offered) if name not in bound]

    @cached_property
    def _named(self) -> dict[str, list[str]]:
        """By PVC, the unbound volumes whose claimRef names it."""
        named: dict[str, list[str]] = {}
        for name, volume in self._unbound:
            if volume.offer and volume.offer.claim:
                named.setdefault(volume.offer.claim, []).append(name)
        return named

    @cached_property
    def _promised(self) -> dict[str, str]:
        """By PVC, the free volume that it will take when its pod reaches the node where it has room."""
        promised: dict[str, str] = {}
        waiting = []
        for key, users in self.users.items() if self._unbound else ():
            if (pvc := self.storage.claims.get(key)) and (planned := [user for user in users if user[1].planned]):
                node, mount = planned[0]
                successor = bool(pvc.volume) and pvc.pod_uid == mount.pod
                if successor or not (pvc.volume or pvc.selected_node or self._reserved_for(key, pvc)):
                    waiting.append((pvc.request.size, key, pvc, node))
        for _, key, pvc, node in sorted(waiting, key=lambda entry: entry[:2]):
            if name := self.first_reachable(self._suitable(pvc), node.labels, set(promised.values())):
                promised[key] = name
        return promised

    def _reserved_for(self, key: str, pvc: PersistentVolumeClaim) -> str:
        for name in self._named.get(key, ()):
            volume = self.storage.volumes[name]
            if volume.offer and volume.offer.claim_uid in ("", pvc.uid) and volume.suits(pvc.request):
                return name
        return ""

    def settled(self, key: str, pvc: PersistentVolumeClaim) -> PersistentVolumeClaim:
        """An unbound PVC as it will be, if its volume is already decided."""
        volume = self._reserved_for(key, pvc) or self._promised.get(key)
        return replace(pvc, volume=volume, selected_node="") if volume else pvc

    def _suitable(self, pvc: PersistentVolumeClaim) -> list[str]:
        wanted = self.storage.class_name(pvc)
        return [
            name
            for name, volume in self._unbound
            if volume.offer and not volume.offer.claim and volume.offer.storage_class == wanted
            if volume.suits(pvc.request)
        ]

    def first_reachable(self, volumes: Iterable[str], labels: Mapping[str, str], taken: set[str]) -> str:
        known = self.storage.volumes
        return next((name for name in volumes if name not in taken and satisfies(known[name].topology, labels)), "")

    def supply(self, key: str, pvc: PersistentVolumeClaim, storage_class: StorageClass) -> Supply:
        """Raises VolumeError if the unbound PVC can get a volume nowhere."""
        name, size = self.storage.class_name(pvc), pvc.request.size
        if (alike := (name, pvc.request, bool(pvc.selected_node))) not in self._supplies:
            taken = set(self._promised.values())
            # Once a node is selected, the scheduler no longer looks for a free volume.
            free = () if pvc.selected_node else tuple(v for v in self._suitable(pvc) if v not in taken)
            self._supplies[alike] = Supply(name, size, free, self._provisioning(name, storage_class, size))
        supply = self._supplies[alike]
        if supply.volumes or supply.provisioning is not None:
            return supply
        cause = (
            f"no CSIStorageCapacity of the storage class {name} has room for {format_amount(STORAGE, size)}"
            if storage_class.provisions
            else f"the storage class {name} has no provisioner and no free volume that suits the claim"
        )
        raise VolumeError(f"its volume claim {key} is unbound, and {cause}")

    def _provisioning(self, name: str, storage_class: StorageClass, size: int) -> tuple[Clause, ...] | None:
        if not storage_class.provisions:
            return None
        driver = self.storage.drivers.get(storage_class.driver)
        if not (size and driver and driver.reports_capacity):
            return storage_class.topology
        reports = [found for _, found in sorted(self.storage.capacities.items()) if found.storage_class == name]
        roomy = [report.nodes for report in reports if report.largest >= size]
        # A driver reports on a node's own disks only once the node runs, so a new node is worth a try.
        label_keys = {r.key for report in reports if report.nodes != NOTHING for r in report.nodes}
        if not reports or any(map(self._names_a_node, label_keys)):
            starting = (node for node in self._snapshot.state_nodes if not node.is_open and not node.leaving)
            names = {NEW_NODE, *(node.labels[keys.NODE_NAME] for node in starting)}
            roomy.append((Requirement(keys.NODE_NAME, frozenset(names)),))
        return (*storage_class.topology, _any_of(roomy)) if roomy else None

    def _names_a_node(self, key: str) -> bool:
        """Whether no pool decides the label, so that a node's own agent must set it."""
        if keys.is_well_known(key):
            return key == keys.HOSTNAME
        return not any(key in p.labels or any(r.key == key for r in p.requirements) for p in self._snapshot.pools)

    def reach(self, supply: Supply) -> tuple[Clause, ...]:
        """The nodes on which the PVC could get a volume if no other PVC took one first."""
        if not supply.volumes:
            return supply.provisioning or ()
        if supply not in self._reach:
            ways = [self.storage.volumes[name].topology for name in supply.volumes]
            ways += [] if supply.provisioning is None else [supply.provisioning]
            self._reach[supply] = (_any_of(t for way in dict.fromkeys(ways) for t in _terms(way)),) if all(ways) else ()
        return self._reach[supply]

    def label_keys(self, supplies: Iterable[Supply]) -> set[str]:
        """The node labels that tell apart where these PVCs' volumes can be had."""
        ways = {self.storage.volumes[name].topology for supply in supplies for name in supply.volumes}
        ways.update(supply.provisioning or () for supply in supplies)
        return {requirement.key for way in ways for clause in way for option in clause for requirement in option}


class VolumeLedger:
    """The free volumes that one plan has given out."""

    def __init__(self, index: VolumeIndex) -> None:
        self._index = index
        self._taken: set[str] = set()
        self._shared: dict[str, tuple[Clause, ...]] = {}  # by PVC, where the volume that it was given can be reached

    def lacking(self, supplies: Sequence[Supply], labels: Mapping[str, str], *, take: bool = False) -> Supply | None:
        """The first of a pod's PVCs that gets no volume on a node with these labels. `take` gives the volumes out."""
        taken = self._taken if take else set(self._taken)
        for supply in supplies:
            if supply.shared in self._shared:
                reach: tuple[Clause, ...] | None = self._shared[supply.shared]
            elif name := self._index.first_reachable(supply.volumes, labels, taken):
                taken.add(name)
                reach = self._index.storage.volumes[name].topology
            else:
                reach = supply.provisioning
            if reach is None or not satisfies(reach, labels):
                return supply
            if take and supply.shared:
                self._shared[supply.shared] = reach
        return None


def _terms(clauses: Iterable[Clause]) -> list[Term]:
    """The alternatives of which a node must match one to meet all of the clauses."""
    terms: list[Term] = [()]
    for clause in clauses:
        terms = [term(known + option) for known in terms for option in clause]
    return terms


def _any_of(terms: Iterable[Term]) -> Clause:
    """Terms that list values of one label become one term, since a class of local volumes has a term for each node."""
    listed: dict[str, set[str]] = {}
    others = []
    for option in terms:
        if len(option) == 1 and not (option[0].excludes or option[0].optional):
            listed.setdefault(option[0].key, set()).update(option[0].values)
        else:
            others.append(option)
    return (*((Requirement(key, frozenset(values)),) for key, values in listed.items()), *dict.fromkeys(others))
