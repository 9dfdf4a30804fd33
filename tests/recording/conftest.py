import pytest

from tests.recording.support import Cluster


@pytest.fixture
def cluster():
    return Cluster()
