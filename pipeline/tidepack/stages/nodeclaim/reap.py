"""Compares the cloud's instances with the NodeClaims, so that neither outlives the other."""

from collections.abc import Sequence

from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.records import Kind
from tidepack.model.safeguards import TimedCondition
from tidepack.ports.cloud import Instance, Instances, InstanceState
from tidepack.ports.errors import BusyError
from tidepack.stages.context import CloudContext, ClusterContext, log
from tidepack.stages.disruption.replacements import review_workloads
from tidepack.stages.nodeclaim.orphans import reap_orphans
from tidepack.stages.tasks import Task
from tidepack.stages.timers import track

_TIDY_SECONDS = 600
_TAGS_A_PASS = 100  # CreateTags' burst


def reap(context: CloudContext[Instances]) -> str:
    with context.lease(Task.REAP) as held:
        if not held:
            return ""
        review_workloads(context)  # those whose move has ended
        # In this order: an instance's NodeClaim is written first, so a later list of NodeClaims cannot lack it.
        instances = {instance.id: instance for instance in context.cloud.instances()}
        claims = context.cluster.claims()
        down = _note_lost_instances(context, instances, [claim for claim in claims if claim.instance_id])
        with context.view.current() as state:
            unreadable = any(key.startswith(f"{Kind.NODE_CLAIM}/") for key in state.problems)
        orphans = 0 if unreadable else reap_orphans(context, list(instances.values()), claims)
        _name_instances(context, instances, claims)
        if context.once_per(_TIDY_SECONDS, "tidy"):
            context.cloud.tidy()
    return f"{down} NodeClaims have a stopped instance; {orphans} instances had no NodeClaim" if down or orphans else ""


def _note_lost_instances(context: ClusterContext, instances: dict[str, Instance], claims: Sequence[NodeClaim]) -> int:
    """This is only one sign of a dead machine. Nothing is removed until its Node is NotReady or gone as well."""
    now = context.clock.time()
    unlisted = {claim.name: "" for claim in claims if claim.instance_id not in instances}
    stopped = [
        c for c in claims if (found := instances.get(c.instance_id)) and found.state is not InstanceState.RUNNING
    ]
    down = {claim.name: instances[claim.instance_id].end_reason for claim in stopped if not claim.leaving}
    with context.view.current() as state:
        context.apply(
            track(state, TimedCondition.INSTANCE_UNLISTED, unlisted, now)
            + track(state, TimedCondition.INSTANCE_DOWN, down, now)
        )
    for name in down:
        context.queue.send(Task.DRAIN, name)
    return len(down)


def _name_instances(
    context: CloudContext[Instances], instances: dict[str, Instance], claims: Sequence[NodeClaim]
) -> None:
    """A fleet's instances share their tags, so the claim's name is added afterwards, for people."""
    running = [(i, c) for c in claims if (i := instances.get(c.instance_id)) and i.state is InstanceState.RUNNING]
    try:
        for instance, claim in [(i, c) for i, c in running if not i.claim and c.node and not c.leaving][:_TAGS_A_PASS]:
            context.cloud.name_instance(instance, claim)
    except BusyError:
        log.debug("the other instances are named in the next pass")
