"""Carries moves out on a state, with a scheduler that, like the real one, prefers the emptiest open node."""

import itertools
import random

from msgspec.structs import replace

from benchmarks.running import parse
from tests.planning.disruption.support import NOW, claim_for, decide, settle
from tidepack.model import labels as keys
from tidepack.model.nodes import Node
from tidepack.model.policy import Policy
from tidepack.model.records import ONLY, Kind
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.cluster import ClusterState


class World:
    def __init__(self, objects, catalog):
        self.state = ClusterState([*parse(objects), (Kind.CATALOG, ONLY, catalog)])
        self.planner, self.evictions, self.moves, self._numbers = Planner(Policy()), 0, [], itertools.count()
        self._provision(list(self.state.pods.values()))

    def cost(self):
        return sum(state_node.price for state_node in self.state.state_nodes.values())

    def fresh_cost(self):
        pods = list(self.state.pods.values())
        return self._plan(pods, without=frozenset(self.state.state_nodes)).cost

    def halve(self, seed=0):
        """As a ReplicaSet does: from the nodes that have most of its pods."""
        rng, owners = random.Random(seed), {}
        for pod in self.state.pods.values():
            owners.setdefault(pod.shape.owner, []).append(pod)
        for pods in owners.values():
            ranked = sorted(pods, key=lambda pod: (-sum(other.node == pod.node for other in pods), rng.random()))
            for pod in ranked[: len(pods) // 2]:
                self.state.set(Kind.POD, pod.uid, None)

    def settle(self, quiet=3):
        """Until that many scans in a row find no move."""
        idle = 0
        for number in range(200):
            settle(self.state)
            decision, _ = decide(self.state, planner=self.planner, number=number)
            idle = 0 if decision else idle + 1
            if idle == quiet:
                return
            if decision:
                self._carry_out(decision)
        raise AssertionError(f"it never came to rest: {self.moves[-4:]}")

    def _carry_out(self, decision):
        proposal, state = decision.proposal, self.state
        self.moves.append(decision.summary)
        self.evictions += len(proposal.pods)
        for pod in proposal.pods:
            state.set(Kind.POD, pod.uid, None)
        for source in proposal.sources:
            state.set(Kind.NODE, source.name, None)
            state.set(Kind.NODE_CLAIM, source.name, None)
        opened = list(state.state_nodes)
        reserved = {
            pod.uid: name for node in proposal.plan.nodes for name in [self._launch(node, "1")] for pod in node.pods
        }
        left = []
        for pod in sorted((replace(pod, node="") for pod in proposal.pods), key=lambda pod: pod.uid in reserved):
            choices = [*sorted(opened, key=self._load), *([reserved[pod.uid]] if pod.uid in reserved else [])]
            if home := next((name for name in choices if self._fits(pod, name)), None):
                self._bind([pod], home)
            else:
                left.append(pod)
        self._provision(left)

    def _load(self, name):
        state_node = self.state.state_nodes[name]
        return sum(
            state_node.used.get(resource, 0) / state_node.allocatable[resource] for resource in ("cpu", "memory")
        )

    def _fits(self, pod, name):
        state_node = self.state.state_nodes[name]
        roomy = all(state_node.used.get(r, 0) + n <= state_node.allocatable[r] for r, n in pod.shape.requests.items())
        return roomy and self._plan([pod], launch=False, closed=frozenset(self.state.state_nodes) - {name}).existing

    def _plan(self, pods, **request):
        return plan(self.planner.prepare(self.state.snapshot(), pods), PlanRequest(pods, **request), relax=True)

    def _provision(self, pods):
        planned = self._plan(pods)
        assert not planned.refused
        for name, placed in (*planned.existing.items(), *((self._launch(node), node.pods) for node in planned.nodes)):
            self._bind(placed, name)

    def _bind(self, pods, name):
        for pod in pods:
            self.state.set(Kind.POD, pod.uid, replace(pod, node=name, running=True, ready=True))

    def _launch(self, new, move=""):
        state_node, name = new.as_state_node(1), f"node-{next(self._numbers)}"
        node = Node(
            name,
            {**state_node.labels, keys.HOSTNAME: name},
            state_node.capacity,
            state_node.allocatable,
            provider_id=name,
        )
        self.state.set(Kind.NODE, name, node)
        self.state.set(Kind.NODE_CLAIM, name, replace(claim_for(self.state, node, NOW - 3600), move=move))
        return name
