from functools import partial

import pytest

from tests.outages.stages.world import World


@pytest.fixture
def start(request):
    """Makes a World from pools and settings. Its store is Redis if the test uses `shared_redis`."""
    redis = request.getfixturevalue("shared_redis") if "shared_redis" in request.fixturenames else None
    if redis:
        redis.flushall()
    return partial(World, redis)


@pytest.fixture
def world(start):
    return start()
