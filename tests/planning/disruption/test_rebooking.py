"""What is left of a move keeps to the room and to the rules between pods, whatever has changed under it."""

import random
from collections import Counter

from msgspec.structs import replace

from benchmarks.workloads import HOST, ZONE, ZONES, pod_rule, spread
from tests.planning.disruption.support import NOW, cluster, decide, node, pod
from tests.planning.support import L
from tidepack.model.disruption import CommandStep, DisruptionCommand, PauseState
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.planning.disruption.rebooking import Rebooking
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.state.assignments import reserve

RULES = {
    "free": {},
    "apart": {"affinity": pod_rule("podAntiAffinity", {"app": "apart"}, HOST)},
    "even": {"topologySpreadConstraints": [spread({"app": "even"})]},
}


def sparse_cluster(rng):
    objects = []
    for number in range(12):
        name, apps = f"node-{number}", ["even", *["free"] * rng.randint(0, 3), *["apart"] * (number % 4 == 0)]
        objects.append(node(name, L, zone=ZONES[number % 3]))
        objects += [pod(f"{name}-{n}", name, "1", app=app, **RULES[app]) for n, app in enumerate(apps)]
    return cluster(*objects)


def start_a_deletion(state):
    proposal = decide(state, paused=PauseState(launches=True))[0].proposal
    for name, pods in proposal.plan.existing.items():
        for placed in pods:
            state.set(Kind.ASSIGNMENT, placed.uid, reserve(placed, NOW, name))
    sources, uids = tuple(source.name for source in proposal.sources), tuple(found.uid for found in proposal.pods)
    return DisruptionCommand(
        "1", "Underutilized", "", sources, (), tuple(proposal.plan.existing), uids, CommandStep.CHECKING, NOW
    )


def test_the_rest_of_a_move_is_valid_after_a_node_stays_and_another_is_filled():
    kept = 0
    for seed in range(25):
        rng = random.Random(seed)
        state = sparse_cluster(rng)
        command = start_a_deletion(state)
        filled, sample = (
            rng.choice(command.destinations),
            next(p for p in state.pods.values() if "free" in p.shape.owner),
        )
        own = sum(found.node == filled for found in state.pods.values())
        for number in range(rng.randint(1, 7 - own)):
            state.set(Kind.POD, f"new-{number}", replace(sample, uid=f"new-{number}", node=filled))
        before = dict(state.assignments)
        lost = {uid for uid, reservation in before.items() if reservation.node == filled}
        rebooking = Rebooking(state, Planner(Policy()), Thresholds(0.05, 0.01), command, NOW)
        rebooked = rebooking.without({rng.choice(command.sources): "it stays"}, lost)
        assert state.assignments == before
        if rebooked is None:
            continue
        kept += 1
        moved = {uid: reservation.node for uid, reservation in before.items() if uid not in rebooked.released}
        moved |= {placed.uid: name for name, pods in rebooked.plan.existing.items() for placed in pods}
        homes = [(found.shape.labels["app"], moved.get(uid, found.node)) for uid, found in state.pods.items()]
        on_node = Counter(home for _, home in homes)
        assert on_node.keys() & set(command.sources) == rebooked.staying.keys()
        assert max(on_node.values()) <= 7
        assert max(Counter(home for app, home in homes if app == "apart").values()) == 1
        assert list(Counter(state.nodes[home].labels[ZONE] for app, home in homes if app == "even").values()) == [4] * 3
    assert kept >= 15
