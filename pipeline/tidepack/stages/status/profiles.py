"""Deletes the instance profiles that we made, once nothing uses them."""

from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.records import Kind
from tidepack.ports.cloud import CatalogSource
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.context import CloudContext, log
from tidepack.stages.settings import PipelineSettings
from tidepack.state.cluster import ClusterState

# This note says that there may be a profile of ours. Without it IAM is never called, as it may be out of reach.
_MADE_PROFILES = "instance-profiles"
_EVERY_SECONDS = 600


def delete_unused_profiles(context: CloudContext[CatalogSource]) -> None:
    """The caller holds the lease of `refresh`, so no class can begin to use a profile meanwhile."""
    if context.settings.dry_run:
        return
    now = context.clock.time()
    with context.view.current() as state:
        classes, noted = list(state.node_classes.values()), state.notes.get(_MADE_PROFILES)
        resolved = {name for name, found in state.resolved.items() if found.instance_profile}
        unsure = _may_need_another(state, context.settings, now)
    if not noted:
        if any(found.spec.role and found.name in resolved for found in classes):
            context.apply([Change(Kind.NOTE, _MADE_PROFILES, None, str(now))])
        return
    if unsure or not context.once_per(_EVERY_SECONDS, _MADE_PROFILES):
        return
    try:
        left = context.cloud.delete_unused_profiles(classes)
    except OutageError as error:
        log.warning("unused instance profiles were not deleted", error=str(error))
        return
    if not left and not any(found.spec.role for found in classes):
        context.apply([Change(Kind.NOTE, _MADE_PROFILES, noted, None)])


def is_in_flight(claim: NodeClaim, settings: PipelineSettings, now: float) -> bool:
    """Whether it may have an instance, now or soon, that EC2 does not list yet."""
    return claim.unlaunched or now < claim.launched + settings.visibility_seconds


def _may_need_another(state: ClusterState, settings: PipelineSettings, now: float) -> bool:
    """Whether a profile may be needed that neither the classes nor EC2's instances show."""
    if any(key.partition("/")[0] in (Kind.NODE_CLASS, Kind.NODE_CLAIM) for key in state.problems):
        return True
    current = {found.launch_hash for found in state.node_classes.values()}
    return any(c.class_hash not in current and is_in_flight(c, settings, now) for c in state.claims.values())
