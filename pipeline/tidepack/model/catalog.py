"""Instance types and their offerings."""

import re

from tidepack.model import labels as keys
from tidepack.model.base import Value
from tidepack.model.resources import AMD_GPU, GAUDI, NEURON, NVIDIA_GPU, Resources

ANY = "*"
_FAMILY = re.compile(r"([a-z]+)(?:-\d+tb)?(\d+)")
_REGION = re.compile(r"[a-z]+(?:-[a-z]+)+-\d+")
_GPU_RESOURCES = {"nvidia": NVIDIA_GPU, "amd": AMD_GPU, "habana": GAUDI}


class Offering(Value, frozen=True):
    """An instance type as it is sold in one zone and capacity type."""

    instance_type: str
    zone: str
    capacity_type: str
    price: float  # $/h as billed; zero is a price like any other


class InstanceType(Value, frozen=True):
    name: str
    arch: str
    vcpus: int
    memory_mib: int
    enis: int
    ips_per_eni: int
    zones: tuple[str, ...]
    threads_per_core: int = 2
    gpus: int = 0
    gpu_manufacturer: str = ""
    gpu_name: str = ""
    gpu_memory_mib: int = 0
    cpu_manufacturer: str = ""
    hypervisor: str = ""
    local_nvme_gb: int = 0
    ebs_attachments: int = 0
    on_demand_price: float | None = None
    spot_prices: dict[str, float] = {}  # by zone
    more_labels: dict[str, str] = {}
    more_resources: Resources = {}

    def offering(self, zone: str, capacity_type: str) -> Offering | None:
        """Returns None if the type is not sold in that zone and capacity type."""
        price = self.spot_prices.get(zone) if capacity_type == keys.SPOT else self.on_demand_price
        price = 0 if capacity_type == keys.RESERVED else price  # the reservation is paid for, used or not
        if price is None or zone not in self.zones:
            return None
        return Offering(self.name, zone, capacity_type, price)

    @property
    def devices(self) -> Resources:
        gpu = _GPU_RESOURCES.get(self.gpu_manufacturer)
        return ({gpu: self.gpus} if gpu and self.gpus else {}) | self.more_resources

    @property
    def is_nitro(self) -> bool:
        """Bare metal is built on Nitro too, and names no hypervisor."""
        return self.hypervisor != "xen"

    @property
    def image_variant(self) -> str:
        devices = self.devices
        return "nvidia" if NVIDIA_GPU in devices else "neuron" if NEURON in devices else "standard"

    def labels(self) -> dict[str, str]:
        """The well-known labels that a node of this type gets."""
        family, _, size = self.name.partition(".")
        parsed = _FAMILY.match(family)
        attributes = {
            "family": family,
            "size": size,
            "category": parsed and parsed[1],
            "generation": parsed and parsed[2],
            "cpu": self.vcpus,
            "memory": self.memory_mib,
            "cpu-manufacturer": self.cpu_manufacturer,
            "capability-flex": "true" if "-flex" in family else "false",
            "local-nvme": self.local_nvme_gb,
            "gpu-name": self.gpu_name,
            "gpu-manufacturer": self.gpu_manufacturer,
            "gpu-count": self.gpus,
            "gpu-memory": self.gpu_memory_mib,
            "tenancy": "default",
        }
        return {
            keys.ARCH: self.arch,
            keys.OS: "linux",
            keys.INSTANCE_TYPE: self.name,
            keys.INSTANCE + "hypervisor": self.hypervisor,
            **{keys.INSTANCE + suffix: str(value) for suffix, value in attributes.items() if value},
            **self.more_labels,
        }


class Catalog(Value, frozen=True):
    types: tuple[InstanceType, ...]
    id: str  # changes with the content
    fetched: float = 0
    overrides: str = ""  # a digest of the price file that it was made with
    zone_ids: dict[str, str] = {}  # only in a catalog from a file; a running cluster has them from its subnets


class UnavailableOffering(Value, frozen=True):
    """Offerings that are not launched until a given time. Each of the first four fields may be ANY."""

    instance_type: str
    zone: str
    capacity_type: str
    pool: str = ANY
    until: float = 0
    cause: str = ""  # shown to the pods that wait for these offerings

    @property
    def key(self) -> str:
        return "/".join((self.instance_type, self.zone, self.capacity_type, self.pool))


def is_metal(instance_type: str) -> bool:
    """Sizes are named `metal` or `metal-24xl`. A catalog may leave the hypervisor out, so that cannot tell."""
    return instance_type.partition(".")[2].startswith("metal")


def region_of(zone: str) -> str:
    match = _REGION.match(zone)
    return match[0] if match else zone
