"""Builds the adapters that the settings ask for."""

import os
from typing import TYPE_CHECKING

from tidepack.adapters.kube.client import Client
from tidepack.adapters.redis.connection import Address, Keyspace
from tidepack.ports.cloud import Cloud
from tidepack_workers.settings import Settings

if TYPE_CHECKING:
    from tidepack.adapters.aws.api import Take

CONTEXT_VARIABLE = "TIDEPACK_CONTEXT"  # what --context sets


def redis_address(settings: Settings) -> Address:
    return Address.parse(
        settings.redis_url.get_secret_value(),
        settings.redis_password.get_secret_value(),
        settings.redis_ca_file,
        settings.redis_sentinel_master,
        settings.redis_sentinel_password.get_secret_value(),
    )


def keyspace(settings: Settings) -> Keyspace:
    return Keyspace(redis_address(settings).connect(), settings.redis_prefix, settings.stream_length)


def kube_client(settings: Settings, kind: type[Client] = Client) -> Client:
    """It honours --kubeconfig and --context, once the command has called `use_cluster`."""
    return kind(settings.kubeconfig, os.environ.get(CONTEXT_VARIABLE, ""), simulator=settings.simulator_url)


def launching_client(settings: Settings) -> Client:
    """libcurl is imported here, since only a launch worker makes enough calls to need it."""
    from tidepack.adapters.kube.curl import CurlClient

    return kube_client(settings, CurlClient)


def cloud(settings: Settings, take: "Take | None" = None) -> Cloud:
    """Each cloud's libraries are imported here, since most roles need neither."""
    if settings.simulator_url:
        from tidepack.simulation.cloud.port import SimulatedCloud

        return SimulatedCloud(launching_client(settings), settings.reserved_enis)
    from tidepack.adapters.aws.api import Aws
    from tidepack.adapters.aws.cloud import AwsCloud

    return AwsCloud(
        Aws(settings.region, take),
        settings.cluster_name,
        queue=settings.interruption_queue,
        price_file=settings.price_file,
        reserved_enis=settings.reserved_enis,
    )
