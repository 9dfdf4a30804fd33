"""What a move adds in CPU credits on the burstable nodes that stay."""

from tidepack.model.resources import CPU
from tidepack.planning.plan import Plan
from tidepack.planning.scheduling.node_table import NodeTable


def added_credits(table: NodeTable, plan: Plan) -> float:
    """In $/h. Room above a node's baseline is not free, so filling it can cost more than the node that goes."""
    total = 0.0
    for name, pods in plan.existing.items():
        if (node := table.state_nodes[table.index[name]]).is_burstable:
            total += node.credit_cost(sum(pod.shape.requests.get(CPU, 0) for pod in pods)) - node.credit_cost()
    return total
