"""What all plans on one snapshot share: the node table, the offerings' terms, topology groups and compiled rules."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from tidepack.model.pods import PodShape
from tidepack.model.policy import Policy
from tidepack.model.taints import PREFER_NO_SCHEDULE, Taint, untolerated
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.ledger import Ledger
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.selector import OfferingSelector
from tidepack.planning.capacity.terms import OfferingTerms
from tidepack.planning.many_pools.pool_index import FEW_POOLS, PoolIndex, Pools
from tidepack.planning.scheduling.compiler import RuleCompiler
from tidepack.planning.scheduling.node_table import NodeTable
from tidepack.planning.scheduling.preferences import Preference, preferences
from tidepack.planning.scheduling.topology_index import TopologyIndex
from tidepack.planning.scheduling.volume_binding import VolumeIndex
from tidepack.state.snapshot import Snapshot

_MAX_NARROWED = 64  # the oldest is dropped past this


class SchedulingContext:
    """It holds only caches, so no plan changes what another plan sees."""

    def __init__(
        self, snapshot: Snapshot, offerings: Offerings, policy: Policy, table: NodeTable | None = None
    ) -> None:
        self.snapshot, self.offerings, self.policy = snapshot, offerings, policy
        self.table = table or NodeTable(snapshot.state_nodes)
        self.topology_index = TopologyIndex(snapshot, offerings, self.table)
        self.compiler = RuleCompiler(snapshot, offerings, self.table, self.topology_index, policy)
        self.volumes = VolumeIndex(snapshot)
        self.ledger = Ledger(snapshot, offerings, policy.reserved_enis)
        self._selectors: dict[bytes, OfferingSelector] = {}
        self._narrowed: dict[Pools, SchedulingContext] = {}

    @cached_property
    def pool_index(self) -> PoolIndex:
        return PoolIndex(self.snapshot, self.offerings)

    def narrowed(self, pools: Pools, later: Snapshot | None = None) -> "SchedulingContext":
        """The context in which only these pools exist. `later` is this snapshot after some rounds of a plan."""
        if (found := self._narrowed.get(pools)) is None:
            if len(self._narrowed) >= _MAX_NARROWED:
                del self._narrowed[next(iter(self._narrowed))]
            whole, snapshot = self.offerings, replace(self.snapshot, pools=[self.snapshot.pools[n] for n in pools])
            names = (pool.node_class for pool in snapshot.pools if pool.node_class in snapshot.node_classes)
            own = replace(snapshot, node_classes={name: snapshot.node_classes[name] for name in names})
            offerings = Offerings(whole.catalog, own, whole.variants, self.policy.reserved_enis, whole)
            found = self._narrowed[pools] = SchedulingContext(snapshot, offerings, self.policy, self.table)
        if later and later is not self.snapshot:
            found = SchedulingContext(replace(later, pools=found.snapshot.pools), found.offerings, self.policy)
        found._soft_taints = self._soft_taints  # so that a pod has the same preferences in each
        return found

    def in_parts(self) -> Iterator["SchedulingContext"]:
        """Contexts with a few pools each, in order, for whatever looks at every pool on its own."""
        if (count := len(self.snapshot.pools)) <= FEW_POOLS:
            yield self
        else:
            yield from (self.narrowed(tuple(range(count)[n : n + FEW_POOLS])) for n in range(0, count, FEW_POOLS))

    def offering_selector(self, launchable: Bits) -> OfferingSelector:
        """Plans that may launch the same offerings share one, and so share its caches."""
        if (key := launchable.tobytes()) not in self._selectors:
            self._selectors[key] = OfferingSelector(self.offerings, launchable, self.policy.min_spot_types)
        return self._selectors[key]

    @cached_property
    def terms(self) -> OfferingTerms:
        """The offerings' terms before any limit is applied."""
        snapshot = self.snapshot
        return OfferingTerms.of(
            self.offerings, snapshot.unavailable_offerings, self.policy, snapshot.spot_interruptions
        )

    @property
    def available(self) -> Bits:
        return self.terms.available

    @cached_property
    def _soft_taints(self) -> set[Taint]:
        taint_sets = (*self.table.taints.sets, *(pool.taints for pool in self.snapshot.pools))
        return {taint for taints in taint_sets for taint in taints if taint.effect == PREFER_NO_SCHEDULE}

    def meets_soft_taint(self, shape: PodShape) -> bool:
        """Whether any node or pool has a PreferNoSchedule taint that the pod does not tolerate."""
        return bool(self._soft_taints) and untolerated(self._soft_taints, shape.tolerations, soft=True) is not None

    def preferences(self, shape: PodShape) -> list[Preference]:
        """The pod's preferences, in the order in which they are dropped."""
        soft_taint = self.meets_soft_taint(shape)
        if soft_taint or shape.preferred_nodes or shape.spreads or shape.affinity or shape.anti_affinity:
            return preferences(shape, soft_taint)
        return []
