"""NodeOverlays, ours and Karpenter's. Both have the same fields."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from tidepack.manifests.common import Object, Source, at, decode
from tidepack.manifests.crds.strict import as_document, check_resource_names, read_spec
from tidepack.model import labels as keys
from tidepack.model.base import InputError, Strict
from tidepack.model.overlays import NodeOverlay, PriceChange
from tidepack.model.requirements import Requirement, term
from tidepack.model.resources import (
    CPU,
    HUGEPAGES,
    INTERNAL,
    MEMORY,
    PODS,
    STORAGE,
    Quantity,
    Resources,
    parse_amount,
    parse_resources,
)

OVERLAY = "NodeOverlay"
PRICE = r"^[0-9]+(\.[0-9]+)?$"
ADJUSTMENT = r"^[+-][0-9]*\.?[0-9]+%?$"
_MOST = 1e6  # dollars an hour, or percent


class OverlayRequirement(Strict, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[str, ...] = ()


class OverlaySpec(Strict, frozen=True):
    requirements: Annotated[tuple[OverlayRequirement, ...], Meta(max_length=100)] = ()
    price: str | None = None
    price_adjustment: str | None = None
    capacity: dict[str, Quantity] = {}
    weight: Annotated[int, Meta(ge=0, le=10_000)] = 0


def read_overlay(source: Source) -> NodeOverlay:
    document = as_document(source)
    if isinstance(document.get("spec"), dict) and "maxCapacity" in document["spec"]:
        raise InputError("spec.maxCapacity: tidepack does not support this field; state a fixed amount in capacity")
    meta, spec = decode(document, Object).metadata, read_spec(document, OverlaySpec)
    requirements = []
    for index, rule in enumerate(spec.requirements):
        with at(f"spec.requirements[{index}]"):
            requirements.append(_requirement(rule))
    return NodeOverlay(meta.name, term(requirements), spec.weight, _price(spec), _capacity(spec), meta.uid)


def _requirement(rule: OverlayRequirement) -> Requirement:
    if not keys.is_key(rule.key):
        raise InputError(f"{rule.key[:80]!r} is not a label key")
    if rule.key == keys.HOSTNAME:
        raise InputError(f"{rule.key} is not known before a node is launched")
    if rule.operator in ("In", "NotIn") and not rule.values:
        raise InputError(f"{rule.operator} on {rule.key} needs at least one value")
    return Requirement.of(keys.canonical(rule.key), rule.operator, rule.values)


def _price(spec: OverlaySpec) -> PriceChange | None:
    price, adjustment = spec.price, spec.price_adjustment
    if price is not None and adjustment is not None:
        raise InputError("spec.priceAdjustment: set this or price, and not both")
    if price is not None:
        if len(price) > 40 or not re.fullmatch(PRICE, price) or float(price) > _MOST:
            raise InputError(f'spec.price: {price[:40]!r} is not a price in dollars an hour, such as "0.25"')
        return PriceChange(0.0, float(price))
    if adjustment is None:
        return None
    if len(adjustment) > 40 or not re.fullmatch(ADJUSTMENT, adjustment) or abs(float(adjustment.rstrip("%"))) > _MOST:
        raise InputError(f'spec.priceAdjustment: {adjustment[:40]!r} is not a signed change such as "+0.05" or "-10%"')
    if not adjustment.endswith("%"):
        return PriceChange(amount=float(adjustment))
    if (factor := 1 + float(adjustment[:-1]) / 100) < 0:
        raise InputError(f"spec.priceAdjustment: {adjustment} takes off more than the whole price")
    return PriceChange(factor)


def _capacity(spec: OverlaySpec) -> Resources:
    for resource in spec.capacity:
        if resource in (CPU, MEMORY, PODS, STORAGE) or resource.startswith(INTERNAL):
            raise InputError(f"spec.capacity.{resource[:80]}: an overlay adds only extended resources and huge pages")
        if not keys.is_key(resource):
            raise InputError(f"spec.capacity: {resource[:80]!r} is not the name of a resource")
        if resource.startswith(HUGEPAGES):
            with at(f"spec.capacity.{resource}"):
                parse_amount(MEMORY, resource.removeprefix(HUGEPAGES))
    check_resource_names(spec.capacity, (), "spec.capacity")
    return parse_resources(spec.capacity, "spec.capacity")
