"""ProvisioningRequests and PodGroups in users' files, where a bad one is an error and not a condition."""

from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.core.gangs import (
    POD_GROUPS,
    REQUESTS,
    VOLCANO_GROUPS,
    PodGroupObject,
    RequestObject,
    read_pod_group,
    read_request,
)
from tidepack.manifests.files.spelling import check_fields
from tidepack.model.base import InputError
from tidepack.model.gangs import POD_GROUP, REQUEST, PodGroup, ProvisioningRequest

# Other schedulers have a PodGroup too, which their pods name in other ways.
GANG_KINDS = {
    kind: [version.partition("/")[0] for version in versions]
    for kind, versions in ((REQUEST, [REQUESTS]), (POD_GROUP, [POD_GROUPS, VOLCANO_GROUPS]))
}


def read_declaration(document: Document) -> PodGroup | ProvisioningRequest | None:
    if not decode(document, Object).metadata.uid:  # with a UID it has passed the API server
        check_fields(document, RequestObject if document["kind"] == REQUEST else PodGroupObject)
    if document["kind"] == POD_GROUP:
        return read_pod_group(document)
    if (request := read_request(document)) and request.problem:
        raise InputError(request.problem)
    return request
