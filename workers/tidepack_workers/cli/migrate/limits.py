"""The limits of Karpenter's pools: switched off for a migration, remembered, and given back."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from tidepack.adapters.kube.migration import Limits, MigrationApi
from tidepack.manifests.common import Document, Object, at, decode
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.migration import KarpenterLimits
from tidepack.model.nodes import Node
from tidepack.model.resources import CPU, MEMORY, NODES, Resources, format_amount, parse_resources

# The label or annotation by which each tool names what an object belongs to.
_OWNERS = {
    "argocd.argoproj.io/tracking-id": "Argo CD application",
    "argocd.argoproj.io/instance": "Argo CD application",
    "kustomize.toolkit.fluxcd.io/name": "Flux Kustomization",
    "helm.toolkit.fluxcd.io/name": "Flux HelmRelease",
    "meta.helm.sh/release-name": "Helm release",
    "app.kubernetes.io/instance": "application",
}


class LimitChange(NamedTuple):
    pool: str
    current: Limits
    wanted: Limits
    original: Limits | None  # None if someone else had switched the pool off
    owner: str  # the GitOps tool that would undo the change, if one is known

    @property
    def needed(self) -> bool:
        return _amounts(self.current) != _amounts(self.wanted)

    @property
    def advice(self) -> str:
        where = f"in the source of {self.owner}" if self.owner else "in Git, or wherever it is applied from"
        return f"Set spec.limits of Karpenter's NodePool {self.pool} to {json.dumps(self.wanted)} {where}."


def is_off(limits: Limits) -> bool:
    return any(_amounts(limits).get(resource) == 0 for resource in (CPU, MEMORY, NODES))


def switching_off(api: MigrationApi, names: Iterable[str], known: Iterable[KarpenterLimits]) -> list[LimitChange]:
    found = _as_they_are(api, names, known)
    return [c if is_off(c.current) else c._replace(wanted=(c.original or {}) | {CPU: "0"}) for c in found]


def giving_back(api: MigrationApi, names: Iterable[str], known: Iterable[KarpenterLimits]) -> list[LimitChange]:
    """Karpenter counts our nodes against its pool of the same name, so its limits are raised by those that exist."""
    found = _as_they_are(api, names, known)
    ours = [node for node in api.nodes() if keys.CLAIM in node.labels] if found else []
    return [c if c.original is None else c._replace(wanted=_raised(c.pool, c.original, ours)) for c in found]


def remembered(known: Iterable[KarpenterLimits], changes: Iterable[LimitChange]) -> tuple[KarpenterLimits, ...]:
    """To be stored before the changes are made. It holds both values, so a crash in between loses nothing."""
    new = {
        c.pool: KarpenterLimits(c.pool, c.original, (c.current, c.wanted)) for c in changes if c.original is not None
    }
    return tuple(({found.pool: found for found in known} | new).values())


def _as_they_are(api: MigrationApi, names: Iterable[str], known: Iterable[KarpenterLimits]) -> list[LimitChange]:
    by_pool, found = {limits.pool: limits for limits in known}, []
    for name in names:
        if pool := api.karpenter_pool(name):
            with at(f"Karpenter's NodePool {name}"):
                current = _limits_of(pool)
                found.append(LimitChange(name, current, current, _original(current, by_pool.get(name)), _owner(pool)))
    return found


def _limits_of(pool: Document) -> Limits:
    limits = pool.get("spec", {}).get("limits") or {}
    if not isinstance(limits, dict):
        raise InputError("spec.limits is not a map")
    return limits


def _original(current: Limits, known: KarpenterLimits | None) -> Limits | None:
    """Limits that a person has set since the last migration replace the remembered ones."""
    if is_off(current):
        return known.original if known else None
    return known.original if known and _amounts(current) in map(_amounts, known.written) else current


def _raised(pool: str, limits: Limits, ours: Iterable[Node]) -> Limits:
    nodes, raised = [node for node in ours if node.labels.get(keys.POOL) == pool], dict(limits)
    for resource, amount in _amounts(limits).items():
        if more := len(nodes) if resource == NODES else sum(node.capacity.get(resource, 0) for node in nodes):
            raised[resource] = format_amount(resource, amount + more)
    return raised


def _amounts(limits: Limits) -> Resources:
    return parse_resources(limits, "spec.limits")


def _owner(pool: Document) -> str:
    meta = decode(pool, Object).metadata
    marks = meta.labels | meta.annotations
    return next((f"the {tool} {marks[key].partition(':')[0]}" for key, tool in _OWNERS.items() if key in marks), "")
