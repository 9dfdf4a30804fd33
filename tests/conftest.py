import os

import pytest

from tests.harness import scheduling
from tests.harness.ec2 import StrictAws
from tests.harness.redis_server import RedisServer


def pytest_configure(config):
    config.pluginmanager.register(scheduling)
    # Nothing that a test starts may find a real account or cluster.
    for name in [name for name in os.environ if name.startswith(("AWS_", "TIDEPACK_", "KUBERNETES_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        KUBECONFIG=os.devnull,
    )


@pytest.fixture(scope="session")
def shared_aws():
    with StrictAws() as aws:
        yield aws


@pytest.fixture
def aws(shared_aws):
    shared_aws.reset()
    return shared_aws


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server.client


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server
