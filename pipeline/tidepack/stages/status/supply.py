"""Keeps the counts of free addresses and the vCPU quotas fresh."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from tidepack.manifests.core.cni import CORDON_REMEDY, CORDONS_UNSERVED
from tidepack.model.addresses import AddressSupply, PodNetwork
from tidepack.model.base import InputError, counted
from tidepack.model.nodeclaims import Phase
from tidepack.model.nodeclasses import ResolvedNodeClass
from tidepack.model.quotas import QuotaSupply
from tidepack.model.records import ONLY, Event, Kind
from tidepack.planning.capacity.ledger import AddressUse, pods_with_addresses
from tidepack.ports.cloud import Supply
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.context import CloudContext, ClusterContext, log
from tidepack.stages.metrics import Metric
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import Launch

_REMINDER_SECONDS = 1800
_QUOTA_SECONDS = 300  # a reading lists all of the account's instances
_QUOTA_LIFETIME = 3 * _QUOTA_SECONDS  # an older reading could hold back pods for a quota that has been raised
_AMPLE = 1024  # addresses or vCPUs; with more than this left, no change is a reason to plan again


def without_counts(resolved: ResolvedNodeClass) -> ResolvedNodeClass:
    """The resolution as it is stored. With its free addresses it would change every minute, and void every cache."""
    subnets = sorted((replace(s, free_addresses=0) for s in resolved.subnets), key=lambda s: (s.zone, s.id))
    return replace(resolved, subnets=tuple(subnets))


def refresh_addresses(context: CloudContext[Supply], unstored: Mapping[str, ResolvedNodeClass]) -> None:
    """Counts the subnets of every class. `unstored` has the resolutions that are about to replace the stored ones."""
    # Our nodes are counted first. One that takes addresses in between is then counted twice, rather than not at all.
    with context.view.current() as state:
        last, settled = state.addresses, list(_settled_nodes(state))
        types, node_classes = state.types, dict(state.node_classes)
        resolved = {name: found for name, found in state.resolved.items() if name in node_classes} | dict(unstored)
    if not (subnets := {subnet.id for found in resolved.values() for subnet in found.subnets}):
        return
    try:
        free, ipv6 = context.cloud.free_addresses(subnets)
    except (OutageError, InputError) as error:  # the last totals follow our own nodes without it
        context.metrics.count(Metric.CLOUD_ERRORS, "Addresses")
        log.warning("free addresses not counted", error=str(error))
        return
    if not (free or last):
        return
    network = _pod_network(context, last)
    if ipv6 or not context.settings.pods_use_node_subnet:
        network = replace(network, in_node_subnet=False, ipv6=ipv6)
    if not network.serves_cordoned_nodes and context.settings.binding == "direct":
        _report_no_holds(context)
    held = AddressUse(network, types, node_classes, context.settings.reserved_enis).by_subnet(settled)
    totals = {subnet: count + held[subnet] for subnet, count in free.items()}
    supply = AddressSupply(totals, network, _marks(last.marks if last else {}, totals, free))
    if supply != last:
        context.apply([Change(Kind.ADDRESSES, ONLY, last, supply)])


def _report_no_holds(context: ClusterContext) -> None:
    if not context.once_per(_REMINDER_SECONDS, "no-holds"):
        return
    with context.view.current() as state:
        pools = list(state.pools.values())
    message = f"{CORDONS_UNSERVED}. {CORDON_REMEDY}"
    log.warning(message)
    for pool in pools:
        context.cluster.post(Event(Kind.POOL, pool.name, "BindingLeftToScheduler", message, uid=pool.uid, warning=True))


def _settled_nodes(state: ClusterState) -> Iterator[tuple[Launch, int]]:
    """The nodes that surely hold their addresses, each with the number of its pods that have one."""
    for node in state.state_nodes.values():
        if node.launch and node.claim and node.claim.phase is Phase.READY and node.node:
            pods = state.pods_on.get(node.node.name, {}).values()
            yield node.launch, sum(pods_with_addresses(pod.shape.requests) for pod in pods if pod.running)


def _pod_network(context: ClusterContext, last: AddressSupply | None) -> PodNetwork:
    """Without a pod to read it from, as when the cluster has no nodes, the last settings stand."""
    try:
        found = context.cluster.pod_network()
    except (OutageError, InputError) as error:
        found = None
        log.warning("the VPC CNI's settings were not read", error=str(error))
    return found or (last.network if last and last.network.in_node_subnet else PodNetwork())


def send_quota_reading(context: ClusterContext) -> None:
    """It is a task of its own, so that a Service Quotas endpoint that does not answer delays nothing."""
    with context.view.current() as state:
        due = state.addresses is not None and state.catalog.id  # a simulated cloud has neither addresses nor quotas
    if due and context.once_per(_QUOTA_SECONDS, "quotas"):
        context.queue.send(Task.QUOTAS)


def refresh_quotas(context: CloudContext[Supply]) -> str:
    with context.view.current() as state:
        last, vcpus = state.quotas, {name: instance_type.vcpus for name, instance_type in state.types.items()}
    now = context.clock.time()
    try:
        readings = context.cloud.quotas(vcpus) if context.settings.read_quotas else {}
    except (OutageError, InputError) as error:
        context.metrics.count(Metric.CLOUD_ERRORS, "Quotas")
        log.warning("the vCPU quotas were not read, so only EC2's refusals will show them", error=str(error))
        if last and now > last.read + _QUOTA_LIFETIME:
            context.apply([Change(Kind.QUOTAS, ONLY, last, None)])
        return f"not read: {error}"
    # EC2 lets no account pass a quota, so such a count includes instances that it leaves out, or the value is stale.
    readings = {code: found for code, found in readings.items() if found.others + found.ours <= found.limit}
    totals = {code: reading.limit - reading.others for code, reading in readings.items()}
    left = {code: total - readings[code].ours for code, total in totals.items()}
    supply = QuotaSupply(readings, now, _marks(last.marks if last else {}, totals, left))
    context.apply([Change(Kind.QUOTAS, ONLY, last, supply if readings else None)])
    context.queue.send(Task.BATCH)
    return f"read {counted(len(readings), 'quota')}"


def _marks(last: Mapping[str, int], totals: Mapping[str, int], left: Mapping[str, int]) -> dict[str, int]:
    """Follows a total only if little of it is left, or was, and it has moved by over a tenth of what is left."""
    marks = {}
    for key, total in totals.items():
        change = total - last.get(key, total)
        matters = min(left[key], left[key] - change) < _AMPLE and abs(change) > max(left[key], 0) / 10
        marks[key] = total if matters else total - change
    return marks
