"""Parcels: what goes onto a new node in one piece. Most are one pod; pods that must share a host travel together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tidepack.model.resources import Resources, summed
from tidepack.planning.capacity.offerings import OfferingSet
from tidepack.planning.capacity.selector import OfferingSelector, Purchase
from tidepack.planning.packing.problem import NO_CAP, Share
from tidepack.planning.scheduling.groups import Group
from tidepack.planning.scheduling.pod_classes import PodClass


@dataclass(eq=False)
class ColocatedPods:
    members: tuple[tuple[PodClass, int], ...]
    requests: Resources
    allowed: OfferingSet  # by its rules, within the domains chosen for it
    purchase: Purchase
    shares: Mapping[Group, Share]
    count: int = 0


class Colocations:
    def __init__(self, offering_selector: OfferingSelector) -> None:
        self._offering_selector = offering_selector
        self._colocations: dict[tuple[tuple[tuple[PodClass, int], ...], OfferingSet], ColocatedPods] = {}
        self._hosting: dict[Group, list[ColocatedPods]] = {}

    def filled(self) -> list[ColocatedPods]:
        return [colocated for colocated in self._colocations.values() if colocated.count]

    def single(self, pod_class: PodClass, allowed: OfferingSet, shares: Mapping[Group, Share]) -> ColocatedPods | None:
        """None if nothing on sale holds it."""
        return self._colocated(((pod_class, 1),), pod_class.shape.requests, allowed, shares)

    def join(
        self, pod_class: PodClass, allowed: OfferingSet, shares: Mapping[Group, Share], company: list[Group]
    ) -> bool:
        """Adds one pod to the smallest parcel that has its company and room for it."""
        state_nodes = [p for p in self._hosting.get(company[0], ()) if p.count and all(_uses(p, g) for g in company)]
        for state_node in sorted(state_nodes, key=lambda colocated: sum(count for _, count in colocated.members)):
            merged = _merge((state_node.shares, shares))
            if any(share.uses > share.cap for share in merged.values()):
                continue
            members = dict(state_node.members)
            members[pod_class] = members.get(pod_class, 0) + 1
            both = self._offering_selector.offerings.offering_set(state_node.allowed.bits & allowed.bits)
            requests = summed((state_node.requests, pod_class.shape.requests))
            if grown := self._colocated(tuple(members.items()), requests, both, merged):
                state_node.count -= 1
                grown.count += 1
                return True
        return False

    def _colocated(
        self,
        members: tuple[tuple[PodClass, int], ...],
        requests: Resources,
        allowed: OfferingSet,
        shares: Mapping[Group, Share],
    ) -> ColocatedPods | None:
        colocated = self._colocations.get((members, allowed))
        if colocated is None and (purchase := self._offering_selector.purchase(allowed, requests)):
            colocated = self._colocations[members, allowed] = ColocatedPods(
                members, requests, allowed, purchase, shares
            )
            for group in shares:
                self._hosting.setdefault(group, []).append(colocated)
        return colocated


def _uses(colocated: ColocatedPods, group: Group) -> int:
    return colocated.shares[group].uses if group in colocated.shares else 0


def _merge(parts: Iterable[Mapping[Group, Share]]) -> dict[Group, Share]:
    merged: dict[Group, Share] = {}
    for part in parts:
        for group, share in part.items():
            known = merged.get(group, Share(0, NO_CAP))
            merged[group] = Share(known.uses + share.uses, min(known.cap, share.cap))
    return merged
