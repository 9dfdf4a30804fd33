import json

import pytest
from msgspec.structs import replace

from tests.adapters.aws.support import OURS, ZONE, a_claim, adapter
from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.store import RedisStore
from tidepack.model.base import InputError
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.ports.cloud import InstanceState
from tidepack.ports.errors import BusyError

BOTH = ["c5.large", "m5.large"]
SOLD_OUT = [UnavailableOffering(name, ZONE, "spot") for name in BOTH]
OVER_QUOTA = [UnavailableOffering(name, ANY, "spot") for name in BOTH]
REACTIONS = {
    "InsufficientInstanceCapacity": (SOLD_OUT, False),
    "UnfulfillableCapacity": (SOLD_OUT, False),
    "Unsupported": (SOLD_OUT, False),
    "VcpuLimitExceeded": (OVER_QUOTA, True),
    "MaxSpotInstanceCountExceeded": (OVER_QUOTA, True),
    "InsufficientFreeAddressesInSubnet": ([UnavailableOffering(ANY, ZONE, ANY, "general")], True),
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted": ([UnavailableOffering(ANY, ANY, "spot")], True),
    "UnauthorizedOperation": ([None], True),
    "InvalidAMIID.NotFound": ([None], True),
    "SomethingNew": ([None], True),
}


@pytest.mark.parametrize("in_reply", [False, True], ids=["raised", "in a 200 reply"])
def test_the_reaction_to_each_error(aws, launcher, in_reply):
    for code, (unavailable_offerings, report) in REACTIONS.items():
        aws.calls.clear()
        aws.fail_next("CreateFleet", code, in_reply=in_reply)
        answer = launcher.launch(a_claim(BOTH, capacity_type="spot"))
        assert {(f.code, f.unavailable, f.report) for f in answer.failures} == {
            (code, unavailable, report) for unavailable in unavailable_offerings
        }
        assert (answer.instances, len(aws.calls_to("CreateFleet"))) == ((), 1)


def test_a_passing_fault_in_a_reply_shuns_nothing(aws, launcher):
    aws.fail_next("CreateFleet", "InternalError", in_reply=True)
    assert [(f.code, f.unavailable, f.report) for f in launcher.launch().failures] == [("InternalError", None, False)]


def test_one_bad_type_does_not_rest_the_pool(aws, launcher):
    aws.set_capacity(0, "c5.large", code="InvalidParameterCombination")
    answer = launcher.launch(a_claim(BOTH))
    assert [instance.instance_type for instance in answer.instances] == ["m5.large"]
    assert [(f.unavailable, f.report) for f in answer.failures] == [
        (UnavailableOffering("c5.large", ANY, ANY, "general"), True)
    ]


def test_a_type_that_the_error_names_is_avoided_even_if_no_other_launched(aws, launcher):
    aws.set_capacity(0, "c5.large", code="InvalidParameterCombination")
    assert [(f.unavailable, f.report) for f in launcher.launch(a_claim(["c5.large"])).failures] == [
        (UnavailableOffering("c5.large", ANY, ANY, "general"), True)
    ]


def test_on_demand_goes_by_our_order_and_spot_by_depth_and_price(aws, launcher):
    launcher.launch(a_claim(["r5.large", "m6g.large", "c5.large"]))
    cheap, dear = sorted(BOTH, key=lambda name: aws.price(name, ZONE, "spot"))
    launcher.launch(a_claim([dear, cheap], capacity_type="spot"))
    aws.set_capacity(1, cheap)
    launcher.launch(a_claim([cheap, dear], count=2, capacity_type="spot"))
    assert [(i.type, i.capacity_type) for i in aws.instances()] == [
        ("r5.large", "on-demand"),
        *((name, "spot") for name in (cheap, dear, dear)),
    ]
    assert aws.calls_to("CreateFleet")[-1].params["SpotOptions"] == {"AllocationStrategy": "price-capacity-optimized"}
    assert aws.mistakes == []


def test_throttling_is_retried_briefly_and_then_left_to_the_caller(aws, cloud, launcher):
    request = launcher.prepare()
    aws.fail_next("CreateFleet", "RequestLimitExceeded", times=5)
    with pytest.raises(BusyError, match="RequestLimitExceeded") as raised:
        cloud.launch(request)
    assert (len(aws.calls_to("CreateFleet")), aws.instances()) == (3, [])
    assert raised.value.wait >= 1
    assert len(cloud.launch(request).instances) == 1
    assert len({call.params["ClientToken"] for call in aws.calls_to("CreateFleet")}) == 1


def test_a_refused_repeat_finds_what_the_first_call_launched(aws, cloud, launcher):
    request = launcher.prepare(a_claim(count=2))
    aws.drop_next_reply()
    aws.on_fleet = lambda *_: aws.forbid.add("ec2:CreateFleet")
    answer = cloud.launch(request)
    assert ({i.id for i in answer.instances}, answer.failures) == ({i.id for i in aws.instances()}, ())
    assert len(answer.instances) == 2
    aws.forbid.add("ec2:DescribeInstances")
    assert [failure.code for failure in launcher.launch().failures] == ["UnauthorizedOperation"]


def test_a_token_that_was_used_otherwise_is_no_definite_answer_until_its_instances_show(aws, cloud, launcher):
    aws.visibility_delay = 3600
    recorded = json.loads(request := launcher.prepare())
    [instance] = cloud.launch(request).instances
    recorded["fleet"]["Context"] = "other"
    with pytest.raises(BusyError, match="not listed yet"):
        cloud.launch(json.dumps(recorded))
    aws.update_instance(instance.id, visible_at=0)
    assert [found.id for found in cloud.launch(json.dumps(recorded)).instances] == [instance.id]


def test_an_instance_that_is_not_listed_yet(aws, cloud, launcher):
    aws.visibility_delay = 3600
    claim = a_claim(node="node-1")
    [instance] = launcher.launch(claim).instances
    cloud.name_instance(instance, claim)
    assert (cloud.instances(ids=[instance.id]), cloud.terminate(instance.id)[instance.id].outcome) == ([], "unknown")
    aws.update_instance(instance.id, visible_at=0)
    assert (cloud.terminate(instance.id)[instance.id].outcome, aws.instances("running")) == ("accepted", [])


def test_listing_pages_and_reads_each_state(aws, cloud):
    states = dict.fromkeys(("pending", "running"), InstanceState.RUNNING) | {"terminated": InstanceState.GONE}
    states |= dict.fromkeys(("stopping", "stopped", "shutting-down"), InstanceState.STOPPED)
    made = {aws.create_instance(OURS).id: state for state in states}
    for instance_id, state in made.items():
        aws.update_instance(instance_id, state=state)
    aws.set_page_size(2)
    assert {made[instance.id]: instance.state for instance in cloud.instances()} == states


def test_a_name_of_the_user_s_is_kept(aws, cloud, launcher):
    launcher.launch()
    launcher.launch(tags={"Name": "mine"})
    for instance in cloud.instances():
        cloud.name_instance(instance, replace(a_claim(), node="node-1"))
    assert [instance.tags["Name"] for instance in aws.instances()] == ["node-1", "mine"]


def test_nothing_without_this_cluster_s_tag_is_touched(aws, cloud):
    karpenter = {"kubernetes.io/cluster/test": "owned", "eks:eks-cluster-name": "test", "karpenter.sh/nodepool": "a"}
    others = [aws.create_instance(tags) for tags in ({}, karpenter, {"tidepack.dev/cluster": "test-2"})]
    for looking in (cloud, adapter("test*")):
        assert looking.instances() == []
        assert [result.outcome for result in looking.terminate(*(o.id for o in others)).values()] == ["not-ours"] * 3
    with pytest.raises(InputError, match="clusterName"):
        adapter("").instances()
    assert aws.instances() == others


@pytest.fixture
def take(redis_server):
    """The shared buckets, with no refill to speak of, so that nothing here depends on time."""
    store = RedisStore(Keyspace(redis_server.client, "test", 100))
    return lambda bucket, burst, refill, amount: store.take(bucket, burst, 0.0001, amount)


def test_workers_share_one_rate_limit_and_a_waiting_call_spends_no_instances(aws, launcher, take):
    workers, request = [adapter(take=take), adapter(take=take)], launcher.prepare(a_claim(count=10))
    for turn in range(40):
        workers[turn % 2].launch(request)
    for worker in workers:
        with pytest.raises(BusyError, match="the rate limit for create_fleet") as raised:
            worker.launch(request)
        assert raised.value.wait > 60
    assert [call.error for call in aws.calls_to("CreateFleet")] == [None] * 40
    assert take("instances", 900, 0, 500) == 0
    assert len(workers[0].instances()) == 10
