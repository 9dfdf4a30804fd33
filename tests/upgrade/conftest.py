import pytest

from tests.upgrade.releases import RELEASES, check_out


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    return check_out(request.param, tmp_path_factory.mktemp("release"))
