"""Anti-affinity to the pods of every other tenant, as `mismatchLabelKeys` writes it.

Each tenant has a term of its own, which selects nearly all pods. Taken one by one, those terms would need a rule for
each pair of tenants. So they are read as one rule: the tenants in a domain must all be the pod's own.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.base import Value
from tidepack.model.pods import AffinityTerm, PodSelector
from tidepack.model.requirements import Requirement, term


class Tenancy(Value, frozen=True):
    """What the terms of all tenants have in common."""

    selector: PodSelector  # the pods of any tenant
    label: str  # its value names a pod's tenant
    key: str  # the topology key

    @property
    def by_hostname(self) -> bool:
        return self.key == keys.HOSTNAME

    def pods_of(self, name: str) -> PodSelector:
        return replace(self.selector, labels=term((*self.selector.labels, Requirement(self.label, frozenset([name])))))

    def term_of(self, name: str) -> AffinityTerm:
        labels = tuple(replace(r, values=frozenset([name])) if r.key == self.label else r for r in self.selector.labels)
        return AffinityTerm(self.key, replace(self.selector, labels=labels))


class Tenant(NamedTuple):
    tenancy: Tenancy
    name: str


@lru_cache(maxsize=1 << 14)
def tenant_of(rule: AffinityTerm) -> Tenant | None:
    """The one tenant that a required term spares. None for every other kind of term."""
    if rule.weight:
        return None
    labels = rule.selector.labels
    for spared in labels:
        if spared.excludes and len(spared.values) == 1:
            anyone = tuple(replace(r, values=frozenset()) if r is spared else r for r in labels)
            return Tenant(Tenancy(replace(rule.selector, labels=anyone), spared.key, rule.key), min(spared.values))
    return None


class TenantCodes:
    """Gives the tenants of one plan binary codes, so that few per-node rules keep them all apart.

    Two tenants differ in some digit. So it is enough that no node has pods with both values of any digit.
    """

    def __init__(self, tenants: Iterable[Tenant]) -> None:
        self._codes: dict[Tenant, int] = {}  # 0 is for the pods of tenants that have no term in this plan
        self._sizes: Counter[Tenancy] = Counter()
        for tenant in dict.fromkeys(tenants):
            self._sizes[tenant.tenancy] += 1
            self._codes[tenant] = self._sizes[tenant.tenancy]

    @property
    def tenancies(self) -> Iterable[Tenancy]:
        return self._sizes.keys()

    def digits(self, tenancy: Tenancy, name: str | None) -> Mapping[int, bool]:
        """By position. There are none for a wider domain than a node, which a pod gets before it is packed."""
        if not tenancy.by_hostname:
            return {}
        code = 0 if name is None else self._codes.get(Tenant(tenancy, name), 0)
        return {position: bool(code >> position & 1) for position in range(self._sizes[tenancy].bit_length())}
