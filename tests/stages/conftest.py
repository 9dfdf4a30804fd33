from functools import partial

import pytest

from tests.harness.redis_server import RedisServer
from tests.stages import rig as rigs


@pytest.fixture(scope="package")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server.client


@pytest.fixture
def start(shared_redis):
    shared_redis.flushall()
    return partial(rigs.start, shared_redis)


@pytest.fixture
def rig(start):
    return start()
