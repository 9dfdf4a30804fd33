"""Capacity reservations and Capacity Blocks, as EC2's API reference and user guide describe them."""

import math
import time
from datetime import UTC, datetime

from tests.harness.ec2.listing import select, tag_dict, tag_list
from tests.harness.ec2.wire import ACCOUNT, REGION, ZONES, AwsError, new_id

BLOCK, INTERRUPTIBLE = "capacity-block", "interruptible-capacity-reservation"
FLEET_MARKETS = {"on-demand": None, BLOCK: BLOCK, "reserved-capacity": INTERRUPTIBLE}  # and each one's market type
FILTERS = {"state": "State", "owner-id": "OwnerId", "instance-match-criteria": "InstanceMatchCriteria"}


def target_of(data):
    wanted = data.get("CapacityReservationSpecification", {})
    return wanted.get("CapacityReservationTarget", {}).get("CapacityReservationId")


def market_of(data):
    return data.get("InstanceMarketOptions", {}).get("MarketType")


class CapacityReservations:
    def __init__(self, aws, pager):
        self._aws, self._pager = aws, pager
        self.by_id = {}

    def add(self, count, type="m5.large", zone=ZONES[0], *, tags=None, ends_in=None, **fields):
        """`fields` have EC2's names, such as ReservationType, Interruptible or Tenancy."""
        name, owner = new_id("cr"), fields.get("OwnerId", ACCOUNT)
        ends = {"EndDate": datetime.fromtimestamp(int(time.time() + ends_in), UTC)} if ends_in else {}
        with self._aws.lock:
            self.by_id[name] = {
                "CapacityReservationId": name,
                "CapacityReservationArn": f"arn:aws:ec2:{REGION}:{owner}:capacity-reservation/{name}",
                "OwnerId": owner,
                "InstanceType": type,
                "InstancePlatform": "Linux/UNIX",
                "AvailabilityZone": zone,
                "Tenancy": "default",
                "TotalInstanceCount": count,
                "State": "active",
                "EndDateType": "limited" if ends else "unlimited",
                "InstanceMatchCriteria": "targeted",
                "Tags": tag_list(tags or {}),
                **ends,
                **fields,
            }
        return name

    def instances(self, name):
        """An instance holds its place until it has shut down."""
        machines = self._aws.machines.by_id.values()
        return [
            found for found in machines if found.reservation == name and found.state not in ("terminated", "stopped")
        ]

    def available(self, name):
        found = self.by_id[name]
        return found["TotalInstanceCount"] - len(self.instances(name)) if found["State"] == "active" else 0

    def take(self, name, count):
        """Another user of the account launches so many instances into it."""
        with self._aws.lock:
            found = self.by_id[name]
            assert count <= self.available(name)
            made = [
                self._aws.create_instance({}, found["InstanceType"], found["AvailabilityZone"]) for _ in range(count)
            ]
            for instance in made:
                self._aws.machines.update(instance.id, reservation=name)
            return [instance.id for instance in made]

    def end(self, name, state="cancelled"):
        """The instances of an ordinary reservation run on, outside it. EC2 terminates the others'."""
        with self._aws.lock:
            self.by_id[name]["State"] = state
            ending = {"state": "terminated"} if self._market(name) else {}
            for instance in self.instances(name):
                self._aws.machines.update(instance.id, reservation=None, **ending)

    def _market(self, name):
        found = self.by_id[name]
        return BLOCK if found.get("ReservationType") == BLOCK else INTERRUPTIBLE if found.get("Interruptible") else None

    def describe_capacity_reservations(self, params):
        named = params.get("CapacityReservationIds", [])
        if missing := [name for name in named if name not in self.by_id]:
            raise AwsError("InvalidCapacityReservationId.NotFound", f"The reservation '{missing[0]}' was not found")
        fields = {name: lambda found, key=key: found[key] for name, key in FILTERS.items()}
        listed = (self.by_id[name] for name in named or self.by_id)
        listed = select(listed, params, fields, lambda found: tag_dict(found["Tags"]))

        def render(found):
            return found | {"AvailableInstanceCount": self.available(found["CapacityReservationId"])}

        return self._pager.page("CapacityReservations", listed, params, _id, render, least=1)

    def problem(self, data, name, zone, fleet_market):
        """(code, message) if the template can never launch that type there, whatever room there is."""
        target = target_of(data)
        if market_of(data) != FLEET_MARKETS.get(fleet_market) or (market_of(data) and not target):
            return "InvalidParameterCombination", "The market type does not go with the fleet or the reservation"
        if target is None:
            return None
        if target not in self.by_id:
            return "InvalidCapacityReservationId.NotFound", f"The reservation '{target}' was not found"
        if fleet_market == "spot" or market_of(data) != self._market(target):
            return "InvalidParameterValue", "The market type (purchasing) option is not valid"
        if not self._matches(self.by_id[target], data, name, zone):
            return "InvalidParameterValue", "The instance's attributes do not match the reservation's"
        return None

    def _matches(self, found, data, name, zone):
        placement = data.get("Placement", {})
        own = name, zone, placement.get("Tenancy", "default"), "Linux/UNIX"
        group = found.get("PlacementGroupArn", "").rpartition("/")[2]
        theirs = tuple(found[key] for key in ("InstanceType", "AvailabilityZone", "Tenancy", "InstancePlatform"))
        return own == theirs and group in ("", placement.get("GroupName"))

    def room(self, data):
        return self.available(target_of(data)) if target_of(data) else math.inf

    def place(self, data, offering):
        """The reservation that a new instance runs in. Unless it asks otherwise, that is any open one that matches."""
        (name, zone, kind), wanted = offering, data.get("CapacityReservationSpecification", {})
        if target_of(data) or kind == "spot" or wanted.get("CapacityReservationPreference") == "none":
            return target_of(data)
        opened = (found for found in self.by_id.values() if found["InstanceMatchCriteria"] == "open")
        return next((_id(r) for r in opened if self._matches(r, data, name, zone) and self.available(_id(r))), None)


def _id(found):
    return found["CapacityReservationId"]
