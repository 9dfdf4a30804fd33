"""Redis and the simulator's twin keep the history and the bill alike."""

import math
from random import Random

import msgspec
import pytest

from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.history import RedisHistory
from tidepack.adapters.redis.mirror import Mirror
from tidepack.model.history import DAY, RESOLUTIONS, BillPeriod, HistoryEntry, PoolUsage, Resolution
from tidepack.simulation.autoscaler.history import MemoryHistory

NOW = 1_800_000_000.123456


@pytest.fixture
def keys(shared_redis):
    shared_redis.flushall()
    return Keyspace(shared_redis, "tidepack", 1000)


@pytest.fixture(params=["redis", "memory"])
def history(request, keys):
    return RedisHistory(keys, 5) if request.param == "redis" else MemoryHistory(5)


def entry(name, seconds, **fields):
    return HistoryEntry(name, NOW + seconds, "Evicted", "why", 1, **fields)


def kept(history):
    return list(history.entries(0, math.inf))


def test_only_a_provisional_entry_is_replaced(history):
    history.record([entry("a", 0, provisional=True)])
    history.record([entry("a", 1), entry("a", 2), entry("a", 3, provisional=True)])
    assert kept(history) == [entry("a", 1)]


def test_the_oldest_make_room_and_expire(history):
    history.record([entry(str(n), n) for n in range(8)])
    assert [found.id for found in kept(history)] == list("76543")
    assert [found.id for found in history.entries(NOW + 4, NOW + 6)] == list("65")
    history.record([entry("late", 30 * DAY + 6.5)])
    assert [found.id for found in kept(history)] == ["late", "7"]


def test_the_bill_is_extended_only_from_its_end_and_is_bounded(history):
    resolution = RESOLUTIONS[-1]
    periods = [BillPeriod(NOW + n, NOW + n + 1, {"a": PoolUsage(n)}, 1) for n in range(resolution.periods + 2)]
    end = None
    for period in periods:
        assert history.extend_bill(end, {resolution: period})
        assert not history.extend_bill(end, {resolution: period})
        end = history.bill_end()
    longer = msgspec.structs.replace(periods[-1], end=end + 1)
    assert history.extend_bill(end, {resolution: longer})
    assert history.periods(resolution) == [*periods[2:-1], longer]
    assert history.last_periods() == {resolution: longer}


def test_both_agree_on_random_writes(keys):
    rng, both = Random(1), (RedisHistory(keys, 20), MemoryHistory(20))
    for _ in range(200):
        batch = [entry(str(rng.randrange(60)), rng.randrange(99), provisional=rng.random() < 0.5) for _ in range(3)]
        for history in both:
            history.record(batch)
        assert kept(both[0]) == kept(both[1])
    assert keys.client.hlen("tidepack:1:history:entries") == 20


def test_format_1_opens_after_a_rebuild_of_the_mirror_beside_what_cannot_be_read(keys):
    """Never change these samples: add new ones beside them."""
    names = {"reason": "Drifted", "pool": "p", "claim": "c", "node": "n", "instance_id": "i", "instance_type": "t"}
    stored = {"id": "a", "time": 5.0, "action": "Evicted", "message": "m", "format": 1, "price": 1.0, "launched": 2.0}
    stored |= names | {"pod": "d/x", "workloads": ("d/Job/j",), "provisional": True}
    usage = {"cost": 1.0, "bound": 2.0, "node_hours": 3.0, "cpu_hours": 4.0, "memory_hours": 5.0, "restarts": {"x": 1}}
    period = {"start": 1.0, "end": 2.0, "pools": {"p": usage}, "format": 1}
    pack = msgspec.msgpack.encode
    values = {"a": b"?" + pack(stored | {"newer": 1}), "b": b"!\xc1", "c": b"!" + pack(stored | {"format": 2})}
    keys.client.hset("tidepack:1:history:entries", mapping=values)
    keys.client.zadd("tidepack:1:history:times", dict.fromkeys(values, 5))
    keys.client.zadd("tidepack:1:bill:300", {pack(period): 1, b"junk": 2})

    Mirror(keys)

    history = RedisHistory(keys)
    assert msgspec.to_builtins(kept(history)) == [stored]
    assert msgspec.to_builtins(history.periods(Resolution(300, 1))) == [period]
