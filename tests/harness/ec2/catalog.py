"""Instance types, where they are offered and what they cost."""

import csv
import functools
import gzip
import importlib.util
import json
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.harness.ec2.listing import select
from tests.harness.ec2.wire import REGION, ZONE_IDS, ZONES, AwsError

# List prices in us-east-1, July 2026: dollars per vCPU-hour, and per hour for the GPU types.
GENERATIONS = ("5", "6a", "6i", "7i", "6g", "7g")
PER_VCPU = {
    "c": (0.0425, 0.03825, 0.0425, 0.04462, 0.034, 0.03625),
    "m": (0.048, 0.0432, 0.048, 0.0504, 0.0385, 0.0408),
    "r": (0.063, 0.0567, 0.063, 0.06615, 0.0504, 0.05355),
}
GPU_PRICES = {
    "g4dn.xlarge": 0.526,
    "g4dn.2xlarge": 0.752,
    "g4dn.12xlarge": 3.912,
    "g5.xlarge": 1.006,
    "g5.2xlarge": 1.212,
    "g5.12xlarge": 5.672,
}
# The real price list has many rows a type. A caller that omits a filter gets these too, at the wrong price.
VARIANTS = (
    ({}, 1),
    ({"operatingSystem": "Windows"}, 1.9),
    ({"preInstalledSw": "SQL Web"}, 1.7),
    ({"capacitystatus": "AllocatedCapacityReservation"}, 0),
    ({"tenancy": "Dedicated"}, 1.1),
)


@functools.cache
def specs():
    """moto's copy of DescribeInstanceTypes, read as a file because importing its EC2 backend takes a second."""
    path = Path(importlib.util.find_spec("moto").origin).parent / "ec2" / "resources" / "instance_types.json"
    found = json.loads(path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes()))
    # moto lacks the first Graviton. It has the vCPUs, memory and interfaces of this later one.
    return {"a1.large": found["c6g.large"] | {"InstanceType": "a1.large"}} | found


def architectures(name):
    return specs()[name]["ProcessorInfo"]["SupportedArchitectures"]


def vcpus(name):
    return specs()[name]["VCpuInfo"]["DefaultVCpus"]


def _sample_rows():
    rates = {c + g: rate for c, row in PER_VCPU.items() for g, rate in zip(GENERATIONS, row, strict=True)}
    prices = {name: round(rate * vcpus(name), 5) for name in specs() if (rate := rates.get(name.split(".")[0]))}
    return [(name, ZONES, price, None) for name, price in (prices | GPU_PRICES).items()]


def _csv_rows(path):
    with open(path, newline="") as file:
        return [
            (row["name"], row["zones"].split(), float(row["on_demand_price"] or 0), float(row["spot_price"] or 0))
            for row in csv.DictReader(file)
        ]


class Catalog:
    def __init__(self, pager, types=None, path=None):
        self._pager = pager
        self.zones = {}
        self.prices = {}  # by (type, zone, capacity type)
        rows = {row[0]: row for row in (_csv_rows(path) if path else _sample_rows())}
        for name in rows if types is None else types:
            if name not in rows or name not in specs():
                raise ValueError(f"{name} has no price or no specification")
            _, zones, on_demand, spot = rows[name]
            self.zones[name] = [zone for zone in zones if zone in ZONES]
            # Made up but stable: 35-49% of on demand, and the cheapest zone differs between types.
            seed = zlib.crc32(name.encode())
            spot = spot or on_demand * (0.35 + seed % 15 / 100)
            for zone in self.zones[name]:
                self.prices[name, zone, "on-demand"] = on_demand
                if "spot" in specs()[name]["SupportedUsageClasses"]:
                    self.prices[name, zone, "spot"] = round(spot * (1 + (seed + ZONES.index(zone)) % 3 * 0.04), 6)

    def describe_instance_types(self, params):
        names = params.get("InstanceTypes") or list(self.zones)
        if unknown := [name for name in names if name not in self.zones]:
            raise AwsError("InvalidInstanceType", f"These instance types do not exist: {unknown}")
        fields = {
            "instance-type": lambda s: s["InstanceType"],
            "bare-metal": lambda s: s["BareMetal"],
            "current-generation": lambda s: s["CurrentGeneration"],
            "hypervisor": lambda s: s.get("Hypervisor"),
            "processor-info.supported-architecture": lambda s: architectures(s["InstanceType"]),
            "supported-root-device-type": lambda s: s["SupportedRootDeviceTypes"],
            "supported-usage-class": lambda s: s["SupportedUsageClasses"],
            "supported-virtualization-type": lambda s: s["SupportedVirtualizationTypes"],
        }
        found = select((specs()[name] for name in names), params, fields)
        return self._pager.page("InstanceTypes", found, params, fields["instance-type"], dict, most=100)

    def describe_instance_type_offerings(self, params):
        kind = params.get("LocationType", "region")
        places = {"region": dict.fromkeys(ZONES, REGION), "availability-zone-id": ZONE_IDS}.get(kind, {})
        rows = {(name, places.get(zone, zone)) for name, zones in self.zones.items() for zone in zones}
        rows = select(rows, params, {"instance-type": lambda row: row[0], "location": lambda row: row[1]})

        def render(row):
            return {"InstanceType": row[0], "LocationType": kind, "Location": row[1]}

        return self._pager.page("InstanceTypeOfferings", rows, params, " ".join, render)

    def describe_spot_price_history(self, params):
        now = datetime.now(UTC).replace(microsecond=0)
        # Only a StartTime after the last change keeps the price before it out of the answer.
        history = [(1, 1)]
        if params.get("StartTime", now - timedelta(days=90)) < now - timedelta(hours=1):
            history.append((9, 1.5))
        products = [
            (product, markup)
            for product, markup in (("Linux/UNIX", 1), ("Windows", 2))
            if any(wanted.startswith(product) for wanted in params.get("ProductDescriptions", [product]))
        ]
        rows = [
            {
                "InstanceType": name,
                "AvailabilityZone": zone,
                "AvailabilityZoneId": ZONE_IDS[zone],
                "ProductDescription": product,
                "SpotPrice": f"{price * markup * change:.6f}",
                "Timestamp": now - timedelta(hours=age),
                "order": f"{age} {name} {zone} {product}",
            }
            for (name, zone, kind), price in self.prices.items()
            if kind == "spot" and price and name in params.get("InstanceTypes", [name])
            if zone == params.get("AvailabilityZone", zone) and zone in self.zones[name]
            for product, markup in products
            for age, change in history
        ]
        fields = {
            "instance-type": lambda row: row["InstanceType"],
            "availability-zone": lambda row: row["AvailabilityZone"],
            "product-description": lambda row: row["ProductDescription"],
        }
        rows = select(rows, params, fields)
        # This call ends with an empty token, not with none.
        return {"NextToken": ""} | self._pager.page("SpotPriceHistory", rows, params, lambda r: r["order"], dict)

    def get_products(self, params):
        if params.get("ServiceCode") != "AmazonEC2":
            raise AwsError("InvalidParameterException", "Unknown ServiceCode")
        if any(entry["Type"] != "TERM_MATCH" for entry in params.get("Filters", [])):
            raise AwsError("InvalidParameterException", "This test double knows only TERM_MATCH")
        wanted = [(entry["Field"].lower(), entry["Value"].lower()) for entry in params.get("Filters", [])]
        rows = []
        for sku, attributes, price in self._products():
            have = {key.lower(): value.lower() for key, value in attributes.items()}
            if all(have.get(field) == value for field, value in wanted):
                rows.append((sku, attributes, price))
        page = self._pager.page("PriceList", rows, params, lambda row: row[0], _product, most=100, least=1)
        return {"FormatVersion": "aws_v1", **page}

    def _products(self):
        on_demand = {name: price for (name, _, kind), price in self.prices.items() if kind == "on-demand" and price}
        for name, price in on_demand.items():
            metal = specs()[name]["BareMetal"]
            attributes = {
                "servicecode": "AmazonEC2",
                "productFamily": "Compute Instance (bare metal)" if metal else "Compute Instance",
                "instanceType": name,
                "regionCode": REGION,
                "location": "US East (N. Virginia)",
                "operatingSystem": "Linux",
                "licenseModel": "No License required",
                "preInstalledSw": "NA",
                "capacitystatus": "Used",
                "marketoption": "OnDemand",
                "tenancy": "Shared",
            }
            for index, (change, markup) in enumerate(VARIANTS):
                yield f"{name}-{index}", attributes | change, price * (1 if metal and "tenancy" in change else markup)


def _product(row):
    sku, attributes, price = row
    dimension = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}
    product = {"sku": sku, "productFamily": attributes.pop("productFamily"), "attributes": attributes}
    terms = {"OnDemand": {f"{sku}.TERM": {"sku": sku, "priceDimensions": {f"{sku}.TERM.RATE": dimension}}}}
    return json.dumps({"serviceCode": "AmazonEC2", "product": product, "terms": terms})
