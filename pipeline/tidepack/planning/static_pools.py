"""Plans the nodes of static pools.

A static pool has a limit of zero nodes, so no plan for pods buys in it. To launch there, the pool is opened and a
stand-in pod is planned for each node. Prices, zones, quotas, addresses and launch options then work as for any node.
"""

from collections.abc import Sequence
from dataclasses import replace as with_fields

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.nodepools import NodePool
from tidepack.model.pods import HostPort, Pod, PodShape
from tidepack.model.requirements import equal_to
from tidepack.model.resources import NODES, PODS, add
from tidepack.model.taints import Toleration
from tidepack.planning.capacity.targets import NEW_NODE
from tidepack.planning.plan import Plan
from tidepack.planning.planner import plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest

_STAND_IN = "(replica)"  # no namespace can have this name
_ONE_A_NODE = HostPort(0, _STAND_IN)  # no real pod clashes with it
_PRIORITY = 2**31  # above every pod's, and so above minPriority


def opened(pool: NodePool, most: int | None = None) -> NodePool:
    """The pool as a dynamic one, which may grow to its `limits.nodes` but not beyond `most` nodes."""
    limit = min((n for n in (pool.stated_limits.get(NODES), most) if n is not None), default=None)
    return replace(pool, static=None, limits={} if limit is None else {NODES: limit})


def with_pools(context: SchedulingContext, pools: Sequence[NodePool]) -> SchedulingContext:
    """The same offerings and nodes, under the limits of these pools."""
    return SchedulingContext(with_fields(context.snapshot, pools=pools), context.offerings, context.policy)


def with_stated_limits(context: SchedulingContext) -> SchedulingContext:
    """For the guards of a commit that may launch in a static pool."""
    pools = context.snapshot.pools
    if not any(pool.static for pool in pools):
        return context
    return with_pools(context, [opened(pool) if pool.static else pool for pool in pools])


def stand_ins(pool: NodePool, count: int) -> list[Pod]:
    """Each needs a new node of the pool to itself, with room for one pod beside the DaemonSets."""
    shape = PodShape(
        _STAND_IN,
        {PODS: 1},
        node_affinity=((equal_to({keys.POOL: pool.name, keys.HOSTNAME: NEW_NODE}),),),
        tolerations=(Toleration(operator="Exists"),),
        host_ports=(_ONE_A_NODE,),
        priority=_PRIORITY,
    ).changed()
    return [Pod(f"{_STAND_IN}{number}", str(number), shape) for number in range(count)]


def is_stand_in(pod: Pod) -> bool:
    return pod.shape.namespace == _STAND_IN


def drop_stand_ins(planned: Plan) -> None:
    for node in planned.nodes:
        requests = dict(node.requests)  # equal nodes share theirs
        for pod in filter(is_stand_in, node.pods):
            add(requests, pod.shape.requests, -1)
        node.requests = {resource: amount for resource, amount in requests.items() if amount}
        node.pods = [pod for pod in node.pods if not is_stand_in(pod)]


def plan_replicas(context: SchedulingContext, pool: NodePool, count: int) -> Plan:
    """Up to so many empty nodes of the pool's cheapest type. It has one refusal for each that cannot be launched."""
    planned = plan(with_pools(context, [opened(pool)]), PlanRequest(stand_ins(pool, count), thorough=False))
    drop_stand_ins(planned)
    return planned


def shortage(planned: Plan, pool: NodePool) -> str:
    """Why the pool cannot launch the nodes that the plan refuses, or "" if it refuses none."""
    return planned.refused[0].reason.removeprefix(f"Pool {pool.name}: ").removesuffix(".") if planned.refused else ""
