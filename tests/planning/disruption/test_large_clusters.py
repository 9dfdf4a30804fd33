"""In a large cluster a scan's work is bounded, and follows the changes."""

import random

import pytest
from msgspec.structs import replace

from benchmarks.clusters import dealt_evenly
from benchmarks.scans import RunningCluster
from benchmarks.workloads import services
from tests.planning.disruption.support import NOW, cluster, node, pool
from tests.planning.support import SAMPLE, L
from tidepack.model.disruption import PauseState
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption import lasting_surplus, surplus
from tidepack.planning.disruption.candidates import PodGuards, find_candidates
from tidepack.planning.disruption.restarts import RestartCosts
from tidepack.planning.disruption.scan import DisruptionScan
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.reports.auditing import projection

BUDGET = 20  # pods
THRESHOLDS = Thresholds(0.05, 0.01, restart_price=0.002)


class Scans:
    """Each node is a quarter full, so three in four are surplus. No budget lets one go."""

    def __init__(self, monkeypatch, nodes):
        made = (node(f"node-{number}", L, "950m", "950m") for number in range(nodes))
        self.state, self.planner = cluster(pool(budgets=({"nodes": "0"},)), *made, settled=False), Planner(Policy())
        self.tried, simulate = [], surplus.simulate_removal
        monkeypatch.setattr(lasting_surplus, "PODS_A_SCAN", BUDGET)
        monkeypatch.setattr(surplus, "simulate_removal", lambda c, s, **k: self.tried.extend(s) or simulate(c, s, **k))

    def scan(self):
        """The nodes that this scan finds surplus."""
        self.tried.clear()
        current = DisruptionScan(self.state, self.planner, THRESHOLDS, PauseState(), NOW, 0)
        current.choose()
        for name, target in (targets := current.targets()).items():
            self.state.set(Kind.NODE_TARGET, name, target)
        return {name for name, target in targets.items() if target.surplus and not target.lapsed}

    def settle(self):
        for _ in range(50):
            found = self.scan()
            assert len(self.tried) <= BUDGET / 2
            if lasting_surplus.lasting_surplus(self.planner.trials).is_complete:
                return found
        raise AssertionError("the layout was never finished")

    def add_pod(self, name, on, cpu):
        like = next(iter(self.state.pods.values()))
        shape = like.shape.changed(owner=f"ReplicaSet/{name}", requests=like.shape.requests | {"cpu": cpu})
        self.state.set(Kind.POD, name, replace(like, uid=name, name=name, node=on, shape=shape))


@pytest.mark.parametrize("nodes", [24, 96])
def test_an_unchanged_cluster_costs_no_trial_and_a_new_pod_a_few(monkeypatch, nodes):
    scans = Scans(monkeypatch, nodes)
    found = scans.settle()
    assert len(found) == nodes * 3 // 4
    assert scans.scan() == found and not scans.tried
    scans.add_pod("new", min(scans.state.nodes.keys() - found), 10)
    assert len(scans.scan()) == len(found) and len(scans.tried) <= 9


def test_nodes_stop_being_surplus_when_their_room_is_taken_and_start_again_when_it_is_freed(monkeypatch):
    scans = Scans(monkeypatch, 24)
    staying = scans.state.nodes.keys() - scans.settle()
    for name in staying:
        scans.add_pod(f"large-{name}", name, 5900)
    assert len(scans.settle()) == 13  # of the other 18, five must stay
    for name in staying:
        scans.state.set(Kind.POD, f"large-{name}", None)
    assert len(scans.settle()) == 18


def test_a_restarted_worker_keeps_the_stored_layout_while_it_checks_it(monkeypatch):
    scans = Scans(monkeypatch, 48)
    found, scans.planner = scans.settle(), Planner(Policy())
    assert scans.scan() == found


def test_the_nodes_that_stay_hold_all_pods_whatever_changes(monkeypatch):
    scans, rng = Scans(monkeypatch, 24), random.Random(0)
    for step in range(12):
        state, name = scans.state, rng.choice(sorted(scans.state.nodes))
        if step % 3:
            scans.add_pod(f"new-{step}", name, rng.choice((900, 1900)))
        else:
            for uid in list(state.pods_on[name]):
                state.set(Kind.POD, uid, None)
            state.set(Kind.NODE, name, None)
            state.set(Kind.NODE_CLAIM, name, None)
        staying = len(state.nodes) - len(scans.settle())
        assert 0 <= 7910 * staying - sum(pod.shape.requests["cpu"] for pod in state.pods.values()) < 2 * 7910


def test_a_nodes_summary_gives_the_same_answers_as_its_pods():
    state = cluster(node("one", L, "1", "1", "1"))
    first, second, _ = state.pods.values()
    changes = ({}, {"ready": False}, {"restart_price": 1.0}, {"finite": True, "scheduled": NOW - 900})
    for fields in (*changes, {"protected_until": NOW + 1}, {"deletion_cost": 2**27}):
        state.set(Kind.POD, first.uid, replace(first, **fields))
        (candidate,), guards = find_candidates(state)[0], PodGuards((), NOW)
        one_by_one = type(candidate)(candidate.state_node, candidate.pool, list(candidate.pods), 0, {})
        costs = [RestartCosts(state, THRESHOLDS, NOW).of(each) for each in (candidate, one_by_one)]
        assert costs[0] == pytest.approx(costs[1])
        assert not guards.blocker([first, second, _])
        assert bool(guards.blocker_on_node(state.node_pods(candidate.state_node))) == ("protected_until" in fields)


def test_an_audit_of_a_large_cluster_ends_as_low_in_fewer_scans(monkeypatch):
    def at_rest():
        state = cluster(*(node(f"node-{number}", L, "3", "3") for number in range(40)), node("last", L, "500m"))
        found = projection.Projection.of(state, Planner(Policy()), THRESHOLDS, NOW)
        found.run(lambda: False)
        assert found.at_rest
        return found

    usual = at_rest()
    monkeypatch.setattr(projection, "_LARGE_CLUSTER", 20)
    monkeypatch.setattr(lasting_surplus, "PODS_A_SCAN", 50)
    large = at_rest()
    assert large.cost == pytest.approx(usual.cost) and large.scans < usual.scans


def test_an_unchanged_large_cluster_rests_until_it_changes_or_the_time_is_up(monkeypatch):
    running = RunningCluster(dealt_evenly(services(40), 4, SAMPLE), dry_run=True)
    chosen, choose = [], DisruptionScan.choose
    monkeypatch.setattr(DisruptionScan, "choose", lambda self: chosen.append(self.number) or choose(self))
    monkeypatch.setattr("tidepack.stages.disruption.scan._REST_A_NODE", 50 / 4)
    for _ in range(11):
        running.scan()
    assert [number - chosen[0] for number in chosen] == [0, 1, 2]  # no turn of the rotation is skipped
    running.add_pod()
    running.scan()
    assert len(chosen) == 4
