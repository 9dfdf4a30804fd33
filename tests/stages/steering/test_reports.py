"""What `status`, `explain node` and the metrics say of the target layout."""

import pytest

from tests.stages.steering.world import SteeredWorld
from tidepack.manifests.common import timestamp
from tidepack.reports.explain import explain_node
from tidepack_workers.cli.target import print_target

PRICE = 0.096


@pytest.fixture(scope="module")
def world():
    made = SteeredWorld(deletion_costs=True)
    made.shrink()
    return made


def test_status_shows_the_target_the_surplus_node_and_the_excess(world, capsys):
    report = world.status()
    (surplus,), excess = report.target.surplus, report.excess
    assert (report.target.nodes, report.target.hourly_cost) == (2, 2 * PRICE)
    assert surplus.pods == len(world.state.pods_on[surplus.node])
    assert "restartPrice" in surplus.waits_for and 0 < world.now - timestamp(surplus.since) < 50
    assert excess.bound == pytest.approx(PRICE * 6 * 450 / 1930, abs=0.002)
    assert excess.by_cause["waiting"] == pytest.approx(PRICE * (1 - surplus.pods * 450 / 1930), abs=0.002)
    assert excess.bound + excess.total == pytest.approx(report.hourly_cost, abs=0.002)
    assert (report.steering.tainted_nodes, report.steering.pods_with_deletion_cost) == (len(world.tainted()), 6)
    print_target(report)
    printed = capsys.readouterr().out
    assert surplus.node in printed and "Target:     2 nodes at $0.1920/h" in printed and "waiting $0.05" in printed


def test_explain_gives_each_node_its_part_in_the_target(world):
    targets = {name: explain_node(world.state, name).target for name in world.alive()}
    (surplus,) = world.status().target.surplus
    assert [name for name, target in targets.items() if target.role == "surplus"] == [surplus.node]
    assert f"since {surplus.since}, {world.tainted()[surplus.node]} soft taints" in targets[surplus.node].summary
    assert {name: target.soft_taints for name, target in targets.items() if target.soft_taints} == world.tainted()


def test_the_gauges_agree_with_status(world):
    report = world.status()
    assert (world.metric("target_nodes"), world.metric("surplus_nodes")) == (2, 1)
    assert world.metric("target_hourly_cost") == pytest.approx(report.target.hourly_cost)
    assert world.metric("bound_hourly_cost") == report.excess.bound
    assert world.metric("excess_hourly_cost") == pytest.approx(report.excess.total)


def test_a_pause_shows_no_stale_excess():
    world = SteeredWorld()
    world.shrink()
    world.pause("disruption")
    world.run(15)
    assert world.status().excess is None and not world.status().target.surplus
