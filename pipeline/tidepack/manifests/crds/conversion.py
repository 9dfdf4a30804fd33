"""Makes objects of our API group that are fit to apply from those of other autoscalers."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.crds.changes import plain
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import PoolSpec, read_pool
from tidepack.manifests.crds.strict import read_spec
from tidepack.manifests.files.custom import CustomKind, custom_kind
from tidepack.manifests.files.triage import Triage
from tidepack.manifests.foreign import auto_mode
from tidepack.manifests.foreign.cleaning import clean_metadata, lift_zero_limits
from tidepack.manifests.foreign.draft import NODE_CLASS, POOL, UNKNOWN, Draft, Origin, group_of, name_of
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


class _Moved(NamedTuple):
    """An object whose spec is the same in our API group."""

    place: str
    was_ours: bool
    document: Document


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
    moved: list[_Moved] = []
    for file, document in translation.read(objects):
        custom = custom_kind(document)
        place = f"{file}: {str(document['kind'])[:80] or 'object'} {name_of(document)[:253]}".strip()
        if problem := _why_unread(document):
            refuse(place, problem)
        elif custom and custom.spec:
            try:
                moved.append(_Moved(place, custom.is_ours, _in_our_group(custom, document)))
            except InputError as error:
                refuse(place, error)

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
    converted = [*(document for _, document in kept), *_without_namesakes(moved, refuse, remarks)]
    if notes is not None:
        notes += dict.fromkeys([*remarks, *([auto_mode.ADD_ONS] if translation.from_auto_mode else [])])
    return converted, list(dict.fromkeys([*losses, *translation.advice]))


def _in_our_group(custom: CustomKind, document: Document) -> Document:
    custom.read(document)
    meta = decode(document, Object).metadata
    metadata = clean_metadata(meta)
    # Without a namespace in the file, `kubectl apply -n` still chooses it.
    if custom.resource.namespaced and document["metadata"].get("namespace"):
        metadata["namespace"] = meta.namespace
    return {"apiVersion": OURS, "kind": document["kind"], "metadata": metadata, "spec": custom.fields(document)}


def _without_namesakes(moved: list[_Moved], refuse: Callable[[str, str], None], remarks: list[str]) -> list[Document]:
    """As in a cluster, ours hides another group's of the same name. Within one group the later one counts."""
    kept: dict[tuple[str, str, str], _Moved] = {}
    for later in sorted(moved, key=lambda found: found.was_ours):
        kind, meta = later.document["kind"], decode(later.document, Object).metadata
        earlier = kept.get(key := (kind, meta.namespace, meta.name))
        if earlier and earlier.document != later.document:
            if earlier.was_ours == later.was_ours:
                refuse(earlier.place, f"a later {kind} is called {meta.name} too, so rename one of them")
            else:
                remarks.append(f"{earlier.place}: it is left out, as tidepack's {kind} of the same name hides it")
        kept[key] = later
    return [found.document for found in kept.values()]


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
