"""Consolidation and drift under capacity reservations and commitments."""

import dataclasses
import random

import pytest
from msgspec.structs import replace

from benchmarks.workloads import deployment, node_class
from tests.planning.disruption.support import NOW, cluster, decide, move, node, pool
from tests.planning.disruption.world import World
from tests.planning.prepaid import (
    ID,
    PRICE,
    WITH_RESERVED,
    WITH_SPOT,
    billed,
    instances,
    paying,
    reservation,
    savings_plan,
)
from tests.planning.support import A, B, L, M, S
from tidepack.model.disruption import CommandStep, DisruptionCommand, PauseState
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption.paid import PAID_FOR
from tidepack.planning.disruption.rebooking import Rebooking
from tidepack.planning.disruption.scan import DisruptionScan
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.stages.disruption.narrowing import narrowed

R, C = "r5.xlarge", "c5.xlarge"  # dearer and cheaper than an M
THRESHOLDS = Thresholds(0.05, 0.01)


def general(*types, capacity=WITH_RESERVED):
    return pool(types=(S, M, L, *types), capacity=capacity)


def reserved(name, kind, *loads):
    made = node(name, kind, *loads, capacity="reserved")
    made[0]["metadata"]["labels"][ID] = "cr-1"
    return made


def surplus(state):
    for name in list(state.node_targets):
        state.set(Kind.NODE_TARGET, name, None)
    scan = DisruptionScan(state, Planner(Policy()), THRESHOLDS, PauseState(), NOW, 0)
    scan.choose()
    return sorted(name for name, target in scan.targets().items() if target.surplus)


@pytest.mark.parametrize("paid", [reservation(R, 1), instances(R, 1)])
def test_a_full_node_moves_into_what_is_paid_for_and_unused(paid):
    state = cluster(general(R), node("a", M, "3800m"))
    assert move(state) is None
    decision, _ = decide(paying(state, paid))
    assert [new.types for new in decision.proposal.plan.nodes] == [[R]]
    assert decision.proposal.saving() == pytest.approx(PRICE[M])


@pytest.mark.parametrize(("seconds", "moves"), [(3600, False), (24 * 3600, True)])
def test_no_pod_moves_into_a_reservation_that_is_about_to_end(seconds, moves):
    state = paying(cluster(general(), node("a", M, "3800m")), reservation(M, 1, ends=NOW + seconds))
    assert bool(move(state)) == moves


def test_a_covered_node_is_not_replaced_by_a_type_with_a_lower_list_price():
    state = cluster(general(C), node("a", M, "1"))
    assert move(state)
    assert decide(paying(state, instances(M, 1))) == (None, {"a": PAID_FOR})


@pytest.mark.parametrize(("paid_node", "paid"), [(reserved, reservation(L, 1)), (node, instances(L, 1))])
def test_pods_go_from_the_unpaid_node_to_the_paid_one_and_never_back(paid_node, paid):
    def state():
        return paying(cluster(general(), paid_node("paid", L, "500m"), node("unpaid", M, "1", "1")), paid)

    assert move(state()) == ("Underutilized", ["unpaid"], [])
    assert surplus(state()) == ["unpaid"]


def test_only_the_nodes_beyond_a_commitment_are_surplus():
    nodes = [node(name, M, "100m") for name in "abcde"]
    assert len(surplus(cluster(*nodes))) == 4
    assert len(surplus(paying(cluster(*nodes), instances(M, 3)))) == 2


def test_a_move_under_way_has_had_its_saving():
    state = paying(
        cluster(general(), node("a", M, "100m"), node("b", M, "100m"), node("c", M, "100m")), instances(M, 2)
    )
    under_way = DisruptionCommand("1", "Underutilized", "", ("a",), (), (), (), CommandStep.DRAINING, NOW + 600)
    state.set(Kind.DISRUPTION_COMMAND, "1", under_way)
    assert move(state) is None


@pytest.mark.parametrize(("users", "holds"), [([], True), (node("late", L, "7"), False)])
def test_a_move_is_given_up_if_another_node_has_taken_its_commitment(users, holds):
    state = paying(cluster(node("old", M, "3"), node("new", L), users), instances(L, 1))
    command = DisruptionCommand("1", "Underutilized", "", ("old",), ("new",), ("new",), (), CommandStep.CHECKING, NOW)
    assert bool(Rebooking(state, Planner(Policy()), THRESHOLDS, command, NOW).without({}, ())) == holds


@pytest.mark.parametrize(("paid", "forgone"), [((), PRICE[M]), ([instances(M, 1)], 0)])
def test_a_narrowed_move_loses_only_the_saving_that_was_billed(paid, forgone):
    state = paying(cluster(node("stays", M), node("goes", L)), *paid)
    command = DisruptionCommand("1", "Empty", "", ("stays", "goes"), (), (), (), CommandStep.CHECKING, NOW, 1)
    state.set(Kind.DISRUPTION_COMMAND, "1", command)
    rebooked = Rebooking(state, Planner(Policy()), THRESHOLDS, command, NOW).without({"stays": "it is needed"}, ())
    assert narrowed(state, command, rebooked, NOW).command.saving == pytest.approx(1 - forgone)


def test_an_empty_node_goes_although_it_is_paid_for():
    state = paying(cluster(general(), reserved("a", M), node("b", L)), reservation(M, 1), instances(L, 1))
    assert move(state) == ("Empty", ["a", "b"], [])


def test_a_drifted_node_hands_its_commitment_to_its_replacement():
    state = paying(cluster(general(C), node("a", M, "3")), instances(M, 1))
    state.set(Kind.NODE_CLAIM, "a", replace(state.claims["a"], pool_hash="old"))
    assert move(state) == ("Drifted", ["a"], [M])


class Billed(World):
    """The pods go where the move has planned them. With `worst`, each new node comes as its last option."""

    def _carry_out(self, decision):
        proposal, before = decision.proposal, billed(self.state)
        self.moves.append(decision.summary)
        for new in proposal.plan.nodes:
            launched = dataclasses.replace(new, options=new.options[-1:]) if self.worst else new
            self._bind(new.pods, self._launch(launched, "1"))
        for name, pods in proposal.plan.existing.items():
            self._bind(pods, name)
        for source in proposal.sources:
            self.state.set(Kind.NODE, source.name, None)
            self.state.set(Kind.NODE_CLAIM, source.name, None)
        saved = before - billed(self.state)
        assert saved > (0 if proposal.pods else -1e-9), decision.summary
        assert self.worst or saved == pytest.approx(proposal.saving(), abs=1e-6), decision.summary


@pytest.mark.parametrize("seed", range(8))
def test_every_move_lowers_the_bill_and_the_cluster_comes_to_rest(seed):
    rng, types = random.Random(seed), (S, M, L, R, C, "r5.large", "c5.2xlarge")
    capacity = (*WITH_RESERVED, "spot") if seed % 3 == 0 else WITH_RESERVED
    apps = [deployment(f"app-{n}", rng.randint(2, 6), f"{rng.randrange(300, 3000, 100)}m", "1Gi") for n in range(3)]
    world = Billed([pool(types=types, capacity=capacity), node_class(), *apps], WITH_SPOT)
    paid = [
        reservation(rng.choice(types), rng.randint(1, 2), zone=rng.choice((A, B))),
        instances(rng.choice(types), rng.randint(1, 3)),
        savings_plan(rng.uniform(0.05, 0.3), rng.choice((None, {"m5": 0.6, "r5": 0.5, "c5": 0.8}))),
    ]
    world.worst = seed % 2
    paying(world.state, *rng.sample(paid, rng.randint(1, 3)))
    world.settle()
    world.halve(seed)
    world.settle()
    assert world.moves or billed(world.state) == pytest.approx(0)
