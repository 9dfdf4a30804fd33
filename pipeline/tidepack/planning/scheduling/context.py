"""What all plans on one snapshot share: the node table, the offerings' terms, topology groups and compiled rules."""

from functools import cached_property

from tidepack.model.pods import PodShape
from tidepack.model.policy import Policy
from tidepack.model.taints import PREFER_NO_SCHEDULE, Taint, untolerated
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.ledger import Ledger
from tidepack.planning.capacity.offerings import Offerings
from tidepack.planning.capacity.selector import OfferingSelector
from tidepack.planning.capacity.terms import OfferingTerms
from tidepack.planning.scheduling.compiler import RuleCompiler
from tidepack.planning.scheduling.node_table import NodeTable
from tidepack.planning.scheduling.preferences import Preference, preferences
from tidepack.planning.scheduling.topology_index import TopologyIndex
from tidepack.planning.scheduling.volume_binding import VolumeIndex
from tidepack.state.snapshot import Snapshot


class SchedulingContext:
    """It holds only caches, so no plan changes what another plan sees."""

    def __init__(self, snapshot: Snapshot, offerings: Offerings, policy: Policy) -> None:
        self.snapshot, self.offerings, self.policy = snapshot, offerings, policy
        self.table = NodeTable(snapshot.state_nodes)
        self.topology_index = TopologyIndex(snapshot, offerings, self.table)
        self.compiler = RuleCompiler(snapshot, offerings, self.table, self.topology_index, policy)
        self.volumes = VolumeIndex(snapshot)
        self.ledger = Ledger(snapshot, offerings, policy.reserved_enis)
        self._selectors: dict[bytes, OfferingSelector] = {}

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
        taint_sets = (*self.table.taint_sets, *(pool.taints for pool in self.snapshot.pools))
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
