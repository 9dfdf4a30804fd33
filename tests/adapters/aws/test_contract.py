"""What the stages rely on, held against the simulated cloud and the AWS one alike."""

import pytest
from msgspec.structs import replace

from tests.adapters.aws.support import NOTHING, TYPES, ZONE, Launcher, a_claim, a_class
from tests.harness.ec2 import ZONES
from tidepack.adapters.kube.client import Client
from tidepack.model.catalog import UnavailableOffering
from tidepack.ports.cloud import InstanceState, Notice
from tidepack.ports.errors import BusyError
from tidepack.simulation.cloud.port import SimulatedCloud
from tidepack.simulation.scenario import Timings
from tidepack.simulation.serving import Simulator


class OnAws(Launcher):
    def __init__(self, cloud, catalog, aws):
        super().__init__(cloud, catalog)
        self._aws = aws

    def stock(self, name, count):
        self._aws.set_capacity(count, name, ZONE)

    def lose_reply(self):
        self._aws.drop_next_reply(times=3)  # the adapter's own retries too

    def warn(self, instance_id):
        self._aws.interrupt("spot", instance_id)

    def running(self):
        return sorted(instance.id for instance in self._aws.instances("running"))

    def queued(self):
        return self._aws.queued()


class Simulated(Launcher):
    def __init__(self, simulator, catalog):
        super().__init__(SimulatedCloud(Client(simulator=simulator.url)), catalog)
        self._simulator = simulator

    def _ask(self, question):
        return self._simulator.ask(lambda cluster: question(cluster.ec2))

    def stock(self, name, count):
        self._ask(lambda ec2: ec2.stock.update({(name, ZONE): count}))

    def lose_reply(self):
        self._ask(lambda ec2: setattr(ec2, "lost_replies", 3))

    def warn(self, instance_id):
        self._ask(lambda ec2: ec2.interrupt(instance_id))

    def running(self):
        return self._ask(lambda ec2: sorted(ec2.running))

    def queued(self):
        return self._ask(lambda ec2: len(ec2.notices))


@pytest.fixture(params=["simulated", "aws"])
def world(request, aws, cloud, catalog):
    if request.param == "aws":
        yield OnAws(cloud, catalog, aws)
    else:
        with Simulator(catalog, Timings(boot_seconds=3600)) as simulator:
            yield Simulated(simulator, catalog)


def ids(instances):
    return sorted(instance.id for instance in instances)


def test_the_catalog_and_a_resolved_class(world):
    catalog, resolved = world.cloud.catalog(NOTHING), world.cloud.resolve(a_class())
    assert [kind.name for kind in catalog.types] == sorted(TYPES)
    assert catalog.fetched > 0
    assert (resolved.spec_hash, resolved.problem) == (a_class().spec_hash, "")
    assert tuple(subnet.zone for subnet in resolved.subnets) == ZONES
    assert all(resolved.image_for(kind.arch, kind.image_variant) for kind in catalog.types)


def test_a_merged_launch_is_prepared_for_nothing_and_replayed_for_nothing(world):
    fleet = world.fleet(a_claim(count=3))
    request = world.cloud.prepare(fleet)
    assert (world.cloud.prepare(fleet), world.running()) == (request, [])
    first = world.cloud.launch(request)
    assert world.cloud.launch(request) == first
    assert (len(first.instances), first.failures, world.running()) == (3, (), ids(first.instances))
    for instance in first.instances:
        assert (instance.instance_type, instance.zone, instance.token) == ("m5.large", ZONE, fleet.claim.attempt.token)
        assert instance.provider_id == f"aws:///{ZONE}/{instance.id}"
        assert instance.image == fleet.resolved.image_for("amd64", "standard").id
        assert instance.subnet == fleet.resolved.subnets[0].id
        assert instance.security_groups == fleet.resolved.security_groups


def test_a_lost_reply_is_recovered_by_the_same_request(world):
    request = world.prepare(a_claim(count=2))
    world.lose_reply()
    for _ in range(4):
        try:
            answer = world.cloud.launch(request)
            break
        except BusyError:
            assert len(world.running()) == 2
    assert (len(answer.instances), ids(answer.instances)) == (2, world.running())


@pytest.mark.parametrize(
    ("stock", "launched", "unavailable"),
    [
        pytest.param((1, 9), ["c5.large", "m5.large", "m5.large"], ["c5.large"], id="fallback"),
        pytest.param((1, 1), ["c5.large", "m5.large"], ["c5.large", "m5.large"], id="partial"),
        pytest.param((0, 0), [], ["c5.large", "m5.large"], id="none"),
    ],
)
def test_short_capacity(world, stock, launched, unavailable):
    for name, count in zip(("c5.large", "m5.large"), stock, strict=True):
        world.stock(name, count)
    request = world.prepare(a_claim(["c5.large", "m5.large"], count=3))
    answer = world.cloud.launch(request)
    assert sorted(instance.instance_type for instance in answer.instances) == launched
    assert [(f.code, f.unavailable, f.report) for f in answer.failures] == [
        ("InsufficientInstanceCapacity", UnavailableOffering(name, ZONE, "on-demand"), False) for name in unavailable
    ]
    world.stock("c5.large", 9)
    assert (world.cloud.launch(request), len(world.running())) == (answer, len(launched))


def test_listing_and_naming(world):
    claim = a_claim(count=2)
    first, [other] = world.launch(claim).instances, world.launch().instances
    assert ids(world.cloud.instances()) == ids([*first, other])
    assert ids(world.cloud.instances(token=claim.attempt.token)) == ids(first)
    assert world.cloud.instances(ids=[other.id], token=claim.attempt.token) == []
    [listed] = world.cloud.instances(ids=[other.id, "i-0123456789abcdef0"])
    assert listed.launched > 0
    # Only a listing is sure to have the launch time and the tags.
    from_listing = {"launched": 0, "pool": "", "cluster_uid": ""}
    assert replace(listed, **from_listing) == replace(other, **from_listing)
    assert listed.pool == "general"
    world.cloud.name_instance(listed, replace(claim, node="node-1"))
    assert {i.id: i.claim for i in world.cloud.instances() if i.claim} == {other.id: claim.name}
    many = [f"i-f{number:016x}" for number in range(300)]
    assert ids(world.cloud.instances(ids=[*many, other.id])) == [other.id]


def test_terminating(world):
    doomed, kept = world.launch(a_claim(count=2)).instances
    unknown = dict.fromkeys(("i-0123456789abcdef0", "", "*"), "unknown")
    for _ in range(2):
        results = world.cloud.terminate(*unknown, doomed.id)
        assert {name: result.outcome for name, result in results.items()} == unknown | {doomed.id: "accepted"}
    states = {name: found and found.state for name, found in world.cloud.lookup(*unknown, kept.id).items()}
    assert states == dict.fromkeys(unknown) | {kept.id: InstanceState.RUNNING}
    assert (world.cloud.lookup(), world.cloud.terminate()) == ({}, {})
    assert (world.cloud.failed_status_checks(), world.cloud.zonal_shifts()) == ({}, {})
    assert {i.id: i.state for i in world.cloud.instances()} == {
        doomed.id: InstanceState.GONE,
        kept.id: InstanceState.RUNNING,
    }
    world.cloud.tidy()
    assert world.running() == [kept.id]


def test_a_notice_stays_until_it_is_acknowledged(world):
    world.warn("i-0123456789abcdef0")
    [notice] = world.cloud.notices()
    assert notice == Notice(
        notice.receipt, ("i-0123456789abcdef0",), "SpotInterruption", drain=True, avoid_offering=True
    )
    assert world.queued() == 1
    world.cloud.acknowledge(notice)
    world.cloud.acknowledge(notice)
    assert world.queued() == 0
