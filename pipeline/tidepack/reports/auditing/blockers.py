"""What keeps a cluster at rest from getting cheaper, the change that would lift each, and how to try that change."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.gangs import gang_name
from tidepack.model.nodepools import EMPTY, UNDERUTILIZED, NodePool
from tidepack.model.pods import Pod
from tidepack.model.policy import Policy
from tidepack.model.records import Kind
from tidepack.model.surge import Deployment
from tidepack.planning.disruption.candidates import PodGuards
from tidepack.planning.disruption.surge import SurgeRules, deployment_key
from tidepack.planning.planner import Planner
from tidepack.reports.auditing.prices import missing_price
from tidepack.reports.auditing.projection import Projection
from tidepack.state.cluster import ClusterState
from tidepack.state.gangs import running_gang
from tidepack.state.nodes import StateNode

_EVICTING = "WhenEmptyOrUnderutilized"


@dataclass(frozen=True)
class Blocker:
    cause: str
    change: str
    lift: Callable[[Projection], None] | None = field(default=None, compare=False)  # makes the change on a copy
    pacing: bool = False  # a policy, budget or threshold, which a full repack ignores


def holding_nodes(projection: Projection) -> dict[Blocker, list[str]]:
    """The blockers that forbid the removal of certain nodes, and those nodes. A node can have several."""
    state, held = projection.state, dict[Blocker, list[str]]()
    surge = SurgeRules(state, projection.planner.policy)
    guards = PodGuards(state.budgets.values(), projection.now, surge)
    for name, node in sorted(state.state_nodes.items()):
        found = list(_of_node(state, node))
        if pool := state.pools.get(node.pool):
            found += _of_pool(pool, empty=not state.node_pods(node).movable)
            for pod in state.node_pods(node).all:
                found += _of_pod(state, guards, surge, pod, why) if (why := guards.blocker([pod])) else ()
            found += (_unreadable_price(pod) for pod in state.node_pods(node).movable if pod.restart_price == math.inf)
        for blocker in dict.fromkeys(found):
            held.setdefault(blocker, []).append(name)
    return held


def restricting_moves(projection: Projection) -> Iterator[Blocker]:
    """The settings that rule out some moves and not others. Only a trial shows whether they hold anything back."""
    thresholds = projection.thresholds
    if thresholds.min_saving or thresholds.min_saving_per_hour:
        least = f"minSaving ({thresholds.min_saving:.0%}) and minSavingPerHour (${thresholds.min_saving_per_hour:g})"
        yield Blocker(f"a move must save {least}", "lower them, and accept more evictions", _lift_thresholds, True)
    for name, pool in sorted(projection.state.pools.items()):
        if pool.consolidation_policy == "Balanced":
            yield _policy(pool)
        if pool.limits and not pool.static:
            cause = f"pool {name} has limits on {', '.join(sorted(pool.limits))}, which leave no room for replacements"
            yield Blocker(cause, "raise its spec.limits", partial(_change_pool, name, limits={}))
    yield from _of_settings(projection.planner.policy, projection.state)


def _of_settings(policy: Policy, state: ClusterState) -> Iterator[Blocker]:
    if policy.limits:
        cause = "the cluster-wide limits leave no room for replacements"
        yield Blocker(cause, "raise the setting `limits`", partial(_change_policy, limits={}))
    if policy.keep_replicas_apart and any(len(pods) > 1 for pods in state.pods_of.values()):
        cause = "keepReplicasApart keeps each service on more than one node"
        change = "set it to false, and accept that one node's failure can stop a service"
        yield Blocker(cause, change, partial(_change_policy, keep_replicas_apart=False))
    if policy.max_owner_share_per_node < 1:
        cause = f"maxOwnerSharePerNode ({policy.max_owner_share_per_node:g}) spreads each service over more nodes"
        yield Blocker(cause, "raise it", partial(_change_policy, max_owner_share_per_node=1))
    if policy.min_spot_types > 1 and any(n.labels.get(keys.CAPACITY_TYPE) == keys.SPOT for n in state.nodes.values()):
        cause = f"a spot node is replaced only if minSpotTypes ({policy.min_spot_types}) cheaper types could do it"
        change = "allow more instance types, or lower it and accept more interruptions"
        yield Blocker(cause, change, partial(_change_policy, min_spot_types=1))


def _of_node(state: ClusterState, node: StateNode) -> Iterator[Blocker]:
    if node.pool not in state.pools:
        if node.pool:
            yield Blocker(f"pool {node.pool} was not read", "give its NodePool to the audit")
        else:
            yield Blocker("no pool owns them", "move their pods to the nodes of a NodePool")
    elif node.node and node.node.protected:
        cause = f"nodes of pool {node.pool} have do-not-disrupt"
        yield Blocker(cause, "remove the annotation from the nodes", partial(_unprotect_nodes, node.pool))
    if gang := running_gang(state, node):
        yield Blocker(f"{gang_name(gang)} is a gang, which no move breaks up", "wait for it to finish")
    if missing_price(node):
        yield Blocker("the catalog has no price for them", "pass --catalog with the output of `tidepack catalog`")


def _of_pool(pool: NodePool, *, empty: bool) -> Iterator[Blocker]:
    if pool.static:
        yield Blocker(f"pool {pool.name} is static", "lower its spec.replicas, or move its pods to a dynamic pool")
        return
    if pool.consolidate_after is None:
        lift = partial(_change_pool, pool.name, consolidate_after=0)
        yield Blocker(f"pool {pool.name} has consolidateAfter: Never", "set a duration, such as 5m", lift, True)
    if pool.consolidation_policy == "WhenEmpty" and not empty:
        yield _policy(pool)
    if not pool.allowance(EMPTY if empty else UNDERUTILIZED, 1, 0):
        reasons = " or ".join(reason for reason in (EMPTY, UNDERUTILIZED) if not pool.allowance(reason, 1, 0))
        cause = f"the budgets of pool {pool.name} never allow an {reasons} node to go"
        yield Blocker(cause, "allow some nodes, at least at certain hours", partial(_lift_budgets, pool.name), True)


def _policy(pool: NodePool) -> Blocker:
    cause = f"pool {pool.name} has consolidationPolicy: {pool.consolidation_policy}"
    return Blocker(
        cause, f"set it to {_EVICTING}", partial(_change_pool, pool.name, consolidation_policy=_EVICTING), True
    )


def _of_pod(state: ClusterState, guards: PodGuards, surge: SurgeRules, pod: Pod, why: str) -> list[Blocker]:
    """Everything that forbids the eviction of a pod, of which `why` is only the first."""
    found, shape = [], pod.shape
    if pod.protected_until == math.inf:
        lift = partial(_change_siblings, pod, protected_until=0)
        found.append(Blocker(_have(pod, "do-not-disrupt"), "remove the annotation, or give it a duration", lift))
    if not shape.owner:
        found.append(Blocker(_have(pod, "no controller"), "run it under a Deployment or a Job", partial(_own, pod.uid)))
    covering = [f"{budget.namespace}/{budget.name}" for budget in guards.covering_budgets(shape)]
    if len(covering) > 1:
        cause = f"the PDBs {' and '.join(covering)} match the same pods"
        found.append(Blocker(cause, "let only one of them select each pod", partial(_lift_pdbs, covering)))
    elif covering and state.budgets[covering[0]].allowed < 1:
        cause = f"PDB {covering[0]} allows no disruption"
        change = "add a replica, make the unready ones Ready, or let it allow one unavailable pod"
        if state.budgets[covering[0]].short or not (pod.ready and deployment_key(shape)) or surge.obstacle(pod):
            found.append(Blocker(cause, change, partial(_lift_pdbs, covering)))
        elif not surge.has_opted_in(pod):
            change = f'annotate its Deployment with tidepack.dev/surge: "true", or {change}'
            found.append(Blocker(cause, change, partial(_opt_in_to_surge, covering[0])))
    return found or [Blocker(why, "let the pod be evicted")]


def _unreadable_price(pod: Pod) -> Blocker:
    cause = _have(pod, f"a {keys.RESTART_PRICE} that is no number")
    return Blocker(cause, "give it in dollars, such as 0.05", partial(_change_siblings, pod, restart_price=None))


def _have(pod: Pod, what: str) -> str:
    return f"the pods of {pod.shape.workload} have {what}" if pod.shape.owner else f"pod {pod.key} has {what}"


def _change_pool(name: str, projection: Projection, **changes: object) -> None:
    projection.state.set(Kind.POOL, name, replace(projection.state.pools[name], **changes))


def _lift_budgets(name: str, projection: Projection) -> None:
    budgets = projection.state.pools[name].budgets
    closed = [b for b in budgets if not b.nodes and {EMPTY, UNDERUTILIZED} & set(b.reasons)]
    _change_pool(
        name, projection, budgets=tuple(replace(b, nodes=10, percent=True) if b in closed else b for b in budgets)
    )


def _lift_thresholds(projection: Projection) -> None:
    projection.thresholds = projection.thresholds._replace(min_saving=0, min_saving_per_hour=0)


def _change_policy(projection: Projection, **changes: object) -> None:
    projection.planner = Planner(projection.planner.policy.model_copy(update=changes))


def _unprotect_nodes(pool: str, projection: Projection) -> None:
    for state_node in list(projection.state.state_nodes.values()):
        if state_node.pool == pool and (node := state_node.node) and node.protected:
            projection.state.set(Kind.NODE, node.name, replace(node, protected=False))


def _change_siblings(pod: Pod, projection: Projection, **changes: object) -> None:
    """The pod itself is among them. If it has no owner, it is the only one."""
    pods = projection.state.pods
    siblings = [other for other in pods.values() if other.shape.workload == pod.shape.workload]
    for sibling in siblings if pod.shape.owner else [pods[pod.uid]]:
        projection.state.set(Kind.POD, sibling.uid, replace(sibling, **changes))


def _own(uid: str, projection: Projection) -> None:
    pod = projection.state.pods[uid]
    projection.state.set(Kind.POD, uid, replace(pod, shape=pod.shape.changed(owner=f"ReplicaSet/{pod.name}")))


def _opt_in_to_surge(budget_key: str, projection: Projection) -> None:
    state, budget = projection.state, projection.state.budgets.get(budget_key)
    for key in {deployment_key(pod.shape) for pod in state.pods.values() if budget and budget.covers(pod.shape)}:
        if key:  # a dump may lack the Deployment
            state.set(Kind.DEPLOYMENT, key, replace(state.deployments.get(key, Deployment()), surge="true"))


def _lift_pdbs(budget_keys: list[str], projection: Projection) -> None:
    for key in budget_keys:
        projection.state.set(Kind.DISRUPTION_BUDGET, key, None)
