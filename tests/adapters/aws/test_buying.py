"""What the stages buy from the EC2 double, and at which prices."""

import dataclasses
import threading
from pathlib import Path

import pytest

from benchmarks.workloads import deployment, node_class, pod, requirement
from tests.adapters.aws.support import NOTHING, TYPES, ZONE, adapter
from tests.adapters.aws.test_permissions import controller_policy
from tests.planning.support import INSTANCE, pool
from tests.stages.rig import Rig, make_cluster
from tidepack.adapters.aws import prices
from tidepack.reports.status import status_report
from tidepack.stages.tasks import Task

REGION_CATALOG = Path(__file__).parents[2] / "sandbox" / "us-east-1.csv"
IN_ZONE = requirement("topology.kubernetes.io/zone", ZONE)


@pytest.fixture
def start(aws, shared_redis):
    """Starts the stages on the double. In the end, the policy must have allowed every call."""

    def start(*documents, types=(), cloud=None, of_class=None, **settings):
        if types:
            aws.reset(types, REGION_CATALOG)
        shared_redis.flushall()
        rig = Rig(shared_redis, make_cluster(), **settings)
        rig.context = dataclasses.replace(rig.context, cloud=cloud or adapter())
        rig.load(node_class(**of_class or {}), *(documents or [pool(types=())]))
        rig.call(Task.BATCH)
        rig.run()
        return rig

    yield start
    assert aws.denied(controller_policy()) == []


def launch(rig, *documents):
    rig.load(*documents)
    rig.run(3)


def offered(aws):
    """The types of each fleet request."""
    configs = (call.params["LaunchTemplateConfigs"] for call in aws.calls_to("CreateFleet"))
    return [{override["InstanceType"] for config in own for override in config["Overrides"]} for own in configs]


def refresh(rig, after):
    """Returns what the task that reads prices says, if it is sent."""
    rig.clock.now += after
    rig.sync()
    rig.call(Task.REFRESH)
    sent = any(message.task is Task.PRICES for message in rig.queue.waiting)
    rig.queue.waiting.clear()
    summary = rig.call(Task.PRICES) if sent else ""
    rig.call(Task.REFRESH)  # it shows the outcome in the pools' conditions
    return summary


def conditions(rig, name="general"):
    found = next(found for found in rig.objects("nodepools") if found["metadata"]["name"] == name)
    return {condition["type"]: condition for condition in found["status"]["conditions"]}


def test_metal_is_in_no_fleet_while_another_type_fits(aws, start):
    rig = start(types=["m5.24xlarge", "m5.metal", "m5d.24xlarge"])
    launch(rig, pod("large", "90"))
    assert offered(aws) == [{"m5.24xlarge", "m5d.24xlarge"}]


def test_metal_is_launched_when_nothing_else_has_capacity_and_gets_longer_to_register(aws, start):
    rig = start(types=["m5.24xlarge", "m5.metal"], registration_timeout_seconds=60, shun_seconds=3600)
    aws.set_capacity(0, "m5.24xlarge")
    launch(rig, pod("large", "90"))
    rig.sweep(5)
    [metal] = aws.instances()
    assert metal.type == "m5.metal"
    rig.sweep(600)
    assert not any(claim.leaving for claim in rig.state.claims.values())
    rig.sweep(70)
    assert aws.instances()[0].state != "running"


@pytest.mark.parametrize(("name", "kept"), [("m5.metal", True), ("m5.24xlarge", False)])
def test_metal_may_fail_its_status_checks_while_it_boots(aws, start, name, kept):
    rig = start(types=[name])
    launch(rig, pod("large", "90"))
    aws.update_instance(aws.instances()[0].id, impaired_since=1, failed_checks=("system",))
    for _ in range(4):
        rig.call(Task.HEALTH)
        rig.sweep(60)
    assert (aws.instances()[0].state == "running") is kept


def test_a_burstable_type_is_in_no_fleet_for_busy_pods(aws, start):
    rig = start(pool(types=(), capacity=["spot"]), types=["t3a.medium", "c6a.large", "c5a.large"], min_spot_types=1)
    launch(rig, deployment("web", 2, "900m", "256Mi"))
    assert [("t3a.medium" in types) for types in offered(aws)] == [False]


@pytest.mark.parametrize(("alias", "bought"), [("al2023@latest", "c6g.large"), ("bottlerocket@latest", "a1.large")])
def test_a1_is_launched_only_with_an_image_that_runs_on_it(aws, start, tmp_path, alias, bought):
    rows = f"a1.large,{ZONE},0.051,\nc6g.large,{ZONE},0.068,\n"
    (path := tmp_path / "types.csv").write_text("name,zones,on_demand_price,spot_price\n" + rows)
    aws.reset(catalog=path)
    rig = start(of_class={"amiSelectorTerms": [{"alias": alias}]})
    launch(rig, pod("web"))
    [instance] = aws.instances()
    assert instance.type == bought
    assert all(aws.images.works_on(instance.image, name) for name in offered(aws)[0])


@pytest.mark.parametrize(("release", "works"), [("v20260101", False), ("v20260917", True)])
def test_g7_is_launched_only_with_a_release_that_has_its_driver(aws, start, release, works):
    aws.reset(["g7.2xlarge"], REGION_CATALOG)
    image = aws.publish_image(version=release)["x86_64", "nvidia"]
    rig = start(of_class={"amiFamily": "AL2023", "amiSelectorTerms": [{"id": image}]})
    launch(rig, pod("train", nodeSelector={INSTANCE + "family": "g7"}))
    assert bool(aws.instances()) == aws.images.works_on(image, "g7.2xlarge") == works


def test_without_the_pricing_api_nodes_launch_at_shipped_prices_and_the_pool_says_so(aws, start):
    aws.forbid.add("pricing:GetProducts")
    aws.set_price(0.2, "m5.large")
    rig = start(pool(types=["m5.large"]), pool("cheap", types=["g4dn.xlarge"], capacity=["spot"]))
    launch(rig, pod("web"))
    assert [claim.price for claim in rig.state.claims.values()] == [0.096]
    assert [instance.type for instance in aws.instances()] == ["m5.large"]
    ready, current = conditions(rig).values()
    assert (ready["status"], current["status"], current["reason"]) == ("True", "False", "ShippedPrices")
    assert f"list prices of us-east-1 stand in for {len(TYPES)} types" in current["message"]
    assert rig.events("ShippedPrices") == [("general", current["message"])]
    report = status_report(rig.settings, rig.state, rig.clock.now, mirror_current=True)
    assert {found.name: found.price_warning for found in report.pools} == {"general": current["message"], "cheap": None}

    aws.calls.clear()
    estimated = rig.state.catalog
    refresh(rig, 301)
    assert rig.state.catalog == estimated
    aws.forbid.clear()
    assert refresh(rig, 301) == "on-demand prices have changed"
    assert (rig.state.types["m5.large"].on_demand_price, list(conditions(rig))) == (0.2, ["Ready"])
    assert aws.calls_to("DescribeInstanceTypes") == []


def test_refresh_leaves_the_retries_of_the_pricing_api_to_another_task(aws, start):
    aws.forbid.add("pricing:GetProducts")
    rig = start()
    aws.calls.clear()
    rig.clock.now += 301
    rig.call(Task.REFRESH)
    assert aws.calls_to("pricing:GetProducts") == []
    rig.run()
    assert len(aws.calls_to("pricing:GetProducts")) == 1


def test_real_prices_outlast_an_outage_and_get_no_estimates_beside_them(aws, start):
    aws.set_price(0.2, "m5.large")
    aws.set_price(0, "c5.large")
    rig = start()
    aws.forbid.add("pricing:GetProducts")
    refresh(rig, rig.settings.catalog_seconds)
    assert [rig.state.types[name].on_demand_price for name in ("m5.large", "c5.large")] == [0.2, None]
    assert conditions(rig)["PricesCurrent"]["reason"] == "StalePrices"


def test_the_price_file_goes_before_shipped_prices_and_no_estimate_is_below_spot(aws, start, tmp_path):
    (path := tmp_path / "prices.csv").write_text("name,on_demand_price\nm5.large,0.05\n")
    aws.forbid.add("pricing:GetProducts")
    aws.set_price(0.5, "c5.large", ZONE, "spot")
    rig = start(cloud=adapter(price_file=str(path)))
    found = [rig.state.types[name].on_demand_price for name in ("m5.large", "c5.large", "r5.large")]
    assert found == [0.05, 0.5, 0.126]
    assert "m5.large" not in rig.state.price_status.estimated


def test_a_pricing_api_that_never_answers_does_not_hold_up_the_catalog(aws, cloud, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(prices, "_FIRST_ANSWER_SECONDS", 0)
    monkeypatch.setattr(prices, "_LEAST_WAIT_SECONDS", 0)
    monkeypatch.setattr(prices.OnDemandPrices, "_read", lambda _: released.wait())
    try:
        catalog, unread = cloud.read_catalog(NOTHING)
    finally:
        released.set()
    assert (len(catalog.types), list(unread)) == (len(TYPES), ["on-demand"])
    assert "gave no answer" in unread["on-demand"]


def test_spot_prices_are_read_alone_and_stored_only_when_one_that_matters_has_moved(aws, start):
    rig = start(pool(types=["m5.large", "c5.large"], capacity=["spot"]))
    first, price = rig.state.catalog, aws.price("m5.large", ZONE, "spot")
    aws.calls.clear()
    refresh(rig, 60)
    assert aws.calls_to("DescribeSpotPriceHistory") == []
    aws.set_price(round(price * 1.01, 6), "m5.large", ZONE, "spot")
    aws.set_price(9, "r5.large", ZONE, "spot")
    assert (refresh(rig, 250), rig.state.catalog) == ("", first)
    aws.set_price(0.09, "m5.large", ZONE, "spot")
    assert refresh(rig, 301) == "spot prices have changed"
    assert [rig.state.types[name].spot_prices[ZONE] for name in ("m5.large", "r5.large")] == [0.09, 9]
    assert rig.state.catalog.fetched == first.fetched
    assert len(aws.calls_to("DescribeSpotPriceHistory")) == 2
    assert aws.calls_to("DescribeInstanceTypes") == aws.calls_to("pricing:GetProducts") == []

    aws.forbid.add("ec2:DescribeSpotPriceHistory")
    refresh(rig, 301)
    assert rig.state.types["m5.large"].spot_prices[ZONE] == 0.09
    assert "spot prices could not be read" in conditions(rig)["PricesCurrent"]["message"]


def test_spot_prices_are_not_polled_for_pools_that_are_all_on_demand(aws, start):
    rig = start()
    aws.calls.clear()
    refresh(rig, 3600)
    assert aws.calls_to("DescribeSpotPriceHistory") == []


@pytest.mark.parametrize(("restart_price", "then"), [(0.01, "m5.large"), (0.0001, "c5.large")])
def test_an_interrupted_offering_is_weighed_at_the_price_of_its_restarts(aws, start, restart_price, then):
    aws.set_price(0.03, "c5.large", capacity_type="spot")
    aws.set_price(0.04, "m5.large", capacity_type="spot")
    spot = pool("general", IN_ZONE, types=["c5.large", "m5.large"], capacity=["spot"])
    rig = start(spot, restart_price=restart_price, min_spot_types=1, shun_seconds=0.001)
    launch(rig, deployment("web", 4, "400m"))
    [lost] = aws.instances()
    for _ in range(2):
        aws.interrupt("spot", lost.id)
    rig.call(Task.INTERRUPTIONS)
    [record] = rig.state.spot_interruptions.values()
    assert (record.key, len(record.seen)) == (f"c5.large/{ZONE}", 1)
    assert record.hourly_cost == pytest.approx(4 * restart_price, rel=0.01)
    rig.sweep(10)
    rig.sweep(10)
    assert [claim.options[0] for claim in rig.state.claims.values() if not claim.leaving] == [then]
    refresh(rig, 24 * 3600)
    assert rig.state.spot_interruptions == {}
