"""How the registered methods share the nodes."""

from msgspec.structs import replace

from tests.planning.disruption.support import NOW, cluster, decide, move, node, pool
from tests.planning.support import L, S
from tidepack.model.nodepools import DRIFTED
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption import registry
from tidepack.planning.disruption.method import Method
from tidepack.planning.disruption.proposal import simulate_removal
from tidepack.planning.disruption.savings import SavingRules
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.reports.audit import audit


class Retirement(Method):
    reason = DRIFTED

    def applies_to(self, candidate):
        return candidate.name == "retired"

    def decisions(self, candidates, closed):
        allowed, allowance = self.within_budgets(candidates)
        proposal = simulate_removal(self.scan.scheduling, allowance.take(allowed), launch=True, closed=closed)
        yield self.decision(proposal, "it is retired")


def drifted(state, name):
    state.set(Kind.NODE_CLAIM, name, replace(state.claims[name], pool_hash="older"))
    return state


def test_one_registration_adds_a_method_to_the_pipeline_and_the_audit(monkeypatch):
    state = cluster(node("retired", S, "1500m"))
    assert move(state) is None
    monkeypatch.setattr(registry, "METHODS", (Retirement, *registry.METHODS))
    assert decide(state)[0].summary.endswith(", as it is retired")
    assert [found.remove for found in audit(state, Planner(Policy()), NOW, Thresholds(0.05, 0.01)).moves] == [
        ["retired"]
    ]


def test_an_empty_drifted_node_goes_under_either_budget():
    for forbidden, reason in (("Empty", "Drifted"), ("Drifted", "Empty")):
        state = cluster(pool(budgets=[{"nodes": "0", "reasons": [forbidden]}]), node("a", S))
        assert move(drifted(state, "a")) == (reason, ["a"], [])


def test_a_drifted_node_takes_no_pods_from_another():
    state = cluster(pool(budgets=[{"nodes": "1"}]), node("a", S, "500m"), node("b", S, "500m"))
    assert move(drifted(drifted(state, "a"), "b")) == ("Drifted", ["a"], [S])


def test_costly_launch_options_are_dropped_from_a_copy_of_the_plan():
    decision, _ = decide(cluster(node("a", L, "1500m")))
    trial = simulate_removal(decision.context, decision.proposal.sources, launch=True)
    (new,) = trial.plan.nodes
    costliest = int(new.offerings.price.argmax())
    new.options = options = (new.options[0], costliest)
    accepted = SavingRules(Policy(), Thresholds(0.05, 0.01), {}, payback=None).acceptable_replacement(trial)
    assert (accepted.plan.nodes[0].options, new.options) == (options[:1], options)
