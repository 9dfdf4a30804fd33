from functools import partial

import pytest

from tests.stages import rig as rigs


@pytest.fixture
def start(shared_redis):
    shared_redis.flushall()
    return partial(rigs.start, shared_redis)


@pytest.fixture
def rig(start):
    return start()
