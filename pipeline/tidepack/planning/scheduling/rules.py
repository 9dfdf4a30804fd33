"""One shape's scheduling rules, compiled against a snapshot."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Self, TypeVar

from tidepack.model.pods import PodShape
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.offerings import OfferingSet
from tidepack.planning.scheduling.groups import Scope, TopologyGroup
from tidepack.state.nodes import IndexKey, index_keys

T = TypeVar("T")


class SpreadRule(NamedTuple):
    group: TopologyGroup
    max_skew: int
    min_domains: int
    counts_itself: bool
    launchable: frozenset[int]  # domains where one of the pod's pools could launch


class NodeCap(NamedTuple):
    """The most members of a group that a node may have, once this pod is on it."""

    group: TopologyGroup
    cap: int
    counts_itself: bool
    daemons: int = 0  # members that a new node starts with
    # For a spread by hostname, the nodes that count. Its cap rises with the fewest members that any of them has.
    spread: Scope | None = None
    min_domains: int = 1


class Separation(NamedTuple):
    """A domain may have no member of `everyone` but those of `own`, which is a part of it."""

    everyone: TopologyGroup
    own: TopologyGroup | None


@dataclass(eq=False)
class Rules:
    """Shapes that differ only in size share one object. `offerings` and `existing_nodes` passed the filters."""

    offerings: OfferingSet
    existing_nodes: Bits
    spreads: list[SpreadRule] = field(default_factory=list)
    node_caps: list[NodeCap] = field(default_factory=list)
    anti_affinity: list[TopologyGroup] = field(default_factory=list)  # no member may be in the pod's domain
    separations: list[Separation] = field(default_factory=list)  # from other tenants
    affinity: list[TopologyGroup] = field(default_factory=list)  # some member must be in the pod's domain
    may_be_first: list[list[TopologyGroup]] = field(default_factory=list)  # parts of `affinity` that it may start
    affinity_met_by_daemon: OfferingSet | None = None  # offerings where a DaemonSet meets its affinity

    def groups(self) -> list[TopologyGroup]:
        return (
            [rule.group for rule in self.spreads]
            + [cap.group for cap in self.node_caps]
            + self.anti_affinity
            + [group for separation in self.separations for group in separation if group]
            + self.affinity
        )


class SelectorIndex(Generic[T]):
    """Finds the rules that may select a pod without trying them all.

    `anchors` gives an entry's index keys, of which every pod that it selects has one, or None if it may select any pod.
    """

    def __init__(self, entries: Iterable[T], anchors: Callable[[T], list[IndexKey] | None]) -> None:
        self._anchored: dict[IndexKey, list[T]] = {}
        self._unanchored: list[T] = []
        for entry in entries:
            found = anchors(entry)
            if found is None:
                self._unanchored.append(entry)
            for key in found or ():
                self._anchored.setdefault(key, []).append(entry)

    @classmethod
    def of(cls, entries: Iterable[T], lookups: Callable[[T], list[list[IndexKey]]]) -> Self:
        """Files each entry under the list of keys that the fewest others have, as many namespaces use one label."""
        ways = {entry: lookups(entry) for entry in entries}
        users = Counter([key for own in ways.values() for way in own for key in way])
        return cls(ways, lambda entry: min(ways[entry], key=lambda way: sum(map(users.__getitem__, way)), default=None))

    def candidates(self, shape: PodShape) -> list[T]:
        if not self._anchored or not (keys := self._anchored.keys() & index_keys(shape)):
            return self._unanchored
        found = [entry for key in sorted(keys) for entry in self._anchored[key]]
        return list(dict.fromkeys(self._unanchored + found))
