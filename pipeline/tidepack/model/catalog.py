"""Instance types and their prices."""

import re

from tidepack.model import labels as keys
from tidepack.model.base import Value
from tidepack.model.resources import AMD_GPU, GAUDI, NEURON, NVIDIA_GPU, Resources

ANY = "*"
_FAMILY = re.compile(r"([a-z]+)(?:-\d+tb)?(\d+)")
_REGION = re.compile(r"[a-z]+(?:-[a-z]+)+-\d+")
_GPU_RESOURCES = {"nvidia": NVIDIA_GPU, "amd": AMD_GPU, "habana": GAUDI}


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
    # The API gives these; the CSV format has no columns for them.
    more_labels: dict[str, str] = {}
    more_resources: Resources = {}

    def price(self, zone: str, capacity_type: str) -> float | None:
        if zone not in self.zones:
            return None
        return self.spot_prices.get(zone) if capacity_type == keys.SPOT else self.on_demand_price

    @property
    def devices(self) -> Resources:
        gpu = _GPU_RESOURCES.get(self.gpu_manufacturer)
        return ({gpu: self.gpus} if gpu and self.gpus else {}) | self.more_resources

    @property
    def image_variant(self) -> str:
        devices = self.devices
        return "nvidia" if NVIDIA_GPU in devices else "neuron" if NEURON in devices else "standard"

    def labels(self) -> dict[str, str]:
        family, _, size = self.name.partition(".")
        lineage = _FAMILY.match(family)
        facts = {
            "family": family,
            "size": size,
            "category": lineage and lineage[1],
            "generation": lineage and lineage[2],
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
            **{keys.INSTANCE + suffix: str(value) for suffix, value in facts.items() if value},
            **self.more_labels,
        }


class Catalog(Value, frozen=True):
    types: tuple[InstanceType, ...]
    id: str  # changes with the content
    fetched: float = 0
    overrides: str = ""  # a digest of the price file that it was made with


class UnavailableOffering(Value, frozen=True):
    """Offerings to leave alone for a while. Each of the first four fields may be ANY."""

    instance_type: str
    zone: str
    capacity_type: str
    pool: str = ANY
    until: float = 0
    cause: str = ""

    @property
    def key(self) -> str:
        return "/".join((self.instance_type, self.zone, self.capacity_type, self.pool))


def region_of(zone: str) -> str:
    match = _REGION.match(zone)
    return match[0] if match else zone
