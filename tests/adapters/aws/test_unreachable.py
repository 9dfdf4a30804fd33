"""Services to which a private cluster has no route."""

import pytest
from botocore.exceptions import ConnectTimeoutError, ReadTimeoutError

from tests.adapters.aws.support import a_class, adapter
from tidepack.adapters.aws import api
from tidepack.ports.errors import BusyError

CALLS = {
    "iam": lambda cloud: cloud.resolve(a_class()),
    "service-quotas": lambda cloud: cloud.quotas({}),
    "arc-zonal-shift": lambda cloud: cloud.zonal_shifts(),
}


def time_out_once(cloud, service, error):
    """Returns the list of the requests that are made to the service."""
    requests = []

    def send(request, **_):
        requests.append(request)
        if len(requests) == 1:
            raise error(endpoint_url=request.url)

    cloud._aws._client(service).meta.events.register("before-send", send)
    return requests


@pytest.mark.parametrize("error", [ConnectTimeoutError, ReadTimeoutError])
@pytest.mark.parametrize("service", CALLS)
def test_an_optional_service_costs_one_timeout_however_often_it_is_needed(aws, cloud, service, error):
    aws.zonal_shifts.start("us-east-1a")
    requests = time_out_once(cloud, service, error)
    for _ in range(3):
        with pytest.raises(BusyError, match="timeout on endpoint URL"):
            CALLS[service](cloud)
    assert len(requests) == 1
    assert cloud.instances() == []


def test_it_is_asked_again_later(aws, monkeypatch):
    monkeypatch.setattr(api, "_SILENT_SECONDS", 0)
    time_out_once(cloud := adapter(), "iam", ConnectTimeoutError)
    with pytest.raises(BusyError):
        cloud.resolve(a_class())
    assert cloud.resolve(a_class()).problem == ""


def test_ec2_is_asked_again_at_once(cloud):
    requests = time_out_once(cloud, "ec2", ConnectTimeoutError)
    assert (cloud.instances(), len(requests)) == ([], 2)
