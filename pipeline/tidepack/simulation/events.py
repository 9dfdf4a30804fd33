"""What a scenario's events do to its objects. The reader, the bound and the run all go by this."""

from collections.abc import Iterable
from copy import deepcopy
from typing import NamedTuple

from tidepack.manifests.common import Document
from tidepack.manifests.crds.nodepools import check_same_mode, read_pool
from tidepack.manifests.crds.strict import suggestion
from tidepack.model.base import InputError
from tidepack.simulation.apiserver.storage import merged
from tidepack.simulation.objects import KINDS, RESTARTABLE, SCALABLE, identify
from tidepack.simulation.scenario import Event

Identity = tuple[str, str]  # a kind, and a key in the API server
_KINDS_BY_LOWER_CASE = {kind.lower(): kind for kind in KINDS}


class Step(NamedTuple):
    """An object as it is after an event."""

    identity: Identity
    manifest: Document | None  # None if it is deleted


class Manifests:
    """The objects that the user has applied so far."""

    def __init__(self, objects: Iterable[Document]) -> None:
        self.current = {identify(manifest): manifest for manifest in objects}

    def take(self, event: Event) -> Step:
        """For any event except `interrupt`."""
        manifest: Document | None
        if manifest := event.run or event.apply:
            identity = identify(manifest)
            old_spec = self.current.get(identity, {}).get("spec", {})
            if identity[0] in SCALABLE and "replicas" in old_spec and "replicas" not in manifest["spec"]:
                manifest = merged(manifest, {"spec": {"replicas": old_spec["replicas"]}})
        elif event.scale:
            identity = self._find(event.scale, event.namespace, (*SCALABLE, "NodePool"))
            manifest = merged(self.current[identity], {"spec": {"replicas": event.replicas}})
        elif event.restart:
            identity = self._find(event.restart, event.namespace, RESTARTABLE)
            template = {"metadata": {"annotations": {"restartedAt": str(event.at)}}}
            manifest = merged(self.current[identity], {"spec": {"template": template}})
        else:
            identity, manifest = self._find(event.delete, event.namespace, tuple(KINDS)), None
        if manifest and identity[0] == "NodePool" and identity in self.current:
            check_same_mode(*(read_pool(deepcopy(pool), []) for pool in (self.current[identity], manifest)))
        if manifest is None:
            del self.current[identity]
        else:
            self.current[identity] = manifest
        return Step(identity, manifest)

    def _find(self, reference: str, namespace: str, kinds: tuple[str, ...]) -> Identity:
        word, _, name = reference.rpartition("/")
        kind = _KINDS_BY_LOWER_CASE.get(word.lower() or "deployment")
        if kind is None or kind not in kinds:
            hint = suggestion(word, kinds) or "; a namespace goes in the field `namespace`"
            raise InputError(f"{word[:80]!r} is not a kind that this event works on{hint}")
        key = f"{namespace}/{name}" if KINDS[kind].namespaced else name
        if (kind, key) not in self.current:
            known = [found for other, found in self.current if other == kind][:1000]
            raise InputError(f"there is no {kind} {key[:200]} at that time{suggestion(key, known)}")
        return kind, key
