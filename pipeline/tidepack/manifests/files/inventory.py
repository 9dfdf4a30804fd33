"""Builds the cluster that a set of manifests would make."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from tidepack.manifests.common import Document, Metadata, Object, decode, within
from tidepack.manifests.core.pods import DaemonSetObject, read_limit_range, to_daemon, to_pod, to_shape
from tidepack.manifests.core.podspec import PodObject
from tidepack.manifests.core.requests import ContainerDefaults
from tidepack.manifests.core.storage import to_pvc
from tidepack.manifests.core.templates import template_record
from tidepack.manifests.crds.buffers import PodTemplateObject, read_pod_template, read_scalable_deployment
from tidepack.manifests.crds.capacity_reservations import ReservationsInFiles
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.manifests.files import autoscalers, controllers
from tidepack.manifests.files.admission import Admission, PriorityClass, RuntimeClass
from tidepack.manifests.files.assumptions import Records, assume_what_is_missing
from tidepack.manifests.files.controllers import Controller
from tidepack.manifests.files.custom import custom_kind, qualified_kind
from tidepack.manifests.files.spelling import check_fields, check_values
from tidepack.manifests.files.triage import ADMISSION, NAMESPACED, RECORDED, Triage
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.base import InputError
from tidepack.model.pods import Pod
from tidepack.model.records import ONLY, Kind

_MAX_NAME = 253
_LAYOUTS: dict[str, type] = {
    "Pod": PodObject,
    "DaemonSet": DaemonSetObject,
    "PodTemplate": PodTemplateObject,
    "PriorityClass": PriorityClass,
    "RuntimeClass": RuntimeClass,
    **controllers.KINDS,
    **autoscalers.KINDS,
}


@dataclass
class Inventory:
    records: Records = field(default_factory=lambda: {kind: {} for kind in Kind})
    warnings: list[str] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)  # objects whose operators make pods that the files lack
    room_to_grow: dict[str, int] = field(default_factory=dict)  # by workload, the pods that its autoscaler may add

    def __iter__(self) -> Iterator[tuple[Kind, str, object]]:
        return ((kind, key, value) for kind, values in self.records.items() for key, value in values.items())


def read_inventory(
    objects: Iterable[tuple[str, Document]], *, lenient: bool = False, max_replicas: bool = False
) -> Inventory:
    """With `lenient`, as for an audit, an unsupported field or a bad object is a warning.

    With `max_replicas`, each workload that has an autoscaler is as large as that allows.
    """
    return _Reader(lenient).read(objects, max_replicas)


class _Entry(NamedTuple):
    kind: str
    name: str  # with its namespace, if it has one
    place: str
    value: Any


class _Reader:
    """Parses each document as it comes, and admits the pods once every LimitRange and class is known."""

    def __init__(self, lenient: bool) -> None:
        self._lenient = lenient
        self._inventory = Inventory()
        self._records, self._warnings = self._inventory.records, self._inventory.warnings
        self._triage, self._admission = Triage(self._warnings), Admission(self._warnings)
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._reservations = ReservationsInFiles()
        self._generated: Counter[str] = Counter()
        self._ephemeral: dict[str, Pod] = {}  # by the key of an ephemeral volume's PVC
        self._controllers: list[tuple[str, Controller, ContainerDefaults]] = []
        self._autoscalers: list[autoscalers.Autoscaler] = []

    def read(self, objects: Iterable[tuple[str, Document]], max_replicas: bool) -> Inventory:
        for file, document in objects:
            self._read_document(file, document)
        entries = self._entries.values()
        first = sorted((entry for entry in entries if entry.kind in ADMISSION), key=lambda entry: entry.name)
        for entry in first + [entry for entry in entries if entry.kind not in ADMISSION]:
            try:
                self._record(entry)
            except InputError as error:
                self._refuse(entry.place, error)
        scaling = autoscalers.Autoscaling(self._autoscalers, at_maximum=max_replicas)
        scaled = [(place, scaling.scaled(controller), defaults) for place, controller, defaults in self._controllers]
        controllers.add_missing_pods(scaled, self._records[Kind.POD], self._records[Kind.VOLUME_CLAIM])
        pvcs = self._records[Kind.VOLUME_CLAIM]
        for key, pod in self._ephemeral.items():  # a PVC in a file often lacks its ownerReferences
            pvcs[key] = replace(pvcs[key], pod_name=pod.name, pod_uid=pod.uid)
        self._warnings += scaling.warnings()
        self._inventory.room_to_grow = scaling.room_to_grow
        self._inventory.incomplete = self._triage.finish(self._owners())
        self._warnings += assume_what_is_missing(self._records)
        labels = (node.labels for node in self._records[Kind.NODE].values())
        if supply := self._reservations.supply(self._records[Kind.NODE_CLASS].values(), labels, self._warnings):
            self._records[Kind.RESERVATION_SUPPLY][ONLY] = supply
        return self._inventory

    def _owners(self) -> set[str]:
        """Everything that controls a workload or a pod of the files, as namespace/Kind/name."""
        owners = {f"{controller.namespace}/{controller.owner}" for _, controller, _ in self._controllers}
        daemons = (entry.value.metadata for entry in self._entries.values() if entry.kind == "DaemonSet")
        owners.update(f"{meta.namespace}/{meta.controller}" for meta in daemons)
        return owners | {pod.shape.workload for pod in self._records[Kind.POD].values()}

    def _refuse(self, place: str, error: InputError) -> None:
        if not self._lenient:
            raise InputError(f"{place}: {error}") from None
        self._warnings.append(f"{place}: {error} (left out)")

    def _read_document(self, file: str, document: Document) -> None:
        kind, place = qualified_kind(document), file
        try:
            if not self._triage.is_read(file, document):
                return
            place = f"{file}: {document['kind']}"
            document, meta = self._named(document)
            name = f"{meta.namespace}/{meta.name}" if kind in NAMESPACED else meta.name
            place = f"{place} {name}"
            if not meta.uid and kind in _LAYOUTS:  # this spares a large dump a second decoding
                check_fields(document, _LAYOUTS[kind])
            value = self._parse(kind, place, document)
        except InputError as error:
            self._refuse(place, error)
            return
        if (earlier := self._entries.get((kind, name))) and earlier.value != value:
            self._warnings.append(f"{place} is given twice; the later one counts.")
        self._entries[kind, name] = _Entry(kind, name, place, value)

    def _named(self, document: Document) -> tuple[Document, Metadata]:
        meta = decode(document, Object).metadata
        if not meta.name:
            prefix = document.get("metadata", {}).get("generateName")
            if not prefix or not isinstance(prefix, str):
                raise InputError("metadata.name is missing")
            self._generated[prefix] += 1
            meta.name = f"{prefix}{self._generated[prefix]:05}"
            document = document | {"metadata": document["metadata"] | {"name": meta.name}}
        if len(meta.name) > _MAX_NAME or len(meta.namespace) > _MAX_NAME:
            raise InputError(f"metadata: the name or namespace of {meta.name[:40]!r} passes {_MAX_NAME} characters")
        return document, meta

    def _parse(self, kind: str, place: str, document: Document) -> object:
        if kind in controllers.KINDS:
            with suppress(InputError):  # a bad template is refused later, with the place of the fault
                if record := template_record(document):
                    self._records[record[0]][record[1]] = record[2]
            controller = controllers.read_controller(document)
            if kind == "Deployment":
                key = f"{controller.namespace}/{controller.name}"
                self._records[Kind.DEPLOYMENT][key] = read_scalable_deployment(document)
            return controller
        if kind in autoscalers.KINDS:
            return autoscalers.read_autoscaler(document)
        if kind == "PodTemplate":
            if template := decode(document, PodTemplateObject).template:
                with within("template.spec"):
                    check_values(template.spec)
            return read_pod_template(document)
        if kind in _LAYOUTS:
            return decode(document, _LAYOUTS[kind])
        if kind == "LimitRange":
            return read_limit_range(document)
        if custom := custom_kind(document):
            return custom.read(document)
        if kind not in ("NodePool", "EC2NodeClass"):
            return RESOURCES[RECORDED[kind]].read(document)
        dropped: list[str] | None = [] if self._lenient else None
        value = read_pool(document, dropped) if kind == "NodePool" else read_node_class(document, dropped)
        if kind == "EC2NodeClass":
            self._reservations.add(value.name, document)
        self._warnings += [f"{place}: {problem} (ignored)" for problem in dropped or ()]
        return value

    def _record(self, entry: _Entry) -> None:
        kind, name, place, value = entry
        admission = self._admission
        if kind == "Pod":
            self._record_pod(value, place)
        elif kind == "DaemonSet":
            with within("spec.template.spec"):
                self._admit(value.spec.template)
                self._records[Kind.DAEMON_SET][name] = to_daemon(value, admission.defaults(value.metadata.namespace))
            admission.check_units(value.spec.template.spec, place)
        elif kind in controllers.KINDS:
            with within(value.template_path):
                self._admit(value.spec.template)
                to_shape(value.spec.template, value.namespace, value.id)  # refuses a bad template, even with no replica
            self._controllers.append((place, value, admission.defaults(value.namespace)))
            admission.check_units(value.spec.template.spec, place)
        elif kind in autoscalers.KINDS:
            self._autoscalers += [value] if value else []
        elif kind == "LimitRange":
            admission.add_limit_range(name.partition("/")[0], value)
        elif kind == "PriorityClass":
            admission.add_priority_class(value)
        elif kind == "RuntimeClass":
            admission.add_runtime_class(value)
        elif value is not None:  # such as a buffer that is being deleted
            self._records[RECORDED[kind]][name] = value

    def _admit(self, pod: PodObject) -> None:
        check_values(pod.spec)
        self._admission.admit(pod.spec)

    def _record_pod(self, source: PodObject, place: str) -> None:
        pods: dict[str, Pod] = self._records[Kind.POD]
        if source.metadata.uid:  # the API server has admitted it already
            pod = to_pod(source)
        else:
            with within("spec"):
                self._admit(source)
            pod = to_pod(source, self._admission.defaults(source.metadata.namespace))
        if pod is None:
            return
        if pod.uid in pods:
            raise InputError(f"metadata.uid: {pods[pod.uid].key} has the same one; remove it from the copy")
        pods[pod.uid] = pod
        if not pod.node:
            self._admission.check_units(source.spec, place)
        for volume in source.spec.volumes:
            if volume.ephemeral:
                pvc = to_pvc(volume.ephemeral.volume_claim_template)
                self._records[Kind.VOLUME_CLAIM].setdefault(f"{pod.key}-{volume.name}", pvc)
                self._ephemeral[f"{pod.key}-{volume.name}"] = pod
