"""A Commitment object as it is mirrored, and the normalisation factors of size-flexible Reserved Instances."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from tidepack.model.base import Value
from tidepack.model.catalog import InstanceType
from tidepack.model.commitments import Commitment

ZONAL, REGIONAL, INSTANCE_PLAN, COMPUTE_PLAN = range(4)  # the order in which AWS applies them
_FACTORS = {"nano": 0.25, "micro": 0.5, "small": 1, "medium": 2, "large": 4, "xlarge": 8}
_MULTIPLE = re.compile(r"(\d{1,4})xlarge|metal-(\d{1,4})xl", re.ASCII)
# The EC2 User Guide lists these under "How Reserved Instance discounts are applied".
_INFLEXIBLE_FAMILIES = frozenset(
    (
        "g4ad",
        "g4dn",
        "g5",
        "g5g",
        "g6",
        "g6e",
        "g6f",
        "gr6",
        "gr6f",
        "hpc7a",
        "p5",
        "inf1",
        "inf2",
        "u7i-6tb",
        "u7i-8tb",
    )
)


class StatedCommitment(Value, frozen=True):
    commitment: Commitment
    size_flexible: bool = False  # its one instance type stands for every size of that family
    uid: str = ""

    def resolved(self, types: Iterable[InstanceType]) -> Commitment:
        """A size-flexible one is counted in instances of its own type, of which other sizes take more or less."""
        if not self.size_flexible:
            return self.commitment
        own = min(self.commitment.rates)
        factors = _family_factors([kind for kind in types if family_of(kind.name) == family_of(own)])
        if not (unit := factors.get(own) or normalisation_factor(own)):
            return self.commitment
        return replace(self.commitment, rates={name: factor / unit for name, factor in factors.items()})


def family_of(instance_type: str) -> str:
    return instance_type.partition(".")[0]


def is_size_flexible(instance_type: str) -> bool:
    """For a regional Reserved Instance with Linux and shared tenancy."""
    return family_of(instance_type) not in _INFLEXIBLE_FAMILIES


def normalisation_factor(instance_type: str) -> float | None:
    """None if the name does not tell, as with plain `metal`."""
    size = instance_type.partition(".")[2]
    if multiple := _MULTIPLE.fullmatch(size):
        return int(multiple[1] or multiple[2]) * _FACTORS["xlarge"]
    return _FACTORS.get(size)


def _family_factors(family: list[InstanceType]) -> dict[str, float]:
    """Metal has the factor of the virtual size that costs the same. That size may have fewer vCPUs, as in i3."""
    factors = {kind.name: factor for kind in family if (factor := normalisation_factor(kind.name))}
    priced = ((factors[k.name], k.on_demand_price) for k in family if k.name in factors and k.on_demand_price)
    if largest := max(priced, default=None):
        per_dollar = largest[0] / largest[1]
        metal = (kind for kind in family if kind.name not in factors)
        factors |= {kind.name: round(kind.on_demand_price * per_dollar) for kind in metal if kind.on_demand_price}
    return factors
