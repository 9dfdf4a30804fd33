"""Instance types, where they are offered, and their prices."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from tidepack.adapters.aws.api import Aws, Json
from tidepack.adapters.aws.features import features
from tidepack.adapters.aws.prices import OnDemandPrices, spot_prices
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model import labels as keys
from tidepack.model.catalog import Catalog, InstanceType
from tidepack.model.resources import NEURON
from tidepack.ports.cloud import CatalogReading
from tidepack.ports.errors import OutageError

T = TypeVar("T")
_ARCHES = {"x86_64": "amd64", "arm64": "arm64"}


def fetch_catalog(aws: Aws, last: Catalog) -> CatalogReading:
    """If prices cannot be read, the result keeps the prices and the time of `last`."""
    pricing = OnDemandPrices(aws)
    described = list(aws.pages("ec2", "describe_instance_types", "InstanceTypes", MaxResults=100))
    zones = defaultdict(list)
    where = {"LocationType": "availability-zone", "MaxResults": 1000}
    for offering in aws.pages("ec2", "describe_instance_type_offerings", "InstanceTypeOfferings", patience=5, **where):
        zones[offering["InstanceType"]].append(offering["Location"])
    unread: dict[str, str] = {}
    spot = {t.name: t.spot_prices for t in last.types} | _try_prices(lambda: spot_prices(aws), keys.SPOT, unread)
    on_demand = {t.name: t.on_demand_price for t in last.types if t.on_demand_price}
    on_demand |= _try_prices(pricing.result, keys.ON_DEMAND, unread)
    types = []
    for info in described:
        if not zones[name := info["InstanceType"]]:
            continue
        if arch := next((_ARCHES[a] for a in info["ProcessorInfo"]["SupportedArchitectures"] if a in _ARCHES), ""):
            types.append(_instance_type(info, arch, zones[name], on_demand.get(name), spot.get(name, {})))
    if not types:
        raise OutageError(f"EC2 lists no instance types in {aws.region}")
    return CatalogReading(make_catalog(types, last.fetched if unread else time.time()), unread)


def fetch_prices(aws: Aws, last: Catalog, capacity_type: str) -> CatalogReading:
    """The types of `last`, with the current prices of one capacity type."""
    unread: dict[str, str] = {}
    if capacity_type == keys.SPOT:
        spot = _try_prices(lambda: spot_prices(aws), capacity_type, unread)
        types = [
            replace(t, spot_prices={zone: p for zone, p in spot.get(t.name, t.spot_prices).items() if zone in t.zones})
            for t in last.types
        ]
    else:
        on_demand = _try_prices(OnDemandPrices(aws).result, capacity_type, unread)
        types = [replace(t, on_demand_price=on_demand.get(t.name, t.on_demand_price)) for t in last.types]
    return CatalogReading(make_catalog(types, last.fetched), unread)


def fetch_zone_ids(aws: Aws) -> dict[str, str]:
    """Each account has its own names for the zones. As in a running cluster, its subnets tell their IDs."""
    subnets = aws.pages("ec2", "describe_subnets", "Subnets", MaxResults=1000)
    return {s["AvailabilityZone"]: s["AvailabilityZoneId"] for s in subnets if s.get("AvailabilityZoneId")}


def _try_prices(fetch: Callable[[], dict[str, T]], capacity_type: str, unread: dict[str, str]) -> dict[str, T]:
    """Notes in `unread` why it returns none."""
    try:
        return fetch()
    except OutageError as error:
        unread[capacity_type] = str(error)
        return {}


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
        more_resources=resources | features(info),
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
