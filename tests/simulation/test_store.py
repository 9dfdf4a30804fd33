"""The store in memory answers as the one in Redis does."""

from random import Random

import pytest

from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.mirror import Mirror
from tidepack.adapters.redis.store import RedisStore
from tidepack.model.base import encode
from tidepack.model.records import Kind
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change, CommitGuards, CommitResult, LimitGrant
from tidepack.simulation.autoscaler.store import MemoryMirror, MemoryStore
from tidepack.simulation.clock import VirtualClock


def answers(store, mirror):
    """Of the same seeded calls."""
    rng, position, heard = Random(0), 0, []
    with pytest.raises(OutageError):
        store.apply(mirror.epoch, [Change(Kind.NOTE, "early", None, "x")])
    mirror.flush(600)

    def changes():
        values = (None, "x", "y")
        return [
            Change(Kind.NOTE, key, rng.choice(values), rng.choice(values))
            for key in rng.sample("abc", rng.randint(1, 2))
        ]

    for _ in range(400):
        grants = [LimitGrant("cpu", rng.randint(1, 3), store.granted().get("cpu", 0) + 2)]
        guards = CommitGuards(max(position - rng.randint(0, 9), 0), rng.sample("pq", 1), rng.sample("pq", 1), grants)
        heard += [store.commit(mirror.epoch, changes(), guards), store.apply(mirror.epoch, changes())]
        heard.append(mirror.set(Kind.PROBLEM, rng.choice("ab"), rng.choice((b"", encode("bad")))))
        mirror.flush(600)
        feed = store.read(mirror.epoch, position)
        position = feed.position
        heard += [position, list(feed.records), store.first([rng.choice("abc")], 600), store.next_number("n")]
        with store.lease("work", 600) as outer, store.lease(rng.choice(("work", "other")), 600) as inner:
            heard += [outer, inner, store.leased(["work", "other"])]
            heard += [store.share(name, position - 9, rng.sample("rs", 1)) for name in ("work", "other", "work")]
    return [*heard, sorted(store.read("", 0).records), store.granted()]


def test_both_stores_give_the_same_answers(redis_server):
    keys, memory = Keyspace(redis_server.client, "tidepack", 50_000), MemoryStore(VirtualClock())
    real = answers(RedisStore(keys), Mirror(keys))
    assert answers(memory, MemoryMirror(memory)) == real
    assert all(CommitResult(conflict) in real for conflict in ("", "note:a", "p", "limit:cpu"))
