"""The scheduling fields of a pod, as the API writes them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from tidepack.manifests.common import Condition, LabelSelector, NodeSelector, NodeSelectorTerm, Object, Wire
from tidepack.model.resources import Quantity
from tidepack.model.taints import Toleration

Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1, lt=2**31)]
Port = Annotated[int, Meta(ge=0, le=65535)]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class ResourceSpec(Wire):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class ContainerPort(Wire):
    container_port: Port = 0
    host_port: Port = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(Wire):
    name: str = ""
    resources: ResourceSpec = field(default_factory=ResourceSpec)
    ports: list[ContainerPort] = []
    restart_policy: str = ""


class PreferredNode(Wire):
    weight: Int32
    preference: NodeSelectorTerm


class NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: list[PreferredNode] = field(default_factory=list, name=_PREFERRED)


class PodTerm(Wire):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class PreferredPod(Wire):
    weight: Positive
    pod_affinity_term: PodTerm


class PodAffinity(Wire):
    required: list[PodTerm] = field(default_factory=list, name=_REQUIRED)
    preferred: list[PreferredPod] = field(default_factory=list, name=_PREFERRED)


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire):
    topology_key: str
    max_skew: Positive
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Positive = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: list[str] = []


class PvcSource(Wire):
    claim_name: str


class PvcSpec(Wire):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: list[str] = []
    resources: ResourceSpec = field(default_factory=ResourceSpec)
    selector: LabelSelector | None = None
    volume_mode: str = ""
    volume_attributes_class_name: str = ""


class PvcObject(Object):
    spec: PvcSpec = field(default_factory=PvcSpec)


class EphemeralSource(Wire):
    volume_claim_template: PvcObject = field(default_factory=PvcObject)


class PodVolume(Wire):
    name: str = ""
    persistent_volume_claim: PvcSource | None = None
    ephemeral: EphemeralSource | None = None


class Named(Wire):
    name: str = ""


class PodSpec(Wire):
    containers: Annotated[list[Container], Meta(min_length=1)]
    init_containers: list[Container] = []
    resources: ResourceSpec | None = None
    overhead: dict[str, Quantity] = {}
    runtime_class_name: str = ""
    restart_policy: str = ""
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = field(default_factory=Affinity)
    tolerations: list[Toleration] = []
    topology_spread_constraints: list[SpreadConstraint] = []
    volumes: list[PodVolume] = []
    host_network: bool = False
    os: Named | None = None
    priority: Int32 | None = None
    priority_class_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: list[Named] = []
    resource_claims: list[Named] = []
    termination_grace_period_seconds: Int64 = 30

    @property
    def finite(self) -> bool:
        return self.restart_policy in ("Never", "OnFailure")


class ContainerStatus(Wire):
    name: str = ""
    resources: ResourceSpec | None = None
    allocated_resources: dict[str, Quantity] = {}


class PodStatus(Wire):
    phase: str = ""
    resize: str = ""  # before Kubernetes 1.33; a condition since
    conditions: list[Condition] = []
    nominated_node_name: str = ""
    start_time: str | None = None
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class PodObject(Object, kw_only=True):
    """A pod, or a controller's pod template."""

    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)
