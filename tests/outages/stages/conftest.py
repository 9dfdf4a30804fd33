from functools import partial

import pytest

from tests.harness.redis_server import RedisServer
from tests.outages.stages.world import World


@pytest.fixture(scope="package")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server.client


@pytest.fixture
def start(shared_redis):
    """Makes a World from pools and settings."""
    shared_redis.flushall()
    return partial(World, shared_redis)


@pytest.fixture
def world(start):
    return start()
