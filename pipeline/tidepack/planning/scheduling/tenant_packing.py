"""Splits a packing problem by tenant. No node holds two tenants, so each one's pods can be packed on their own."""

from collections.abc import Mapping, Sequence

from tidepack.planning.scheduling.colocation import ColocatedPods
from tidepack.planning.scheduling.pod_classes import PodClass
from tidepack.planning.scheduling.tenants import Tenancy, Tenant

_FEW = 8  # so many tenants are packed together as quickly


def by_tenant(
    colocations: Sequence[ColocatedPods], tenants: Mapping[PodClass, Tenant]
) -> tuple[list[ColocatedPods], list[list[ColocatedPods]]]:
    """Returns the pods to pack together, and those of each tenant that is packed alone.

    A pod of no tenant may fill any tenant's node. So one tenant for each such pod stays among those packed together.
    """
    found: dict[Tenancy, dict[str, list[ColocatedPods]]] = {}
    for colocated in colocations if tenants else ():
        if tenant := tenants.get(colocated.members[0][0]):
            found.setdefault(tenant.tenancy, {}).setdefault(tenant.name, []).append(colocated)
    parts = list(max(found.values(), key=len, default={}).values())
    others = sum(c.count for c in colocations) - sum(c.count for part in parts for c in part)
    if len(alone := parts[others:]) <= _FEW:
        return list(colocations), []
    apart = {colocated for part in alone for colocated in part}
    return [colocated for colocated in colocations if colocated not in apart], alone
