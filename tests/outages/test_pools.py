"""Outages that concern one pool. The scenarios run side by side on one System, each in a pool of its own."""

from functools import partial

import pytest

from tests.outages import money, stalls, workloads_go_down  # noqa: F401 (They register their scenarios.)
from tests.outages.lanes import SCENARIOS, OutageLane, play_side_by_side
from tests.outages.system import OutageSystem

pytestmark = pytest.mark.timeout(900)
SETTINGS = {"registrationTimeoutSeconds": 45}


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    with OutageSystem(tmp_path_factory.mktemp("pools"), shared_aws, settings=SETTINGS) as system:
        yield system


@pytest.fixture(scope="module")
def outcomes(system, request):
    return play_side_by_side(SCENARIOS, partial(OutageLane, system), request, "test_outage")


@pytest.mark.parametrize("name", SCENARIOS)
def test_outage(outcomes, name):
    outcomes[name].result()


def test_nothing_was_harmed(system):
    """Some scenarios leave a drift under way, so loose ends are not judged."""
    assert system.judge.harm() == []
    assert [entry["exception"] for entry in system.logs() if "exception" in entry] == []
    assert system.restarts == []
