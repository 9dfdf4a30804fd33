import boto3
import botocore.session
import pytest
from tenacity import wait_none

from tests.adapters.aws.support import NOTHING, TYPES, Launcher, adapter


@pytest.fixture(scope="session")
def loader():
    return botocore.session.get_session().get_component("data_loader")


@pytest.fixture
def aws(shared_aws, loader, monkeypatch):
    """A small account, which the adapter reaches as it would any other: through the environment."""

    def session(real=boto3.Session, **options):
        # Reading EC2's service model anew would take most of each test's time.
        core = botocore.session.get_session()
        core.register_component("data_loader", loader)
        return real(botocore_session=core, **options)

    shared_aws.reset(TYPES)
    for name, value in shared_aws.env().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(boto3, "Session", session)
    monkeypatch.setattr("tidepack.adapters.aws.api.wait_random_exponential", lambda *_, **__: wait_none())
    yield shared_aws
    assert not shared_aws.denials, "grant these in config/cloudformation.yaml, or set `aws.policy` in the test"


@pytest.fixture
def cloud(aws):
    return adapter()


@pytest.fixture(scope="session")
def catalogs():
    return []


@pytest.fixture
def catalog(cloud, catalogs):
    if not catalogs:
        catalogs.append(cloud.catalog(NOTHING))
    return catalogs[0]


@pytest.fixture
def launcher(cloud, catalog):
    return Launcher(cloud, catalog)
