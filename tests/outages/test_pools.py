"""Outages that concern one pool. The scenarios run side by side on one System, each in a pool of its own."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.outages import money, stalls, workloads_go_down  # noqa: F401 (They register their scenarios.)
from tests.outages.lanes import SCENARIOS, OutageLane
from tests.outages.system import OutageSystem

pytestmark = pytest.mark.timeout(900)
SETTINGS = {"registrationTimeoutSeconds": 45}


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    with OutageSystem(tmp_path_factory.mktemp("pools"), shared_aws, settings=SETTINGS) as system:
        yield system


def play(system, name):
    lane = OutageLane(system, f"lane{list(SCENARIOS).index(name):02}")
    try:
        SCENARIOS[name](lane)
        lane.check()
    finally:
        lane.close()


@pytest.fixture(scope="module")
def outcomes(system, request):
    chosen = {item.name for item in request.session.items}
    names = [name for name in SCENARIOS if f"test_outage[{name}]" in chosen]
    with ThreadPoolExecutor(len(names)) as threads:
        return {name: threads.submit(play, system, name) for name in names}


@pytest.mark.parametrize("name", SCENARIOS)
def test_outage(outcomes, name):
    outcomes[name].result()


def test_nothing_was_harmed(system):
    """Some scenarios leave a drift under way, so loose ends are not judged."""
    assert system.judge.harm() == []
    assert [entry["exception"] for entry in system.logs() if "exception" in entry] == []
    assert system.restarts == []
