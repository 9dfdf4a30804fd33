from functools import partial

import pytest

from tests.adapters.aws.conftest import aws, catalog, catalogs, cloud, launcher, loader  # noqa: F401
from tests.supply.account import AccountRig


@pytest.fixture
def start(shared_redis, aws):  # noqa: F811
    shared_redis.flushall()
    return partial(AccountRig.start, shared_redis, aws)
