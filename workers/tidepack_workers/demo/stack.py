"""Starts tidepack's real processes against a simulator."""

import os
import secrets
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import SecretStr

from tidepack.adapters.redis.store import RedisStore
from tidepack.ports.errors import OutageError
from tidepack_workers import wiring
from tidepack_workers.demo.processes import TIDEPACK, Processes, free_port, redis_command
from tidepack_workers.settings import Settings, load_settings

# Simulated nodes boot in seconds, so the deadlines shrink with them. A setting that the user gives is kept.
_QUICK = {
    "sweep_seconds": 1,
    "disruption_seconds": 1,
    "reap_seconds": 3,
    "orphan_grace_seconds": 3,
    "registration_timeout_seconds": 10,
    "reservation_seconds": 5,
    "task_deadline_seconds": 6,
    "lease_seconds": 4,
    "evictions_per_minute": 6000,
    "drain_notice_seconds": 0,
    "removal_window_seconds": 2,
}
# Nothing here calls AWS or reads a kubeconfig. If something did, it would find only dead ends.
_NO_REAL_ACCOUNT = {
    "AWS_ACCESS_KEY_ID": "demo",
    "AWS_SECRET_ACCESS_KEY": "demo",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "KUBECONFIG": os.devnull,
}


class Stack(NamedTuple):
    settings: Settings
    processes: Processes
    store: RedisStore
    own_redis: bool
    folder: Path


@contextmanager
def running_stack(
    simulator_url: str, workers: int, overrides: Mapping[str, object], *, flower: bool = True
) -> Iterator[Stack]:
    configured, redis_port = load_settings(), free_port()
    own_redis = "redis_url" not in configured.model_fields_set
    values = {name: value for name, value in {**_QUICK, **overrides}.items() if name not in configured.model_fields_set}
    values |= {"simulator_url": simulator_url, "listen_address": "127.0.0.1", "metrics_port": 0, "heartbeat_file": ""}
    # Keys of its own, so that it cannot disturb a real tidepack in a configured Redis.
    values |= {"redis_prefix": f"tidepack-demo-{secrets.token_hex(4)}", "flower_port": free_port()}
    hidden = {"flower_password": secrets.token_urlsafe(6)}
    if own_redis:
        hidden |= {"redis_url": f"redis://127.0.0.1:{redis_port}/0", "redis_password": ""}
    settings = configured.model_copy(update=values | {name: SecretStr(value) for name, value in hidden.items()})
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "KUBERNETES_"))}
    environment |= {f"TIDEPACK_{name.upper()}": str(value) for name, value in {**values, **hidden}.items()}
    environment |= _NO_REAL_ACCOUNT | {"AWS_ENDPOINT_URL": simulator_url}
    if config := environment.get("TIDEPACK_CONFIG"):
        environment["TIDEPACK_CONFIG"] = os.path.abspath(config)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tidepack-demo-")))
        store = RedisStore(wiring.keyspace(settings))
        if not own_redis:
            cleanup.callback(_remove_keys, store, settings.redis_prefix)
        processes = cleanup.enter_context(Processes(folder, environment))
        if own_redis:
            processes.start("redis", redis_command(redis_port))
        _await_redis(store, patience=10 if own_redis else 0)
        processes.start("watcher", (*TIDEPACK, "watcher"))
        processes.start("launch", (*TIDEPACK, "worker", "--queues", "control,launch"))
        for number in range(1, workers + 1):
            processes.start(f"pack-{number}", (*TIDEPACK, "worker", "--queues", "pack,disrupt", "--concurrency", "1"))
        processes.start("beat", (*TIDEPACK, "beat"))
        if flower:
            processes.start("flower", (*TIDEPACK, "flower"))
        yield Stack(settings, processes, store, own_redis, folder)


def _await_redis(store: RedisStore, patience: float) -> None:
    deadline = time.monotonic() + patience
    while True:
        try:
            with store.keys.reaching() as client:
                client.ping()
            return
        except OutageError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _remove_keys(store: RedisStore, prefix: str) -> None:
    with suppress(OutageError), store.keys.reaching() as client:
        for key in list(client.scan_iter(f"{prefix}:*", count=1000)):
            client.unlink(key)
