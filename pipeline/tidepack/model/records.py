"""What the pipeline keeps in its store: the cluster's mirror and its own working records."""

from enum import StrEnum

from tidepack.model.addresses import AddressSupply
from tidepack.model.arrivals import ArrivedPod, PodTemplate, PoolCorrection
from tidepack.model.assignments import Batch, PodAssignment
from tidepack.model.base import Value
from tidepack.model.buffers import BufferStatus, CapacityBuffer, ScalableDeployment
from tidepack.model.catalog import Catalog, UnavailableOffering
from tidepack.model.class_faults import ClassFault
from tidepack.model.disruption import DisruptionCommand, DisruptionStatus, NodeTarget, PauseState, Restart
from tidepack.model.gangs import GangStatus, PodGroup, ProvisioningRequest
from tidepack.model.instances import InstanceLookup, TerminateRequest, ZonalShift
from tidepack.model.migration import MigrationPlan, MigrationState
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import NodeClass, ResolvedNetwork, ResolvedNodeClass
from tidepack.model.nodepools import NodePool
from tidepack.model.nodes import Node
from tidepack.model.overlays import NodeOverlay, OverlayFault
from tidepack.model.pods import Pod, PodDisruptionBudget, PodShape
from tidepack.model.prices import PriceStatus, SpotInterruptions
from tidepack.model.quotas import QuotaSupply
from tidepack.model.reservation_supply import ReservationSupply
from tidepack.model.safeguards import AwaitedWorkload, Breaker, NodeBackoff, Removal, Timer
from tidepack.model.stated_commitments import StatedCommitment
from tidepack.model.steering import Excess, SteeringRefusal
from tidepack.model.storage import CsiDriver, PersistentVolume, PersistentVolumeClaim, StorageCapacity, StorageClass


class Event(Value, frozen=True):
    """A Kubernetes Event."""

    kind: "Kind"
    name: str
    reason: str
    message: str
    namespace: str = ""
    uid: str = ""
    warning: bool = False


class Kind(StrEnum):
    """The values are part of the stored format."""

    POD = "pod"
    NODE = "node"
    NODE_CLAIM = "claim"
    POOL = "pool"
    NODE_CLASS = "nodeclass"
    COMMITMENT = "commitment"
    OVERLAY = "overlay"
    KARPENTER_OVERLAY = "karpenteroverlay"
    DAEMON_SET = "daemonset"
    REPLICA_SET = "replicaset"
    STATEFUL_SET = "statefulset"
    JOB = "job"
    REPLICATION_CONTROLLER = "replicationcontroller"
    DEPLOYMENT = "deployment"
    POD_TEMPLATE = "podtemplate"
    UPSTREAM_BUFFER = "upstreambuffer"
    CAPACITY_BUFFER = "capacitybuffer"
    NAMESPACE = "namespace"
    VOLUME_CLAIM = "volumeclaim"
    VOLUME = "volume"
    STORAGE_CLASS = "storageclass"
    VOLUME_LIMITS = "volumelimits"
    CSI_DRIVER = "csidriver"
    STORAGE_CAPACITY = "storagecapacity"
    DISRUPTION_BUDGET = "pdb"
    PROVISIONING_REQUEST = "provisioningrequest"
    POD_GROUP = "podgroup"
    VOLCANO_POD_GROUP = "volcanopodgroup"
    KARPENTER_POOL = "karpenterpool"
    PAUSE = "brakes"
    PROBLEM = "problem"  # an object that could not be read, under "kind/key"

    PLANNED = "planned"  # a NodeClaim that the mirror does not have yet
    ASSIGNMENT = "ticket"
    BATCH = "batch"
    GANG = "gang"
    DISRUPTION_COMMAND = "move"
    UNAVAILABLE_OFFERING = "shun"
    CATALOG = "catalog"
    PRICE_STATUS = "pricestatus"
    SPOT_INTERRUPTIONS = "spotinterruptions"
    RESOLVED = "resolved"
    CLASS_FAULT = "classfault"
    ADDRESSES = "addresses"
    QUOTAS = "quotas"
    RESOLVED_NETWORK = "resolvednetwork"
    RESERVATION_SUPPLY = "reservationsupply"
    DISRUPTION_STATUS = "verdict"
    EVENTS = "events"  # waiting to be posted
    NOTE = "note"
    TIMER = "timer"
    REMOVALS = "removals"
    INSTANCE_LOOKUP = "instancelookup"
    TERMINATE_REQUEST = "terminaterequest"
    ZONAL_SHIFT = "zonalshift"
    AWAITED_WORKLOAD = "awaitedworkload"
    NODE_BACKOFF = "nodebackoff"
    BREAKER = "breaker"
    OVERLAY_FAULT = "overlayfault"
    ARRIVED_POD = "arrivedpod"
    POOL_CORRECTION = "poolcorrection"
    REFUSED_NODES = "refusednodes"
    NODE_TARGET = "nodetarget"
    RESTARTS = "restarts"
    EXCESS = "excess"
    BUFFER_STATUS = "bufferstatus"
    STEERING_REFUSAL = "steeringrefusal"
    MIGRATION = "migration"
    MIGRATION_PLAN = "migrationplan"


_KINDS = list(Kind)
MIRRORED = frozenset(_KINDS[: _KINDS.index(Kind.PLANNED)])  # the watcher writes these, and workers write the rest


# The controllers whose pod templates are mirrored, by the kind that an owner reference names.
TEMPLATE_KINDS = {
    "ReplicaSet": Kind.REPLICA_SET,
    "StatefulSet": Kind.STATEFUL_SET,
    "Job": Kind.JOB,
    "ReplicationController": Kind.REPLICATION_CONTROLLER,
}
TYPES: dict[Kind, type] = {
    Kind.POD: Pod,
    Kind.NODE: Node,
    Kind.NODE_CLAIM: NodeClaim,
    Kind.POOL: NodePool,
    Kind.NODE_CLASS: NodeClass,
    Kind.COMMITMENT: StatedCommitment,
    Kind.OVERLAY: NodeOverlay,
    Kind.KARPENTER_OVERLAY: NodeOverlay,
    Kind.DAEMON_SET: PodShape,
    **dict.fromkeys(TEMPLATE_KINDS.values(), PodTemplate),
    Kind.DEPLOYMENT: ScalableDeployment,
    Kind.POD_TEMPLATE: PodShape,
    Kind.UPSTREAM_BUFFER: CapacityBuffer,
    Kind.CAPACITY_BUFFER: CapacityBuffer,
    Kind.NAMESPACE: dict[str, str],
    Kind.VOLUME_CLAIM: PersistentVolumeClaim,
    Kind.VOLUME: PersistentVolume,
    Kind.STORAGE_CLASS: StorageClass,
    Kind.VOLUME_LIMITS: dict[str, int],
    Kind.CSI_DRIVER: CsiDriver,
    Kind.STORAGE_CAPACITY: StorageCapacity,
    Kind.DISRUPTION_BUDGET: PodDisruptionBudget,
    Kind.PROVISIONING_REQUEST: ProvisioningRequest,
    Kind.POD_GROUP: PodGroup,
    Kind.VOLCANO_POD_GROUP: PodGroup,
    Kind.KARPENTER_POOL: NodePool,
    Kind.PAUSE: PauseState,
    Kind.PROBLEM: str,
    Kind.PLANNED: NodeClaim,
    Kind.ASSIGNMENT: PodAssignment,
    Kind.BATCH: Batch,
    Kind.GANG: GangStatus,
    Kind.DISRUPTION_COMMAND: DisruptionCommand,
    Kind.UNAVAILABLE_OFFERING: UnavailableOffering,
    Kind.CATALOG: Catalog,
    Kind.PRICE_STATUS: PriceStatus,
    Kind.SPOT_INTERRUPTIONS: SpotInterruptions,
    Kind.RESOLVED: ResolvedNodeClass,
    Kind.CLASS_FAULT: ClassFault,
    Kind.ADDRESSES: AddressSupply,
    Kind.QUOTAS: QuotaSupply,
    Kind.RESOLVED_NETWORK: ResolvedNetwork,
    Kind.RESERVATION_SUPPLY: ReservationSupply,
    Kind.DISRUPTION_STATUS: DisruptionStatus,
    Kind.EVENTS: tuple[Event, ...],
    Kind.NOTE: str,
    Kind.TIMER: Timer,
    Kind.REMOVALS: dict[str, Removal],  # by NodeClaim
    Kind.INSTANCE_LOOKUP: InstanceLookup,
    Kind.TERMINATE_REQUEST: TerminateRequest,
    Kind.ZONAL_SHIFT: ZonalShift,
    Kind.AWAITED_WORKLOAD: AwaitedWorkload,
    Kind.NODE_BACKOFF: NodeBackoff,
    Kind.BREAKER: Breaker,
    Kind.OVERLAY_FAULT: OverlayFault,
    Kind.ARRIVED_POD: ArrivedPod,
    Kind.POOL_CORRECTION: PoolCorrection,
    Kind.REFUSED_NODES: dict[str, float],
    Kind.NODE_TARGET: NodeTarget,
    Kind.RESTARTS: tuple[Restart, ...],  # those of the last hour, by workload
    Kind.EXCESS: Excess,
    Kind.BUFFER_STATUS: BufferStatus,
    Kind.STEERING_REFUSAL: SteeringRefusal,
    Kind.MIGRATION: MigrationState,
    Kind.MIGRATION_PLAN: MigrationPlan,
}
RESTORED = "restored"  # the note which says that this epoch has its pods' assignments back
ONLY = "only"  # the key in a kind that has one record
