"""Each target takes bytes, and raises nothing if the product reads them well or refuses them clearly."""

import email
import json
import math
import tempfile
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import msgspec

from benchmarks import workloads
from tests.fuzz import seeds
from tests.simulation.support import CATALOG
from tidepack.adapters.aws import custom
from tidepack.adapters.aws.userdata import ControlPlane, user_data
from tidepack.adapters.kube.publisher import Publisher
from tidepack.adapters.kube.reflector import Reduced, Update
from tidepack.adapters.redis.codec import Codec
from tidepack.manifests.common import duration, format_time, timestamp
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.manifests.files.documents import parse
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.base import InputError
from tidepack.model.kubelet import machine
from tidepack.model.nodeclasses import NodeClass
from tidepack.model.records import MIRRORED, Kind
from tidepack.model.requirements import describe
from tidepack.model.resources import CPU, MEMORY, NODES, PRICE, format_amount, parse_amount
from tidepack.ports.store import Change, Unreadable
from tidepack.reports.auditing.patience import after_waiting
from tidepack.simulation.reader import read_scenario
from tidepack.simulation.run import Simulation
from tidepack.stages.settings import PipelineSettings, parse_selector
from tidepack.state.cluster import ClusterState

_NOW, _KEY = 1_800_000_000, "k"
_CLUSTER = ControlPlane("test", "https://127.0.0.1", "dGVzdA==", "10.96.0.0/16", "1.34")
_SETTINGS, _PLAYED_SECONDS = PipelineSettings(), 4
_KINDS, _READERS = {kind.value: kind for kind in Kind}, {r.name: k for k, r in reversed(RESOURCES.items())}


def _text(data):
    return data.decode(errors="ignore")


def quantities(data):
    text = _text(data)
    for resource in (CPU, MEMORY, PRICE, NODES):
        with suppress(InputError):
            amount = parse_amount(resource, text)
            assert amount >= 0 and parse_amount(resource, format_amount(resource, amount)) == amount
    with suppress(InputError):
        assert 0 <= (duration(text) or 0) < math.inf
    with suppress(InputError):
        format_time(timestamp(text))


def selectors(data):
    try:
        selector = parse_selector(_text(data))
    except ValueError as error:
        assert "is not a label selector" in str(error)
        return
    describe(selector)
    for requirement in selector:
        assert (example := requirement.example()) is None or requirement.allows(example)


def schedules(data):
    schedule, _, lasting = _text(data).partition("\n")
    budget = {"nodes": "0", "schedule": schedule, "duration": lasting}
    with suppress(InputError):
        pool = read_pool(workloads.pool(disruption={"budgets": [budget]}))
        assert pool.allowance("Drifted", 5, _NOW) in (0, 5)
        after_waiting(pool, 5, _NOW)


def _boot(found):
    """Whatever is accepted must give user data that its reader can parse, and in which our settings come last."""
    custom.check(found.spec)
    try:
        text = user_data(_CLUSTER, found.spec, machine(CATALOG.types[0], found.spec), {"team": "a"}, ())
    except InputError as error:
        raise AssertionError("it was accepted, and is refused at the launch") from error
    if found.spec.family == "Bottlerocket":
        assert tomllib.loads(text)["settings"]["kubernetes"]["cluster-name"] == "test"
    elif found.spec.family == "AL2023":
        ours = email.message_from_string(text).get_payload()[-1]
        assert ours.get_content_type() == custom.NODE_CONFIG and b"team=a" in ours.get_payload(decode=True)


def user_data_of(alias):
    def target(data):
        with suppress(InputError):
            _boot(read_node_class(workloads.node_class(userData=_text(data), amiSelectorTerms=[{"alias": alias}])))

    return target


def documents(data):
    with suppress(InputError):
        json.dumps(parse(_text(data)), ensure_ascii=False).encode()


def objects(data):
    """The way of an object from the API server, through the mirror, into a worker's state."""
    document = json.loads(data or b"{}")  # libFuzzer starts with an empty input
    if not isinstance(document, dict) or (kind := _READERS.get(str(document.get("kind")))) is None:
        return
    with suppress(InputError):
        found = mirrored(kind, RESOURCES[kind].read(data))
        assert not any(isinstance(value, Unreadable) for value in found.values()), found
        assert kind is not Kind.POD or Kind.PROBLEM not in found, "a node would seem to lack this pod"
        ClusterState(((own, _KEY, value) for own, value in found.items()), live=True).snapshot(_NOW)
        if isinstance(found.get(kind), NodeClass):
            _boot(found[kind])


def mirrored(kind, value):
    """What a worker reads once the watcher has published the value, by kind."""
    stored = {}
    mirror = SimpleNamespace(set=lambda kind, key, data: stored.update({kind: data}))
    Publisher(mirror, None, _NOW).absorb(Update(kind, [Reduced(_KEY, value)]))
    return {kind: Codec().decode(kind, _KEY, data) for kind, data in stored.items() if data}


def scenarios(data):
    """The reader promises to refuse whatever would fail during the run, so the first seconds are played too."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        Path(file.name).write_bytes(data)
        try:
            scenario = read_scenario(file.name).scenario
        except InputError:
            return
    simulation = Simulation(scenario, CATALOG, _SETTINGS)
    try:
        simulation.clock.run(_PLAYED_SECONDS)
    finally:
        simulation.clock.close()
    assert not simulation.autoscaler.errors, simulation.autoscaler.errors[0]


def records(data):
    """A record is set aside, or else a worker can take it into its state, change it and delete it."""
    name, _, stored = data.partition(b" ")
    if (kind := _KINDS.get(_text(name))) is None:
        return
    codec = Codec()
    value = codec.decode(kind, _KEY, stored)
    if value is not None and not isinstance(value, Unreadable):
        ClusterState([(kind, _KEY, value)], live=True).snapshot(_NOW)
        compared, written = codec.encode(Change(kind, _KEY, value, value))
        assert kind in MIRRORED or compared == stored
        assert not isinstance(codec.decode(kind, _KEY, written), Unreadable)


class Tree(NamedTuple):
    """How an input that has a structure is taken apart and put together, so that most mutations keep it well-formed."""

    load: Callable
    dump: Callable
    bytes_too: bool = False  # the product also meets inputs that are not well-formed


class Target(NamedTuple):
    run: Callable
    seeds: Callable
    tree: Tree | None = None


def _load_record(data):
    name, _, stored = data.partition(b" ")
    return [name.decode(), msgspec.msgpack.decode(stored)]


_JSON = Tree(json.loads, lambda value: json.dumps(value).encode())
_RECORD = Tree(_load_record, lambda value: f"{value[0]} ".encode() + msgspec.msgpack.encode(value[1]), True)
TARGETS = {
    "quantities": Target(quantities, seeds.quantities),
    "selectors": Target(selectors, seeds.selectors),
    "schedules": Target(schedules, seeds.schedules),
    "al2023": Target(user_data_of("al2023@latest"), seeds.al2023),
    "bottlerocket": Target(user_data_of("bottlerocket@latest"), seeds.bottlerocket),
    "documents": Target(documents, seeds.documents),
    "objects": Target(objects, seeds.objects, _JSON),
    "scenarios": Target(scenarios, seeds.scenarios, _JSON),
    "records": Target(records, seeds.records, _RECORD),
}
