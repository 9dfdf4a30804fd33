"""A copy of the cluster on which the pipeline's disruption methods run, move after move, until it comes to rest."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from msgspec import UnsetType
from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.nodeclaims import LaunchAttempt, NodeClaim, Phase
from tidepack.model.nodepools import UNDERUTILIZED, NodePool
from tidepack.model.nodes import Node
from tidepack.model.records import Kind
from tidepack.planning.disruption.budgets import Budgets
from tidepack.planning.disruption.candidates import find_candidates, pods_on
from tidepack.planning.disruption.lasting_surplus import lasting_surplus
from tidepack.planning.disruption.method import Decision, ScanContext
from tidepack.planning.disruption.payback import Payback
from tidepack.planning.disruption.registry import run_methods
from tidepack.planning.disruption.restarts import RestartCosts
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.disruption.trials import SearchWidth
from tidepack.planning.plan import NewNode
from tidepack.planning.planner import Planner
from tidepack.reports.auditing.patience import after_waiting
from tidepack.reports.auditing.prices import cluster_cost, drop_ended_commitments, listed, missing_price
from tidepack.reports.billing import Billing, billing
from tidepack.reports.static_pools import scaling
from tidepack.state.cluster import ClusterState

_DAY = 24 * 3600
# A scan tries to replace only a few nodes, in rotation. So one scan without a move does not show rest.
_MIN_QUIET_SCANS, _NODES_TRIED_IN_A_SCAN = 3, 5
_SMALL_CLUSTER = 10  # nodes
_MAX_MOVES_PER_NODE = 20  # reached only if the moves go round in a circle
# A large cluster makes its largest move for as long as that saves. Then it searches wider, in fewer scans.
_LARGE_CLUSTER = 100  # nodes
USUAL_WIDTH = SearchWidth()
_LARGEST_ONLY = SearchWidth(singles=0, paired=0, groups=(), deletions=0, retries=0, thorough=True)
_WIDE = SearchWidth(singles=50, retries=1000, explaining=False)

OutOfTime = Callable[[], bool]


@dataclass
class Projection:
    state: ClusterState
    planner: Planner
    thresholds: Thresholds
    now: float
    pods_changed: dict[str, float]  # when each node that was ever there last gained a pod
    launched: dict[str, NewNode] = field(default_factory=dict)
    moves: int = 0
    evictions: int = 0
    at_rest: bool = False
    kept: dict[str, str] = field(default_factory=dict)  # why each node stayed in the last scan
    scans: int = 0

    @classmethod
    def of(cls, state: ClusterState, planner: Planner, thresholds: Thresholds, now: float) -> "Projection":
        """The cluster once every waiting time has passed, with each pool's nodes as tidepack's own."""
        own = ClusterState(state.records())
        drop_ended_commitments(own, now)
        sizes = Counter(node.pool for node in state.state_nodes.values())
        for name, pool in state.pools.items():
            own.set(Kind.POOL, name, after_waiting(pool, sizes[name], now))
        projection = cls(own, planner, thresholds, now, dict.fromkeys(state.state_nodes, now))
        for state_node in state.state_nodes.values():
            # Only NodeClaims count against budgets, and a node that is NotReady or leaving will not do so for long.
            node, settled = state_node.node, state_node.usable and not state_node.claim
            if node and settled and state_node.pool in own.pools:
                projection._adopt(node, own.pools[state_node.pool], move="")
        projection.now = max([now, *(p.protected_until for p in own.pods.values() if p.protected_until < math.inf)])
        projection._wait()
        return projection

    def copy(self) -> "Projection":
        state = ClusterState(self.state.records())
        return dataclasses.replace(
            self, state=state, pods_changed=dict(self.pods_changed), launched=dict(self.launched)
        )

    @property
    def cost(self) -> float:
        return self.cost_after(())

    def cost_after(self, removed: Container[str], new: Sequence[NewNode] = ()) -> float:
        return cluster_cost(self.state, (n for name, n in self.state.state_nodes.items() if name not in removed), new)

    def billing(self, removed: Container[str] = (), new: Sequence[NewNode] = ()) -> Billing | UnsetType:
        staying = (node for name, node in self.state.state_nodes.items() if name not in removed)
        return billing(self.state, listed(self.state, staying, new), now=0)

    def decisions(self, width: SearchWidth = USUAL_WIDTH) -> Iterator[Decision]:
        """One scan. Its decisions are valid until one of them is applied."""
        state, now = self.state, self.now
        candidates, self.kept = find_candidates(state, self.planner.policy.min_priority)
        self.kept |= {c.name: why for c in candidates if (why := missing_price(c.state_node))}
        candidates = [candidate for candidate in candidates if candidate.name not in self.kept]
        candidates.sort(key=lambda c: c.state_node.claim.created if c.state_node.claim else 0)
        self.scans += 1
        scan = ScanContext(
            state,
            self.planner.prepare(state.snapshot(), (pod for candidate in candidates for pod in candidate.pods)),
            self.thresholds,
            Budgets(state, self.thresholds, now, ()),
            self.planner.trials,
            now,
            number=self.scans,
            width=width,
            idle=frozenset(c.name for c in candidates if not c.pods and c.pool.consolidate_after is not None),
            pods_changed=self.pods_changed,
            kept=self.kept,
            targets=None,  # restartPrice only delays a move: under a constant load, every saving repays it in the end
        )
        return chain(scaling(scan), run_methods(scan, candidates))

    def run(self, out_of_time: OutOfTime) -> None:
        """Makes moves until there are none. If it stops before that, `at_rest` is False."""
        self.at_rest, quiet = False, 0
        most_moves = self.moves + _MAX_MOVES_PER_NODE * (len(self.state.nodes) + 1)
        large = len(self.state.claims) > _LARGE_CLUSTER
        while not self._has_tried_all(quiet, large=large):
            if out_of_time() or self.moves >= most_moves:
                return
            width = USUAL_WIDTH if not large else (_LARGEST_ONLY, USUAL_WIDTH, _WIDE)[min(quiet, 2)]
            if decision := self.first_of(self.decisions(width)):
                self.apply(decision)
            quiet = 0 if decision else quiet + 1
        self.at_rest = True

    def _has_tried_all(self, quiet: int, *, large: bool) -> bool:
        """Whether so many scans without a move have given every node its turn."""
        nodes = len(self.state.claims)
        if not large:
            return quiet >= max(_MIN_QUIET_SCANS, nodes / _NODES_TRIED_IN_A_SCAN)
        enough = 2 + nodes / _WIDE.singles
        return quiet >= enough and (lasting_surplus(self.planner.trials).is_complete or quiet >= 2 * enough)

    def first_of(self, decisions: Iterator[Decision]) -> Decision | None:
        """The pipeline makes the move that repays soonest.

        In a large cluster the order matters little, so the best move, which may take many nodes, stands in for that.
        """
        best = next(decisions, None)
        if best is None or best.reason != UNDERUTILIZED or len(self.state.claims) > _SMALL_CLUSTER:
            return best
        payback = Payback(RestartCosts(self.state, self.thresholds, self.now), None, self.now)

        def hours_to_repay(decision: Decision) -> float:
            move = decision.proposal
            return payback.outlay(move.sources, move.plan.cost) / move.saving(self.planner.policy.node_overhead_price)

        return min([best, *decisions], key=hours_to_repay)

    def apply(self, decision: Decision) -> None:
        """The nodes go, their replacements start, and each pod lands where the move planned it."""
        state, proposal = self.state, decision.proposal
        self.planner.trials.clear()
        self.moves, self.evictions = self.moves + 1, self.evictions + len(proposal.pods)
        nodes = state.state_nodes
        homes = [(name, node.name, pods) for name, pods in proposal.plan.existing.items() if (node := nodes[name].node)]
        planned = (*(pods for _, _, pods in homes), *(new.pods for new in proposal.plan.nodes))
        moving = {pod.uid for pods in planned for pod in pods}
        for source in proposal.sources:
            for pod in pods_on(state, source.state_node):
                if pod.uid not in moving:
                    state.set(Kind.POD, pod.uid, None)
            state.set(Kind.NODE_CLAIM, source.name, None)
            if source.state_node.node:
                state.set(Kind.NODE, source.state_node.node.name, None)
        for new in proposal.plan.nodes:
            name = self._launch(new)
            homes.append((name, name, new.pods))
        for name, node_name, pods in homes:
            self.pods_changed[name] = self.now
            for pod in pods:
                state.set(Kind.POD, pod.uid, replace(pod, node=node_name))
        self._wait()

    def _wait(self) -> None:
        longest = max((pool.consolidate_after or 0 for pool in self.state.pools.values()), default=0)
        self.now += _DAY + longest + self.thresholds.min_node_age_seconds

    def _launch(self, new: NewNode) -> str:
        pool, number = new.target.pool, len(self.launched) + 1
        while (name := f"{pool.name}-new-{number}") in self.pods_changed:
            number += 1
        self.launched[name], self.pods_changed[name] = dataclasses.replace(new, name=name), self.now
        empty = new.as_state_node(1)
        labels = {**empty.labels, keys.HOSTNAME: name, keys.REGISTERED: "true", keys.INITIALIZED: "true"}
        node = Node(name, labels, empty.capacity, empty.allocatable, taints=empty.taints, created=self.now)
        self._adopt(node, pool, move=str(self.moves))
        return name

    def _adopt(self, node: Node, pool: NodePool, move: str) -> None:
        """Stores the node with the NodeClaim that it would have. Only a label that its pool forbids makes it drift."""
        node, instance_type = replace(node, provider_id=node.name), node.labels.get(keys.INSTANCE_TYPE, "")
        # A file may leave labels out. And a pool that the files lack was assumed, so no node can be said to break it.
        allowed = {r.key: value for r in pool.requirements if not r.optional and (value := r.example())}
        claim = NodeClaim(
            name=node.name,
            pool=pool.name,
            node_class=pool.node_class,
            zone=node.labels.get(keys.ZONE, ""),
            capacity_type=node.labels.get(keys.CAPACITY_TYPE, keys.ON_DEMAND),
            options=(instance_type,),
            attempt=LaunchAttempt("", ()),
            price=0,
            labels=allowed | node.labels if pool.template_hash else allowed,
            capacity=node.capacity,
            allocatable=node.allocatable,
            move=move,
            pool_hash=pool.template_hash,
            class_hash=self.state.node_classes[pool.node_class].launch_hash,
            termination_grace=pool.termination_grace,
            created=min(node.created or self.now, self.now),
            phase=Phase.READY,
            instance_type=instance_type,
            provider_id=node.provider_id,
            node=node.name,
            initialized=self.now or 1,  # zero would mean that it is still starting
        )
        self.state.set(Kind.NODE, node.name, node)
        self.state.set(Kind.NODE_CLAIM, node.name, claim)
