"""Listing capacity reservations and launching into them, under the shipped policy."""

import pytest

from tests.adapters.aws.support import ZONE, a_claim, a_class
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.reservation_supply import reservation_closed
from tidepack.ports.errors import OutageError
from tidepack.reports.capacity_reservations import check_reservations

TERMS = {"capacityReservationSelectorTerms": [{"tags": {"team": "ml"}}]}


def reserved(reservation, count=1, kind="default", interruptible="false"):
    labels = {keys.RESERVATION_ID: reservation, keys.RESERVATION_TYPE: kind}
    return a_claim(
        count=count, capacity_type="reserved", labels=labels | {keys.RESERVATION_INTERRUPTIBLE: interruptible}
    )


@pytest.mark.parametrize(
    ("fields", "labels"),
    [
        ({"OwnerId": "999999999999"}, {}),
        ({"ReservationType": "capacity-block", "ends_in": 86400}, {"kind": "capacity-block"}),
        ({"Interruptible": True}, {"interruptible": "true"}),
    ],
)
def test_each_kind_takes_a_launch_where_on_demand_is_sold_out(aws, cloud, launcher, fields, labels):
    aws.set_capacity(0)
    name = aws.reservations.add(3, **fields)

    result = launcher.launch(reserved(name, 2, **labels), **TERMS)

    assert (len(result.instances), result.failures, aws.mistakes) == (2, (), [])
    assert [found.reservation for found in cloud.instances()] == [name, name]
    [listed] = cloud.capacity_reservations()
    assert (listed.id, listed.zone, listed.total, listed.available, listed.unfit) == (name, ZONE, 3, 1, "")


def test_a_partial_fill_closes_that_reservation_and_nothing_else(aws, launcher):
    name = aws.reservations.add(5)
    aws.reservations.take(name, 3)

    result = launcher.launch(reserved(name, 5), **TERMS)

    [failure] = result.failures
    assert (len(result.instances), failure.unavailable, failure.report) == (2, reservation_closed(name), False)


def test_a_policy_that_denies_the_reservation_leaves_the_class_ready(aws, launcher):
    name = aws.reservations.add(1)
    aws.fail_next("CreateFleet", "UnauthorizedOperation")

    [failure] = launcher.launch(reserved(name), **TERMS).failures

    assert (failure.unavailable, failure.report, failure.fault) == (reservation_closed(name), True, None)


def test_on_demand_nodes_stay_out_of_open_reservations_only_if_their_class_selects_some(aws, launcher):
    name = aws.reservations.add(2, InstanceMatchCriteria="open")
    launcher.launch(**TERMS)
    launcher.launch()
    assert [found.reservation for found in aws.instances()] == [None, name]


def test_a_listing_that_fails_on_its_second_page_returns_nothing(aws, cloud, monkeypatch):
    for _ in range(3):
        aws.reservations.add(1)
    aws.set_page_size(2)
    assert len(cloud.capacity_reservations()) == 3
    describe = aws.reservations.describe_capacity_reservations

    def then_deny(params):
        aws.forbid.add("ec2:DescribeCapacityReservations")
        return describe(params)

    monkeypatch.setattr(aws.reservations, "describe_capacity_reservations", then_deny)
    with pytest.raises(OutageError):
        cloud.capacity_reservations()


def test_doctor_says_why_each_reservation_is_left_out(aws, cloud):
    unfit = {
        "is for Windows": {"InstancePlatform": "Windows"},
        "has the tenancy dedicated": {"Tenancy": "dedicated"},
        "is pending": {"State": "pending"},
        "is in us-east-1f, where the class has no subnet": {"zone": "us-east-1f"},
        "is in the placement group close": {"PlacementGroupArn": "arn:aws:ec2:us-east-1:1:placement-group/close"},
    }
    expected = [f"{aws.reservations.add(1, tags={'team': 'ml'}, **fields)} {why}" for why, fields in unfit.items()]
    node_class = a_class(**TERMS)
    resolved = cloud.resolve(node_class)

    with pytest.raises(InputError) as refusal:
        check_reservations(cloud, node_class, resolved, 1)
    assert [line for line in expected if line not in str(refusal.value)] == []

    name = aws.reservations.add(4, tags={"team": "ml"})
    assert f"{name} has 4 of 4 m5.large free in {ZONE}" in check_reservations(cloud, node_class, resolved, 1)
