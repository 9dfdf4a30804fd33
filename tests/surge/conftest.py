import pytest
from structlog.testing import capture_logs


@pytest.fixture(autouse=True)
def without_logs():
    with capture_logs():
        yield
