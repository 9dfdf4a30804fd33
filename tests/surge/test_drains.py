"""Surge on nodes that go in any case, in virtual time."""

import pytest

from tests.simulation.support import pdb
from tests.surge.support import Service, pool, web


def interrupt(service):
    (instance,) = service.cluster.ec2.running
    service.cluster.ec2.interrupt(instance)


def delete_node(service):
    service.api.nodes.delete(*service.first_nodes)


@pytest.mark.parametrize("budgets", [[], [pdb("web", minAvailable=1)]])
@pytest.mark.parametrize("cause", [interrupt, delete_node])
def test_the_successor_is_ready_first(cause, budgets):
    service = Service(web(), *budgets, pool("spot"))
    cause(service)
    service.run_until(service.has_moved, 110)
    service.assert_clean()
    assert (service.fewest, service.api.evictions, len(service.cluster.ec2.machines)) == (1, 1, 2)


def test_a_pod_keeps_its_grace_period_when_a_spot_notice_leaves_too_little_time():
    service = Service(web(), pool("spot"))
    service.never_start_pods()
    interrupt(service)
    service.clock.run(75)
    assert service.serving() == 1
    service.clock.run(120 - 30 - 75)
    assert service.api.evictions == 1 and "no more time" in service.events("SurgeAbandoned")[0]


@pytest.mark.parametrize(("budgets", "evictions"), [([], 1), ([pdb("web", minAvailable=1)], 0)])
def test_after_the_timeout_only_a_pdb_keeps_the_pod(budgets, evictions):
    service = Service(web(), *budgets)
    service.never_start_pods()
    delete_node(service)
    service.clock.run(115)
    assert service.api.evictions == 0 and "successor" in service.events("DrainBlocked")[0]
    service.clock.run(15)
    assert service.api.evictions == evictions and service.events("SurgeAbandoned")


@pytest.mark.parametrize("fault", [lambda service: service.limit_pods(1), Service.refuse_pod_patches])
def test_a_refusal_does_not_hold_the_drain_up(fault):
    service = Service(web())
    fault(service)
    delete_node(service)
    service.run_until(service.has_moved, 80)
    service.assert_clean()
    assert service.events("SurgeAbandoned")


@pytest.mark.parametrize("event", [Service.pause, lambda service: service.simulation.autoscaler.wipe_store()])
def test_a_drain_keeps_its_surge_through_a_pause_or_a_loss_of_redis(event):
    service = Service()
    delete_node(service)
    service.run_until(service.detached)
    event(service)
    service.run_until(service.has_moved, 120)
    service.assert_clean()
    assert service.fewest == 1 and not service.events("SurgeUndone")
