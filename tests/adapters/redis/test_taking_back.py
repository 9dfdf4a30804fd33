"""A gang's start is written and taken back with no read between, also on a record of a later release."""

import msgspec

from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.mirror import Mirror
from tidepack.adapters.redis.store import RedisStore
from tidepack.model.gangs import GangStatus
from tidepack.model.records import Kind
from tidepack.ports.store import Change


def test_a_change_to_a_record_with_an_unknown_field_can_be_taken_back_without_a_read(shared_redis):
    shared_redis.flushall()
    keys, name = Keyspace(shared_redis, "tidepack", 50_000), f"records:{Kind.GANG}"
    store, mirror = RedisStore(keys), Mirror(keys)
    mirror.flush(600)
    shared_redis.hset(keys.prefix + name, "g", msgspec.msgpack.encode({"since": 1.0, "later": True}))
    [(_, _, old)] = store.read("", 0).records
    marked, planned = GangStatus(1.0, starts=1), GangStatus(1.0, zone="a")

    for before, after in ((old, marked), (marked, old), (old, planned)):
        assert store.apply(mirror.epoch, [Change(Kind.GANG, "g", before, after)]) == [True]

    stored = msgspec.msgpack.decode(shared_redis.hget(keys.prefix + name, "g"))
    assert stored == {"since": 1.0, "zone": "a", "later": True}
