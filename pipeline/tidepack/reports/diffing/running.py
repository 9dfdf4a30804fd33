"""A cluster that tidepack runs, rebuilt from its API objects as the pipeline sees it."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, product

from tidepack.manifests.common import Document, Object, at, decode, timestamp
from tidepack.manifests.crds.capacity_reservations import ReservationsInFiles
from tidepack.manifests.crds.nodeclaims import read_node_claim
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.manifests.files.custom import custom_kind
from tidepack.manifests.files.inventory import read_inventory
from tidepack.manifests.foreign.draft import NODE_CLASS, POOL, group_of, map_at, maps_in, name_of
from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.catalog import Catalog
from tidepack.model.class_hashes import launches_alike
from tidepack.model.records import ONLY, Kind
from tidepack.reports.diffing.placement import network_today
from tidepack.reports.diffing.resolution import resolved_from_status
from tidepack.state.cluster import ClusterState

Objects = dict[tuple[str, str], Document]  # those that a diff compares, by `qualified_kind` and key
_CLAIM = "NodeClaim"
_MAX_SPELLINGS = 256


@dataclass
class RunningCluster:
    state: ClusterState = field(default_factory=lambda: ClusterState(live=True))
    objects: Objects = field(default_factory=dict)  # the valid ones
    start_seconds: dict[str, float] = field(default_factory=dict)  # from bind to Ready, by pod UID
    warnings: list[str] = field(default_factory=list)
    reservations: ReservationsInFiles = field(default_factory=ReservationsInFiles)


def read_running_cluster(objects: Iterable[tuple[str, Document]], catalog: Catalog, *, is_dump: bool) -> RunningCluster:
    cluster, ours, kinds = RunningCluster(), list[tuple[str, Document]](), set[str]()

    def others() -> Iterator[tuple[str, Document]]:
        for file, document in objects:
            if document["kind"] not in (POOL, NODE_CLASS, _CLAIM):
                _note_start(cluster, document)
                _note_custom(cluster, document)
                kinds.add(document["kind"])
                yield file, document
            elif group_of(document) == keys.GROUP:  # Karpenter's nodes are not ours to replace
                ours.append((file, document))

    inventory, state = read_inventory(others(), lenient=True), cluster.state
    # An inventory makes up a pool where it has none, and the pipeline does not.
    cluster.warnings += [warning for warning in inventory.warnings if not warning.startswith("No NodePool")]
    for kind, key, value in inventory:
        if kind not in (Kind.POOL, Kind.NODE_CLASS):
            state.set(kind, key, value)
    state.set(Kind.CATALOG, ONLY, catalog)
    for file, document in sorted(ours, key=lambda entry: entry[1]["kind"] != _CLAIM):
        try:
            with at(f"{file}: {document['kind']} {name_of(document)}"):
                _add(cluster, document)
        except InputError as error:
            cluster.warnings.append(f"{error} (tidepack cannot use it as it is)")
    labels = (node.labels for node in state.state_nodes.values())
    supply = cluster.reservations.supply(state.node_classes.values(), labels, cluster.warnings)
    state.set(Kind.RESERVATION_SUPPLY, ONLY, supply)
    if is_dump:
        _check_complete(state, kinds | {document["kind"] for _, document in ours})
    cluster.warnings += _without_leaving_nodes(state)
    return cluster


def _add(cluster: RunningCluster, document: Document) -> None:
    state, name = cluster.state, decode(document, Object).metadata.name
    if document["kind"] == _CLAIM:
        state.set(Kind.NODE_CLAIM, name, read_node_claim(document))
        return
    if document["kind"] == POOL:
        state.set(Kind.POOL, name, read_pool(document))
    else:
        document = as_stored(document, state)
        node_class = read_node_class(document)
        cluster.reservations.add(name, document)
        state.set(Kind.NODE_CLASS, name, node_class)
        state.set(Kind.RESOLVED, name, resolved_from_status(node_class, document))
        state.set(Kind.RESOLVED_NETWORK, name, network_today(node_class, state))
    cluster.objects[document["kind"], name] = document


def as_stored(document: Document, state: ClusterState) -> Document:
    """A class's hash tells 1 from "1", and a file is read as text. This picks the spelling that its nodes have."""
    name, document = read_node_class(document).name, copy.deepcopy(document)
    hashes = Counter(claim.class_hash for claim in state.claims.values() if claim.node_class == name)
    kubelet = map_at(document, "spec", "kubelet")
    holders = [map_at(kubelet, name) for name in ("kubeReserved", "systemReserved", "evictionHard", "evictionSoft")]
    places = [(holder, name) for holder in holders for name in holder] + [(kubelet, "reservedSystemCPUs")]
    places += [(map_at(disk, "ebs"), "volumeSize") for disk in maps_in(document["spec"], "blockDeviceMappings")]
    numbers = [(h, name, h[name]) for h, name in places if isinstance(h.get(name), str) and h[name].isdecimal()]
    spellings = []
    for types in islice(product((str, int), repeat=len(numbers)), _MAX_SPELLINGS):
        for (holder, name, text), as_type in zip(numbers, types, strict=True):
            holder[name] = as_type(text)
        spellings.append(copy.deepcopy(document))

    def nodes_launched_with(spelling: Document) -> int:
        node_class = read_node_class(spelling)
        return sum(count for stored, count in hashes.items() if launches_alike(node_class, stored))

    return max(spellings, key=nodes_launched_with)


def _note_custom(cluster: RunningCluster, document: Document) -> None:
    with suppress(InputError):  # the inventory reports it
        if (custom := custom_kind(document)) and custom.spec and custom.read(document):
            cluster.objects[custom.name, custom.key(document)] = document


def _note_start(cluster: RunningCluster, document: Document) -> None:
    if document["kind"] == "Pod":
        conditions = maps_in(map_at(document, "status"), "conditions")
        since = {str(c.get("type")): c.get("lastTransitionTime") for c in conditions if c.get("status") == "True"}
        if since.get("Ready") and since.get("PodScheduled"):
            try:
                seconds = timestamp(str(since["Ready"])) - timestamp(str(since["PodScheduled"]))
            except InputError:
                return  # the inventory reports it
            cluster.start_seconds[str(map_at(document, "metadata").get("uid"))] = max(seconds, 0)


def _check_complete(state: ClusterState, kinds: set[str]) -> None:
    """A partial dump would otherwise pass for a cluster on which the change does nothing."""
    has_ours = any(claim.initialized for claim in state.claims.values())
    has_ours = has_ours or any(keys.FINALIZER in node.finalizers for node in state.nodes.values())
    needed = ("Node", "Pod", _CLAIM, POOL, NODE_CLASS) if has_ours else ("Node",)
    if missing := [kind if kind in ("Node", "Pod") else f"{kind}.{keys.GROUP}" for kind in needed if kind not in kinds]:
        raise InputError(f"--dump: it holds no {' and no '.join(missing)}; `tidepack diff --help` says how to take one")


def _without_leaving_nodes(state: ClusterState) -> list[str]:
    """They would hold their share of the budgets for ever, since nothing here finishes their drain."""
    leaving = [node for node in state.state_nodes.values() if node.claim and node.leaving]
    for node in leaving:
        for pod in state.node_pods(node).all:
            state.set(Kind.POD, pod.uid, None)
        state.set(Kind.NODE_CLAIM, node.name, None)
        if node.node:
            state.set(Kind.NODE, node.node.name, None)
    return [f"No figure includes {counted(len(leaving), 'node')} that tidepack is removing already."] if leaving else []
