"""Instances that the cloud launches and then ends by itself, as it does when their volumes' KMS key cannot be used."""

from tidepack.model.nodeclaims import NodeClaim
from tidepack.ports.cloud import Instance
from tidepack.stages.context import ClusterContext
from tidepack.stages.nodeclaim.class_faults import report_class_fault

_ONCE_SECONDS = 3600  # as long as EC2 lists a terminated instance


def report_launch_failure(context: ClusterContext, claim: NodeClaim, instance: Instance) -> None:
    """Says why the instance died before it had a Node, and stops its class if the next one would die too."""
    if claim.registered or not instance.end_reason or not context.once_per(_ONCE_SECONDS, f"died:{instance.id}"):
        return
    cause = f"EC2 ended instance {instance.id} right after its launch: {instance.end_reason}"
    with context.view.current() as state:
        node_class = state.node_classes.get(claim.node_class)
    # An instance that was launched before the class was changed says nothing about the class as it is now.
    if instance.class_fault and node_class and node_class.launch_hash == claim.class_hash:
        report_class_fault(context, claim.node_class, cause)
    context.record_event(claim, "LaunchFailed", f"{cause}.", warning=True)
