"""A reservation's size, when EC2's count races with our own launches."""

from collections import Counter

import pytest

from benchmarks import workloads
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.model.reservation_supply import KnownReservation, ListedReservation, ReservationSupply
from tidepack.stages.status.capacity_reservations import matched

CLASS = read_node_class(workloads.node_class(capacityReservationSelectorTerms=[{"id": "cr-1"}]))


def size(last, available, settled, in_flight):
    listed = ListedReservation("cr-1", "m5.large", "us-east-1a", 10, available)
    earlier = None if last is None else ReservationSupply({"cr-1": KnownReservation(listed, last)})
    counts = Counter({"cr-1": settled}), Counter({"cr-1": settled + in_flight})
    return matched([listed], [CLASS], earlier, *counts).reservations["cr-1"].size


@pytest.mark.parametrize("counted", range(5))
def test_launches_change_nothing_however_many_of_them_ec2_has_counted(counted):
    """Others hold three, two of our nodes have long run, and four are on their way."""
    assert size(7, 5 - counted, 2, 4) == 7


@pytest.mark.parametrize("last", [None, 0, 7, 10])
def test_at_rest_it_is_exact_whatever_it_was(last):
    assert size(last, 3, 2, 0) == 5


def test_what_others_take_or_free_shows_during_launches_too():
    assert (size(10, 0, 2, 4), size(3, 5, 2, 1)) == (6, 7)
