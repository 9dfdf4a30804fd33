"""A reader gets every change once and in order, whether it comes from a page or from the stream."""

from importlib.resources import files
from pathlib import Path
from random import Random

import pytest

from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.mirror import Mirror
from tidepack.adapters.redis.store import RedisStore
from tidepack.model.base import encode
from tidepack.model.records import Kind
from tidepack.ports.store import Change


@pytest.fixture
def keys(shared_redis):
    shared_redis.flushall()
    return Keyspace(shared_redis, "tidepack", 50_000)


def write_as_the_first_release(keys, key, value):
    position = keys.client.hincrby(f"{keys.prefix}meta", "position")
    keys.client.xadd(f"{keys.prefix}changes", {f"note {key}": encode(value)}, id=f"{position}-0")
    keys.client.hset(f"{keys.prefix}records:note", key, encode(value))


def test_pages_small_writes_and_those_of_the_first_release_are_read_in_order_from_any_position(keys):
    store, mirror, rng = RedisStore(keys), Mirror(keys), Random(0)
    mirror.flush(600)
    written, notes = [], {}
    for size in (40, 1, 0, 16, 2500, 0, 15, 4000, 3):
        changes = []
        for key in (f"note {rng.randrange(3000)}" for _ in range(size)):
            changes.append(Change(Kind.NOTE, key, notes.get(key), rng.choice((None, "a", "a", "é"))))
            notes[key] = changes[-1].new
        assert all(store.apply(mirror.epoch, changes))
        written += [(Kind.NOTE, change.key, change.new) for change in changes]
        if not size:
            write_as_the_first_release(keys, "old", "text")
            written.append((Kind.NOTE, "old", "text"))
    pages = f"{keys.prefix}pages:{mirror.epoch}"
    assert keys.client.xlen(f"{pages}:large") == 2
    for expired in ("", f"{pages}:large", pages):
        assert keys.client.delete(expired) == bool(expired)
        for position in (0, 7, 40, 41, 58, 1000, len(written) - 1, len(written)):
            feed = store.read(mirror.epoch, position)
            assert (feed.complete, feed.position, list(feed.records)) == (False, len(written), written[position:])
    stored = {key: value for _, key, value in store.read("", 0).records}
    assert stored == {key: value for key, value in notes.items() if value} | {"old": "text"}


def test_the_first_release_finds_each_change_of_a_page_in_the_stream(keys):
    store, mirror = RedisStore(keys), Mirror(keys)
    mirror.flush(600)
    keys.client.hset(f"{keys.prefix}meta", "position", 99_990)  # it passes a round number
    assert store.commit(mirror.epoch, [Change(Kind.NOTE, str(n), None, "a") for n in range(20)]).committed
    assert keys.client.xrange(f"{keys.prefix}changes") == [
        (b"%d-0" % (99_991 + n), {b"note %d" % n: encode("a")}) for n in range(20)
    ]
    assert store.read(mirror.epoch, 5).complete


def test_a_worker_that_knows_no_large_pages_reads_their_changes_from_the_stream(keys):
    store, mirror, written = RedisStore(keys), Mirror(keys), []
    mirror.flush(600)
    for size in (20, 3000, 3000, 2, 20):
        changes = [Change(Kind.NOTE, f"note {len(written) + n}", None, "a") for n in range(size)]
        assert all(store.apply(mirror.epoch, changes))
        written += [(Kind.NOTE, change.key, "a") for change in changes]
    assert keys.client.xlen(f"{keys.prefix}pages:{mirror.epoch}:large") == 2
    common = (files("tidepack.adapters.redis") / "lua/common.lua").read_text()
    older = Path(__file__).with_name("read_inline_pages.lua").read_text()
    keys._scripts["read"] = keys.client.register_script(common + older)

    for position in (0, 20, 21, 3020):
        assert list(store.read(mirror.epoch, position).records) == written[position:]
