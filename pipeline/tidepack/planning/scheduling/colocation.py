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
    def __init__(self, market: OfferingSelector) -> None:
        self._market = market
        self._parcels: dict[tuple[tuple[tuple[PodClass, int], ...], OfferingSet], ColocatedPods] = {}
        self._hosting: dict[Group, list[ColocatedPods]] = {}

    def filled(self) -> list[ColocatedPods]:
        return [parcel for parcel in self._parcels.values() if parcel.count]

    def single(self, demand: PodClass, allowed: OfferingSet, shares: Mapping[Group, Share]) -> ColocatedPods | None:
        """None if nothing on sale holds it."""
        return self._parcel(((demand, 1),), demand.shape.requests, allowed, shares)

    def join(self, demand: PodClass, allowed: OfferingSet, shares: Mapping[Group, Share], company: list[Group]) -> bool:
        """Adds one pod to the smallest parcel that has its company and room for it."""
        hosts = [p for p in self._hosting.get(company[0], ()) if p.count and all(_uses(p, g) for g in company)]
        for host in sorted(hosts, key=lambda parcel: sum(count for _, count in parcel.members)):
            merged = _merge((host.shares, shares))
            if any(share.uses > share.cap for share in merged.values()):
                continue
            members = dict(host.members)
            members[demand] = members.get(demand, 0) + 1
            both = self._market.offerings.choice(host.allowed.bits & allowed.bits)
            requests = summed((host.requests, demand.shape.requests))
            if grown := self._parcel(tuple(members.items()), requests, both, merged):
                host.count -= 1
                grown.count += 1
                return True
        return False

    def _parcel(
        self,
        members: tuple[tuple[PodClass, int], ...],
        requests: Resources,
        allowed: OfferingSet,
        shares: Mapping[Group, Share],
    ) -> ColocatedPods | None:
        parcel = self._parcels.get((members, allowed))
        if parcel is None and (purchase := self._market.purchase(allowed, requests)):
            parcel = self._parcels[members, allowed] = ColocatedPods(members, requests, allowed, purchase, shares)
            for group in shares:
                self._hosting.setdefault(group, []).append(parcel)
        return parcel


def _uses(parcel: ColocatedPods, group: Group) -> int:
    return parcel.shares[group].uses if group in parcel.shares else 0


def _merge(parts: Iterable[Mapping[Group, Share]]) -> dict[Group, Share]:
    merged: dict[Group, Share] = {}
    for part in parts:
        for group, share in part.items():
            known = merged.get(group, Share(0, NO_CAP))
            merged[group] = Share(known.uses + share.uses, min(known.cap, share.cap))
    return merged
