"""Reads a cluster's objects with list calls alone, for the commands that need only a kubeconfig."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from tidepack.adapters.kube.client import Client, NotFoundError
from tidepack.manifests.common import Document
from tidepack.manifests.foreign import auto_mode
from tidepack.manifests.kinds import KARPENTER, KARPENTER_AWS, OPTIONAL, RESOURCES, api_path
from tidepack.model.records import Kind
from tidepack.ports.errors import RefusedError

Listed = Iterator[tuple[str, Document]]


def foreign_pools(client: Client) -> Listed:
    """Karpenter's pools and classes in the newest version that is served, and Auto Mode's."""
    for version, plural, kind in (
        (KARPENTER, "nodepools", "NodePool"),
        (KARPENTER_AWS, "ec2nodeclasses", "EC2NodeClass"),
    ):
        try:
            yield from _list(client, version, plural, kind)
        except NotFoundError:
            with suppress(NotFoundError):
                yield from _list(client, f"{version}beta1", plural, kind)
    # RBAC refuses even a kind that the cluster lacks. A pool whose NodeClass is not read gets a warning.
    with suppress(NotFoundError, RefusedError):
        yield from _list(client, f"{auto_mode.GROUP}/v1", "nodeclasses", auto_mode.KIND)


def own_objects(client: Client, warnings: list[str], *, node_claims: bool) -> Listed:
    """What the watcher would mirror."""
    skipped = (Kind.PAUSE, Kind.KARPENTER_POOL, *(() if node_claims else (Kind.NODE_CLAIM,)))
    for kind in (kind for kind in RESOURCES if kind not in skipped):
        resource = RESOURCES[kind]
        try:
            yield from _list(client, resource.api_version, resource.plural, resource.name)
        except NotFoundError:
            continue
        except RefusedError:
            if kind not in OPTIONAL:
                raise
            if _is_served(client, resource.api_version):
                warnings.append(f"You may not list {resource.plural}, so the result may be less exact.")


def _is_served(client: Client, api_version: str) -> bool:
    """A list without permission is refused whether or not its API exists, but every user may ask this."""
    try:
        with suppress(RefusedError):
            client.call("GET", api_path(api_version, "").rstrip("/"))
    except NotFoundError:
        return False
    return True


def _list(client: Client, api_version: str, plural: str, kind: str) -> Listed:
    for item in client.items(api_path(api_version, plural)):
        document = msgspec.json.decode(item)
        document["metadata"].pop("managedFields", None)
        yield "the cluster", document | {"apiVersion": api_version, "kind": kind}
