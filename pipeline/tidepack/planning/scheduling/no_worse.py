"""What a pod's preferences ask of a move: only that it meets them no worse than they are met today."""

import math
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from tidepack.model import labels as keys
from tidepack.model.pods import AffinityTerm, Pod, PodShape, Spread
from tidepack.model.requirements import matches
from tidepack.model.taints import untolerated
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import Members, Scope, TopologyGroup
from tidepack.planning.scheduling.preferences import Easing, Preference, any_of, capped


def as_met_today(context: SchedulingContext, sources: Iterable[tuple[str, Iterable[Pod]]]) -> dict[str, Easing]:
    """By UID, the easing for each pod of these nodes whose preferences are not fully met."""
    eased: dict[str, Easing] = {}
    if context.policy.ignore_preferences:
        return eased
    rows = {context.table.index[name]: pods for name, pods in sources}
    for row, pods in rows.items():
        by_shape: dict[str, Easing] = {}
        for pod in pods:
            shape = pod.shape
            if (easing := by_shape.get(shape.id)) is None:
                wanted = context.preferences(shape)
                easing = by_shape[shape.id] = _Today(context, shape, row, rows).easing(wanted) if wanted else ()
            if easing:
                eased[pod.uid] = easing
    return eased


class _Today:
    """How the pods of one shape fare on one node. `removed` holds the rows of all the nodes of the move."""

    def __init__(self, context: SchedulingContext, shape: PodShape, row: int, removed: Collection[int]) -> None:
        self._context, self._shape, self._row, self._removed = context, shape, row, removed
        self._node = context.table.state_nodes[row]

    def easing(self, wanted: Iterable[Preference]) -> Easing:
        pairs = ((preference, self._eased(preference)) for preference in wanted)
        return tuple((preference, weaker) for preference, weaker in pairs if weaker is not preference)

    def _eased(self, preference: Preference) -> Preference | None:
        rule = preference.rule
        if isinstance(rule, Spread):
            return self._host_spread(preference, rule) if rule.key == keys.HOSTNAME else self._spread(preference, rule)
        if isinstance(rule, AffinityTerm):
            if rule.key not in self._node.labels and rule.key != keys.HOSTNAME:
                return None if preference.field == "affinity" else preference
            group = self._group(Members((rule.selector,), spread=True), Scope(rule.key))
            here = group.counts.get(int(group.partition.of_node[self._row]), 0)
            others = here - group.members.include(self._shape, self._context.snapshot.namespaces)
            if preference.field == "affinity":
                return preference if others > 0 or here == sum(group.counts.values()) > 0 else None
            return capped(preference, here) if others > 0 else preference
        if rule is None:
            return None if untolerated(self._node.taints, self._shape.tolerations, soft=True) else preference
        return self._node_preference(preference)

    def _group(self, members: Members, scope: Scope) -> TopologyGroup:
        return self._context.topology_index.group(members, scope)

    def _node_preference(self, preference: Preference) -> Preference | None:
        """The pod may go to a node that meets the heaviest term that is met today, or a heavier one."""
        terms = self._shape.preferred_nodes
        met = next((number for number, option in enumerate(terms) if matches(option, self._node.labels)), None)
        if met == 0:
            return preference
        return any_of(preference, terms[: met + 1]) if met and preference.rule == terms[met] else None

    def _spread(self, preference: Preference, rule: Spread) -> Preference | None:
        """The skew may stay what it is. Pods that are all in one domain cannot be spread worse."""
        shape = self._shape
        scope = Scope(
            rule.key,
            tuple(sorted({spread.key for spread in shape.spreads} - {rule.key, keys.HOSTNAME})),
            shape.node_affinity if rule.honor_affinity else (),
            shape.tolerations if rule.honor_taints else None,
        )
        group = self._group(Members((rule.selector,), spread=True), scope)
        if len(group.counts) < 2 or rule.key not in self._node.labels:
            return None
        skew = max(group.counts.values()) - min(group.counts.get(domain, 0) for domain in group.partition.occupied)
        return preference._replace(rule=replace(rule, max_skew=skew)) if skew > rule.max_skew else preference

    def _host_spread(self, preference: Preference, rule: Spread) -> Preference:
        """Pods that are fully apart stay so. Others may even out over the hosts that stay, but not down to one host."""
        on_node = self._group(Members((rule.selector,), spread=True), Scope(rule.key)).on_node
        most = max(on_node.values(), default=0)
        if most <= rule.max_skew:
            return preference
        staying = len(on_node) - sum(row in on_node for row in self._removed)
        return capped(preference, max(most, math.ceil(sum(on_node.values()) / max(staying, 2))))
