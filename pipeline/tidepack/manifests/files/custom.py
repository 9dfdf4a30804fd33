"""The custom kinds beside pools and classes. In a user's file a bad one is an error, and not a condition."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.core.gangs import PodGroupObject, RequestObject, read_pod_group, read_request
from tidepack.manifests.crds.buffers import read_buffer, read_buffer_spec
from tidepack.manifests.crds.changes import plain
from tidepack.manifests.crds.commitments import CommitmentSpec, read_commitment
from tidepack.manifests.crds.overlays import OverlaySpec, read_overlay
from tidepack.manifests.crds.strict import read_spec, suggestion
from tidepack.manifests.files.spelling import check_fields
from tidepack.manifests.foreign.draft import group_of, map_at
from tidepack.manifests.kinds import OURS, RESOURCES, Resource
from tidepack.model.base import InputError
from tidepack.model.buffers import CapacityBuffer
from tidepack.model.gangs import ATOMIC_CLASS, PodGroup, ProvisioningRequest
from tidepack.model.records import Kind


class CustomKind(NamedTuple):
    record: Kind
    read: Callable[[Document], object]
    # Only the kinds that our own group has too have this, and `convert` and `diff` take only those.
    spec: Callable[[Document], object] | None = None

    @property
    def resource(self) -> Resource:
        return RESOURCES[self.record]

    @property
    def group(self) -> str:
        return self.resource.api_version.partition("/")[0]

    @property
    def is_ours(self) -> bool:
        return self.resource.api_version == OURS

    @property
    def name(self) -> str:
        """With its group, unless that is ours. Objects of two groups may have the same kind and name."""
        return self.resource.name if self.is_ours else f"{self.resource.name}.{self.group}"

    def key(self, document: Document) -> str:
        return self.resource.key(decode(document, Object).metadata)

    def fields(self, document: Document) -> Document:
        """The spec of a valid object, with typed values."""
        return plain(self.spec(document)) if self.spec else {}


def _read_buffer(document: Document) -> CapacityBuffer | None:
    if (buffer := read_buffer(document)) and buffer.problem:
        raise InputError(buffer.problem)
    return buffer


def _read_pod_group(document: Document) -> PodGroup:
    check_fields(document, PodGroupObject)
    return read_pod_group(document)


def _read_request(document: Document) -> ProvisioningRequest | None:
    check_fields(document, RequestObject)
    # Other classes are left to other controllers, so a mistyped one would be passed over in silence.
    name = str(map_at(document, "spec").get("provisioningClassName", ""))
    if name != ATOMIC_CLASS and (ATOMIC_CLASS.startswith(name) or suggestion(name, [ATOMIC_CLASS], 0.85)):
        raise InputError(f"spec.provisioningClassName: unknown class {name[:80]!r}; did you mean {ATOMIC_CLASS}?")
    if (request := read_request(document)) and request.problem:
        raise InputError(request.problem)
    return request


_KINDS = (
    CustomKind(Kind.COMMITMENT, read_commitment, partial(read_spec, kind=CommitmentSpec)),
    CustomKind(Kind.OVERLAY, read_overlay, partial(read_spec, kind=OverlaySpec)),
    CustomKind(Kind.KARPENTER_OVERLAY, read_overlay, partial(read_spec, kind=OverlaySpec)),
    CustomKind(Kind.CAPACITY_BUFFER, _read_buffer, read_buffer_spec),
    CustomKind(Kind.UPSTREAM_BUFFER, _read_buffer, read_buffer_spec),
    CustomKind(Kind.PROVISIONING_REQUEST, _read_request),
    CustomKind(Kind.POD_GROUP, _read_pod_group),
    CustomKind(Kind.VOLCANO_POD_GROUP, _read_pod_group),
)
# By kind, and then by API group.
CUSTOM_KINDS = {
    name: {found.group: found for found in _KINDS if found.resource.name == name}
    for name in (found.resource.name for found in _KINDS)
}


def custom_kind(document: Document) -> CustomKind | None:
    groups = CUSTOM_KINDS.get(document["kind"])
    return groups.get(group_of(document)) if groups else None


def hides(document: Document, namesake: Document) -> bool:
    """Of two objects with one kind and name, ours counts and not that of another group."""
    first, second = custom_kind(document), custom_kind(namesake)
    return bool(first and second and first.is_ours and not second.is_ours)


def qualified_kind(document: Document) -> str:
    return custom.name if (custom := custom_kind(document)) else str(document["kind"])
