"""The target layout: which nodes would stay if the pods were repacked with the fewest restarts. The rest are surplus.

It is advice. Steering follows it, and a move is planned again in full before it evicts anything.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.disruption import NEXT_RANK, SURPLUS_RANK, NodeTarget
from tidepack.planning.disruption.candidates import Candidate

_LAPSE_SECONDS = 30  # a rollout's surge fills the spare room for a moment, and must not flip the target
_INCUMBENT_ADVANTAGE = 1.5  # another node must save this many times more for each restart to take a surplus one's place
_NEARLY_EMPTY = 0.4  # the share of a node below which it gets the last of the three taints


class TargetLayout(NamedTuple):
    surplus: Sequence[Candidate] = ()  # in the order in which they should go
    waste: Mapping[str, float] = {}  # $/h, for each node that cheaper ones might replace
    next_to_go: Collection[str] = ()  # nodes that stay, but would be the first to go if the load fell further
    pinned: Collection[str] = ()  # nodes with a pod that may not be evicted now
    paid_for: Collection[str] = ()  # nodes whose removal would not lower the bill

    def ranks(self) -> dict[str, int]:
        ranks = dict.fromkeys(self.waste, 0) | dict.fromkeys(self.next_to_go, NEXT_RANK)
        return ranks | {candidate.name: _rank(candidate) for candidate in self.surplus}


class Prospect(NamedTuple):
    """A node that could become surplus."""

    candidate: Candidate
    restart_cost: float
    evictable: bool  # otherwise it can only empty itself
    billed: float | None = None  # $/h that its removal saves, if that is not its price


def shedding_order(prospects: Iterable[Prospect], targets: Mapping[str, NodeTarget]) -> list[Candidate]:
    """First the nodes that save most for their restarts. Then those that cannot be drained, by their price a pod."""

    def key(prospect: Prospect) -> tuple[bool, float, str]:
        candidate, node = prospect.candidate, prospect.candidate.state_node
        saving = node.price if prospect.billed is None else prospect.billed
        merit = saving / ((prospect.restart_cost or 1e-12) if prospect.evictable else len(candidate.pods))
        incumbent = candidate.name in targets and targets[candidate.name].surplus
        return not prospect.evictable, -merit * (_INCUMBENT_ADVANTAGE if incumbent else 1), candidate.name

    return [prospect.candidate for prospect in sorted(prospects, key=key)]


def _rank(candidate: Candidate) -> int:
    """When the nodes that stay are full, new pods should go to the surplus node that is furthest from empty."""
    share = candidate.state_node.share_of(candidate.requests)
    return SURPLUS_RANK + 1 if share < _NEARLY_EMPTY else SURPLUS_RANK


def next_targets(stored: Mapping[str, NodeTarget], ranks: Mapping[str, int], now: float) -> dict[str, NodeTarget]:
    """The records after a scan that found these ranks. A node keeps its rank for a while after it has lost it."""
    targets = {name: NodeTarget(now, rank) for name, rank in ranks.items()}
    for name, old in stored.items():
        if name in ranks and ranks[name] >= min(old.rank, SURPLUS_RANK):
            became_surplus = old.rank < SURPLUS_RANK <= ranks[name]
            targets[name] = NodeTarget(now if became_surplus else old.since, ranks[name])
        elif now < (lapsed := old.lapsed or now) + _LAPSE_SECONDS:
            targets[name] = replace(old, lapsed=lapsed)
    return targets
