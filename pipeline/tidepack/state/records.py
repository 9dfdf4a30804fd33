"""The stored records, with one typed field for each kind."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tidepack.model.addresses import AddressSupply
from tidepack.model.arrivals import ArrivedPod, PodTemplate, PoolCorrection
from tidepack.model.assignments import Batch, PodAssignment
from tidepack.model.buffers import BufferStatus, CapacityBuffer
from tidepack.model.catalog import Catalog, UnavailableOffering
from tidepack.model.class_faults import ClassFault
from tidepack.model.commitments import Commitment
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
from tidepack.model.records import ONLY, Event, Kind
from tidepack.model.reservation_supply import ReservationSupply
from tidepack.model.resources import Resources
from tidepack.model.safeguards import AwaitedWorkload, Breaker, NodeBackoff, Removal, TimedCondition, Timer
from tidepack.model.steering import Excess, SteeringRefusal
from tidepack.model.storage import CsiDriver, PersistentVolume, PersistentVolumeClaim, StorageCapacity, StorageClass
from tidepack.model.surge import Deployment
from tidepack.state.overlays import Overlays

_NO_CATALOG = Catalog((), "")


class Records:
    def __init__(self) -> None:
        self._by_kind: dict[Kind, dict[str, Any]] = {kind: {} for kind in Kind}
        by_kind = self._by_kind
        # The mirror, which the watcher writes.
        self.pods: Mapping[str, Pod] = by_kind[Kind.POD]  # by UID
        self.nodes: Mapping[str, Node] = by_kind[Kind.NODE]
        self.stored_claims: Mapping[str, NodeClaim] = by_kind[Kind.NODE_CLAIM]
        self.pools: Mapping[str, NodePool] = by_kind[Kind.POOL]
        self.node_classes: Mapping[str, NodeClass] = by_kind[Kind.NODE_CLASS]
        self.own_overlays: Mapping[str, NodeOverlay] = by_kind[Kind.OVERLAY]
        self.karpenter_overlays: Mapping[str, NodeOverlay] = by_kind[Kind.KARPENTER_OVERLAY]
        self.daemon_sets: Mapping[str, PodShape] = by_kind[Kind.DAEMON_SET]  # their templates
        self.deployments: Mapping[str, Deployment] = by_kind[Kind.DEPLOYMENT]
        self.pod_templates: Mapping[str, PodShape] = by_kind[Kind.POD_TEMPLATE]
        self.own_buffers: Mapping[str, CapacityBuffer] = by_kind[Kind.CAPACITY_BUFFER]
        self.namespaces: Mapping[str, Mapping[str, str]] = by_kind[Kind.NAMESPACE]  # their labels
        self.pvcs: Mapping[str, PersistentVolumeClaim] = by_kind[Kind.VOLUME_CLAIM]
        self.volumes: Mapping[str, PersistentVolume] = by_kind[Kind.VOLUME]
        self.storage_classes: Mapping[str, StorageClass] = by_kind[Kind.STORAGE_CLASS]
        self.volume_limits: Mapping[str, Resources] = by_kind[Kind.VOLUME_LIMITS]  # by node
        self.csi_drivers: Mapping[str, CsiDriver] = by_kind[Kind.CSI_DRIVER]
        self.capacities: Mapping[str, StorageCapacity] = by_kind[Kind.STORAGE_CAPACITY]
        self.budgets: Mapping[str, PodDisruptionBudget] = by_kind[Kind.DISRUPTION_BUDGET]
        self.provisioning_requests: Mapping[str, ProvisioningRequest] = by_kind[Kind.PROVISIONING_REQUEST]
        self.pod_groups: Mapping[str, PodGroup] = by_kind[Kind.POD_GROUP]
        self.volcano_pod_groups: Mapping[str, PodGroup] = by_kind[Kind.VOLCANO_POD_GROUP]
        self.karpenter_pools: Mapping[str, NodePool] = by_kind[Kind.KARPENTER_POOL]
        self.problems: Mapping[str, str] = by_kind[Kind.PROBLEM]  # why each `kind/name` could not be read
        # The working records, which the stages write.
        self.planned_claims: Mapping[str, NodeClaim] = by_kind[Kind.PLANNED]  # those not yet in the mirror
        self.assignments: Mapping[str, PodAssignment] = by_kind[Kind.ASSIGNMENT]  # by pod UID
        self.batches: Mapping[str, Batch] = by_kind[Kind.BATCH]
        self.gangs: Mapping[str, GangStatus] = by_kind[Kind.GANG]  # those that wait
        self.commands: Mapping[str, DisruptionCommand] = by_kind[Kind.DISRUPTION_COMMAND]
        self.disruption_statuses: Mapping[str, DisruptionStatus] = by_kind[Kind.DISRUPTION_STATUS]
        self.spot_interruptions: Mapping[str, SpotInterruptions] = by_kind[Kind.SPOT_INTERRUPTIONS]
        self.unavailable_offerings: Mapping[str, UnavailableOffering] = by_kind[Kind.UNAVAILABLE_OFFERING]
        self.resolved: Mapping[str, ResolvedNodeClass] = by_kind[Kind.RESOLVED]
        self.class_faults: Mapping[str, ClassFault] = by_kind[Kind.CLASS_FAULT]
        self.networks: Mapping[str, ResolvedNetwork] = by_kind[Kind.RESOLVED_NETWORK]  # by node class
        self.events: Mapping[str, tuple[Event, ...]] = by_kind[Kind.EVENTS]  # those still to be posted
        self.notes: Mapping[str, str] = by_kind[Kind.NOTE]
        self.awaited_workloads: Mapping[str, AwaitedWorkload] = by_kind[Kind.AWAITED_WORKLOAD]
        self.instance_lookups: Mapping[str, InstanceLookup] = by_kind[Kind.INSTANCE_LOOKUP]  # by zone, or ANY
        self.terminate_requests: Mapping[str, TerminateRequest] = by_kind[Kind.TERMINATE_REQUEST]  # by NodeClaim
        self.zonal_shifts: Mapping[str, ZonalShift] = by_kind[Kind.ZONAL_SHIFT]  # by zone
        self.node_backoffs: Mapping[str, NodeBackoff] = by_kind[Kind.NODE_BACKOFF]
        self.all_breakers: Mapping[str, Breaker] = by_kind[Kind.BREAKER]
        self.overlay_faults: Mapping[str, OverlayFault] = by_kind[Kind.OVERLAY_FAULT]  # by pool/resource
        self.arrived_pods: Mapping[str, ArrivedPod] = by_kind[Kind.ARRIVED_POD]  # by workload
        self.pool_corrections: Mapping[str, PoolCorrection] = by_kind[Kind.POOL_CORRECTION]
        # By workload: the nodes on which the scheduler would not put its pods, and since when.
        self.refused_nodes: Mapping[str, Mapping[str, float]] = by_kind[Kind.REFUSED_NODES]
        self.node_targets: Mapping[str, NodeTarget] = by_kind[Kind.NODE_TARGET]  # by NodeClaim
        self.restarts: Mapping[str, tuple[Restart, ...]] = by_kind[Kind.RESTARTS]  # by workload
        self.buffer_statuses: Mapping[str, BufferStatus] = by_kind[Kind.BUFFER_STATUS]
        self.steering_refusals: Mapping[str, SteeringRefusal] = by_kind[Kind.STEERING_REFUSAL]
        self.migrations: Mapping[str, MigrationState] = by_kind[Kind.MIGRATION]  # by pool
        self.migration_plans: Mapping[str, MigrationPlan] = by_kind[Kind.MIGRATION_PLAN]  # those still to be posted
        self._timers: Mapping[str, Timer] = by_kind[Kind.TIMER]
        self.unreadable: dict[tuple[Kind, str], str] = {}  # why each record that could not be decoded is missing

    def records(self) -> Iterator[tuple[Kind, str, Any]]:
        """All of them, as a new state takes them."""
        return ((kind, key, value) for kind, values in self._by_kind.items() for key, value in values.items())

    @property
    def catalog(self) -> Catalog:
        catalog: Catalog = self._by_kind[Kind.CATALOG].get(ONLY, _NO_CATALOG)
        return catalog

    @cached_property
    def overlays(self) -> Overlays:
        """One of ours hides Karpenter's of the same name, which it was probably converted from."""
        stated = {**self.karpenter_overlays, **self.own_overlays}
        return Overlays(stated.values(), self.pools.values(), self.catalog, self.overlay_faults.values())

    @property
    def has_karpenter_overlays(self) -> bool:
        return bool(self.karpenter_overlays or self.problems_of(Kind.KARPENTER_OVERLAY))

    @cached_property
    def commitments(self) -> list[Commitment]:
        """Those that have ended too."""
        return [stated.resolved(self.catalog.types) for _, stated in sorted(self._by_kind[Kind.COMMITMENT].items())]

    def commitments_at(self, now: float) -> list[Commitment]:
        return [found for found in self.commitments if not 0 < found.ends <= now]

    def pools_in_order(self) -> list[NodePool]:
        return sorted((pool for pool in self.pools.values() if not pool.deleting), key=lambda p: (-p.weight, p.name))

    def uids(self, *kinds: Kind) -> dict[str, str]:
        """By `kind/name`."""
        return {f"{kind}/{name}": found.uid for kind in kinds for name, found in self._by_kind[kind].items()}

    def problems_of(self, kind: Kind) -> dict[str, str]:
        """By name, why each object of that kind could not be read."""
        named = ((*key.split("/", 1), problem) for key, problem in self.problems.items() if key.startswith(f"{kind}/"))
        return {name: problem for _, name, problem in named if name != "*"}

    @property
    def addresses(self) -> AddressSupply | None:
        addresses: AddressSupply | None = self._by_kind[Kind.ADDRESSES].get(ONLY)
        return addresses

    @property
    def quotas(self) -> QuotaSupply | None:
        quotas: QuotaSupply | None = self._by_kind[Kind.QUOTAS].get(ONLY)
        return quotas

    @property
    def reservation_supply(self) -> ReservationSupply | None:
        supply: ReservationSupply | None = self._by_kind[Kind.RESERVATION_SUPPLY].get(ONLY)
        return supply

    @property
    def supply_marks(self) -> list[dict[str, int]]:
        """They change when the addresses or the quotas have changed enough to plan again for."""
        return [supply.marks for supply in (self.addresses, self.quotas) if supply]

    @property
    def price_status(self) -> PriceStatus | None:
        status: PriceStatus | None = self._by_kind[Kind.PRICE_STATUS].get(ONLY)
        return status

    @property
    def breakers(self) -> Mapping[str, Breaker]:
        """Those that restrict launches now."""
        return {key: breaker for key, breaker in self.all_breakers.items() if not breaker.recovered}

    @property
    def pause(self) -> PauseState:
        """A pause that cannot be decoded is taken to stop disruption."""
        if any(kind is Kind.PAUSE for kind, _ in self.unreadable):
            return PauseState(disruption=True)
        pause: PauseState = next(iter(self._by_kind[Kind.PAUSE].values()), PauseState())
        return pause

    @property
    def removals(self) -> dict[str, Removal] | None:
        removals: dict[str, Removal] | None = self._by_kind[Kind.REMOVALS].get(ONLY)
        return removals

    @property
    def buffers(self) -> Mapping[str, CapacityBuffer]:
        """Ours hides its namesake in the upstream group, so that `tidepack convert` does not double a buffer."""
        return {**self._by_kind[Kind.UPSTREAM_BUFFER], **self.own_buffers}

    @property
    def excess(self) -> Excess | None:
        excess: Excess | None = self._by_kind[Kind.EXCESS].get(ONLY)
        return excess

    def templates(self, kind: Kind) -> Mapping[str, PodTemplate]:
        """`kind` is one of TEMPLATE_KINDS."""
        return self._by_kind[kind]

    def correction(self, pool: str) -> PoolCorrection | None:
        """The one that plans follow."""
        found = self.pool_corrections.get(pool)
        return None if found is None or found.lapsed else found

    def timer(self, condition: TimedCondition, name: str) -> Timer | None:
        return self._timers.get(f"{condition}/{name}")

    def timers(self, condition: TimedCondition) -> dict[str, Timer]:
        prefix = f"{condition}/"
        return {key.removeprefix(prefix): found for key, found in self._timers.items() if key.startswith(prefix)}
