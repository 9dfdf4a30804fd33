"""Warnings about inputs that would otherwise change a plan or an audit in silence."""

from collections.abc import Iterator
from itertools import combinations

from tidepack.manifests.files.catalog import LABEL_COLUMNS, RESOURCE_COLUMNS
from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.pods import Pod
from tidepack.model.requirements import matches, satisfies
from tidepack.model.resources import EFA, EFA_INTERFACES, INTERNAL, PODS, available, format_amount
from tidepack.planning.capacity.class_rules import features_used
from tidepack.planning.capacity.targets import type_requirements
from tidepack.reports.buffers import buffer_caveats
from tidepack.stages.status.commitments import commitment_warnings
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode
from tidepack.state.overlay_warnings import overlay_warnings


def caveats(state: ClusterState, now: float = 0) -> list[str]:
    prices = (*_missing_prices(state), *commitment_warnings(state, now), *overlay_warnings(state))
    return [*_missing_columns(state), *prices, *_rejected_by_kubelets(state), *buffer_caveats(state)]


def _missing_columns(state: ClusterState) -> Iterator[str]:
    """Catalogs from earlier releases lack some labels. A rule on one then matches no type, or excludes none."""
    catalog = state.catalog
    carried = {key for kind in catalog.types for key in (*kind.more_labels, *kind.more_resources)}
    missing = {*LABEL_COLUMNS.values(), *RESOURCE_COLUMNS.values()} - carried
    if not catalog.zone_ids:
        missing.add(keys.ZONE_ID)
    users: dict[str, str] = {}
    for key, user in _uses(state):
        if key in missing:
            users.setdefault(key, user)
    for key, user in users.items():
        yield (
            f"The catalog has no values for {key}, which {user} uses, so the result may differ from a live one. "
            "Write the catalog again with `tidepack catalog`, and pass it with --catalog."
        )


def _uses(state: ClusterState) -> Iterator[tuple[str, str]]:
    """Each label or resource that something depends on, and what does."""
    for pool in state.pools.values():
        yield from ((requirement.key, f"pool {pool.name}") for requirement in pool.requirements)
    users = {pod.shape.id: (pod.shape, f"pod {pod.key}") for pod in reversed(list(state.pods.values()))}
    users |= {shape.id: (shape, f"DaemonSet {name}") for name, shape in state.daemon_sets.items()}
    for shape, user in users.values():
        terms = [*(term for clause in shape.node_affinity for term in clause), *shape.preferred_nodes]
        yield from ((key, user) for key in (*(r.key for term in terms for r in term), *shape.topology_keys))
        yield from ((EFA_INTERFACES if resource == EFA else resource, user) for resource in shape.requests)
    for name, node_class in state.node_classes.items():
        yield from ((feature, f"node class {name}") for feature in features_used(node_class.spec))
    for key in sorted(state.storage.topology_keys(state.pvcs)):
        yield key, "a volume"


def _missing_prices(state: ClusterState) -> Iterator[str]:
    types = [(kind, kind.labels()) for kind in state.catalog.types]
    for pool in state.pools_in_order():
        requirements = type_requirements(pool)
        allowed = [kind for kind, labels in types if matches(requirements, labels)]
        priced = {
            keys.SPOT: any(kind.spot_prices for kind in allowed),
            keys.ON_DEMAND: any(kind.on_demand_price is not None for kind in allowed),
        }
        for capacity_type, has_price in priced.items():
            if allowed and not has_price and pool.allows(capacity_type):
                yield (
                    f"Pool {pool.name} allows {capacity_type}, but the catalog has no {capacity_type} prices for its "
                    f"types, so no {capacity_type} node is planned. `tidepack catalog` writes them."
                )


def _rejected_by_kubelets(state: ClusterState) -> Iterator[str]:
    """A pod with `nodeName` passes no scheduler. The kubelet fails it if it does not fit, and no new node helps."""
    for name, node in sorted(state.state_nodes.items()):
        pods = [pod for pod in state.node_pods(node).all if pod.node and not pod.deleted]
        pinned = [pod for pod in pods if not (pod.running or pod.scheduled)]
        if pinned and PODS in node.allocatable and (problem := _misfit(node, pods, pinned)):
            first = min(pod.key for pod in pinned)
            yield (
                f"Node {name} is the nodeName of {counted(len(pinned), 'pod')} such as {first}, and its kubelet "
                f"would reject some: {problem}. No node is planned for those."
            )


def _misfit(node: StateNode, pods: list[Pod], pinned: list[Pod]) -> str:
    for resource in sorted({resource for pod in pinned for resource in pod.shape.requests}):
        used, has = node.used.get(resource, 0), available(node.allocatable, resource)
        if used > has and not resource.startswith(INTERNAL):
            asked, room = format_amount(resource, used), format_amount(resource, has)
            return f"the node's pods ask for {asked} {resource}, and it has {room}"
    for pod in pinned:
        if not satisfies(pod.shape.node_affinity, node.labels):
            return f"the node lacks a label that pod {pod.key} needs"
    for one, other in combinations([port for pod in pods for port in pod.shape.host_ports], 2):
        if one.clashes(other):
            return f"two of the node's pods want host port {one.port}"
    return ""
