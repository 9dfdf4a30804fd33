"""The life of reserved nodes, with the real stages in virtual time. A node holds one pod."""

import re
from collections import Counter

import msgspec
import pytest

from benchmarks import workloads
from tests.reports.diffing import diff_of, dump_of
from tests.simulation.support import CATALOG, pdb, ready
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.reports.capacity_reservations import reservation_use
from tidepack.simulation.apiserver.pods import labels_of
from tidepack.simulation.apiserver.storage import StatusError
from tidepack.simulation.bounds import lower_bounds
from tidepack.simulation.reader import prepare
from tidepack.simulation.result import summarize
from tidepack.simulation.run import Simulation
from tidepack.simulation.scenario import Scenario
from tidepack.stages.settings import PipelineSettings

PRICE = 0.096
BLOCK = {"reservationType": "capacity-block", "endsAt": 2400 + 100}


def a_class(*terms):
    return workloads.node_class(capacityReservationSelectorTerms=list(terms))


def start(pods, *more, kinds=("reserved", "on-demand"), events=(), seconds=300, **reservation):
    rules = [workloads.requirement(keys.CAPACITY_TYPE, *kinds), workloads.requirement(keys.INSTANCE_TYPE, "m5.large")]
    pool = workloads.pool(requirements=rules, disruption={"consolidateAfter": "Never", "budgets": [{"nodes": "100%"}]})
    declared = {"id": "cr-1", "instanceType": "m5.large", "zone": "us-east-1a", "count": 3, "tags": {"team": "ml"}}
    scenario = {
        "seconds": seconds,
        "objects": [pool, a_class({"tags": {"team": "ml"}}), workloads.deployment("web", pods, "1500m"), *more],
        "events": events,
        "capacityReservations": [declared | reservation],
    }
    settings = PipelineSettings(sweep_seconds=15, disruption_seconds=30)
    return Simulation(prepare(msgspec.convert(scenario, Scenario), "test").scenario, CATALOG, settings)


def kinds_of(made, plural="nodes"):
    return Counter(labels_of(found)[keys.CAPACITY_TYPE] for found in made.cluster.api[plural].items.values())


def status_of(made):
    return made.cluster.api["ec2nodeclasses"].items["default"]["status"]


def fail(made, name):
    def hook(action, body):
        if action == name:
            raise StatusError(403, "not authorized")

    made.cluster.ec2.request_hooks.append(hook)


def test_pods_go_elsewhere_at_once_when_another_user_was_first():
    events = [{"at": 20, "scale": "web", "replicas": 4}]
    made = start(0, events=events, others=[{"at": 15, "count": 2}], seconds=130)
    made.run()

    assert (kinds_of(made), made.cluster.ec2.capacity_errors) == ({"reserved": 1, "on-demand": 3}, 1)
    assert summarize(made, [0]).longest_wait_seconds < 40  # a boot takes 30
    [shown] = status_of(made)["capacityReservations"]
    assert (shown["id"], shown["availableInstanceCount"], shown["state"]) == ("cr-1", 0, "active")
    with made.autoscaler.context.view.current() as state:
        assert [(r.nodes, r.free) for r in reservation_use(state, made.clock.time())] == [(1, 0)]


def test_room_that_others_give_back_goes_to_a_pod_that_waits_for_it():
    others = [{"at": 15, "count": 2}, {"at": 40, "count": 0}]
    made = start(0, kinds=["reserved"], events=[{"at": 20, "scale": "web", "replicas": 3}], others=others, seconds=130)
    made.run()
    assert (kinds_of(made), len(ready(made.cluster, "web"))) == ({"reserved": 3}, 3)


def test_a_node_whose_reservation_is_cancelled_stays_and_is_priced_on_demand():
    made = start(2, cancelledAt=100, seconds=200)
    made.run()

    result, api = summarize(made, [0, 0]), made.cluster.api
    assert kinds_of(made) == kinds_of(made, "nodeclaims") == {"on-demand": 2}
    assert not any("reservation" in key for node in api.nodes.items.values() for key in labels_of(node))
    assert [claim["status"]["hourlyPrice"] for claim in api["nodeclaims"].items.values()] == [PRICE, PRICE]
    assert (result.costs, result.evictions, result.violations) == ([0, 2 * PRICE], 0, [])


def test_the_lower_bound_counts_a_reservation_while_it_lasts():
    scenario = start(5, startsAt=10, endsAt=20, seconds=30).scenario
    bounds = lower_bounds(scenario, CATALOG, PipelineSettings(), lambda share: None)
    assert bounds == pytest.approx([5 * PRICE, 2 * PRICE, 5 * PRICE], rel=0.01)


def test_the_judge_sees_a_node_that_keeps_its_labels_or_its_pods():
    for ending, invariant in (({"cancelledAt": 100}, "ReservationMislabelled"), (BLOCK, "CapacityBlockNotDrained")):
        made = start(1, seconds=750, **ending)
        made.clock.run(70)
        fail(made, "capacity-reservations")
        made.run()
        assert [found.invariant for found in made.judge.violations] == [invariant]


@pytest.mark.parametrize("ending", [{"cancelledAt": 100}, BLOCK])
def test_a_failed_reading_neither_relabels_nor_drains(ending):
    made = start(1, **ending)
    made.clock.run(70)
    fail(made, "capacity-reservations")
    made.clock.run(130)

    assert (kinds_of(made), len(made.cluster.ec2.machines)) == ({"reserved": 1}, 1)
    conditions = {found["type"]: found["status"] for found in status_of(made)["conditions"]}
    assert conditions == {"Ready": "True", "CapacityReservationsReady": "False"}


def test_a_listing_that_misses_the_reservation_changes_no_node():
    made = start(1)
    made.clock.run(50)
    made.cluster.ec2.reservations.listing = list
    made.clock.run(100)
    assert (kinds_of(made), len(made.cluster.ec2.machines)) == ({"reserved": 1}, 1)


def test_with_the_old_policy_nodes_are_launched_on_demand():
    made = start(2, seconds=45)
    fail(made, "capacity-reservations")
    made.run()
    assert kinds_of(made) == {"on-demand": 2}


def test_a_block_is_empty_before_ec2_takes_it_back_whatever_protects_its_pods():
    made = start(2, pdb("web", minAvailable=2), seconds=740, **BLOCK)
    made.clock.run(95)
    assert kinds_of(made) == {"reserved": 2}
    made.clock.run(550)
    assert len(ready(made.cluster, "web")) == 2
    made.run()

    assert (kinds_of(made), len(ready(made.cluster, "web"))) == ({"on-demand": 2}, 2)
    assert made.judge.violations == []


def test_the_warning_of_an_interruptible_reservation_drains_all_its_nodes_in_time():
    made = start(3, interruptible=True, cancelledAt=60, seconds=175)
    made.run()
    assert (kinds_of(made), len(ready(made.cluster, "web")), made.judge.violations) == ({"on-demand": 3}, 3, [])


@pytest.mark.parametrize(("terms", "kinds"), [([], {"on-demand": 1}), ([{"id": "cr-1"}], {"reserved": 1})])
def test_a_node_drifts_only_if_its_class_stops_selecting_its_reservation(terms, kinds):
    made = start(1, events=[{"at": 60, "apply": a_class(*terms)}], seconds=200)
    made.run()
    assert (kinds_of(made), len(made.cluster.ec2.machines)) == (kinds, 1 if terms else 2)
    assert ("capacityReservations" in status_of(made)) == bool(terms)


def test_a_diff_shows_the_nodes_that_would_lose_their_reservation_and_what_that_costs(tmp_path):
    made = start(2, seconds=70)
    made.run()

    report = diff_of(tmp_path, [a_class()], dump_of(made), now=made.clock.time())

    blamed = [(node["cause"], node["fields"][0]["field"], node["certain"]) for node in report["drifted"]]
    assert (
        blamed
        == [("its capacity reservation cr-1 is no longer selected", "spec.capacityReservationSelectorTerms", True)] * 2
    )
    assert (report["currentCost"], report["hourlyChange"]) == (0, 2 * PRICE)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"id": "mine"}, "'mine' is not an id"),
        ({"zone": "us-west-2a"}, "the catalog has no m5.large in us-west-2a"),
        ({"reservationType": "capacity-block"}, "a Capacity Block needs endsAt"),
        ({"startsAt": 9, "endsAt": 9}, "endsAt must be after startsAt"),
    ],
)
def test_a_bad_declaration_is_refused(fields, problem):
    with pytest.raises(InputError, match=re.escape(f"capacityReservations[0]: {problem}")):
        start(0, **fields)
