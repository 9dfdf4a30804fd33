"""One shape's scheduling rules, compiled against a snapshot."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from tidepack.model.pods import PodShape
from tidepack.planning.arrays import Bits
from tidepack.planning.capacity.offerings import OfferingSet
from tidepack.planning.scheduling.groups import Group
from tidepack.state.nodes import Tag, tags

T = TypeVar("T")


class SpreadRule(NamedTuple):
    group: Group
    max_skew: int
    min_domains: int
    counts_itself: bool
    launchable: frozenset[int]  # domains where one of the pod's pools could launch


class HostCap(NamedTuple):
    """The most members that a node may have with this pod on it."""

    group: Group
    cap: int
    counts_itself: bool
    daemons: int = 0  # members that a new node starts with


@dataclass(eq=False)
class Rules:
    """Shared by shapes that differ only in size."""

    offerings: OfferingSet
    state_nodes: Bits
    spreads: list[SpreadRule] = field(default_factory=list)
    host_caps: list[HostCap] = field(default_factory=list)
    anti_affinity: list[Group] = field(default_factory=list)  # no member may share its domain
    affinity: list[Group] = field(default_factory=list)  # some member must
    may_lead: list[list[Group]] = field(default_factory=list)  # parts of `drawn_to` that it can be the first of
    brings_company: OfferingSet | None = None  # offerings where a DaemonSet meets its affinity

    def groups(self) -> list[Group]:
        return (
            [rule.group for rule in self.spreads]
            + [cap.group for cap in self.host_caps]
            + self.anti_affinity
            + self.affinity
        )


class TagIndex(Generic[T]):
    """Finds the rules that may select a pod without trying them all."""

    def __init__(self, entries: Iterable[T], anchors: Callable[[T], list[Tag] | None]) -> None:
        self._anchored: dict[Tag, list[T]] = {}
        self._loose: list[T] = []
        for entry in entries:
            found = anchors(entry)
            if found is None:
                self._loose.append(entry)
            for tag in found or ():
                self._anchored.setdefault(tag, []).append(entry)

    def candidates(self, shape: PodShape) -> list[T]:
        if not self._anchored:
            return self._loose
        found = [entry for tag in sorted(self._anchored.keys() & tags(shape)) for entry in self._anchored[tag]]
        return list(dict.fromkeys(self._loose + found))
