"""The judge of availability objects when it should, and only then."""

import pytest

from benchmarks import workloads
from tests.chaos import faults
from tests.chaos.availability import RACE_SECONDS, Availability
from tests.chaos.schedules import COVERING_SEEDS, draw
from tests.planning.disruption.support import pdb


class Service:
    """Plays the pod watch for one Deployment."""

    def __init__(self, replicas, ready=None, budget=None):
        self.now = 0
        self.judge = Availability(lambda: self.now)
        budgets = [pdb("web") | {"spec": {"selector": {"matchLabels": {"app": "web"}}, **budget}}] if budget else []
        self.judge.expect([workloads.deployment("web", replicas), *budgets])
        self.start(*range(replicas if ready is None else ready))

    def pod(self, number, ready="True", **metadata):
        metadata |= {"uid": str(number), "name": f"web-{number}", "labels": {"app": "web"}}
        return {"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": ready}]}}

    def start(self, *numbers):
        for number in numbers:
            self.judge.observe("MODIFIED", self.pod(number))

    def delete(self, *numbers):
        """Returns how many problems there are by then."""
        for number in numbers:
            self.judge.observe("MODIFIED", self.pod(number, deletionTimestamp="soon"))
            self.judge.observe("DELETED", self.pod(number, deletionTimestamp="soon"))
        return len(self.judge.problems)


@pytest.mark.parametrize(
    ("replicas", "budget", "allowed"),
    [(3, None, 1), (11, None, 2), (12, None, 3), (8, {"maxUnavailable": 1}, 1), (8, {"minAvailable": 3}, 5)],
)
def test_one_deletion_too_many_is_a_problem_even_if_it_is_made_good_at_once(replicas, budget, allowed):
    service = Service(replicas, budget=budget)
    assert service.delete(*range(allowed)) == 0
    service.delete(allowed)
    service.start(*range(100, 101 + allowed))
    [problem] = service.judge.problems
    assert problem.startswith(f"web had {replicas - allowed - 1} of {replicas} pods ready when web-{allowed} was")


def test_a_ready_replacement_allows_the_next_deletion_and_an_unready_one_does_not():
    service = Service(4)
    service.delete(0)
    service.start(4)
    assert service.delete(1) == 0
    service.judge.observe("ADDED", service.pod(5, ready="False"))
    assert service.delete(2) == 1


def test_a_service_that_is_still_starting_is_judged_by_what_it_has_reached():
    service = Service(8, ready=4)
    assert [service.delete(number) for number in range(3)] == [0, 0, 1]


@pytest.mark.parametrize(("later", "problems"), [(1, 0), (RACE_SECONDS + 1, 1)])
def test_a_pod_that_the_test_deleted_counts_against_a_pdb_once_tidepack_can_know(later, problems):
    service = Service(4, budget={"maxUnavailable": 1})
    for number in (0, 1):
        service.judge.will_delete(service.pod(number))
    assert service.delete(0, 1) == 0
    service.now += later
    assert service.delete(2) == problems


def test_scaling_in_lowers_the_floor():
    service = Service(8)
    service.judge.will_scale("web", 4)
    assert service.delete(0, 1, 2, 3) == 0
    service.now += RACE_SECONDS + 1
    assert [service.delete(number) for number in (4, 5)] == [0, 1]


def test_the_default_seeds_hold_every_fault():
    # Seeds 20 to 24 run on Sentinel, where Redis fails over and is not restarted.
    schedules = [draw(seed, sentinel=20 <= seed < 25) for seed in range(COVERING_SEEDS)]
    drawn = {name for schedule in schedules for name in (*schedule.up, *schedule.drift, *schedule.down)}
    assert drawn == faults.EVERY.keys() - {faults.FAILOVER} | {faults.POISON}
