"""Plans pods that may use many pools. Each round gets a few pools, and the pods whose turn it is in those."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import compress, groupby

from tidepack.model.pods import Pod
from tidepack.model.resources import summed
from tidepack.planning.capacity.targets import needs_reservation
from tidepack.planning.many_pools.bound import bounds_over_kinds
from tidepack.planning.many_pools.pool_index import Pools
from tidepack.planning.many_pools.pool_table import PoolTable
from tidepack.planning.many_pools.queue import MARGIN, PodQueue, Step
from tidepack.planning.plan import NewNode, Plan, Refusal
from tidepack.planning.rounds import RoundResult, name_nodes, plan_round
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NO_DOMAIN, Partition, Scope
from tidepack.planning.scheduling.node_table import NodeTable
from tidepack.planning.scheduling.pod_classes import PlanRequest, collapse
from tidepack.state.nodes import PodIndex, StateNode
from tidepack.state.snapshot import Snapshot

_THOROUGH_SHARE = 0.1  # of all pods; a smaller round under a tight limit skips the searches for the last few percent


class StepwisePlanner:
    """Makes one plan. Until the end, each new node keeps the offerings of the round that bought it."""

    def __init__(
        self,
        context: SchedulingContext,
        request: PlanRequest,
        pools: Pools,
        after: Callable[[Snapshot, Plan], Snapshot],
        merge: Callable[[Plan, Plan], None],
    ) -> None:
        """`pools` are all that the pods may use. `after` and `merge` carry a round into the snapshot and the plan."""
        self._context, self._index, self._after, self._merge = context, context.pool_index, after, merge
        self._request, self._pods = replace(request, expected=frozenset()), list(request.pods)
        classes = collapse(context.narrowed(()), request).classes  # their shapes have the requests of volumes too
        asked = {resource for pod_class in classes for resource in pod_class.shape.requests}
        self._table = PoolTable(context, pools, asked, request.without if request.replacing else ())
        self._total, self._names_used, self._placed = Plan(), Counter[str](), PodIndex()
        self._expected = [self._stand_in(offering) for offering in sorted(request.expected)]
        self._snapshot = replace(context.snapshot, state_nodes=[*context.snapshot.state_nodes, *self._expected])
        self._counted: set[tuple[Scope, frozenset[str]]] = set()  # the domains over which each spread was counted

    def _stand_in(self, offering: int) -> StateNode:
        """A node that takes no pod, and makes the spreads count the domains of an offering that will be bought."""
        target = self._context.offerings.target_of(offering)
        labels = {**target.labels, **self._context.offerings.labels_of(offering)}
        return StateNode(f"(expected {offering})", labels, target.pool.taints, {}, {}, usable=False)

    def plan(self, *, relax: bool, recount: bool) -> tuple[Plan, set[int]]:
        """Also returns offerings of the plan that lie in a domain which some spread did not count.

        With `recount`, the last rounds stop counting the expected domains.
        """
        groups, total, waiting = self._by_priority(), self._total, list[Refusal]()
        for number, pods in enumerate(groups, 1):
            # As in a single round, a pod drops its preferences before pods of lower priority use up a limit.
            waiting += self._place(pods, relax=relax or number < len(groups))
        if waiting and len(groups) > 1:
            waiting = self._place([refusal.pod for refusal in waiting], relax=relax)
        if waiting and self._expected and recount:
            stand_ins = {node.name for node in self._expected}
            nodes = [node for node in self._snapshot.state_nodes if node.name not in stand_ins]
            self._snapshot = replace(self._snapshot, state_nodes=nodes)
            waiting = self._place([refusal.pod for refusal in waiting], relax=relax)
        total.refused += waiting
        if self._request.thorough:
            bought = replace(self._request, pods=[pod for node in total.nodes for pod in node.pods])
            total.lower_bound, total.billed_bound = bounds_over_kinds(self._context, self._table, bought)
        widen(self._context, total.nodes)
        return total, self._uncounted()

    def _by_priority(self) -> list[list[Pod]]:
        """One group, unless a limit may bind. Each priority then has its turn in all pools before the next."""
        request, table, pods = self._request, self._table, self._pods
        if len({pod.shape.priority for pod in pods}) < 2:
            return [pods]
        demand = MARGIN * table.size_of(summed(pod.shape.requests for pod in pods))
        shared = request.short_of_vcpus or request.short_of_addresses or table.cluster_may_bind(demand)
        used = table.kind >= 0
        reserved = any(map(needs_reservation, compress(self._index.pools, used)))  # a reservation's size is a limit too
        if not (shared or reserved or (table.total[used] < demand).any()):
            return [pods]
        ordered = sorted(pods, key=lambda pod: -pod.shape.priority)
        return [list(same) for _, same in groupby(ordered, key=lambda pod: pod.shape.priority)]

    def _place(self, pods: list[Pod], *, relax: bool) -> list[Refusal]:
        """Tries all pools until no pod is worth another try. Returns the refusals that later pods might undo."""
        while True:
            refused, waiting = self._try_pools(pods)
            relaxing = [refusal.pod for refusal in refused if relax and refusal.can_relax]
            dropping = {pod.uid for pod in relaxing}
            held = [refusal for refusal in refused if refusal.pod.uid in waiting]
            self._total.refused += [r for r in refused if r.pod.uid not in dropping and r.pod.uid not in waiting]
            if not relaxing and not (held and self._request.launch and len(refused) < len(pods)):
                return held
            self._request, pods = self._request.relaxed(relaxing), relaxing + [refusal.pod for refusal in held]

    def _try_pools(self, pods: list[Pod]) -> tuple[list[Refusal], set[str]]:
        """Returns the refusals, and the UIDs of those whose topology rules may be met once other pods are placed."""
        classes, hopeless = collapse(self._context.narrowed((), self._snapshot), replace(self._request, pods=pods))
        refused, waiting = [Refusal(pod, hopeless[pod.uid]) for pod in pods if pod.uid in hopeless], set[str]()
        queue = PodQueue(self._index, self._table, classes) if classes else None
        while queue:
            step = queue.next_step()
            result = self._round(step)
            part, uids = result.plan, {refusal.pod.uid for refusal in result.plan.refused}
            if step.final:
                refused += part.refused
                waiting.update(result.waiting)
            self._carry_out(replace(part, refused=[]))
            queue.record(step, uids, {pod.uid for pod in result.deferred}, bought=bool(part.nodes))
        return refused, waiting

    def _round(self, step: Step) -> RoundResult:
        pods = [pod for own in step.pods.values() for pod in own]
        thorough = self._request.thorough and (not step.tight or len(pods) >= _THOROUGH_SHARE * len(self._pods))
        request = replace(self._request, pods=pods, thorough=thorough, stepwise=True, last_resort=step.final)
        result = plan_round(self._context.narrowed(step.pools, self._snapshot), request)
        for partition, domains in result.spread_domains:
            self._counted.add((partition.scope, frozenset(partition.names[domain] for domain in domains)))
        return result

    def _carry_out(self, part: Plan) -> None:
        name_nodes(part.nodes, self._names_used, self._context.table.index)
        if part.nodes or part.existing:
            later = self._after(self._snapshot, part)
            self._placed.add_living(
                later.pod_indexes[-1]
            )  # every rule is counted in each index, so all rounds share one
            self._snapshot = replace(later, pod_indexes=(*self._context.snapshot.pod_indexes, self._placed))
        if part.nodes:
            self._table.add(self._snapshot.state_nodes[-len(part.nodes) :])
        self._merge(self._total, part)

    def _uncounted(self) -> set[int]:
        if not self._counted:
            return set()
        chosen = {node.name: node.options[0] for node in self._total.nodes}
        nodes = NodeTable(node for node in self._snapshot.state_nodes if node.name in chosen)
        found: dict[tuple[Scope, int], int] = {}  # one offering for each domain
        for scope, counted in self._counted:
            partition = Partition(scope, nodes, self._context.narrowed(()).offerings)
            for domain in partition.occupied - {NO_DOMAIN}:
                if partition.names[domain] not in counted:
                    found[scope, domain] = chosen[nodes.state_nodes[int((partition.of_node == domain).argmax())].name]
        return set(found.values())


def widen(context: SchedulingContext, nodes: Iterable[NewNode]) -> None:
    """Moves nodes from the offerings of a narrowed context to the same offerings of this one."""
    index = context.pool_index
    for node in nodes:
        pool = node.target.pool.name
        place = node.offerings.in_pool(pool).nonzero()[0].searchsorted(node.options)
        node.options = tuple(index.rows[index.position[pool]][place].tolist())
        node.offerings, node.risk = context.offerings, context.terms.risk
