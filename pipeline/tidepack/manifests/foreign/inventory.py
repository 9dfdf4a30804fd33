"""The cluster that `plan` and `audit` see when its pools are in another autoscaler's format."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tidepack.manifests.common import Document
from tidepack.manifests.files.inventory import Inventory, read_inventory
from tidepack.manifests.foreign import auto_mode, eksctl
from tidepack.manifests.foreign.draft import Origin
from tidepack.manifests.foreign.translation import Translation
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.nodes import Node
from tidepack.model.records import Kind


def read_any_inventory(
    objects: Iterable[tuple[str, Document]], *, lenient: bool = False, max_replicas: bool = False
) -> Inventory:
    """Like `read_inventory`, on the pools that `convert` would make. What that would lose is a warning."""
    warnings = []

    def refuse(place: str, error: InputError) -> None:
        if not lenient:
            raise InputError(f"{place}: {error}") from None
        warnings.append(f"{place}: {error} (left out)")

    def translated() -> Iterator[tuple[str, Document]]:
        yield from translation.read(objects)
        yield from ((draft.file, draft.document) for draft in translation.drafts)

    translation = Translation(refuse)
    inventory = read_inventory(translated(), lenient=lenient, max_replicas=max_replicas)
    nodes, group_pools = inventory.records[Kind.NODE], translation.group_pools
    nodes.update({name: _relabelled(node, group_pools) for name, node in nodes.items()})
    inventory.warnings += dict.fromkeys([*warnings, *_warnings(translation)])
    if any(node.labels.get(auto_mode.COMPUTE_TYPE) == "auto" for node in nodes.values()):
        inventory.warnings.append("Costs are EC2's alone. Auto Mode charges a fee on top for each of its nodes.")
    return inventory


def _relabelled(node: Node, group_pools: set[str]) -> Node:
    """Adds our labels for what the node's own say, so that it has its pool and its true price."""
    labels = node.labels
    ours = {auto_mode.our_key(key): value for key, value in labels.items()}
    if capacity_type := eksctl.CAPACITY_TYPES.get(labels.get(eksctl.CAPACITY_LABEL, "")):
        ours[keys.CAPACITY_TYPE] = capacity_type
    elif labels.get("node-lifecycle") == keys.SPOT:  # eksctl sets it on unmanaged nodes
        ours[keys.CAPACITY_TYPE] = keys.SPOT
    for key in eksctl.GROUP_LABELS:
        if (pool := eksctl.pool_name(labels.get(key, ""))) in group_pools:
            ours[keys.POOL] = pool
    return node if ours == labels else replace(node, labels=ours | labels)


def _warnings(translation: Translation) -> Iterator[str]:
    for draft in translation.drafts:
        if draft.assumed:
            system = "Bottlerocket with 80Gi for pods" if draft.origin is Origin.AUTO_MODE else "AL2023"
            yield f"{draft.source} is not given; assuming {system}."
        if draft.obstacle:
            yield f"{draft.place}: it is planned with defaults, but cannot be converted yet: {draft.obstacle}."
        yield from (f"{draft.place}: {loss} (ignored)" for loss in draft.losses)
    yield from (f"{advice}. The figures assume that this is done." for advice in translation.advice)
    if translation.from_auto_mode:
        yield auto_mode.ADD_ONS
