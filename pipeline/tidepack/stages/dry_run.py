"""Ports that change nothing. In a dry run, a stage runs until its first write to the cluster or the cloud."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, cast

from tidepack.ports.cloud import Cloud
from tidepack.ports.cluster import Cluster, ClusterReader
from tidepack.stages.context import CloudContext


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


def without_effects(context: CloudContext[Cloud]) -> CloudContext[Cloud]:
    cluster = {name: getattr(context.cluster, name) for name in vars(ClusterReader) if not name.startswith("_")}
    cluster["post"] = lambda event: None
    cloud = {name: getattr(context.cloud, name) for name in ("catalog", "price_overrides", "instances", "lookup")}
    cloud["resolve"] = partial(context.cloud.resolve, read_only=True)
    cloud["notices"] = list  # receiving a notice would hide it from the autoscaler that is in charge
    return replace(context, cluster=cast(Cluster, _ReadOnly(cluster)), cloud=cast(Cloud, _ReadOnly(cloud)))
