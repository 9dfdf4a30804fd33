"""Instance types, where they are offered, and their prices."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

import structlog

from tidepack.adapters.aws.api import Aws, Json
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model import labels as keys
from tidepack.model.catalog import Catalog, InstanceType
from tidepack.model.resources import NEURON
from tidepack.ports.errors import OutageError

log = structlog.get_logger()
T = TypeVar("T")
_ARCHES = {"x86_64": "amd64", "arm64": "arm64"}
_LINUX = {"operatingSystem": "Linux", "preInstalledSw": "NA", "capacitystatus": "Used", "marketoption": "OnDemand"}
_ALIKE_BY_CHANCE = 10  # up to this many types may have the same spot price by chance
_PRODUCTS = (("Shared", "Compute Instance"), ("Dedicated", "Compute Instance (bare metal)"))


def fetch_catalog(aws: Aws, last: Catalog) -> Catalog:
    """If prices cannot be read, the result keeps the prices and the time of `last`, so it is soon fetched again."""
    described = list(aws.pages("ec2", "describe_instance_types", "InstanceTypes", MaxResults=100))
    zones = defaultdict(list)
    where = {"LocationType": "availability-zone", "MaxResults": 1000}
    for offering in aws.pages("ec2", "describe_instance_type_offerings", "InstanceTypeOfferings", patience=5, **where):
        zones[offering["InstanceType"]].append(offering["Location"])
    on_demand, spot = _try_prices(_on_demand_prices, aws, "on-demand"), _try_prices(_spot_prices, aws, "spot")
    fetched = last.fetched if on_demand is None or spot is None else time.time()
    on_demand = {t.name: t.on_demand_price for t in last.types if t.on_demand_price} | (on_demand or {})
    spot = {t.name: t.spot_prices for t in last.types} | (spot or {})
    types = []
    for info in described:
        if not zones[name := info["InstanceType"]]:
            continue
        if arch := next((_ARCHES[a] for a in info["ProcessorInfo"]["SupportedArchitectures"] if a in _ARCHES), ""):
            types.append(_instance_type(info, arch, zones[name], on_demand.get(name), spot.get(name, {})))
    if not types:
        raise OutageError(f"EC2 lists no instance types in {aws.region}")
    return make_catalog(types, fetched)


def fetch_zone_ids(aws: Aws) -> dict[str, str]:
    """Each account has its own names for the zones. As in a running cluster, its subnets tell their IDs."""
    subnets = aws.pages("ec2", "describe_subnets", "Subnets", MaxResults=1000)
    return {s["AvailabilityZone"]: s["AvailabilityZoneId"] for s in subnets if s.get("AvailabilityZoneId")}


def _try_prices(fetch: Callable[[Aws], T], aws: Aws, what: str) -> T | None:
    try:
        return fetch(aws)
    except OutageError as error:
        log.warning(f"{what} prices could not be read", error=str(error))
        return None


def _on_demand_prices(aws: Aws) -> dict[str, float]:
    prices = {}
    for tenancy, family in _PRODUCTS:
        wanted = _LINUX | {"regionCode": aws.region, "tenancy": tenancy, "productFamily": family}
        matches = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
        for text in aws.pages("pricing", "get_products", "PriceList", ServiceCode="AmazonEC2", Filters=matches):
            product = json.loads(text)
            for term in product.get("terms", {}).get("OnDemand", {}).values():
                for dimension in term["priceDimensions"].values():
                    if price := float(next(iter(dimension["pricePerUnit"].values()), 0)):
                        prices[product["product"]["attributes"].get("instanceType", "")] = price
    return prices


def _spot_prices(aws: Aws) -> dict[str, dict[str, float]]:
    products = ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]
    history = aws.pages(
        "ec2",
        "describe_spot_price_history",
        "SpotPriceHistory",
        StartTime=datetime.now(UTC),
        ProductDescriptions=products,
    )
    prices: dict[str, dict[str, float]] = {}
    for entry in sorted(history, key=lambda entry: entry["Timestamp"]):
        if price := float(entry["SpotPrice"]):
            prices.setdefault(entry["InstanceType"], {})[entry["AvailabilityZone"]] = price
    distinct = {price for by_zone in prices.values() for price in by_zone.values()}
    if len(distinct) == 1 and len(prices) > _ALIKE_BY_CHANCE:
        log.warning(
            "every spot price is the same, as from an emulator; plans with them mean nothing", price=min(distinct)
        )
    return prices


def _instance_type(
    info: Json, arch: str, zones: list[str], on_demand: float | None, spot: dict[str, float]
) -> InstanceType:
    network, processor, usage = info["NetworkInfo"], info["ProcessorInfo"], info.get("SupportedUsageClasses", ())
    card = network.get("NetworkCards", [network])[network.get("DefaultNetworkCardIndex", 0)]
    gpus, storage = info.get("GpuInfo", {}).get("Gpus", []), info.get("InstanceStorageInfo", {})
    gpu = gpus[0] if len(gpus) == 1 else {}
    labels, resources = _extra_labels_and_resources(info, card)
    return InstanceType(
        name=info["InstanceType"],
        arch=arch,
        vcpus=info["VCpuInfo"]["DefaultVCpus"],
        memory_mib=info["MemoryInfo"]["SizeInMiB"],
        enis=card["MaximumNetworkInterfaces"],
        ips_per_eni=network["Ipv4AddressesPerInterface"],
        zones=tuple(sorted(zones)),
        threads_per_core=info["VCpuInfo"].get("DefaultThreadsPerCore", 1),
        gpus=sum(entry.get("Count", 0) for entry in gpus),
        gpu_manufacturer=_label(gpus[0].get("Manufacturer", "")) if gpus else "",
        gpu_name=_label(gpu.get("Name", "")),
        gpu_memory_mib=gpu.get("MemoryInfo", {}).get("SizeInMiB", 0),
        cpu_manufacturer=_label(processor.get("Manufacturer", "")),
        hypervisor=info.get("Hypervisor", ""),
        local_nvme_gb=storage.get("TotalSizeInGB", 0) if storage.get("NvmeSupport") != "unsupported" else 0,
        ebs_attachments=info.get("EbsInfo", {}).get("MaximumEbsAttachments", 0),
        on_demand_price=on_demand if keys.ON_DEMAND in usage else None,
        spot_prices={zone: price for zone, price in spot.items() if zone in zones and keys.SPOT in usage},
        more_labels=labels,
        more_resources=resources,
    )


def _extra_labels_and_resources(info: Json, card: Json) -> tuple[dict[str, str], dict[str, int]]:
    ebs, neurons = info.get("EbsInfo", {}), info.get("NeuronInfo", {}).get("NeuronDevices", [])
    optimized = ebs.get("EbsOptimizedInfo", {}) if ebs.get("EbsOptimizedSupport") == "default" else {}
    accelerator = (neurons or info.get("InferenceAcceleratorInfo", {}).get("Accelerators") or [{}])[0]
    facts = {
        "cpu-sustained-clock-speed-mhz": round(info["ProcessorInfo"].get("SustainedClockSpeedInGhz", 0) * 1000),
        "encryption-in-transit-supported": str(info["NetworkInfo"].get("EncryptionInTransitSupported", False)),
        "ebs-bandwidth": optimized.get("MaximumBandwidthInMbps"),
        "network-bandwidth": round(card.get("BaselineBandwidthInGbps", 0) * 1000),
        "accelerator-name": accelerator.get("Name"),
        "accelerator-manufacturer": accelerator.get("Manufacturer", "aws" if neurons else None),
        "accelerator-count": accelerator.get("Count"),
    }
    devices = sum(device["Count"] for device in neurons)
    cores = sum(device["Count"] * device.get("CoreInfo", {}).get("Count", 0) for device in neurons)
    labels = {keys.INSTANCE + suffix: _label(str(value)) for suffix, value in facts.items() if value}
    return labels, {NEURON: devices, f"{NEURON}core": cores} if devices else {}


def _label(text: str) -> str:
    return text.lower().replace(" ", "-")
