"""Commitments: this cluster's share of some Reserved Instances or of a Savings Plan."""

import re
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from tidepack.manifests.common import Object, Source, at, decode, timestamp, within
from tidepack.manifests.crds.strict import as_document, read_spec
from tidepack.model.base import InputError, Strict
from tidepack.model.catalog import ANY, region_of
from tidepack.model.commitments import Commitment
from tidepack.model.stated_commitments import (
    COMPUTE_PLAN,
    INSTANCE_PLAN,
    REGIONAL,
    ZONAL,
    StatedCommitment,
    family_of,
    is_size_flexible,
)

COMMITMENT = "Commitment"
DISCOUNT = r"^[0-9]{1,2}(\.[0-9]+)?%$"
_FAMILY = re.compile(r"[a-z][a-z0-9-]{0,30}")
_TYPE = re.compile(rf"{_FAMILY.pattern}\.[a-z0-9-]{{1,30}}")
_Amount = Annotated[float, Meta(gt=0, le=1e6)]


class ReservedInstancesSpec(Strict, frozen=True):
    instance_type: str
    count: _Amount
    hourly_price: Annotated[float, Meta(ge=0, le=1e6)]  # of one, with its upfront payment spread over the term
    zone: str = ""
    size_flexible: bool | None = None


class SavingsPlanSpec(Strict, frozen=True):
    hourly_commitment: _Amount
    instance_family: str = ""
    discount: str = ""
    rates: dict[str, float] = {}


class CommitmentSpec(Strict, frozen=True):
    reserved_instances: ReservedInstancesSpec | None = None
    savings_plan: SavingsPlanSpec | None = None
    end: str = ""


def read_commitment(source: Source) -> StatedCommitment:
    document = as_document(source)
    meta, spec = decode(document, Object).metadata, read_spec(document, CommitmentSpec)
    if spec.reserved_instances and not spec.savings_plan:
        with within("spec.reservedInstances"):
            stated = _reserved_instances(meta.name, spec.reserved_instances)
    elif spec.savings_plan and not spec.reserved_instances:
        with within("spec.savingsPlan"):
            stated = StatedCommitment(_savings_plan(meta.name, spec.savings_plan))
    else:
        raise InputError("spec: set exactly one of reservedInstances and savingsPlan")
    with at("spec.end"):
        ends = max(timestamp(spec.end), 1) if spec.end else 0
    return replace(stated, commitment=replace(stated.commitment, ends=ends), uid=meta.uid)


def _reserved_instances(name: str, spec: ReservedInstancesSpec) -> StatedCommitment:
    if not _TYPE.fullmatch(spec.instance_type):
        raise InputError(f"instanceType: {spec.instance_type[:80]!r} is not an instance type such as m5.large")
    if spec.zone and region_of(spec.zone) == spec.zone:
        raise InputError(f"zone: {spec.zone[:80]!r} is not a zone such as us-east-1a; leave it out for the region")
    if spec.zone and spec.size_flexible:
        raise InputError("sizeFlexible: a zonal Reserved Instance covers only its own size")
    commitment = Commitment(
        name,
        hourly_cost=spec.count * spec.hourly_price,
        amount=spec.count,
        rates={spec.instance_type: 1.0},
        zone=spec.zone,
        order=ZONAL if spec.zone else REGIONAL,
    )
    by_default = not spec.zone and is_size_flexible(spec.instance_type)
    return StatedCommitment(commitment, by_default if spec.size_flexible is None else spec.size_flexible)


def _savings_plan(name: str, spec: SavingsPlanSpec) -> Commitment:
    family = spec.instance_family
    if family and not _FAMILY.fullmatch(family):
        raise InputError(f"instanceFamily: {family[:80]!r} is not a family such as m5")
    if not (spec.discount or spec.rates):
        raise InputError("discount: set it, or rates, or both")
    if spec.discount and not re.fullmatch(DISCOUNT, spec.discount):
        raise InputError(f"discount: {spec.discount[:40]!r} is not a percentage below 100, such as 28%")
    for instance_type, rate in spec.rates.items():
        if not _TYPE.fullmatch(instance_type) or family not in ("", family_of(instance_type)):
            wanted = f"of the family {family}" if family else "such as m5.large"
            raise InputError(f"rates: {instance_type[:80]!r} is not an instance type {wanted}")
        if not 0 < rate <= 1e6:
            raise InputError(f"rates.{instance_type}: {rate:g} is not a price above zero, in dollars an hour")
    return Commitment(
        name,
        hourly_cost=spec.hourly_commitment,
        amount=spec.hourly_commitment,
        rates=spec.rates,
        price_shares={family or ANY: 1 - float(spec.discount[:-1]) / 100} if spec.discount else {},
        order=INSTANCE_PLAN if family else COMPUTE_PLAN,
    )
