"""Turns a plan into NodeClaims, and says what must be unchanged for the plan to hold."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby

from tidepack.model import labels as keys
from tidepack.model.base import counted
from tidepack.model.interfaces import as_launched
from tidepack.model.nodeclaims import LaunchAttempt, NodeClaim
from tidepack.model.pods import Pod, PodSelector
from tidepack.model.requirements import anchors
from tidepack.model.resources import CPU, EFA, MEMORY, format_amount
from tidepack.planning.capacity.ledger import pods_with_addresses
from tidepack.planning.capacity.limits import ACCOUNT, limits
from tidepack.planning.capacity.overlays import ranking_annotation
from tidepack.planning.capacity.quotas import quota_limits
from tidepack.planning.capacity.reservations import paid_amounts
from tidepack.planning.plan import NewNode, Plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.ports.store import Change, CommitGuards, LimitGrant
from tidepack.stages.context import Context
from tidepack.stages.tasks import Task

# Beyond this, packing the pods afresh is likely to beat falling back on a dearer type.
DEAREST_ALTERNATIVE = 1.3
ROOM = "room:"  # with a node's name, what a plan reads and writes to take room there
_FLEET_SIZE = 25  # each NodeClaim is written before the call, so a larger fleet would delay it
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


def _fleet_key(node: NewNode) -> tuple[tuple[int, ...], str, bool]:
    """What the nodes of one fleet have in common."""
    return node.options, node.subnet, EFA in node.requests


def make_claims(
    context: Context, plan: Plan, origin: str, *, batch: str = "", move: str = "", standby: Container[str] = ()
) -> list[NodeClaim]:
    """In the order of `plan.nodes`, which it renames. Equal nodes share an attempt, and so a fleet call."""
    for node in plan.nodes:
        prices = dict(zip(node.options, node.expected_prices(), strict=True))
        spare = node.options[node.essential :]
        node.options = node.options[: node.essential] + tuple(
            o for o in spare if prices[o] <= DEAREST_ALTERNATIVE * prices[node.options[0]]
        )
        node.name = f"{node.target.pool.name[:54].rstrip('.-')}-{''.join(context.random.choices(_NAME_LETTERS, k=8))}"
    plan.nodes.sort(key=_fleet_key)
    claims, now = [], context.clock.time()
    for _, equal in groupby(plan.nodes, key=_fleet_key):
        nodes = list(equal)
        for start in range(0, len(nodes), _FLEET_SIZE):
            fleet = nodes[start : start + _FLEET_SIZE]
            attempt = LaunchAttempt(
                context.random.randbytes(16).hex(), tuple(node.name for node in fleet), context.view.epoch
            )
            claims += [_claim(node, attempt, _reason(node, origin, standby), batch, move, now) for node in fleet]
    return claims


def send_launches(context: Context, claims: Sequence[NodeClaim], announcements: Sequence[Change] = ()) -> None:
    """Sends one task for each attempt of these committed NodeClaims, and for each list of their Events."""
    if not (claims or announcements):
        return
    with context.queue.together() as queue:
        for token in dict.fromkeys(claim.attempt.token for claim in claims):
            queue.send(Task.LAUNCH, token)
        for announcement in announcements:
            queue.send(Task.ANNOUNCE, announcement.key, delay=0.5)  # launches go first


def _reason(node: NewNode, origin: str, standby: Container[str]) -> str:
    target, pool, asked = node.target, node.target.pool, node.requests
    pods = counted(sum(pod.uid not in standby for pod in node.pods), "pod")
    sizes = f"{format_amount(CPU, asked.get(CPU, 0))} cpu, {format_amount(MEMORY, asked.get(MEMORY, 0))}"
    if node.paid_by:
        return f"{origin} put {pods} ({sizes}) on it. {node.paid_by}"
    return (
        f"{origin} put {pods} ({sizes}) on it. At ${node.price:g}/h, {node.types[0]} is the "
        f"cheapest type of pool {pool.name} in {target.zone} that holds them and its DaemonSets"
        + (" and leaves enough alternatives." if node.essential > 1 else ".")
    )


def _claim(node: NewNode, attempt: LaunchAttempt, reason: str, batch: str, move: str, now: float) -> NodeClaim:
    target, state_node = node.target, node.as_state_node(len(node.options))
    pool, asked = target.pool, node.requests
    return NodeClaim(
        name=node.name,
        pool=pool.name,
        node_class=pool.node_class,
        zone=target.zone,
        capacity_type=target.capacity_type,
        options=tuple(node.types),
        attempt=attempt,
        price=state_node.list_price,
        labels=dict(state_node.labels),
        capacity=as_launched(state_node.capacity, target.node_class.spec, asked),
        allocatable=as_launched(state_node.allocatable, target.node_class.spec, asked),
        unsettled=state_node.unsettled,
        pool_uid=pool.uid,
        annotations=pool.annotations | ({keys.SUBNET: node.subnet} if node.subnet else {}) | ranking_annotation(node),
        taints=pool.taints,
        startup_taints=pool.startup_taints,
        requests={resource: amount for resource, amount in asked.items() if not resource.startswith(keys.GROUP)},
        pods=tuple(pod.uid for pod in node.pods if not pod.node),
        reason=reason,
        batch=batch,
        move=move,
        pool_hash=pool.template_hash,
        class_hash=target.node_class.launch_hash,
        expire_after=pool.expire_after,
        termination_grace=pool.termination_grace,
        created=now,
    )


def placements(plan: Plan) -> Iterator[tuple[str, Pod]]:
    for state_node, pods in (*plan.existing.items(), *((node.name, node.pods) for node in plan.nodes)):
        yield from ((state_node, pod) for pod in pods)


def guards(
    scheduling: SchedulingContext, plan: Plan, position: int, granted: Mapping[str, int], more: Iterable[str] = ()
) -> CommitGuards:
    """`granted` must have been read before the snapshot, so that it can only overstate what others took since."""
    both = {ROOM + state_node for state_node in plan.existing}.union(more)
    reads, writes = set(both), set(both)
    for shape in {
        shape.id: shape for _, pod in placements(plan) for shape in [plan.shapes.get(pod.uid, pod.shape)]
    }.values():
        own = ["*", *(f"{key}={value}" for key, value in shape.labels.items())]
        writes.update(f"pods:{label}" for label in own)
        reads.update(f"repelled:{label}" for label in own)
        # Rules over hosts need no guard of their own: a shared host is guarded as room.
        selectors = [spread.selector for spread in shape.spreads if spread.key != keys.HOSTNAME]
        selectors += [rule.selector for rule in shape.affinity]
        inverse_anti_affinity = [rule.selector for rule in shape.anti_affinity if rule.key != keys.HOSTNAME]
        reads.update(f"pods:{label}" for selector in selectors + inverse_anti_affinity for label in _selected(selector))
        writes.update(f"repelled:{label}" for selector in inverse_anti_affinity for label in _selected(selector))
    grants = [
        LimitGrant(key, amount, granted.get(key, 0) + left)
        for key, amount, left in (_amounts(scheduling, plan) if plan.nodes else ())
        if amount
    ]
    return CommitGuards(position, sorted(reads), sorted(writes), grants)


def _amounts(scheduling: SchedulingContext, plan: Plan) -> Iterator[tuple[str, int, int]]:
    """For each limit, quota and subnet: its key, how much of it the new nodes may take, and how much is left."""
    pools = {node.target.pool.name for node in plan.nodes}
    for limit in chain(limits(scheduling, pools=pools), quota_limits(scheduling)):
        yield limit.key, limit.most(plan.nodes), limit.left
    yield from paid_amounts(scheduling, plan)
    addresses: Counter[str] = Counter()
    for node in plan.nodes:
        if node.offerings is not scheduling.offerings:  # a move that is committed again after a conflict
            addresses[node.subnet] += node.addresses
        elif node.subnet:  # it may have lost its dearest options since it was planned
            uses = (
                scheduling.ledger.of_offering(option, pods_with_addresses(node.requests)) for option in node.options
            )
            addresses[node.subnet] += min(node.addresses, max(use.taken for use in uses))
    for subnet, amount in addresses.items():
        if subnet in scheduling.ledger.addresses_left:
            yield f"{ACCOUNT}/{subnet}", amount, max(scheduling.ledger.addresses_left[subnet], 0)


def _selected(selector: PodSelector) -> list[str]:
    found = anchors(selector.labels)
    return ["*"] if found is None else [f"{key}={value}" for key, value in found]
