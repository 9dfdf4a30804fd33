"""EC2 node classes. The spec keeps its manifest's form, since most of it goes to EC2 as written."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from tidepack.model.base import Strict, Value, digest
from tidepack.model.kubelet_config import Count, KubeletPassthrough
from tidepack.model.resources import HUGEPAGES, MEMORY, Quantity, Resources, parse_amount

Percent = Annotated[int, Meta(ge=0, le=100)]
Switch = Literal["enabled", "disabled"]

AL2023, BOTTLEROCKET, CUSTOM = "AL2023", "Bottlerocket", "Custom"
EFA_ONLY = "efa-only"


class Kubelet(KubeletPassthrough, frozen=True):
    max_pods: Count | None = None
    pods_per_core: Count | None = None
    kube_reserved: dict[str, Quantity] = {}
    system_reserved: dict[str, Quantity] = {}
    eviction_hard: dict[str, Quantity] = {}
    eviction_soft: dict[str, Quantity] = {}
    eviction_soft_grace_period: dict[str, str] = {}
    eviction_max_pod_grace_period: Count | None = None
    cluster_dns: tuple[str, ...] = field(default=(), name="clusterDNS")
    cpu_cfs_quota: bool | None = field(default=None, name="cpuCFSQuota")
    image_gc_high: Percent | None = field(default=None, name="imageGCHighThresholdPercent")
    image_gc_low: Percent | None = field(default=None, name="imageGCLowThresholdPercent")
    cpu_manager_policy: Literal["none", "static"] = "none"
    cpu_manager_policy_options: dict[str, str] = {}
    reserved_system_cpus: str | int | None = field(default=None, name="reservedSystemCPUs")


class SubnetTerm(Strict, frozen=True):
    id: str = ""
    tags: dict[str, str] = {}


class SecurityGroupTerm(SubnetTerm, frozen=True):
    name: str = ""


class ImageTerm(SecurityGroupTerm, frozen=True):
    alias: str = ""
    owner: str = ""
    ssm_parameter: str = ""


class CapacityReservationTerm(SubnetTerm, frozen=True):
    owner_id: str = field(default="", name="ownerID")
    instance_match_criteria: Literal["open", "targeted"] | None = None


class Ebs(Strict, frozen=True):
    volume_size: Quantity | None = None
    volume_type: Literal["standard", "io1", "io2", "gp2", "sc1", "st1", "gp3"] | None = None
    iops: Count | None = None
    throughput: Count | None = None
    encrypted: bool | None = None
    delete_on_termination: bool | None = None
    kms_key_id: str = field(default="", name="kmsKeyID")
    snapshot_id: str = field(default="", name="snapshotID")
    volume_initialization_rate: Annotated[int, Meta(ge=100, le=300)] | None = None  # MiB/s


class BlockDevice(Strict, frozen=True):
    device_name: str
    ebs: Ebs = Ebs()
    root_volume: bool = False


class MetadataOptions(Strict, frozen=True):
    http_endpoint: Switch = "enabled"
    http_protocol_ipv6: Switch = field(default="disabled", name="httpProtocolIPv6")
    http_put_response_hop_limit: Annotated[int, Meta(ge=1, le=64)] = 1
    http_tokens: Literal["required", "optional"] = "required"


class NetworkInterface(Strict, frozen=True):
    network_card_index: Count
    device_index: Count
    interface_type: Literal["interface", "efa", "efa-only"]


class ConnectionTracking(Strict, frozen=True):
    """Idle timeouts, in seconds."""

    tcp_established_timeout: Annotated[int, Meta(ge=60, le=432_000)] | None = None
    udp_stream_timeout: Annotated[int, Meta(ge=60, le=180)] | None = None
    udp_timeout: Annotated[int, Meta(ge=30, le=60)] | None = None


class CpuOptions(Strict, frozen=True):
    nested_virtualization: Switch = "disabled"


class PlacementGroupSelector(Strict, frozen=True):
    name: str = ""
    id: str = ""


class NodeClassSpec(Strict, frozen=True):
    ami_selector_terms: Annotated[tuple[ImageTerm, ...], Meta(min_length=1, max_length=30)]
    subnet_selector_terms: Annotated[tuple[SubnetTerm, ...], Meta(min_length=1, max_length=30)]
    security_group_selector_terms: Annotated[tuple[SecurityGroupTerm, ...], Meta(min_length=1, max_length=30)]
    ami_family: Literal["AL2023", "Bottlerocket", "Custom"] | None = None
    role: str = ""
    instance_profile: str = ""
    user_data: str = ""
    tags: dict[str, str] = {}
    kubelet: Kubelet = Kubelet()
    block_device_mappings: tuple[BlockDevice, ...] = ()
    instance_store_policy: Literal["RAID0"] | None = None
    metadata_options: MetadataOptions = MetadataOptions()
    detailed_monitoring: bool = False
    associate_public_ip_address: bool | None = field(default=None, name="associatePublicIPAddress")
    ip_prefix_count: Count | None = None
    network_interfaces: Annotated[tuple[NetworkInterface, ...], Meta(max_length=150)] = ()
    connection_tracking: ConnectionTracking = ConnectionTracking()
    cpu_options: CpuOptions = CpuOptions()
    placement_group_selector: PlacementGroupSelector | None = None
    capacity_reservation_selector_terms: Annotated[tuple[CapacityReservationTerm, ...], Meta(max_length=30)] = ()
    context: str = ""
    hugepages: dict[str, str] = {}  # the memory for each page size, such as 2Mi

    @property
    def family(self) -> str:
        aliased = any(term.alias.startswith("bottlerocket@") for term in self.ami_selector_terms)
        return self.ami_family or (BOTTLEROCKET if aliased else AL2023)

    @property
    def block_devices(self) -> tuple[BlockDevice, ...]:
        def disk(device: str, size: str) -> BlockDevice:
            return BlockDevice(device, Ebs(size, "gp3", encrypted=True))

        if self.block_device_mappings or self.family == CUSTOM:
            return self.block_device_mappings
        if self.family == BOTTLEROCKET:
            return disk("/dev/xvda", "4Gi"), disk("/dev/xvdb", "20Gi")
        return (disk("/dev/xvda", "20Gi"),)

    @property
    def hugepage_resources(self) -> Resources:
        amounts = {HUGEPAGES + size: parse_amount(MEMORY, amount) for size, amount in self.hugepages.items()}
        return {resource: amount for resource, amount in amounts.items() if amount}


class Subnet(Value, frozen=True):
    id: str
    zone: str
    zone_id: str = field(default="", name="zoneID")
    free_addresses: int = field(default=0, name="freeAddresses")


class Image(Value, frozen=True):
    id: str
    arch: str
    variant: str = ""  # standard, nvidia or neuron; empty when unknown, and then it serves every type
    name: str = ""


class Shortfall(Value, frozen=True):
    """How much less of a resource a node offered than was estimated. It may be zero."""

    resource: str
    estimate: int  # of the machine's size in that resource; types with the same one are taken to fall equally short
    amount: int


class Observation(Value, frozen=True):
    """The least that a machine of one type and image has reported."""

    memory: int
    time: float
    shortfalls: tuple[Shortfall, ...] = ()
    launch_hash: str = field(default="", name="launchHash")  # of the node class under which those were seen


class ResolvedNodeClass(Value, frozen=True):
    """What a class's selectors found in the cloud."""

    spec_hash: str
    problem: str = ""
    subnets: tuple[Subnet, ...] = ()
    security_groups: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()  # newest first
    instance_profile: str = ""

    def image_for(self, arch: str, variant: str) -> Image | None:
        return next((i for i in self.images if i.arch == arch and i.variant in ("", variant)), None)


class PlacementGroup(Value, frozen=True):
    id: str
    name: str = ""
    strategy: str = ""  # cluster, partition or spread
    partitions: int = 0
    zone: str = ""  # of a cluster group that has instances, which cannot have any in another


class ResolvedNetwork(Value, frozen=True):
    """The rest of a class's resolution. It is a record of its own because release 0.1.0 writes ResolvedNodeClass."""

    ipv6: bool = False
    placement_group: PlacementGroup | None = None

    def selected_by(self, selector: PlacementGroupSelector | None) -> PlacementGroup | None:
        """The group, unless it was found for another selector."""
        group = self.placement_group
        return group if selector and group and (selector.id or selector.name) in (group.id, group.name) else None


class NodeClass(Value, frozen=True):
    name: str
    spec: NodeClassSpec
    spec_hash: str = ""
    launch_hash: str = ""  # leaves the selectors out: drift compares what they find
    observed: dict[str, Observation] = {}  # by `observation_key`
    # Only in a snapshot: by pool, the labels that its nodes have turned out to gain or, with None, to lack.
    corrected_labels: dict[str, dict[str, str | None]] = {}
    network: ResolvedNetwork = ResolvedNetwork()  # only in a snapshot too

    @property
    def placement_group(self) -> PlacementGroup | None:
        return self.network.selected_by(self.spec.placement_group_selector)


def with_networks(classes: Mapping[str, NodeClass], networks: Mapping[str, ResolvedNetwork]) -> Mapping[str, NodeClass]:
    if not networks:
        return classes
    return {name: replace(found, network=networks.get(name, found.network)) for name, found in classes.items()}


def observation_key(instance_type: str, image: str) -> str:
    return f"{instance_type}/{image}" if image else instance_type


def default_node_class(name: str) -> NodeClass:
    """Stands in where files name a class that they do not hold."""
    spec = NodeClassSpec((ImageTerm(alias="al2023@latest"),), (), ())
    return NodeClass(name, spec, digest(spec))
