"""Translates the pools and classes among a stream of objects. `convert`, `plan` and `audit` all start here."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from unicodedata import normalize

from tidepack.manifests.common import Document
from tidepack.manifests.crds.strict import suggestion
from tidepack.manifests.foreign import auto_mode, eksctl, karpenter
from tidepack.manifests.foreign.draft import (
    NODE_CLASS,
    POOL,
    Draft,
    Origin,
    group_of,
    map_at,
    name_of,
    new_object,
    stand_in_spec,
)
from tidepack.manifests.foreign.workloads import Relabelling, is_tied
from tidepack.model import labels as keys
from tidepack.model.base import InputError

_KARPENTER = ("karpenter.sh", "karpenter.k8s.aws")
_KIND_OF = {eksctl.GROUP: eksctl.KIND, auto_mode.GROUP: auto_mode.KIND}
_MAX_NAMED = 3


class Translation:
    def __init__(self, refuse: Callable[[str, InputError], None]) -> None:
        """`refuse` is given the place of each object that cannot be translated at all."""
        self._refuse, self._from_v1beta1 = refuse, False
        self.drafts: list[Draft] = []
        self.refused_classes: set[str] = set()
        self.advice: list[str] = []  # on what workloads and volumes need before they can move

    def read(self, objects: Iterable[tuple[str, Document]]) -> Iterator[tuple[str, Document]]:
        """Yields the objects that are no pool or class. The attributes are complete once it has ended."""
        tied = []  # what becomes of these depends on pools that may come later
        for file, document in objects:
            kind, group = document["kind"], group_of(document)
            if (kind, group) == (eksctl.KIND, eksctl.GROUP):
                self._read_node_groups(file, document)
            elif (kind, group) == (auto_mode.KIND, auto_mode.GROUP) or (
                kind in (POOL, NODE_CLASS) and group in (*_KARPENTER, keys.GROUP)
            ):
                self._read_object(file, copy.deepcopy(document))  # YAML's aliases share their values
            elif group in _KIND_OF and (hint := suggestion(normalize("NFKC", kind), [_KIND_OF[group]], 0.8)):
                self._refuse(file, InputError(f"unknown kind {kind[:80]!r}{hint}"))
            elif is_tied(document):
                tied.append((file, copy.deepcopy(document)))
            else:
                yield file, document
        self._part_namesakes()
        self._assume_classes()
        self._move_kubelets()
        self._relabel(document for _, document in tied)
        yield from tied

    @property
    def from_auto_mode(self) -> bool:
        return any(draft.origin is Origin.AUTO_MODE for draft in self.drafts)

    @property
    def group_pools(self) -> set[str]:
        return {draft.name for draft in self.drafts if draft.origin is Origin.EKSCTL}

    def _of_kind(self, kind: str) -> list[Draft]:
        return [draft for draft in self.drafts if draft.kind == kind]

    def _read_object(self, file: str, document: Document) -> None:
        origin = Origin.TIDEPACK if group_of(document) == keys.GROUP else Origin.KARPENTER
        draft = Draft(file, f"{document['kind']} {name_of(document)[:253]}".strip(), origin, document)
        self._from_v1beta1 |= karpenter.is_beta(draft)
        try:
            if draft.kind == auto_mode.KIND:
                draft.origin = Origin.AUTO_MODE
                auto_mode.translate_class(draft)
            if draft.kind == POOL and origin is Origin.KARPENTER:
                karpenter.translate_pool(draft)
                if auto_mode.owns(draft):
                    draft.origin = Origin.AUTO_MODE
                    auto_mode.translate_pool(draft)
            elif origin is Origin.KARPENTER:
                karpenter.translate_class(draft)
        except InputError as error:
            self.refused_classes.update([draft.name] if draft.kind == NODE_CLASS else [])
            self._refuse(draft.place, error)
        else:
            document["apiVersion"] = f"{keys.GROUP}/v1"
            self.drafts.append(draft)

    def _read_node_groups(self, file: str, document: Document) -> None:
        try:
            groups = list(eksctl.node_groups(document))
        except InputError as error:
            self._refuse(f"{file}: {eksctl.KIND}", error)
            return
        for source, cluster, fields, managed in groups:
            try:
                self.drafts += eksctl.translate(file, source, cluster, fields, managed)
            except InputError as error:
                self._refuse(f"{file}: {source}", error)

    def _part_namesakes(self) -> None:
        """A cluster with both can have a NodeClass and one of Karpenter's classes under one name, often `default`."""
        taken = {draft.name for draft in self._of_kind(NODE_CLASS) if draft.origin is Origin.KARPENTER}
        for draft in self.drafts:
            if draft.origin is Origin.AUTO_MODE and draft.kind == POOL and draft.class_name in taken:
                draft.use_class(f"{draft.class_name}-auto")
            elif draft.origin is Origin.AUTO_MODE and draft.kind == NODE_CLASS and draft.name in taken:
                map_at(draft.document, "metadata")["name"] = f"{draft.name}-auto"
                draft.notes.append(f"it is called {draft.name}, as one of Karpenter's classes has its name")

    def _assume_classes(self) -> None:
        """Auto Mode's own class is in nobody's files, and a v1beta1 pool's kubelet settings need a class to go to."""
        given = {draft.name for draft in self._of_kind(NODE_CLASS)} | self.refused_classes
        for pool in self._of_kind(POOL):
            auto = pool.origin is Origin.AUTO_MODE
            if (auto or pool.kubelet) and pool.class_name and pool.class_name not in given:
                given.add(pool.class_name)
                spec = stand_in_spec() | (auto_mode.bottlerocket({}) if auto else {})
                source = f"{auto_mode.KIND if auto else NODE_CLASS} {pool.class_name}"
                document = new_object(NODE_CLASS, pool.class_name, spec)
                self.drafts.append(Draft(pool.file, source, pool.origin, document, assumed=True))

    def _move_kubelets(self) -> None:
        """Pools that share a class but not their kubelet settings each get a copy of it."""
        pools = [pool for pool in self._of_kind(POOL) if pool.origin is Origin.KARPENTER]
        for node_class in self._of_kind(NODE_CLASS):
            users = [pool for pool in pools if pool.class_name == node_class.name]
            if node_class.origin is not Origin.KARPENTER or not any(pool.kubelet for pool in users):
                continue
            if all(pool.kubelet == users[0].kubelet for pool in users):
                node_class.spec["kubelet"] = users[0].kubelet
                continue
            for pool in (pool for pool in users if pool.kubelet):
                own, name = copy.deepcopy(node_class), f"{node_class.name}-{pool.name}"
                own.spec["kubelet"], map_at(own.document, "metadata")["name"] = pool.kubelet, name
                pool.use_class(name)
                pool.notes.append(f"its kubelet settings are in a class of its own, {name}")
                self.drafts.append(own)

    def _relabel(self, documents: Iterable[Document]) -> None:
        relabelling, needing = Relabelling(self.from_auto_mode, self._from_v1beta1, self.group_pools), defaultdict(list)
        for document in documents:
            namespace = map_at(document, "metadata").get("namespace")
            for advice in relabelling.apply(document):
                needing[advice].append(f"{document['kind']} {f'{namespace}/' if namespace else ''}{name_of(document)}")
        for advice, names in needing.items():
            more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
            self.advice.append(f"{', '.join(names[:_MAX_NAMED])}{more}: {advice}")
