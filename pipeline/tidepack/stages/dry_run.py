"""Ports that change nothing. In a dry run, a stage runs until its first write to the cluster or the cloud.

The one exception is that steering may take back its marks, or a switch to a dry run would leave them for good.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, cast

from tidepack.model.nodes import Node, NodePatch
from tidepack.model.pods import Pod
from tidepack.ports.cloud import Cloud
from tidepack.ports.cluster import Cluster, ClusterReader
from tidepack.stages.context import CloudContext
from tidepack.stages.disruption.soft_taints import surplus_keys, with_surplus_taints

_CLOUD_READS = (
    "catalog",
    "read_catalog",
    "price_overrides",
    "free_addresses",
    "quotas",
    "capacity_reservations",
    "instances",
    "lookup",
    "failed_status_checks",
    "zonal_shifts",
)


class DryRunError(Exception):
    """The stage was about to change something. The message names the call."""


class _ReadOnly:
    """Any call that is not listed is refused, so that a new method of a port cannot slip through."""

    def __init__(self, allowed: Mapping[str, Callable[..., object]]) -> None:
        self._allowed = allowed

    def __getattr__(self, name: str) -> Callable[..., object]:
        def refuse(*_: Any, **__: Any) -> NoReturn:
            raise DryRunError(name)

        return self._allowed.get(name, refuse)


def _lift_surplus_taints(cluster: Cluster, node: Node, patch: NodePatch) -> Node:
    if not surplus_keys(node) or patch != NodePatch(taints=with_surplus_taints(node, 0)):
        raise DryRunError("patch_node")
    return cluster.patch_node(node, patch)


def _remove_deletion_cost(cluster: Cluster, pod: Pod, cost: int) -> None:
    if cost:
        raise DryRunError("set_deletion_cost")
    cluster.set_deletion_cost(pod, 0)


def without_effects(context: CloudContext[Cloud]) -> CloudContext[Cloud]:
    cluster = {name: getattr(context.cluster, name) for name in vars(ClusterReader) if not name.startswith("_")}
    cluster["post"] = lambda event: None
    cluster["patch_node"] = partial(_lift_surplus_taints, context.cluster)
    cluster["set_deletion_cost"] = partial(_remove_deletion_cost, context.cluster)
    cloud = {name: getattr(context.cloud, name) for name in _CLOUD_READS}
    cloud["resolve"] = partial(context.cloud.resolve, read_only=True)
    cloud["resolve_network"] = context.cloud.resolve_network
    cloud["notices"] = list  # receiving a notice would hide it from the autoscaler that is in charge
    return replace(context, cluster=cast(Cluster, _ReadOnly(cluster)), cloud=cast(Cloud, _ReadOnly(cloud)))
