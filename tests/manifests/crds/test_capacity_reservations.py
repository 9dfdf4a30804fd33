"""The selector terms, and the reservations that files show in a class's status."""

import re

import pytest

from benchmarks import workloads
from tests.simulation.support import CATALOG, node
from tidepack.manifests.crds.conversion import convert
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.foreign.inventory import read_any_inventory
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.model.records import ONLY, Kind
from tidepack.model.reservation_supply import ListedReservation, selecting
from tidepack.reports.auditing.prices import billed, price_warnings
from tidepack.reports.diffing.capacity_reservations import supply_after
from tidepack.state.cluster import ClusterState

ML = {"tags": {"team": "ml"}}
SHOWN = {"id": "cr-1", "instanceType": "m5.large", "availabilityZone": "us-east-1a", "ownerID": "012345678901"}


def a_class(*terms):
    return read_node_class(workloads.node_class(capacityReservationSelectorTerms=list(terms)))


@pytest.mark.parametrize(
    ("term", "problem"),
    [
        ({}, "[0]: set id, tags or instanceMatchCriteria"),
        ({"ownerID": "012345678901"}, "[0]: set id, tags or instanceMatchCriteria"),
        ({"id": "cr-1"} | ML, "[0]: id cannot be set with another field"),
        ({"id": "r-1"}, "[0].id: 'r-1' is not an id"),
        (ML | {"ownerID": 12345678901}, "[0].ownerID: '12345678901' is not an account id"),
        ({"tags": {"team": ""}}, "[0].tags: "),
        ({"instanceMatchCriteria": "any"}, "[0].instanceMatchCriteria: expected open or targeted"),
        ({"ownerId": "012345678901"}, "[0].ownerId: unknown field; did you mean ownerID?"),
    ],
)
def test_a_bad_term_is_refused_by_name(term, problem):
    with pytest.raises(InputError, match=re.escape(f"spec.capacityReservationSelectorTerms{problem}")):
        a_class(term)


def test_terms_do_not_change_what_a_class_launches():
    plain = read_node_class(workloads.node_class())
    assert (a_class().spec_hash, a_class(ML).launch_hash) == (plain.spec_hash, plain.launch_hash)


@pytest.mark.parametrize(
    ("terms", "selected"),
    [
        ([{"id": "cr-2"}, {"id": "cr-1"}], True),
        ([{"tags": {"team": "*"}}], True),
        ([{"tags": {"team": "m?[1]"}, "ownerID": "012345678901"}], True),
        ([{"tags": {"team": "*", "stage": "*"}}], False),
        ([{"tags": {"team": "*"}, "ownerID": "999999999999"}], False),
        ([{"instanceMatchCriteria": "open"}], True),
        ([{"tags": {"team": "*"}, "instanceMatchCriteria": "targeted"}], False),
    ],
)
def test_terms_are_ored_and_their_fields_anded(terms, selected):
    listed = ListedReservation("cr-1", "m5.large", "a", 1, 1, "active", "012345678901", "open", tags={"team": "ml[1]"})
    assert bool(selecting([a_class(*terms)], listed)) == selected


def from_files(shown, api_version="tidepack.dev/v1"):
    """Two nodes are in cr-1."""
    node_class = workloads.node_class(capacityReservationSelectorTerms=[ML])
    node_class |= {"apiVersion": api_version, "status": {"capacityReservations": [shown]}}
    labels = {keys.CAPACITY_TYPE: "reserved", keys.RESERVATION_ID: "cr-1", keys.INSTANCE_TYPE: "m5.large"}
    objects = [workloads.pool(), node_class, node("a", labels=labels), node("b", labels=labels)]
    inventory = read_any_inventory(("dump.yaml", found) for found in objects)
    return ClusterState([*inventory, (Kind.CATALOG, ONLY, CATALOG)]), inventory.warnings


def test_a_size_is_the_free_room_and_the_nodes_which_cost_nothing_more():
    state, warnings = from_files(SHOWN | {"availableInstanceCount": 3, "totalInstanceCount": 10})

    [found] = state.snapshot().capacity_reservations
    assert (found.size, found.node_classes, warnings) == (5, ("default",), [])
    assert [billed(state, found) for found in state.state_nodes.values()] == [0, 0]
    assert list(price_warnings(state)) == []


def test_karpenter_s_status_has_no_counts_so_no_room_is_promised():
    state, [warning] = from_files(SHOWN | {"state": "active"}, "karpenter.k8s.aws/v1")
    assert [found.size for found in state.snapshot().capacity_reservations] == [2]
    assert "availableInstanceCount" in warning


def test_a_block_that_is_expiring_is_not_planned():
    state, _ = from_files(SHOWN | {"reservationType": "capacity-block", "state": "expiring"})
    assert not state.snapshot().capacity_reservations


def test_a_bad_status_is_refused_by_name():
    with pytest.raises(InputError, match=r"dump.yaml: EC2NodeClass default: status.capacityReservations\[0\].endTime"):
        from_files(SHOWN | {"endTime": "soon"})


@pytest.mark.parametrize(
    ("terms", "selected", "guessed"),
    [
        ([], False, False),
        ([{"id": "cr-1"}], True, False),
        ([ML, {"id": "cr-2"}], True, True),
        ([{"tags": {"a": "b"}}], False, True),
    ],
)
def test_a_diff_keeps_a_reservation_only_where_that_is_sure(terms, selected, guessed):
    supply, guesses = supply_after(from_files(SHOWN)[0].reservation_supply, a_class(ML), a_class(*terms))
    assert (bool(supply.selected_by(a_class(*terms))), bool(guesses)) == (selected, guessed)


def test_an_eksctl_group_in_a_block_becomes_a_pool_in_it():
    group = {
        "name": "gpu",
        "capacityReservation": {"capacityReservationTarget": {"capacityReservationID": "cr-1"}},
        "instanceMarketOptions": {"marketType": "capacity-block"},
    }
    config = {
        "apiVersion": "eksctl.io/v1alpha5",
        "kind": "ClusterConfig",
        "metadata": {"name": "c"},
        "nodeGroups": [group],
    }

    (pool, node_class), losses = convert([("cluster.yaml", config)], role="nodes")

    assert node_class["spec"]["capacityReservationSelectorTerms"] == [{"id": "cr-1"}]
    assert workloads.requirement(keys.CAPACITY_TYPE, "reserved") in pool["spec"]["template"]["spec"]["requirements"]
    assert [line for line in losses if "eservation" in line or "Market" in line] == []
