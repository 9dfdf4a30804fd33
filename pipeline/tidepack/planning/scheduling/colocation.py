"""Pods that go onto a new node together. Most go alone; hostname affinity ties several to one node."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from tidepack.model.resources import Resources, summed
from tidepack.planning.capacity.offerings import OfferingSet
from tidepack.planning.capacity.selector import OfferingSelector, Purchase
from tidepack.planning.packing.problem import NO_CAP, RuleUsage
from tidepack.planning.scheduling.groups import TopologyGroup
from tidepack.planning.scheduling.pod_classes import PodClass

_FEW_RULES = 100  # the packer copes with so many, and packs as well with them as without
_FEW_SETS = 16  # of offerings, among the pods of one rule; more are not compared pair by pair


@dataclass(eq=False)
class ColocatedPods:
    """Pods that the packer must keep on one node. `count` is how many such sets the plan has."""

    members: tuple[tuple[PodClass, int], ...]  # class and number of pods
    requests: Resources
    allowed: OfferingSet  # what their rules allow, within the domains chosen for them
    purchase: Purchase
    rule_usage: Mapping[TopologyGroup, RuleUsage]
    count: int = 0


class Colocations:
    """The pods of one plan that need new nodes."""

    def __init__(self, selector: OfferingSelector) -> None:
        self.selector = selector
        self._colocations: dict[tuple[tuple[tuple[PodClass, int], ...], OfferingSet], ColocatedPods] = {}
        self._by_group: dict[TopologyGroup, list[ColocatedPods]] = {}
        self._purchases: dict[Hashable, Purchase | None] = {}
        self._overlaps: dict[tuple[OfferingSet, OfferingSet], bool] = {}

    def filled(self) -> list[ColocatedPods]:
        return [colocated for colocated in self._colocations.values() if colocated.count]

    def drop_idle_rules(self) -> None:
        """Frees pods of each per-node rule that would hold even if all who can share their node did.

        Pods in different zones never share one. Without their rules, the pods of many owners are one item to pack.
        """
        if len(self._by_group) <= _FEW_RULES:
            return
        for group, entries in self._by_group.items():
            by_set: dict[OfferingSet, list[ColocatedPods]] = {}
            for entry in entries:
                if entry.count:
                    by_set.setdefault(entry.purchase.offering_set, []).append(entry)
            if not 1 < len(by_set) <= _FEW_SETS:
                continue
            idle = []
            for offering_set, own in by_set.items():
                total, cap = 0, NO_CAP
                for other, theirs in by_set.items():
                    for entry in theirs if self._overlap(offering_set, other) else ():
                        usage = entry.rule_usage[group]
                        total, cap = total + usage.uses * entry.count, min(cap, usage.cap)
                if total <= cap:
                    idle += own
            for entry in idle:
                entry.rule_usage = {g: usage for g, usage in entry.rule_usage.items() if g is not group}

    def _overlap(self, one: OfferingSet, other: OfferingSet) -> bool:
        if (found := self._overlaps.get((one, other))) is None:
            found = self._overlaps[one, other] = bool((one.bits & other.bits).any())
        return found

    def single(
        self, pod_class: PodClass, allowed: OfferingSet, rule_usage: Mapping[TopologyGroup, RuleUsage]
    ) -> ColocatedPods | None:
        """The entry for one pod of the class on its own. Returns None if no launchable offering holds the pod."""
        return self._colocated(((pod_class, 1),), pod_class.shape.requests, allowed, rule_usage)

    def join(
        self,
        pod_class: PodClass,
        allowed: OfferingSet,
        rule_usage: Mapping[TopologyGroup, RuleUsage],
        affinity_groups: list[TopologyGroup],
    ) -> bool:
        """Adds one pod to the smallest set that meets its affinity and has room for it. Returns whether it could."""
        candidates = [
            entry
            for entry in self._by_group.get(affinity_groups[0], ())
            if entry.count and all(_uses(entry, group) for group in affinity_groups)
        ]
        for joined in sorted(candidates, key=lambda colocated: sum(count for _, count in colocated.members)):
            merged = _merge((joined.rule_usage, rule_usage))
            if any(usage.uses > usage.cap for usage in merged.values()):
                continue
            members = dict(joined.members)
            members[pod_class] = members.get(pod_class, 0) + 1
            both = self.selector.offerings.offering_set(joined.allowed.bits & allowed.bits)
            requests = summed((joined.requests, pod_class.shape.requests))
            if grown := self._colocated(tuple(members.items()), requests, both, merged):
                joined.count -= 1
                grown.count += 1
                return True
        return False

    def _colocated(
        self,
        members: tuple[tuple[PodClass, int], ...],
        requests: Resources,
        allowed: OfferingSet,
        rule_usage: Mapping[TopologyGroup, RuleUsage],
    ) -> ColocatedPods | None:
        colocated = self._colocations.get((members, allowed))
        if colocated is None and (purchase := self._purchase(allowed, requests)):
            colocated = self._colocations[members, allowed] = ColocatedPods(
                members, requests, allowed, purchase, rule_usage
            )
            for group in rule_usage:
                self._by_group.setdefault(group, []).append(colocated)
        return colocated

    def _purchase(self, allowed: OfferingSet, requests: Resources) -> Purchase | None:
        if (key := (allowed, *requests.items())) not in self._purchases:
            self._purchases[key] = self.selector.purchase(allowed, requests)
        return self._purchases[key]


def _uses(colocated: ColocatedPods, group: TopologyGroup) -> int:
    return colocated.rule_usage[group].uses if group in colocated.rule_usage else 0


def _merge(parts: Iterable[Mapping[TopologyGroup, RuleUsage]]) -> dict[TopologyGroup, RuleUsage]:
    merged: dict[TopologyGroup, RuleUsage] = {}
    for part in parts:
        for group, usage in part.items():
            known = merged.get(group, RuleUsage(0, NO_CAP))
            merged[group] = RuleUsage(known.uses + usage.uses, min(known.cap, usage.cap))
    return merged
