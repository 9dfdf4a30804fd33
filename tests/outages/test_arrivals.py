"""Pods and nodes as they really arrive. The scenarios run side by side on one System, each in a pool of its own."""

from functools import partial

import pytest

from tests.e2e.lane import POOL_TAG
from tests.outages.arrivals import ARRIVALS, BOOTS, UNHURRIED, ArrivalLane
from tests.outages.lanes import play_side_by_side
from tests.outages.system import OutageSystem

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    with OutageSystem(tmp_path_factory.mktemp("arrivals"), shared_aws, settings=UNHURRIED) as system:
        system.kubelets.behaviour = lambda instance: BOOTS.get(instance.tags.get(POOL_TAG))
        system.await_sweeps(1, timeout=300)  # a slow start must not use up the scenarios' patience
        yield system


@pytest.fixture(scope="module")
def outcomes(system, request):
    return play_side_by_side(ARRIVALS, partial(ArrivalLane, system), request, "test_arrival")


@pytest.mark.parametrize("name", ARRIVALS)
def test_arrival(outcomes, name):
    outcomes[name].result()


def test_nothing_was_harmed(system):
    assert system.judge.harm() == []
    assert [entry["exception"] for entry in system.logs() if "exception" in entry] == []
    assert system.restarts == []
