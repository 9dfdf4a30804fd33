"""The report of `tidepack plan`."""

from collections import Counter
from collections.abc import Iterable
from typing import Generic, TypeVar

from msgspec import UNSET, UnsetType

from tidepack.model.kubelet import reserved_cpus
from tidepack.model.pods import Pod
from tidepack.model.resources import CPU, INTERNAL, MEMORY, POD_ENI, PODS, Quantity, format_resources, summed
from tidepack.planning.capacity.bill_shares import planned_offering
from tidepack.planning.plan import NewNode, Plan
from tidepack.reports.base import FORMAT, Report
from tidepack.reports.billing import Billing, billing
from tidepack.state.cluster import ClusterState

_MAX_WORKLOADS_NAMED = 10


class NodeReport(Report):
    name: str
    node_pool: str
    instance_type: str
    zone: str
    capacity_type: str
    hourly_price: float
    alternatives: list[str]
    pods: list[str]


class PlannedNode(NodeReport):
    hourly_credit_cost: float
    reserved_cpus: list[int]
    labels: dict[str, str] | UnsetType
    allocatable: dict[str, Quantity]
    utilization: dict[str, float]


class ExistingNode(Report):
    name: str
    pods: list[str]  # those that the plan adds


class UnschedulablePod(Report):
    pod: str
    reason: str


class RelaxedPod(Report):
    pod: str
    dropped: list[str]


NodeT = TypeVar("NodeT", bound=NodeReport)


class PlanReport(Report, Generic[NodeT]):
    format: int
    nodes: list[NodeT]
    existing: list[ExistingNode]
    unschedulable: list[UnschedulablePod]
    relaxed: list[RelaxedPod]
    hourly_cost: float
    hourly_credit_cost: float
    lower_bound: float
    warnings: list[str]
    # Only the command sets these.
    billing: Billing | UnsetType = UNSET  # of the new nodes, with what the existing ones leave of the commitments
    billed_bound: float | UnsetType = UNSET  # of `billing.uncovered_cost`
    plan_seconds: float | UnsetType = UNSET
    sample_catalog: bool | UnsetType = UNSET
    incomplete: list[str] | UnsetType = UNSET  # objects whose operators make pods that the plan lacks


def describe_plan(plan: Plan) -> PlanReport[PlannedNode]:
    pods = {pod.uid: pod for placed in _pods_by_node(plan) for pod in placed}
    unschedulable = (UnschedulablePod(refusal.pod.key, refusal.reason) for refusal in plan.refused)
    relaxed = (RelaxedPod(pods[uid].key, list(dropped)) for uid, dropped in plan.relaxed.items())
    together = [workload for workload, replicas in on_one_node(_pods_by_node(plan)).items() if replicas >= 3]
    cost = plan.cost
    return PlanReport(
        format=FORMAT,
        nodes=[describe_node(node) for node in plan.nodes],
        existing=[ExistingNode(name, pod_keys(placed)) for name, placed in sorted(plan.existing.items())],
        unschedulable=sorted(unschedulable, key=lambda entry: entry.pod),
        relaxed=sorted(relaxed, key=lambda entry: entry.pod),
        hourly_cost=round(cost, 6),
        hourly_credit_cost=round(plan.credit_cost, 6),
        lower_bound=round(min(plan.lower_bound, cost), 6),
        warnings=plan_warnings(plan, together),
    )


def add_billing(report: PlanReport[PlannedNode], plan: Plan, state: ClusterState, now: float) -> None:
    """The new nodes of static pools are both in the plan and in the state."""
    nodes, planned = state.state_nodes, {node.name for node in plan.nodes}
    existing = (node for name, node in nodes.items() if name not in planned)
    report.billing = billing(state, map(planned_offering, plan.nodes), now, existing)
    if report.billing and not state.overlays.pricing:  # or the planner's bound is not at EC2's prices
        packed = (planned_offering(node) for node in plan.nodes if node.name not in nodes)
        added = billing(state, packed, now, nodes.values()) or report.billing
        above = max(added.uncovered_cost - plan.billed_bound, 0)
        report.billed_bound = round(max(report.billing.uncovered_cost - above, 0), 6)


def pod_keys(pods: Iterable[Pod]) -> list[str]:
    return sorted(pod.key for pod in pods)


def describe_node(node: NewNode) -> PlannedNode:
    offerings, chosen, target = node.offerings, node.options[0], node.target
    machine, threads = offerings.machine_of(chosen), offerings.type_of(chosen).threads_per_core
    machine = machine.launched_for(target.node_class.spec, node.requests)
    used = summed((node.requests, offerings.overhead_of(chosen)))
    # Only a cluster that uses security groups for pods has branch interfaces.
    shown = {r: n for r, n in machine.allocatable.items() if not r.startswith(INTERNAL) and (r != POD_ENI or r in used)}
    instance_type, *alternatives = node.types
    return PlannedNode(
        name=node.name,
        node_pool=target.pool.name,
        instance_type=instance_type,
        zone=target.zone,
        capacity_type=target.capacity_type,
        hourly_price=node.price,
        hourly_credit_cost=round(node.credit_cost, 6),
        alternatives=alternatives,
        pods=pod_keys(node.pods),
        reserved_cpus=reserved_cpus(target.node_class.spec.kubelet, threads, machine.capacity, machine.allocatable),
        labels=offerings.labels_of(chosen),
        allocatable=format_resources(shown),
        utilization={r: round(used.get(r, 0) / max(machine.allocatable[r], 1), 4) for r in (CPU, MEMORY, PODS)},
    )


def _pods_by_node(plan: Plan) -> list[list[Pod]]:
    return [*(node.pods for node in plan.nodes), *plan.existing.values()]


def on_one_node(pods_by_node: Iterable[Iterable[Pod]]) -> dict[str, int]:
    """The workloads whose pods are all on one node, and how many pods each has."""
    replicas, nodes = Counter[str](), Counter[str]()
    for pods in pods_by_node:
        workloads = Counter(pod.shape.workload for pod in pods if pod.shape.owner)
        replicas.update(workloads)
        nodes.update(workloads.keys())
    return {workload: count for workload, count in sorted(replicas.items()) if nodes[workload] == 1}


def plan_warnings(plan: Plan, together: list[str]) -> list[str]:
    """`together` are the workloads that one node's failure would take down."""
    warnings = ["The solver failed, so this plan is a greedy one."] if plan.solver_failed else []
    if together:
        named = ", ".join(together[:_MAX_WORKLOADS_NAMED])
        if len(together) > _MAX_WORKLOADS_NAMED:
            named += f" and {len(together) - _MAX_WORKLOADS_NAMED} more"
        warnings.append(
            f"All planned replicas share one node for {named}; a spread rule or maxOwnerSharePerNode parts them."
        )
    return warnings
