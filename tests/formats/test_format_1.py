"""What format 1 stored must open in every later release. Never change these samples: add new ones beside them."""

import json
from pathlib import Path

import msgspec
import pytest
import yaml

from tidepack.adapters.aws import tags
from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.mirror import Mirror
from tidepack.adapters.redis.store import RedisStore
from tidepack.manifests.crds.nodeclaims import node_claim_object, node_claim_status, read_node_claim
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.model.records import Kind
from tidepack.ports.store import Change
from tidepack.stages.tasks import QUEUES
from tidepack_workers.broker import make_app
from tidepack_workers.settings import Settings
from tidepack_workers.tasks import Runtime, register_tasks

HERE = Path(__file__).parent
RECORDS = sorted(HERE.glob("records-1*.jsonl"))
CONFIRMATION = (
    '{"id":"uid","pod":"default/web-0","node":"node-1","plannedNode":null,"boundBy":"scheduler","time":1.5,'
    '"latencySeconds":2.5,"batch":"1","claim":"general-x","relaxed":["a"],"stageSeconds":{"bind":1.0},"format":1}'
)


@pytest.fixture
def store(redis_server):
    return RedisStore(Keyspace(redis_server.client, "tidepack", 1000))


def samples_in(path):
    return dict(map(json.loads, path.read_text().splitlines()))


def test_every_kind_has_a_sample():
    sampled = {kind for path in RECORDS for kind in samples_in(path)}
    assert sampled == set(Kind), "`python -m tests.formats.samples KIND...` prints samples for a new file"


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.name)
def test_every_record_opens_whole_and_can_be_changed(store, redis_server, path):
    """Each sample has every field set. A change compares bytes, so it holds only if nothing was lost in reading."""
    samples = samples_in(path)
    Mirror(store.keys).flush(trusted_for=60)
    for kind, record in samples.items():
        redis_server.client.hset(f"tidepack:1:records:{kind}", "key", msgspec.msgpack.encode(record))

    feed = store.read("", 0)
    changes = [Change(kind, key, value, None) for kind, key, value in feed.records]

    changed = dict(zip((change.kind for change in changes), store.apply(feed.epoch, changes), strict=True))
    assert changed == dict.fromkeys(samples, True)


def test_a_confirmation_keeps_its_keys(store, redis_server):
    redis_server.client.xadd("tidepack:1:confirmations", {"json": CONFIRMATION})
    [confirmed] = store.all_confirmations()
    assert json.loads(msgspec.json.encode(confirmed)).items() >= json.loads(CONFIRMATION).items()


def test_a_node_claim_opens_whole():
    stored = yaml.safe_load((HERE / "nodeclaim-1.yaml").read_text())
    launched, planned = read_node_claim(stored), read_node_claim(stored | {"status": {}})
    assert json.loads(json.dumps(node_claim_object(planned) | {"status": node_claim_status(launched)})) == stored


def test_the_hashes_on_stored_claims_still_match_so_that_an_upgrade_drifts_no_node():
    pool, node_class = yaml.safe_load_all((HERE / "pool-1.yaml").read_text())
    assert read_pool(pool).template_hash == "e6ae083807d8244b2a8b"
    assert read_node_class(node_class).launch_hash == "bbd69cdae556dfdddcce"


def test_instances_are_known_by_the_same_tags():
    names = tags.CLUSTER, tags.POOL, tags.ATTEMPT, tags.CLAIM
    assert names == tuple(f"tidepack.dev/{name}" for name in ("cluster", "nodepool", "attempt", "nodeclaim"))


def test_every_queued_task_still_has_a_worker():
    app = make_app(Settings())
    register_tasks(app, Runtime(app, Settings(), QUEUES))
    queued = {
        "control": "batch sweep",
        "pack": "pack relax",
        "launch": "launch bind drain move announce reap refresh interruptions steer",
        "disrupt": "disrupt",
    }
    for queue, names in queued.items():
        for name in (f"tidepack.{name}" for name in names.split()):
            assert name in app.tasks and app.conf.task_routes[name] == {"queue": queue}
