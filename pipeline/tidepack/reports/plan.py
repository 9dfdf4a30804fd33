"""A plan in its public JSON form."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from tidepack.model.kubelet import reserved_cpus
from tidepack.model.pods import Pod
from tidepack.model.resources import CPU, INTERNAL, MEMORY, PODS, format_resources, summed
from tidepack.planning.plan import NewNode, Plan

FORMAT = 1
Json = dict[str, Any]


def plan_report(plan: Plan) -> Json:
    pods = {pod.uid: pod for placed in (*(n.pods for n in plan.nodes), *plan.existing.values()) for pod in placed}
    cost = plan.cost
    return {
        "format": FORMAT,
        "nodes": [node_report(node) for node in plan.nodes],
        "existing": [{"name": name, "pods": pod_keys(placed)} for name, placed in sorted(plan.existing.items())],
        "unschedulable": [
            {"pod": r.pod.key, "reason": r.reason} for r in sorted(plan.refused, key=lambda r: r.pod.key)
        ],
        "relaxed": sorted(
            ({"pod": pods[uid].key, "dropped": list(dropped)} for uid, dropped in plan.relaxed.items()),
            key=lambda entry: str(entry["pod"]),
        ),
        "hourlyCost": round(cost, 6),
        "lowerBound": round(min(plan.lower_bound, cost), 6),
        "warnings": plan_warnings(plan),
    }


def pod_keys(pods: Iterable[Pod]) -> list[str]:
    return sorted(pod.key for pod in pods)


def node_report(node: NewNode) -> Json:
    offerings, chosen, target = node.offerings, node.options[0], node.target
    machine, threads = offerings.machine_of(chosen), offerings.type_of(chosen).threads_per_core
    used = summed((node.requests, offerings.overhead_of(chosen)))
    types = node.types
    return {
        "name": node.name,
        "nodePool": target.pool.name,
        "instanceType": types[0],
        "zone": target.zone,
        "capacityType": target.capacity_type,
        "hourlyPrice": node.price,
        "alternatives": types[1:],
        "pods": pod_keys(node.pods),
        "reservedCpus": reserved_cpus(target.node_class.spec.kubelet, threads, machine.capacity, machine.allocatable),
        "labels": offerings.labels_of(chosen),
        "allocatable": format_resources({r: n for r, n in machine.allocatable.items() if not r.startswith(INTERNAL)}),
        "utilization": {r: round(used.get(r, 0) / max(machine.allocatable[r], 1), 4) for r in (CPU, MEMORY, PODS)},
    }


def plan_warnings(plan: Plan) -> list[str]:
    warnings = ["The solver failed, so this plan is a greedy one."] if plan.solver_failed else []
    replicas: Counter[tuple[str, str]] = Counter()
    state_nodes: Counter[tuple[str, str]] = Counter()
    for pods in (*(node.pods for node in plan.nodes), *plan.existing.values()):
        owners = Counter((pod.shape.namespace, pod.shape.owner) for pod in pods if pod.shape.owner)
        replicas.update(owners)
        state_nodes.update(owners.keys())
    together = sorted(
        f"{ns}/{owner}" for ns, owner in replicas if replicas[ns, owner] >= 3 and state_nodes[ns, owner] == 1
    )
    if together:
        named = ", ".join(together[:10]) + (f" and {len(together) - 10} more" if len(together) > 10 else "")
        warnings.append(
            f"All planned replicas share one node for {named}; a spread rule or maxOwnerSharePerNode parts them."
        )
    return warnings
