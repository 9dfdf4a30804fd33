"""What a worker keeps from one scan to the next never changes an answer."""

import random

from msgspec.structs import replace

from benchmarks.workloads import HOST, pod_rule
from tests.planning.disruption.support import NOW, cluster, decide, node, pdb, pod, pool
from tests.planning.disruption.test_bounds import random_cluster
from tests.planning.support import TYPE, L, M
from tidepack.model.disruption import PauseState
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.capacity import purchasing
from tidepack.planning.capacity.packing_cache import KnownPackings, PackingCache
from tidepack.planning.disruption import proposal
from tidepack.planning.disruption.candidates import PodGuards, find_candidates
from tidepack.planning.disruption.proposal import simulate_removal
from tidepack.planning.disruption.scan import DisruptionScan
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.state.node_pods import NodePods


def change_a_pod(state, rng):
    changed = rng.choice(list(state.pods.values()))
    other = rng.choice(list(state.nodes))
    fields = rng.choice(({"node": other}, {"node": "", "nominated": other}, {"deleted": NOW}, {"deletion_cost": 2**27}))
    state.set(Kind.POD, changed.uid, replace(changed, **fields) if rng.random() < 0.8 else None)


def test_a_nodes_pods_follow_every_change():
    def facts(pods):
        return pods.all, pods.movable, pods.any_nominated, pods.fingerprint, pods.requests, pods.disruption_cost

    for seed in range(20):
        rng = random.Random(seed)
        state = random_cluster(rng)
        for _ in range(len(state.pods)):
            change_a_pod(state, rng)
            for name, state_node in state.state_nodes.items():
                fresh = NodePods(found for found in state.pods.values() if name == (found.node or found.nominated))
                assert facts(state.node_pods(state_node)) == facts(fresh)


def test_remembered_packings_equal_fresh_ones(monkeypatch):
    def trials():
        planner = Planner(Policy())
        rules = {}, {"nodeSelector": {TYPE: M}}, {"affinity": pod_rule("podAntiAffinity", {"app": "web"}, HOST)}
        rng = random.Random(0)
        for _ in range(80):  # from so few choices that many trials are equal, or differ in just one thing
            cpu, own = rng.choice(("700m", "1200m")), rng.choice(rules)
            pods = [pod(f"web-{number}", "one", cpu, app="web", **own) for number in range(rng.randint(1, 5))]
            state = cluster(node("one", L), pods)
            context = planner.prepare(state.snapshot(), state.pods.values())
            plan = simulate_removal(context, find_candidates(state)[0], launch=True).plan
            yield [(new.options, [placed.name for placed in new.pods]) for new in plan.nodes]

    packed, pack = [], purchasing.pack
    monkeypatch.setattr(purchasing, "pack", lambda *args, **kwargs: packed.append(1) or pack(*args, **kwargs))
    remembered, packed_with_cache = list(trials()), len(packed)
    monkeypatch.setattr(PackingCache, "valid_for", lambda *_: KnownPackings())
    assert list(trials()) == remembered
    assert packed_with_cache < len(packed) - packed_with_cache


def test_an_evictable_pod_does_not_excuse_the_others_of_its_shape():
    budget = pdb("web", allowed=0, unhealthyPodEvictionPolicy="AlwaysAllow")
    pods = pod("sick", "one", app="web", ready=False), pod("well", "one", app="web"), pod("free", "one", app="db")
    state = cluster(node("one", L), budget, *pods)
    sick, well, free = ({found.name: found for found in state.pods.values()}[n] for n in ("sick", "well", "free"))
    guards = PodGuards(state.budgets.values(), NOW)
    assert guards.blocker([sick, replace(well, running=False), free]) == ""
    assert "allows no disruption" in guards.blocker([well])
    assert "do-not-disrupt" in guards.blocker([replace(free, protected_until=NOW + 1)])


def test_a_scan_of_an_unchanged_cluster_plans_nothing_although_the_last_one_chose_a_move(monkeypatch):
    state = cluster(*(node(f"node-{number}", L, "1", "500m", f"{number + 1}00m") for number in range(4)))
    planner, planned, plan = Planner(Policy()), [], proposal.plan

    def scan():
        current = DisruptionScan(state, planner, Thresholds(0.05, 0.01), PauseState(), NOW, 0)
        chosen = current.choose().proposal
        for name, target in current.targets().items():
            state.set(Kind.NODE_TARGET, name, target)
        return chosen

    first = scan()
    expected = str(first), {name: list(pods) for name, pods in first.plan.existing.items()}
    for pods in first.plan.existing.values():  # the pipeline changes the chosen plan in place
        pods.clear()
    monkeypatch.setattr(proposal, "plan", lambda *args, **kwargs: planned.append(1) or plan(*args, **kwargs))
    second = scan()
    assert (str(second), second.plan.existing) == expected
    assert not planned


def test_a_scan_of_an_unchanged_cluster_sees_the_time_and_the_pdbs():
    closed_at_noon = {"nodes": "0", "schedule": "0 12 * * *", "duration": "10m"}
    general = pool(budgets=({"nodes": "100%"}, closed_at_noon), after="1m")
    home = node("home", L, annotations={"karpenter.sh/do-not-disrupt": "true"})
    state = cluster(general, home, pod("db", "home"), node("one", L), pod("web", "one"), pdb("web", allowed=1))
    planner, revision = Planner(Policy()), state.revision

    def why_it_stays(seconds):
        decision, kept = decide(state, now=NOW + seconds, planner=planner)
        return "" if decision else kept["one"]

    assert "consolidateAfter" in why_it_stays(0)
    assert "budget allows no more" in why_it_stays(90)
    assert why_it_stays(601) == ""
    [(key, budget)] = state.budgets.items()
    state.set(Kind.DISRUPTION_BUDGET, key, replace(budget, allowed=0))
    assert "allows no disruption" in why_it_stays(602)
    assert state.revision == revision
