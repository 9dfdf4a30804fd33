"""ProvisioningRequests through the real stages, in virtual time."""

import pytest

from benchmarks import workloads
from tests.gangs.support import TYPE, A, B, C, World, consumers, gpu_pool, job, request
from tidepack.simulation.apiserver.storage import StatusError
from tidepack.stages.gangs import conditions

PROVISIONED = {"Accepted", "Provisioned"}


def provisioned(*objects, count=3, **options):
    pool = gpu_pool(disruption={"consolidateAfter": "0s"})
    world = World(pool, *request(count=count), *objects, settings={"hold_seconds": 3}, **options)
    return world.until(lambda: world.holds() == PROVISIONED)


def test_the_nodes_are_booked_until_the_pods_come_and_take_them():
    world = provisioned(stock={A: 2})
    assert len(world.api.nodes.items) == 3
    world.cluster.apply(job("intruder", 1, nodeSelector={workloads.ZONE: B}))

    world.wait(25).cluster.apply(consumers(count=3, cpu="1100m"))  # with a sidecar that the template lacks
    world.until(lambda: world.bound().total() == 3, 5).until(lambda: not world.gangs, 10)

    assert (world.bound(), world.bound("intruder"), world.launched()) == ({B: 3}, {B: 1}, {A: 2, B: 4})
    assert world.conditions()["BookingExpired"]["reason"] == "CapacityIsConsumed"


def test_a_booking_survives_the_loss_of_redis():
    world = provisioned()
    world.run.autoscaler.wipe_store()

    world.wait(40).cluster.apply(consumers(count=3))

    assert world.settles(A, 3).launched() == {A: 3}


def test_it_books_the_idle_nodes_that_are_there():
    world = World(gpu_pool(disruption={"consolidateAfter": "20s"}), job("earlier", 2))
    world.until(lambda: world.bound("earlier").total() == 2).cluster.delete("Job", "default/earlier")
    world.wait(2).cluster.load(request(count=3))

    world.wait(40).cluster.apply(consumers(count=3))

    assert world.settles(A, 3).launched() == {A: 3}


@pytest.mark.parametrize("deleted", [False, True])
def test_the_nodes_go_when_the_booking_expires_or_the_request_is_deleted(monkeypatch, deleted):
    monkeypatch.setattr(conditions, "BOOKING_SECONDS", 600 if deleted else 5)
    world = provisioned(count=2)
    if deleted:
        world.cluster.delete("ProvisioningRequest", "default/train")

    world.until(lambda: not (world.claims or world.gangs or world.running()), 60)

    assert deleted or world.holds() == PROVISIONED | {"BookingExpired"}


@pytest.mark.parametrize("spare", [1, 0])
def test_a_booked_node_that_is_lost_is_replaced_or_the_capacity_is_revoked(spare):
    world = provisioned(stock={A: 3 + spare})

    world.api["nodeclaims"].delete(next(iter(world.claims)))
    world.wait(25)

    assert world.running() == ({A: 3} if spare else {})
    assert world.holds() == PROVISIONED | (set() if spare else {"CapacityRevoked"})


def test_without_capacity_it_says_why_and_fails_at_its_deadline():
    world = World(*request(count=2, parameters={"ValidUntilSeconds": "25"}), stock={A: 1, B: 0, C: 0}).wait(20)
    waiting = world.conditions()["Provisioned"]
    assert (waiting["status"], waiting["reason"]) == ("False", "CapacityIsNotFound")
    assert "No zone has room for all of ProvisioningRequest default/train" in waiting["message"]

    world.wait(10).ec2.stock[TYPE, B] = 2
    world.cluster.apply(gpu_pool(weight=5))

    assert (world.wait(5).holds(), world.running()) == ({"Accepted", "Failed"}, {})


def test_other_classes_and_other_controllers_requests_are_left_alone():
    world = World(*request("check", 2, "check-capacity.autoscaling.x-k8s.io"), *request("theirs", 2))
    theirs = [{"type": "Accepted", "status": "True", "reason": "Accepted"}]
    world.api["provisioningrequests"].patch("default/theirs", {"status": {"conditions": theirs}})

    world.wait(10)

    assert (world.launched(), world.conditions("check")) == ({}, {})
    assert list(world.conditions("theirs").values()) == theirs


def test_a_bad_request_fails_with_the_field_and_stops_no_other(monkeypatch):
    monkeypatch.setattr(conditions, "_OTHERS_SECONDS", 2)
    monkeypatch.setattr(conditions, "_TEMPLATE_SECONDS", 4)
    world = World(*request(count=2), request("bare", 2)[1])
    world.cluster.load(request("zero", 0))

    world.wait(15)

    assert world.holds() == PROVISIONED
    assert "spec.podSets[0].count" in world.conditions("zero")["Failed"]["message"]
    assert "podTemplateRef: PodTemplate default/bare is not there" in world.conditions("bare")["Failed"]["message"]


def test_nothing_is_bought_for_a_request_whose_status_may_not_be_written(no_failed_plan):
    def forbid(call):
        if call.plural == "provisioningrequests":
            raise StatusError(403, "forbidden")

    world = World(*request(count=2), job("other", 1))
    world.api.request_hooks.append(forbid)

    assert world.wait(12).launched() == world.bound("other") == {A: 1}
    assert sum("Check the chart's RBAC" in entry["event"] for entry in no_failed_plan) == 1
