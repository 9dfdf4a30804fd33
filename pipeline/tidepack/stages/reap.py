"""Compares the cloud's instances with the claims, so that neither outlives the other."""

from collections.abc import Sequence

from tidepack.model import labels as keys
from tidepack.model.claims import Claim, Phase
from tidepack.model.nodes import Node
from tidepack.model.records import Event, Kind
from tidepack.ports import BusyError, Instance, State
from tidepack.stages.context import Context, log
from tidepack.stages.drain import INSTANCE_GONE, remove
from tidepack.stages.metrics import Metric

_TIDY_SECONDS = 600
_TAGS_A_PASS = 100  # CreateTags' burst


def reap(context: Context) -> str:
    with context.store.lease("reap", 6 * context.tuning.task_deadline_seconds) as held:
        if not held or context.tuning.dry_run:
            return ""
        # In this order: an instance's claim is written first, so a later list of claims cannot lack it.
        listed_at = context.clock.time()
        instances = {instance.id: instance for instance in context.cloud.instances()}
        claims = context.cluster.claims()
        with context.view.current() as state:
            nodes = {node.provider_id: node for node in state.nodes.values()}
            unreadable = any(key.startswith(f"{Kind.CLAIM}/") for key in state.records[Kind.PROBLEM])
        gone = [c for c in claims if _has_lost_instance(context, c, instances.get(c.instance_id), nodes, listed_at)]
        for claim in gone:
            remove(context, claim.name, INSTANCE_GONE, f"its instance {claim.instance_id} has stopped or is gone")
        orphans = 0 if unreadable else _reap_orphans(context, list(instances.values()), claims, nodes)
        _name_instances(context, instances, claims)
        if context.store.first(["tidy"], _TIDY_SECONDS)[0]:
            context.cloud.tidy()
    return f"{len(gone)} claims had lost their instance; {orphans} instances had no claim" if gone or orphans else ""


def _has_lost_instance(
    context: Context, claim: Claim, instance: Instance | None, nodes: dict[str, Node], listed_at: float
) -> bool:
    if not claim.instance_id or claim.phase is Phase.TERMINATING or claim.removal.startswith(INSTANCE_GONE):
        return False
    if instance:
        return instance.state is not State.RUNNING
    # A Ready node outweighs a listing: someone may only have removed our tags.
    node = nodes.get(claim.provider_id)
    return listed_at > claim.launched + context.tuning.visibility_seconds and not (node and node.ready)


def _reap_orphans(context: Context, instances: list[Instance], claims: Sequence[Claim], nodes: dict[str, Node]) -> int:
    now, cluster = context.clock.time(), context.cluster
    claimed = {claim.provider_id for claim in claims}
    open_attempts = {claim.attempt.token for claim in claims if claim.unlaunched}
    reaped = in_use = 0
    for instance in instances:
        if instance.state is State.GONE or instance.provider_id in claimed or instance.token in open_attempts:
            continue
        if now < instance.launched + context.tuning.orphan_grace_seconds:
            continue
        node = nodes.get(instance.provider_id)
        if node and instance.state is State.RUNNING and any(pod.movable for pod in cluster.pods_on(node.name)):
            in_use += 1
            if context.store.first([f"orphan:{instance.id}"], 3600)[0]:
                message = "It has no NodeClaim. It is kept while pods run on it, and terminated once it is drained."
                cluster.post(Event(Kind.NODE, node.name, "Orphaned", message, uid=node.name, warning=True))
        else:
            context.cloud.terminate(instance.id)
            log.warning("terminated an instance that has no claim", instance=instance.id)
            reaped += 1
    context.store.set_gauges("reap", {Metric.ORPHANS_IN_USE.key(): in_use})
    dead = {instance.provider_id for instance in instances if instance.state is State.GONE}
    for provider_id, node in nodes.items():
        if provider_id not in claimed and (
            provider_id in dead or (node.deleting and keys.FINALIZER in node.finalizers)
        ):
            cluster.delete_node(node)
    return reaped


def _name_instances(context: Context, instances: dict[str, Instance], claims: Sequence[Claim]) -> None:
    """A fleet's instances share their tags, so the claim's name is added afterwards, for people."""
    running = [(i, c) for c in claims if (i := instances.get(c.instance_id)) and i.state is State.RUNNING]
    try:
        for instance, claim in [pair for pair in running if not pair[0].claim and pair[1].node][:_TAGS_A_PASS]:
            context.cloud.name_instance(instance, claim)
    except BusyError:
        log.debug("the other instances are named in the next pass")
