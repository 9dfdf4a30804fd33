import pytest
from structlog.testing import capture_logs


@pytest.fixture(autouse=True)
def no_failed_plan():
    """A gang whose look raises is only logged, so that the others go on."""
    with capture_logs() as logs:
        yield logs
    assert not [entry for entry in logs if entry["event"] == "planning failed"]
