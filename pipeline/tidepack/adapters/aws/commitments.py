"""Drafts Commitment objects from an account's Reserved Instances and Savings Plans.

Only `tidepack commitments` calls this, with the operator's credentials. The controller's policy allows none of it.
"""

from collections.abc import Iterator
from typing import Any

from tidepack.adapters.aws.api import Aws, Json, filters
from tidepack.manifests.common import Document, format_time, timestamp
from tidepack.manifests.crds.commitments import COMMITMENT
from tidepack.manifests.kinds import OURS
from tidepack.model import labels as keys
from tidepack.model.history import HOUR

_LINUX = "Linux/UNIX"
_PATIENCE = 5  # seconds


class Drafts:
    """`share` is this cluster's part of each commitment, from 0 to 1. `notes` gets a line for each one left out."""

    def __init__(self, aws: Aws, share: float, notes: list[str]) -> None:
        self._aws, self._share, self._notes = aws, share, notes

    def reserved_instances(self) -> Iterator[Document]:
        active = filters({"state": ["active"]})
        reply = self._aws.call("ec2", "describe_reserved_instances", patience=_PATIENCE, Filters=active)
        for found in sorted(reply.get("ReservedInstances", ()), key=lambda found: found["ReservedInstancesId"]):
            name, platform = found["ReservedInstancesId"], found["ProductDescription"].removesuffix(" (Amazon VPC)")
            if platform != _LINUX:
                self._notes.append(f"Reserved Instance {name} is left out: it is for {platform}")
            elif (tenancy := found.get("InstanceTenancy", "default")) != "default":
                self._notes.append(f"Reserved Instance {name} is left out: it is for {tenancy} tenancy")
            else:
                spec = {
                    "instanceType": found["InstanceType"],
                    "count": self._part(found["InstanceCount"]),
                    "hourlyPrice": _hourly_price(found),
                } | ({"zone": found["AvailabilityZone"]} if found.get("Scope") == "Availability Zone" else {})
                yield self._object(f"ri-{name}", found["End"].timestamp(), {"reservedInstances": spec})

    def savings_plans(self) -> Iterator[Document]:
        plans = self._pages("describe_savings_plans", "savingsPlans", states=["active"])
        for plan in sorted(plans, key=lambda plan: plan["savingsPlanId"]):
            name = plan["savingsPlanId"]
            if (why := self._why_not(plan)) or not (rates := self._rates(name)):
                self._notes.append(
                    f"Savings Plan {name} is left out: {why or 'it has no rate for Linux in the region'}"
                )
                continue
            family = {"instanceFamily": plan["ec2InstanceFamily"]} if plan["savingsPlanType"] == "EC2Instance" else {}
            spec = {"hourlyCommitment": self._part(float(plan["commitment"])), **family, "rates": rates}
            yield self._object(f"sp-{name}", timestamp(plan["end"]), {"savingsPlan": spec})

    def _why_not(self, plan: Json) -> str:
        if plan["savingsPlanType"] not in ("Compute", "EC2Instance"):
            return f"it is a {plan['savingsPlanType']} plan"
        if plan["savingsPlanType"] == "EC2Instance" and plan["region"] != self._aws.region:
            return f"it is for {plan['region']}"
        if plan.get("currency", "USD") != "USD":
            return f"it is in {plan['currency']}, and the catalog's prices are in dollars"
        return ""

    def _rates(self, plan: str) -> dict[str, float]:
        wanted = {"region": self._aws.region, "productType": "EC2", "productDescription": _LINUX, "tenancy": "shared"}
        conditions = [{"name": name, "values": [value]} for name, value in wanted.items()]
        rates = {}
        for found in self._pages(
            "describe_savings_plan_rates", "searchResults", savingsPlanId=plan, filters=conditions
        ):
            # A type also has rates for unused reservations, and for Linux with other software.
            usage, _, instance_type = found["usageType"].partition(":")
            if usage.rpartition("-")[2] == "BoxUsage" and found["operation"] == "RunInstances" and float(found["rate"]):
                properties = {entry["name"]: entry["value"] for entry in found.get("properties", ())}
                rates[properties.get("instanceType", instance_type)] = float(found["rate"])
        return dict(sorted(rates.items()))

    def _pages(self, action: str, field: str, **params: Any) -> Iterator[Json]:
        return self._aws.pages("savingsplans", action, field, maxResults=1000, **params)

    def _part(self, amount: float) -> float:
        part = float(f"{amount * self._share:.6g}")
        return int(part) if part.is_integer() else part

    def _object(self, name: str, end: float, spec: Document) -> Document:
        metadata = {"name": name.lower(), "annotations": {f"{keys.GROUP}/share": f"{self._share * 100:g}%"}}
        return {"apiVersion": OURS, "kind": COMMITMENT, "metadata": metadata, "spec": {"end": format_time(end)} | spec}


def _hourly_price(reserved: Json) -> float:
    recurring = sum(charge["Amount"] for charge in reserved.get("RecurringCharges", ()))
    upfront = reserved.get("FixedPrice", 0) * HOUR / reserved["Duration"]
    return round(float(upfront + recurring + reserved.get("UsagePrice", 0)), 6)
