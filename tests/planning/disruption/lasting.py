"""Clusters in which no move has to wait until it repays its restarts."""

from tests.planning.disruption.support import NOW, cluster
from tidepack.model.disruption import NodeTarget
from tidepack.model.records import Kind


def lasting_cluster(*objects, **options):
    """Its layout has been the same for a week."""
    state = cluster(*objects, **options)
    for name in list(state.claims):
        state.set(Kind.NODE_TARGET, name, NodeTarget(NOW - 7 * 86400))
    return state
