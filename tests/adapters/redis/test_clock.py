import time
from types import SimpleNamespace

import pytest
from redis.client import Pipeline

from tidepack.adapters.redis import clock
from tidepack.adapters.redis.connection import Keyspace


@pytest.mark.parametrize("step", [100, -100])
def test_a_step_of_redis_clock_never_shows_in_the_clusters_time(redis_server, monkeypatch, step):
    skipped = stepped = 0
    execute = Pipeline.execute

    def with_shifted_time(pipeline):
        (seconds, microseconds), offset = execute(pipeline)
        return (seconds + skipped + stepped, microseconds), offset

    monkeypatch.setattr(Pipeline, "execute", with_shifted_time)
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + skipped))
    watcher, worker = (clock.ClusterClock(Keyspace(redis_server.client, "test", 100)) for _ in range(2))
    api_server_origin, errors = time.time() - time.monotonic(), []
    for skipped in range(0, 120, 2):
        stepped = step if skipped >= 20 else 0
        errors.append(worker.time() - time.time() - skipped)
        if not 20 <= skipped < 30:  # the watcher is late to notice
            watcher.follow(api_server_origin)
    assert max(map(abs, errors)) < 5
