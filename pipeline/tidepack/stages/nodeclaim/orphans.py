"""Instances and Nodes that no NodeClaim names."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tidepack.model import labels as keys
from tidepack.model.nodeclaims import LaunchAttempt, NodeClaim, Phase
from tidepack.model.nodes import Node
from tidepack.model.records import Event, Kind
from tidepack.model.safeguards import TimedCondition
from tidepack.ports.cloud import Instance, Instances, InstanceState
from tidepack.ports.errors import RefusedError
from tidepack.stages.context import CloudContext, ClusterContext, log
from tidepack.stages.metrics import Metric
from tidepack.stages.nodeclaim.termination import NODE_DELETED, remove
from tidepack.stages.timers import track

_WARNING_SECONDS = 3600


def reap_orphans(context: CloudContext[Instances], instances: Sequence[Instance], claims: Sequence[NodeClaim]) -> int:
    """Returns how many instances it began to remove."""
    now, claimed = context.clock.time(), {claim.provider_id for claim in claims}
    open_attempts = {claim.attempt.token for claim in claims if claim.unlaunched}
    unclaimed = [i for i in instances if i.provider_id not in claimed and i.token not in open_attempts]
    with context.view.current() as state:
        nodes = {node.provider_id: node for node in state.nodes.values() if node.provider_id not in claimed}
        alive = [instance for instance in unclaimed if instance.state is not InstanceState.GONE]
        context.apply(track(state, TimedCondition.ORPHAN, {instance.id: "" for instance in alive}, now))
        seen, paused = state.timers(TimedCondition.ORPHAN), state.pause.disruption
    removed = _finish_nodes(context, nodes, {instance.provider_id: instance for instance in unclaimed}, open_attempts)
    in_use = foreign = 0
    for instance in alive:
        node = nodes.get(instance.provider_id)
        waited = now - seen[instance.id].since if instance.id in seen else 0
        if waited < context.settings.orphan_grace_seconds or (node and _was_deleted(node)):
            continue
        # The first release did not tag the cluster's UID, so only a Node can show that its instance is ours.
        if not (instance.cluster_uid == context.cluster.identity() if instance.cluster_uid else node):
            foreign += 1
            _warn_of_foreign(context, instance)
        elif node and any(pod.movable for pod in context.cluster.pods_on(node.name)):
            in_use += 1
            if context.once_per(_WARNING_SECONDS, f"orphan:{instance.id}"):
                message = "It has no NodeClaim. It is kept while pods run on it; `kubectl delete node` drains it."
                context.cluster.post(Event(Kind.NODE, node.name, "Orphaned", message, uid=node.name, warning=True))
        elif not paused:
            with _refusal_reported(context, node):
                _adopt_and_remove(context, instance, node, "Orphaned", f"its instance {instance.id} had no NodeClaim")
                removed += 1
    context.store.set_gauges("reap", {Metric.ORPHANS_IN_USE.key(): in_use, Metric.FOREIGN_INSTANCES.key(): foreign})
    return removed


def _was_deleted(node: Node) -> bool:
    return node.deleting and keys.FINALIZER in node.finalizers


def _finish_nodes(
    context: CloudContext[Instances], nodes: Mapping[str, Node], listed: Mapping[str, Instance], open_attempts: set[str]
) -> int:
    """Drains the Nodes that were deleted, and deletes those whose instance is gone. Returns how many it drains."""
    gone = {provider_id for provider_id, instance in listed.items() if instance.state is InstanceState.GONE}
    due = {key.rpartition("/")[2]: node for key, node in nodes.items() if key in gone or _was_deleted(node)}
    drained = 0
    for instance_id, instance in context.cloud.lookup(*due).items():
        mirrored = due[instance_id]
        node = context.cluster.node(mirrored.name)
        if node is None or node.uid != mirrored.uid or (instance and instance.token in open_attempts):
            continue
        with _refusal_reported(context, node):
            if instance and instance.state is not InstanceState.GONE:
                if node.deleting:
                    _adopt_and_remove(context, instance, node, NODE_DELETED, "its Node was deleted")
                    drained += 1
            elif not node.ready or (instance and node.deleting):
                context.cluster.delete_node(node)
    return drained


@contextmanager
def _refusal_reported(context: ClusterContext, node: Node | None) -> Iterator[None]:
    """A refusal concerns one orphan, so the others are still handled. The next pass tries it again."""
    try:
        yield
    except RefusedError as error:
        message = f"An instance or Node that has no NodeClaim cannot be removed: {error}"
        log.warning(message)
        if node:
            context.cluster.post(Event(Kind.NODE, node.name, "DrainBlocked", message, uid=node.name, warning=True))


def _adopt_and_remove(context: ClusterContext, instance: Instance, node: Node | None, reason: str, detail: str) -> None:
    """It gets a NodeClaim, so that it is drained and ended like any other instance."""
    name, labels, now = f"orphan-{instance.id}", node.labels if node else {}, context.clock.time()
    with context.view.current() as state:
        pool = state.pools.get(instance.pool)
    claim = NodeClaim(
        name=name,
        pool=instance.pool or "unknown",
        node_class="",  # so that nothing can be launched from it
        zone=instance.zone,
        capacity_type=labels.get(keys.CAPACITY_TYPE, keys.ON_DEMAND),
        options=(instance.instance_type,),
        attempt=LaunchAttempt(name, (name,)),
        price=0,
        labels={keys.INSTANCE_TYPE: instance.instance_type},
        capacity={},
        allocatable={},
        reason=f"It was made to remove {instance.id}, which had no NodeClaim.",
        termination_grace=pool.termination_grace if pool else None,
        created=now,
    )
    stored = context.cluster.create_claim(claim)
    if stored.unlaunched:
        adopted = stored.advanced(
            Phase.LAUNCHED,
            instance_id=instance.id,
            instance_type=instance.instance_type,
            provider_id=instance.provider_id,
            node=node.name if node else "",
            launched=now,
            registered=now if node else 0,
        )
        remove(context, adopted, reason, detail)


def _warn_of_foreign(context: ClusterContext, instance: Instance) -> None:
    if context.once_per(_WARNING_SECONDS, f"foreign:{instance.id}"):
        message = (
            f"Instance {instance.id} is tagged with our clusterName, but nothing shows that this cluster launched it, "
            "so it is left alone. Give each installation its own clusterName, or terminate it if it is a leak."
        )
        log.warning(message, instance=instance.id)
        identity = context.cluster.identity()
        context.cluster.post(
            Event(Kind.NAMESPACE, "kube-system", "ForeignInstance", message, uid=identity, warning=True)
        )
