"""Makes NodePools and EC2NodeClasses that are fit to apply from those of other autoscalers."""

from collections.abc import Callable, Container, Iterable

from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.crds.changes import plain
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import PoolSpec, read_pool
from tidepack.manifests.crds.overlays import OVERLAY
from tidepack.manifests.crds.strict import read_spec
from tidepack.manifests.files.triage import Triage
from tidepack.manifests.foreign import auto_mode
from tidepack.manifests.foreign.buffers import convert_buffer, is_buffer
from tidepack.manifests.foreign.cleaning import clean_metadata, lift_zero_limits
from tidepack.manifests.foreign.draft import NODE_CLASS, POOL, UNKNOWN, Draft, Origin, group_of, name_of
from tidepack.manifests.foreign.overlays import convert_overlay
from tidepack.manifests.foreign.translation import Translation
from tidepack.manifests.kinds import OURS
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.nodeclasses import NodeClassSpec

ClassCheck = Callable[[NodeClassSpec], None]

_ALPHA = "this is Karpenter's alpha API; turn it into v1beta1 with karpenter-convert first"
_OTHER_KINDS = {
    "Provisioner": _ALPHA,
    "AWSNodeTemplate": _ALPHA,
}


def convert(
    objects: Iterable[tuple[str, Document]],
    *,
    role: str = "",
    check_class: ClassCheck = lambda spec: None,
    notes: list[str] | None = None,
) -> tuple[list[Document], list[str]]:
    """Returns the converted objects, and a line for each thing that could not be carried over.

    `role` replaces the node role of every class. `notes` gets a line for each choice that was made on the way.
    """
    losses, remarks = list[str](), list[str]()

    def refuse(place: str, problem: object) -> None:
        losses.append(f"{place}: {problem}; the whole object is left out")

    translation = Translation(refuse)
    buffers = []
    overlays: dict[str, Document] = {}
    for file, document in translation.read(objects):
        if problem := _why_unread(document):
            refuse(f"{file}: {str(document['kind'])[:80] or 'object'} {name_of(document)[:253]}".strip(), problem)
        elif is_buffer(document):
            try:
                buffers.append(convert_buffer(document))
            except InputError as error:
                refuse(f"{file}: CapacityBuffer {name_of(document)[:253]}", error)
        elif document["kind"] == OVERLAY and group_of(document) in (keys.GROUP, "karpenter.sh"):
            try:
                overlays[name_of(document)] = convert_overlay(document)
            except InputError as error:
                refuse(f"{file}: {OVERLAY} {name_of(document)[:253]}".strip(), error)

    finished: dict[tuple[str, str], tuple[Draft, Document]] = {}
    dropped = set(translation.refused_classes)
    # Classes come first, as a pool goes with its class.
    for draft in sorted(translation.drafts, key=lambda draft: draft.kind == POOL):
        try:
            if draft.kind == POOL:
                _check_class_of(draft, dropped, finished)
            document = {} if draft.assumed else _finish(draft, role, check_class)
        except InputError as error:
            dropped.update([draft.name] if draft.kind == NODE_CLASS else [])
            refuse(draft.place, error)
            if draft.origin is Origin.EKSCTL:  # the class was made for this pool alone
                finished.pop((NODE_CLASS, draft.name), None)
            continue
        if document:
            earlier = finished.get((draft.kind, draft.name))
            if earlier and earlier[1] != document:
                refuse(earlier[0].place, f"a later {draft.kind} is called {draft.name} too, so rename one of them")
            finished[draft.kind, draft.name] = draft, document

    order = {id(draft): index for index, draft in enumerate(translation.drafts)}
    kept = sorted(finished.values(), key=lambda entry: order[id(entry[0])])
    for draft, _ in kept:
        losses += [f"{draft.place}: {line}" for line in draft.losses]
        remarks += [f"{draft.place}: {line}" for line in draft.notes]
    if notes is not None:
        notes += dict.fromkeys([*remarks, *([auto_mode.ADD_ONS] if translation.from_auto_mode else [])])
    converted = [*(document for _, document in kept), *overlays.values(), *buffers]
    return converted, list(dict.fromkeys([*losses, *translation.advice]))


def _why_unread(document: Document) -> str:
    """For an object that was perhaps meant to be converted. Workloads and the like are skipped in silence."""
    kind, group = document["kind"], group_of(document)
    if kind in _OTHER_KINDS and group.startswith("karpenter."):
        return _OTHER_KINDS[kind]
    try:
        Triage([]).is_read("", document)
    except InputError as error:
        return str(error)
    return "apiVersion is missing, or has no group" if kind in (POOL, NODE_CLASS) and not group else ""


def _check_class_of(pool: Draft, dropped: set[str], finished: Container[tuple[str, str]]) -> None:
    name = pool.class_name
    if (NODE_CLASS, name) in finished:
        return
    if name in dropped:
        raise InputError(f"its class {name} could not be converted")
    if pool.kubelet:
        raise InputError(f"its kubelet settings belong in its class {name}, so convert the two together")
    waiting = f"it launches nothing until its class {name[:253]} is converted too"
    if pool.origin is Origin.AUTO_MODE:  # Auto Mode's own class is in nobody's files
        pool.losses.append(f"{waiting}; add the output of `kubectl get nodeclasses -o yaml`")
    else:
        pool.notes.append(waiting)


def _finish(draft: Draft, role: str, check_class: ClassCheck) -> Document:
    if draft.obstacle:
        raise InputError(draft.obstacle)
    metadata = clean_metadata(decode(draft.document, Object).metadata)
    spec = _pool_spec(draft) if draft.kind == POOL else _class_spec(draft, role, check_class)
    return {"apiVersion": OURS, "kind": draft.kind, "metadata": metadata, "spec": spec}


def _pool_spec(draft: Draft) -> Document:
    read_pool(draft.document, draft.losses)  # so that a field's place in a message is the user's
    if draft.origin is not Origin.TIDEPACK:
        lift_zero_limits(draft)
    read_pool(draft.document)
    spec = plain(read_spec(draft.document, PoolSpec))
    spec["template"]["spec"]["nodeClassRef"] |= {"group": keys.GROUP, "kind": NODE_CLASS}
    return spec


def _class_spec(draft: Draft, role: str, check_class: ClassCheck) -> Document:
    if role and draft.spec:
        draft.spec.pop("instanceProfile", None)
        draft.spec["role"] = role
    elif draft.origin is Origin.AUTO_MODE:
        advice = "name one that can with --role, such as tidepack-node-CLUSTER"
        if draft.spec.get("role") == UNKNOWN:
            raise InputError(f"spec.role is missing, and nodes need it to join; {advice}")
        draft.losses.append(f"spec.role: Auto Mode's node role cannot join nodes that Auto Mode does not run; {advice}")
    spec = read_node_class(draft.document, draft.losses).spec
    check_class(spec)
    return plain(spec)
