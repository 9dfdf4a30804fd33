"""A set of manifests as the cluster that they would make: admission, controllers and stated defaults."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from tidepack.manifests import controllers
from tidepack.manifests.common import Document, Metadata, Object, Wire, at, decode
from tidepack.manifests.kinds import RESOURCES
from tidepack.manifests.nodeclasses import read_node_class
from tidepack.manifests.pods import read_daemon_set, read_limit_range, to_pod
from tidepack.manifests.podspec import PodObject, PodSpec
from tidepack.manifests.pools import read_pool
from tidepack.manifests.requests import NO_DEFAULTS, ContainerDefaults
from tidepack.manifests.strict import suggestion
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.nodeclasses import Observation, default_node_class
from tidepack.model.pods import Pod
from tidepack.model.pools import Pool
from tidepack.model.records import Kind
from tidepack.model.requirements import Requirement, term
from tidepack.model.resources import EBS_VOLUMES, MEMORY, VOLUMES, Quantity
from tidepack.model.storage import StorageClass, VolumeClaim
from tidepack.model.taints import Toleration

DEFAULT_POOL = Pool(
    "default",
    "default",
    requirements=term(
        (
            Requirement.of(keys.ARCH, "In", ["amd64"]),
            Requirement.of(keys.CAPACITY_TYPE, "In", [keys.ON_DEMAND]),
            Requirement.of(keys.INSTANCE + "category", "In", ["c", "m", "r", "g", "p"]),
            Requirement.of(keys.INSTANCE + "generation", "Gt", ["2"]),
        )
    ),
)
_DEFAULT_POOL_NOTE = (
    "No NodePool given; planning on a default one: amd64, on demand, families c, m, r, g and p from generation 3."
)
_SIMPLE = {r.name: kind for kind, r in RESOURCES.items() if kind not in (Kind.CLAIM, Kind.KARPENTER_POOL, Kind.BRAKES)}
_ADMISSION = ("LimitRange", "PriorityClass", "RuntimeClass")
_KNOWN = [*_SIMPLE, *_ADMISSION, *controllers.KINDS]
_GROUPS = {
    *("", "apps", "batch", "policy", "extensions", "storage.k8s.io", "scheduling.k8s.io", "node.k8s.io"),
    *(keys.GROUP, "karpenter.sh", "karpenter.k8s.aws"),
}


@dataclass
class Inventory:
    records: dict[Kind, dict[str, Any]] = field(default_factory=lambda: {kind: {} for kind in Kind})
    warnings: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[Kind, str, object]]:
        return ((kind, key, value) for kind, values in self.records.items() for key, value in values.items())


class _PriorityClass(Object):
    value: int = 0
    global_default: bool = False


class _Overhead(Wire):
    pod_fixed: dict[str, Quantity] = {}


class _Scheduling(Wire):
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class _RuntimeClass(Object):
    overhead: _Overhead | None = None
    scheduling: _Scheduling | None = None


def read_inventory(objects: Iterable[tuple[str, Document]], *, lenient: bool = False) -> Inventory:
    """With `lenient`, as for an audit, an unsupported field or a bad object is a warning."""
    return _Reader(lenient).read(objects)


class _Reader:
    def __init__(self, lenient: bool) -> None:
        self._lenient = lenient
        self._inventory = Inventory()
        self._records, self._warnings = self._inventory.records, self._inventory.warnings
        self._defaults: dict[str, ContainerDefaults] = {}
        self._priorities: dict[str, int] = {}
        self._runtimes: dict[str, _RuntimeClass] = {}
        self._controllers: list[tuple[str, controllers.Controller]] = []

    def read(self, objects: Iterable[tuple[str, Document]]) -> Inventory:
        found = self._identify(objects)
        for (kind, _), (place, meta, document) in sorted(found.items(), key=lambda e: e[0][0] not in _ADMISSION):
            with self._reading(place):
                self._read(kind, place, meta, document)
        self._expand_controllers()
        self._assume_what_is_missing()
        return self._inventory

    @contextmanager
    def _reading(self, place: str) -> Iterator[None]:
        try:
            with at(place):
                yield
        except InputError as error:
            if not self._lenient:
                raise
            self._warnings.append(f"{error} (left out)")

    def _identify(
        self, objects: Iterable[tuple[str, Document]]
    ) -> dict[tuple[str, str], tuple[str, Metadata, Document]]:
        found: dict[tuple[str, str], tuple[str, Metadata, Document]] = {}
        for file, document in objects:
            kind, group = document["kind"], str(document.get("apiVersion", "")).rpartition("/")[0]
            if kind not in _KNOWN or group not in _GROUPS:
                self._note_skipped(file, document, group)
                continue
            with self._reading(f"{file}: {kind}"):
                meta = decode(document, Object).metadata
                if not meta.name:
                    prefix = document.get("metadata", {}).get("generateName")
                    if not isinstance(prefix, str):
                        raise InputError("metadata.name is missing")
                    meta.name = document["metadata"]["name"] = f"{prefix}{len(found)}"
                namespaced = kind in ("LimitRange", *controllers.KINDS) or (
                    kind in _SIMPLE and RESOURCES[_SIMPLE[kind]].namespaced
                )
                name = f"{meta.namespace}/{meta.name}" if namespaced else meta.name
                if (kind, name) in found and found[kind, name][2] != document:
                    self._warnings.append(f"{file}: {kind} {name} is given twice; the later one counts.")
                found[kind, name] = f"{file}: {kind} {name}", meta, document
        return found

    def _note_skipped(self, file: str, document: Document, group: str) -> None:
        kind = document["kind"]
        if not kind:
            if "apiVersion" in document and "metadata" in document:
                raise InputError(f"{file}: an object has no kind")
            self._warnings.append(f"{file}: a document without a kind was skipped.")
        elif kind in ("Provisioner", "AWSNodeTemplate"):
            raise InputError(f"{file}: {kind} is Karpenter's alpha API; use a v1 NodePool and EC2NodeClass")
        elif (
            group in _GROUPS
            and kind not in ("NodeClaim", "PodTemplate", "NodeOverlay")
            and (hint := suggestion(kind, _KNOWN, 0.86))
        ):
            raise InputError(f"{file}: unknown kind {kind}{hint}")
        elif isinstance(spec := document.get("spec"), dict) and "template" in spec:
            self._warnings.append(f"{file}: {kind} is not a controller that tidepack knows; its pods are not planned.")

    def _read(self, kind: str, place: str, meta: Metadata, document: Document) -> None:
        defaults = self._defaults.get(meta.namespace, NO_DEFAULTS)
        if kind == "Pod":
            parsed = decode(document, PodObject)
            admitted = bool(meta.uid)  # the API server has applied the defaults already
            with at("spec"):
                pod = to_pod(parsed if admitted else self._admit(parsed, place), NO_DEFAULTS if admitted else defaults)
            if pod:
                self._records[Kind.POD][pod.uid] = pod
                for volume in parsed.spec.volumes:
                    if volume.ephemeral:
                        made = VolumeClaim("", volume.ephemeral.volume_claim_template.spec.storage_class_name)
                        self._records[Kind.VOLUME_CLAIM].setdefault(f"{pod.key}-{volume.name}", made)
        elif kind in controllers.KINDS:
            controller = controllers.read_controller(document)
            controller.spec.template = self._admit(controller.spec.template, place)
            self._controllers.append((place, controller))
        elif kind == "LimitRange":
            if (found := read_limit_range(document)) != NO_DEFAULTS:
                self._defaults.setdefault(meta.namespace, found)
        elif kind == "PriorityClass":
            priority = decode(document, _PriorityClass)
            self._priorities |= dict.fromkeys([meta.name] + [""] * priority.global_default, priority.value)
        elif kind == "RuntimeClass":
            self._runtimes[meta.name] = decode(document, _RuntimeClass)
        else:
            self._records[_SIMPLE[kind]][RESOURCES[_SIMPLE[kind]].key(meta)] = self._value(
                kind, place, document, defaults
            )

    def _value(self, kind: str, place: str, document: Document, defaults: ContainerDefaults) -> object:
        if kind == "DaemonSet":
            return read_daemon_set(document, defaults)
        if kind not in ("NodePool", "EC2NodeClass"):
            return RESOURCES[_SIMPLE[kind]].read(document)
        dropped: list[str] | None = [] if self._lenient else None
        value = read_pool(document, dropped) if kind == "NodePool" else read_node_class(document, dropped)
        self._warnings += [f"{place}: {problem} (ignored)" for problem in dropped or ()]
        return value

    def _admit(self, pod: PodObject, place: str) -> PodObject:
        """Does what the API server's admission would: priority and runtime class."""
        spec = pod.spec
        self._check_units(spec, place)
        if spec.priority is None and spec.priority_class_name in self._priorities:
            spec.priority = self._priorities[spec.priority_class_name]
        if runtime := self._runtimes.get(spec.runtime_class_name):
            spec.overhead = spec.overhead or (runtime.overhead.pod_fixed if runtime.overhead else {})
            if runtime.scheduling:
                spec.node_selector = runtime.scheduling.node_selector | spec.node_selector
                spec.tolerations = spec.tolerations + runtime.scheduling.tolerations
        return pod

    def _check_units(self, spec: PodSpec, place: str) -> None:
        for container in spec.containers + spec.init_containers:
            for amounts in (container.resources.requests, container.resources.limits):
                if (memory := str(amounts.get(MEMORY, ""))).endswith("m"):
                    self._warnings.append(
                        f"{place}: memory: {memory} is in thousandths of a byte; did you mean {memory[:-1]}Mi?"
                    )

    def _expand_controllers(self) -> None:
        pods: dict[str, Pod] = self._records[Kind.POD]
        taken = {pod.key for pod in pods.values()}
        owners: dict[str, dict[str, str]] = {}
        for _, controller in self._controllers:
            owners.setdefault(controller.namespace, {})[controller.id] = controller.owner
        if len(pods) + sum(c.replicas for _, c in self._controllers if not c.owner) > controllers.MAX_PODS:
            raise InputError(f"the files ask for more than the limit of {controllers.MAX_PODS:,} pods")
        by_name: dict[tuple[str, str], list[Pod]] = {}
        for pod in pods.values() if self._controllers else ():
            name = pod.shape.owner.partition("/")[2]
            parent = owners.get(pod.shape.namespace, {}).get(pod.shape.owner, "").partition("/")[2]
            for candidate in {name, name.rpartition("-")[0], parent}:
                by_name.setdefault((pod.shape.namespace, candidate), []).append(pod)
        for place, controller in sorted(self._controllers, key=lambda entry: entry[1][:3]):
            siblings = owners[controller.namespace]
            if controller.owner in siblings:  # its own controller stands for it
                continue
            with self._reading(f"{place}: spec.template.spec"):
                candidates = by_name.get((controller.namespace, controller.name), ())
                existing = [pod for pod in candidates if controller.owns(pod, siblings)]
                defaults = self._defaults.get(controller.namespace, NO_DEFAULTS)
                for pod, claims in controllers.missing_pods(controller, existing, taken, defaults):
                    pods[pod.uid] = pod
                    taken.add(pod.uid)
                    for key, claim in claims.items():
                        self._records[Kind.VOLUME_CLAIM].setdefault(key, claim)

    def _assume_what_is_missing(self) -> None:
        """Files seldom hold the whole cluster. Each assumption is stated as a warning."""
        records = self._records
        if not records[Kind.POOL]:
            only_class = min(records[Kind.NODE_CLASS], default=DEFAULT_POOL.node_class)
            records[Kind.POOL][DEFAULT_POOL.name] = replace(DEFAULT_POOL, node_class=only_class)
            records[Kind.NODE_CLASS].setdefault(only_class, default_node_class(only_class))
            self._warnings.append(_DEFAULT_POOL_NOTE)
        for name in sorted({pool.node_class for pool in records[Kind.POOL].values()} - records[Kind.NODE_CLASS].keys()):
            records[Kind.NODE_CLASS][name] = default_node_class(name)
            self._warnings.append(f"EC2NodeClass {name} is not given; assuming AL2023 with default kubelet settings.")
        if not records[Kind.STORAGE_CLASS] and any(not claim.volume for claim in records[Kind.VOLUME_CLAIM].values()):
            driver = EBS_VOLUMES.removeprefix(VOLUMES)
            for name in {claim.storage_class or "default" for claim in records[Kind.VOLUME_CLAIM].values()} | {
                "default"
            }:
                records[Kind.STORAGE_CLASS][name] = StorageClass(driver, True, default=name == "default")
            self._warnings.append("No StorageClass given; assuming EBS volumes that wait for their first pod.")
        self._observe_nodes()

    def _observe_nodes(self) -> None:
        """As in a running cluster, the least memory that a pool's nodes of a type report replaces the estimate."""
        records = self._records
        least: dict[str, dict[str, Observation]] = {}
        for node in records[Kind.NODE].values():
            pool, kind = records[Kind.POOL].get(node.labels.get(keys.POOL)), node.labels.get(keys.INSTANCE_TYPE)
            memory = node.capacity.get(MEMORY, 0)
            # Where the two are equal, one was copied from the other and says nothing of the machine.
            if pool and kind and memory > node.allocatable.get(MEMORY, 0):
                seen = least.setdefault(pool.node_class, {})
                seen[kind] = Observation(min(memory, seen[kind].memory if kind in seen else memory), 0)
        for name, observed in least.items():
            records[Kind.NODE_CLASS][name] = replace(records[Kind.NODE_CLASS][name], observed=observed)
