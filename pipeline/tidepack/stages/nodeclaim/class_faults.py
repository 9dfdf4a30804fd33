"""Makes a node class not ready after a launch error that will not pass, and ready again when it may be mended.

A key policy or an IAM policy can be mended where we cannot see it, so every fault ends after a while.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tidepack.model.base import digest
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.class_faults import ClassFault
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import ResolvedNodeClass
from tidepack.model.records import Kind
from tidepack.ports.cloud import Fault, LaunchFailure
from tidepack.ports.store import Change
from tidepack.stages.context import Context, log
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState

_FIRST_WAIT, _LONGEST_WAIT = 60, 600  # seconds
_REMEMBERED_SECONDS = 1800  # a fault that comes back later than this starts from the first wait again
_MAX_CAUSE = 400  # characters; a pod's Event quotes it, and holds 1 kB
_TRIES = 3


def report_class_fault(context: Context, node_class_name: str, cause: str) -> None:
    """Stops the class's launches at once. The many reports of one burst count as one."""
    for _ in range(_TRIES):
        with context.view.current() as state:
            resolved, last = state.resolved.get(node_class_name), state.class_faults.get(node_class_name)
        if resolved is None or resolved.problem:
            return
        now, resolution = context.clock.time(), _resolution(resolved)
        wait = min(2 * last.wait, _LONGEST_WAIT) if last and last.resolution == resolution else _FIRST_WAIT
        fault = ClassFault(cause[:_MAX_CAUSE], resolution, now + wait, wait)
        changes = [
            Change(Kind.CLASS_FAULT, node_class_name, last, fault),
            Change(Kind.RESOLVED, node_class_name, resolved, with_fault(resolved, fault, now)),
        ]
        if context.commit(changes).committed:
            log.warning("node class not ready", nodeclass=node_class_name, cause=cause, seconds=wait)
            context.queue.send(Task.REFRESH)  # it writes the status, and may find a newer image
            return


def confined(state: ClusterState, claim: NodeClaim, failures: Iterable[LaunchFailure]) -> Iterator[LaunchFailure]:
    """Accelerated types have images of their own, so their fault must not stop the class's other types."""
    resolved, types = state.resolved.get(claim.node_class), [state.types[n] for n in claim.options if n in state.types]
    own_images = resolved and all(
        resolved.image_for(kind.arch, kind.image_variant) != resolved.image_for(kind.arch, "standard") for kind in types
    )
    has_plain_image = resolved and any(image.variant in ("", "standard") for image in resolved.images)
    for failure in failures:
        if failure.fault is Fault.NODE_CLASS and types and own_images and has_plain_image:
            for kind in types:
                yield replace(failure, unavailable=UnavailableOffering(kind.name, ANY, ANY, claim.pool), fault=None)
        else:
            yield failure


def with_fault(resolved: ResolvedNodeClass, fault: ClassFault | None, now: float) -> ResolvedNodeClass:
    """The resolution, with the fault as its problem for as long as that holds."""
    if fault is None or resolved.problem or now >= fault.until or fault.resolution != _resolution(resolved):
        return resolved
    retry = f"it is tried again after {fault.wait / 60:.0f} min, or as soon as the class or what it selects changes"
    return replace(resolved, problem=f"a launch failed ({fault.cause}); {retry}")


def forgotten_faults(state: ClusterState, now: float) -> Iterator[Change]:
    for name, fault in state.class_faults.items():
        if name not in state.node_classes or now > fault.until + _REMEMBERED_SECONDS:
            yield Change(Kind.CLASS_FAULT, name, fault, None)


def _resolution(resolved: ResolvedNodeClass) -> str:
    subnets = sorted(subnet.id for subnet in resolved.subnets)
    return digest((resolved.spec_hash, subnets, resolved.security_groups, resolved.images, resolved.instance_profile))
