"""Drift."""

from tidepack.model import labels as keys
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.nodepools import NodePool


def drift(claim: NodeClaim, pool: NodePool, node_class: NodeClass | None, resolved: ResolvedNodeClass | None) -> str:
    """How the node differs from what its pool would launch now. Capacity is never compared: machines of a type vary."""
    if claim.pool_hash != pool.template_hash:
        return "its pool's template has changed"
    for requirement in pool.requirements:
        if not requirement.allows(claim.labels.get(requirement.key)):
            return f"its pool now requires {requirement}"
    if node_class is None or resolved is None or resolved.problem or resolved.spec_hash != node_class.spec_hash:
        return ""  # nothing could replace it
    if claim.class_hash != node_class.launch_hash:
        return "its node class has changed"
    if claim.image not in {image.id for image in resolved.images if image.arch == claim.labels.get(keys.ARCH)}:
        return f"its image {claim.image} is no longer selected"
    if claim.subnet not in {subnet.id for subnet in resolved.subnets}:
        return f"its subnet {claim.subnet} is no longer selected"
    return "" if set(claim.security_groups) == set(resolved.security_groups) else "its security groups have changed"
