"""The fields of an eksctl ClusterConfig that bear on its node groups."""

from typing import Any

from msgspec import field

from tidepack.manifests.common import Document, Wire

Tolerated = Any  # a field that is looked at only to say that it is lost, or that changes nothing on a node


class Volume(Wire):
    volume_size: int = 80
    volume_type: str = "gp3"
    volume_name: str = ""
    volume_encrypted: bool | None = None
    volume_kms_key_id: str = field(default="", name="volumeKmsKeyID")
    volume_iops: int | None = field(default=None, name="volumeIOPS")
    volume_throughput: int | None = None
    snapshot_id: str = field(default="", name="snapshotID")


class Distribution(Wire):
    instance_types: tuple[str, ...] = ()
    on_demand_base_capacity: int = 0
    on_demand_percentage_above_base_capacity: int = 100
    max_price: Tolerated = None
    spot_instance_pools: Tolerated = None
    spot_allocation_strategy: Tolerated = None
    capacity_rebalance: Tolerated = None


class InstanceSelector(Wire):
    vcpus: int = field(default=0, name="vCPUs")
    memory: str = ""
    gpus: int | None = None
    cpu_architecture: str = "amd64"


class Iam(Wire):
    instance_profile_arn: str = field(default="", name="instanceProfileARN")
    instance_role_arn: str = field(default="", name="instanceRoleARN")
    instance_role_name: str = ""
    attach_policy: Tolerated = None
    attach_policy_arns: Tolerated = field(default=None, name="attachPolicyARNs")
    instance_role_permissions_boundary: Tolerated = None
    with_addon_policies: Tolerated = None


class SecurityGroups(Wire):
    attach_ids: tuple[str, ...] = field(default=(), name="attachIDs")
    with_shared: bool = True
    with_local: bool = True


class UpdateConfig(Wire):
    max_unavailable: int = 0
    max_unavailable_percentage: int = 0


class Ssh(Wire):
    allow: bool | None = None
    public_key: Tolerated = None
    public_key_name: Tolerated = None
    public_key_path: Tolerated = None
    source_security_group_ids: Tolerated = None
    enable_ssm: Tolerated = None


class Placement(Wire):
    group_name: str = ""


class NodeGroup(Volume, kw_only=True):
    name: str
    instance_type: str = ""
    instance_types: tuple[str, ...] = ()
    instances_distribution: Distribution | None = None
    instance_selector: InstanceSelector | None = None
    spot: bool = False
    availability_zones: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    private_networking: bool = False
    security_groups: SecurityGroups = field(default_factory=SecurityGroups)
    min_size: int | None = None
    max_size: int | None = None
    desired_capacity: int | None = None
    labels: dict[str, str] = {}
    taints: Any = None  # a list, or a map from key to value:effect
    tags: dict[str, str] = {}
    instance_name: str = ""
    iam: Iam = field(default_factory=Iam)
    ssh: Ssh = field(default_factory=Ssh)
    ami_family: str = "AmazonLinux2023"
    ami: str = ""
    additional_volumes: tuple[Volume, ...] = ()
    max_pods_per_node: int = 0
    kubelet_extra_config: Document = {}
    cluster_dns: str = field(default="", name="clusterDNS")
    pre_bootstrap_commands: tuple[str, ...] = ()
    override_bootstrap_command: str = ""
    disable_imds_v1: bool = field(default=True, name="disableIMDSv1")
    disable_pod_imds: bool = field(default=False, name="disablePodIMDS")
    enable_detailed_monitoring: bool = False
    efa_enabled: bool = False
    placement: Placement = field(default_factory=Placement)
    update_config: UpdateConfig = field(default_factory=UpdateConfig)


class Subnet(Wire):
    id: str = ""
    az: str = ""


class Subnets(Wire):
    private: dict[str, Subnet] = {}
    public: dict[str, Subnet] = {}


class Vpc(Wire):
    subnets: Subnets = field(default_factory=Subnets)
    shared_node_security_group: str = ""


class ClusterMetadata(Wire):
    name: str
    tags: dict[str, str] = {}


class ClusterConfig(Wire):
    metadata: ClusterMetadata
    vpc: Vpc = field(default_factory=Vpc)
    managed_node_groups: list[Document] = []
    node_groups: list[Document] = []
