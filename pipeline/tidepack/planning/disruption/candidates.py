"""The nodes that disruption may consider, and why each of the others is left out."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tidepack.model import labels as keys
from tidepack.model.disruption import CommandStep
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import Pod, PodDisruptionBudget, PodSelector, PodShape
from tidepack.model.records import Kind
from tidepack.model.resources import Resources
from tidepack.planning.disruption.pod_summary import summary_of
from tidepack.planning.disruption.surge import SurgeRules
from tidepack.planning.gangs import in_own_zone
from tidepack.planning.scheduling.rules import SelectorIndex
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import gang_blocker
from tidepack.state.node_pods import NodePods
from tidepack.state.nodes import StateNode, lookups


@dataclass(frozen=True, eq=False)
class Candidate:
    state_node: StateNode
    pool: NodePool
    pods: Sequence[Pod]  # the pods that would need another node, each with its successor's shape
    disruption_cost: float  # the number of those pods, weighted by priority and pod-deletion-cost
    requests: Resources  # what those pods request in total

    @property
    def name(self) -> str:
        return self.state_node.name


def budget_index(budgets: Iterable[PodDisruptionBudget]) -> SelectorIndex[PodDisruptionBudget]:
    return SelectorIndex.of(budgets, lambda pdb: lookups(PodSelector(pdb.selector, frozenset([pdb.namespace]))))


class PodGuards:
    """The rules that keep a node: do-not-disrupt, a missing controller, PDBs, and a successor that is yet to come."""

    def __init__(self, budgets: Iterable[PodDisruptionBudget], now: float, surge: SurgeRules | None = None) -> None:
        budgets = list(budgets)
        self._budgets, self._has_budgets = budget_index(budgets), bool(budgets)
        self._covering: dict[str, list[PodDisruptionBudget]] = {}
        self._evictable: set[str] = set()  # shapes of which only do-not-disrupt can protect a pod
        self._now, self._surge = now, surge

    def blocker(self, pods: Iterable[Pod]) -> str:
        """Why one of the pods may not be evicted, or "" if all may."""
        for pod in pods:
            if pod.protected_until > self._now and not pod.deleted:
                return f"pod {pod.key} has do-not-disrupt"
            if pod.deleted and pod.shape.owner.startswith("StatefulSet/"):
                return f"pod {pod.key} is terminating, and its StatefulSet makes the next one only when it is gone"
            # A DaemonSet's pod does not move, but its PDB still counts.
            if pod.shape.id in self._evictable or pod.deleted or pod.shape.is_static:
                continue
            if not pod.shape.owner:
                return f"pod {pod.key} has no controller to recreate it"
            # The Eviction API skips budgets for a pod that is not running yet.
            covering = self.covering_budgets(pod.shape) if pod.running else []
            if len(covering) > 1:
                return f"pod {pod.key} cannot be evicted: two PDBs match it, {covering[0].name} and {covering[1].name}"
            if covering and covering[0].allowed < 1 and (pod.ready or not covering[0].evicts_unhealthy):
                why = f"PDB {covering[0].namespace}/{covering[0].name} allows no disruption of pod {pod.key}"
                if not (self._surge and pod.ready and not covering[0].short and self._surge.has_opted_in(pod)):
                    return why
                if obstacle := self._surge.obstacle(pod):
                    return f"{why}, which cannot surge, because {obstacle}"
                continue  # its successor will give the PDB a pod to spare
            if pod.running and pod.ready:  # no pod of its shape faces stricter rules
                self._evictable.add(pod.shape.id)
        return ""

    def blocker_on_node(self, pods: NodePods) -> str:
        """The same for all the pods of a node. It reads them only if one of them may be an obstacle."""
        known = summary_of(pods)
        evictable = (known.owned and not self._has_budgets) or known.shapes <= self._evictable
        return "" if evictable and known.guarded_until <= self._now else self.blocker(pods.all)

    def is_covered(self, pod: Pod) -> bool:
        return bool(self.covering_budgets(pod.shape))

    def covering_budgets(self, shape: PodShape) -> list[PodDisruptionBudget]:
        if shape.id not in self._covering:
            found = (budget for budget in self._budgets.candidates(shape) if budget.covers(shape))
            self._covering[shape.id] = sorted(found, key=lambda budget: budget.name)
        return self._covering[shape.id]


def find_candidates(state: ClusterState, min_priority: float = -math.inf) -> tuple[list[Candidate], dict[str, str]]:
    """Returns the Ready nodes of every pool that nothing else is busy with, and why each other node stays.

    Pods below `min_priority` get no node, so they keep none either, unless a guard protects them.
    """
    candidates, kept, shifted = [], {}, shifted_nodes(state)
    evicting = (move for move in state.commands.values() if move.step is not CommandStep.SETTLING)
    receiving = {name for move in evicting for name in move.destinations}
    for name, state_node in sorted(state.state_nodes.items()):
        node, pool = state_node.node, state.pools.get(state_node.pool)
        if pool is None:
            kept[name] = f"its pool {state_node.pool} is not known" if state_node.pool else "no pool owns it"
        elif pool.migration and pool.migration.running:
            kept[name] = "its pool is being migrated"
        elif state_node.leaving:
            kept[name] = "it is being removed already"
        elif shift := shifted.get(name):
            kept[name] = shift
        elif node is None or node.held or (state_node.claim and not state_node.claim.initialized):
            kept[name] = "it is still starting"
        elif not node.ready:
            kept[name] = "it is not Ready"
        elif node.protected:
            kept[name] = "it has do-not-disrupt"
        elif gang := gang_blocker(state, state_node):
            if state_node.claim and state_node.claim.termination_grace is not None:  # drift can force its pods out
                own = NodePods(in_own_zone(state, state.node_pods(state_node).movable))
                candidates.append(Candidate(state_node, pool, own.movable, own.disruption_cost, own.requests))
            else:
                kept[name] = gang
        elif any(state.reserved_on(name)) or state.node_pods(state_node).any_nominated:
            kept[name] = "pods are planned on it"
        elif name in receiving:
            kept[name] = "it is taking in the pods of a move"
        elif any(pod.node == node.name for pod in state.detached.values()):
            kept[name] = "one of its pods is being given back to its ReplicaSet"
        elif awaited := _awaited_by_its_job(state, state_node):
            kept[name] = f"pod {awaited.key} is terminating, and its Job makes the next one only when it is gone"
        else:
            pods = state.node_pods(state_node)
            if pods.lowest_priority < min_priority:
                pods = NodePods(pod for pod in pods.movable if pod.shape.priority >= min_priority)
            candidates.append(Candidate(state_node, pool, pods.movable, pods.disruption_cost, pods.requests))
    return candidates, kept


def shifted_nodes(state: ClusterState) -> dict[str, str]:
    """The nodes in zones under a zonal shift, each with the cause. No move takes pods from them or to them."""
    if not (shifts := state.zonal_shifts):
        return {}
    zones = {name: state_node.labels.get(keys.ZONE, "") for name, state_node in state.state_nodes.items()}
    return {name: shifts[zone].cause for name, zone in zones.items() if zone in shifts}


def _awaited_by_its_job(state: ClusterState, state_node: StateNode) -> Pod | None:
    for pod in state.node_pods(state_node).terminating:
        kind, _, name = pod.shape.owner.partition("/")
        job = state.templates(Kind.JOB).get(f"{pod.shape.namespace}/{name}") if kind == "Job" else None
        if job and job.awaits_termination:
            return pod
    return None


def pods_on(state: ClusterState, state_node: StateNode) -> Sequence[Pod]:
    return state.node_pods(state_node).all
