"""The placement group that a node class selects. Only AWS knows a name's id, so a diff assumes the worst."""

from tidepack.model import labels as keys
from tidepack.model.nodeclasses import NodeClass, PlacementGroup, ResolvedNetwork
from tidepack.state.cluster import ClusterState

_NEW = "(not known yet)"


def network_today(node_class: NodeClass, state: ClusterState) -> ResolvedNetwork | None:
    """A name is taken to select the group of the class's newest node."""
    if (selector := node_class.spec.placement_group_selector) is None:
        return None
    claims = (claim for claim in state.claims.values() if claim.node_class == node_class.name)
    newest = max(claims, key=lambda claim: claim.created, default=None)
    found = newest.labels.get(keys.PLACEMENT_GROUP, _NEW) if newest else _NEW
    return ResolvedNetwork(placement_group=PlacementGroup(selector.id or found, selector.name))


def network_after(new: NodeClass, today: ClusterState) -> tuple[ResolvedNetwork | None, dict[str, str]]:
    """Returns it, and what had to be guessed, by field."""
    selector, known = new.spec.placement_group_selector, today.networks.get(new.name)
    if selector is None:
        return None, {}
    if known and known.selected_by(selector):
        return known, {}
    guesses = {"placementGroupSelector": "it is taken to find another group"} if known and selector.name else {}
    return ResolvedNetwork(placement_group=PlacementGroup(selector.id or _NEW, selector.name)), guesses
