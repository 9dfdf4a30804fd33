"""Remembers the pods that were not as their template or their predecessor, for when no live pod shows it."""

from collections.abc import Iterable, Sequence

from tidepack.model.arrivals import ArrivedPod
from tidepack.model.base import digest
from tidepack.model.pods import Pod, PodShape
from tidepack.model.records import Event, Kind
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.nodeclaim.misses import describe_growth
from tidepack.stages.status.announce import queue_events
from tidepack.state.cluster import ClusterState
from tidepack.state.daemons import Pools
from tidepack.state.successors import IDENTITY_LABELS

_REVIEW_SECONDS = 60  # between two looks at every node, for one DaemonSet
_FORGOTTEN_SECONDS = 3600  # from its pod's creation, and only once the workload has no pod


def review_arrived_pods(context: Context, state: ClusterState) -> None:
    """A pool that has shrunk to nothing has no DaemonSet pod, and would otherwise buy its next node too small."""
    daemons, now = state.daemons, context.clock.time()
    for workload, admitted in daemons.admitted.items():
        last, template = state.arrived_pods.get(workload), daemons.templates[workload]
        pools = daemons.pools.get(workload, {})
        if pools and context.once_per(_REVIEW_SECONDS, f"daemon-pools:{workload}"):
            pools = _selected_pools(context, state, admitted)
        growth = describe_growth(template.requests, admitted.requests)
        differs = growth or pools or admitted.host_ports != template.host_ports
        if (found := ArrivedPod(admitted, template=template.id, pools=pools) if differs else None) == last:
            continue
        news = (
            [f"its pods ask for {growth}"] if growth and (not last or last.shape.requests != admitted.requests) else []
        )
        news += [f"nodes of pool {p} gain a label that it selects" for p in pools if not last or p not in last.pools]
        message = f"New nodes keep room for it beyond what its template says, because {', and '.join(news)}."
        event = Event(Kind.DAEMON_SET, admitted.owner.partition("/")[2], "PodsCorrected", message, admitted.namespace)
        _remember(context, Change(Kind.ARRIVED_POD, workload, last, found), [event] if news else [])
    context.apply(
        [
            Change(Kind.ARRIVED_POD, workload, found, None)
            for workload, found in state.arrived_pods.items()
            if workload not in daemons.templates
            and workload not in state.pods_of
            and now > found.created + _FORGOTTEN_SECONDS
        ]
    )


def _selected_pools(context: Context, state: ClusterState, daemon: PodShape) -> Pools:
    """Without those in which no node has the label, although one of a type that did gain it has had the time."""
    daemons, settled = state.daemons, context.clock.time() - context.settings.initialization_timeout_seconds
    pools, nodes = daemons.pools[daemon.workload], list(daemons.pool_nodes(daemon))
    confirmed = {found.pool for found in nodes if found.selected}
    refuted = {n.pool for n in nodes if n.node.created < settled and n.instance_type not in pools.get(n.pool, ())}
    return {name: left_out for name, left_out in pools.items() if name in confirmed or name not in refuted}


def check_successor(context: Context, state: ClusterState, pod: Pod, reserved: Iterable[PodShape]) -> None:
    """Learns from a successor that none of the rooms reserved for its workload was planned for."""
    shape, misses = pod.shape, [_miss(pod.shape, planned) for planned in reserved]
    last = state.arrived_pods.get(shape.workload)
    if not (misses and all(misses)) or (last and last.created >= pod.created):
        return
    labels = {key: value for key, value in shape.labels.items() if key not in IDENTITY_LABELS}
    found = ArrivedPod(shape.changed(labels=labels), pod.containers, pod.created)
    message = f"It replaces an evicted pod, but {misses[0]}. Later moves of {shape.owner} are planned with that."
    event = Event(Kind.POD, pod.name, "SuccessorCorrected", message, shape.namespace, pod.uid, warning=True)
    _remember(context, Change(Kind.ARRIVED_POD, shape.workload, last, found), [event])


def _miss(arrived: PodShape, planned: PodShape) -> str:
    if growth := describe_growth(planned.requests, arrived.requests):
        return f"asks for {growth}"
    if not all(clause in planned.node_affinity for clause in arrived.node_affinity):
        return "selects other nodes than was planned"
    if not set(arrived.host_ports) <= set(planned.host_ports):
        return "has a host port that was not planned"
    for name in ("spreads", "affinity", "anti_affinity"):
        if len(getattr(arrived, name)) > len(getattr(planned, name)):
            return "has a spread or a pod affinity that was not planned"
    return ""


def _remember(context: Context, change: Change, events: Sequence[Event]) -> None:
    if context.commit([change, *queue_events(f"arrived-{digest((change.key, change.new))}", events)]).committed:
        for event in events:
            log.info(event.message, workload=change.key)
