"""Of several changes to one pod, only the last needs to be written or applied."""

from random import Random

import pytest

from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.mirror import Mirror
from tidepack.adapters.redis.store import RedisStore
from tidepack.model.base import encode
from tidepack.model.pods import Pod, PodShape
from tidepack.model.records import Kind


@pytest.fixture
def keys(shared_redis):
    shared_redis.flushall()
    return Keyspace(shared_redis, "tidepack", 50_000)


def pod(uid, node):
    return Pod(uid, uid, PodShape("default", {}), node=node)


def test_the_watcher_writes_a_record_once_in_a_flush(keys):
    mirror = Mirror(keys)
    for uid, node in (("a", ""), ("b", ""), ("a", "node")):
        mirror.set(Kind.POD, uid, encode(pod(uid, node)))
    mirror.flush(600)
    feed = RedisStore(keys).read(mirror.epoch, 0)
    assert (feed.position, [value for _, _, value in feed.records]) == (2, [pod("a", "node"), pod("b", "")])


@pytest.mark.parametrize("seed", range(5))
def test_a_reader_that_skips_earlier_states_ends_with_the_last_ones(keys, seed):
    mirror, rng, expected = Mirror(keys), Random(seed), {}
    for _ in range(30):
        for uid in rng.sample("abcdefghijklmnopqrstuvwxyz", rng.choice((1, 3, 26))):
            expected[uid] = rng.choice((None, pod(uid, ""), pod(uid, "node")))
            mirror.set(Kind.POD, uid, encode(expected[uid]) if expected[uid] else b"")
        mirror.flush(600)
    feed = RedisStore(keys).read(mirror.epoch, 0)
    records = list(feed.records)
    assert dict.fromkeys(expected) | {uid: value for _, uid, value in records} == expected
    assert len(records) < feed.position / 2
