"""A pod's preferences start as rules, and are dropped one at a time until the pod fits."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from tidepack.model.pods import AffinityTerm, PodShape, Spread
from tidepack.model.requirements import Clause, Term, describe
from tidepack.model.taints import PREFER_NO_SCHEDULE, Toleration


class Preference(NamedTuple):
    field: str
    rule: AffinityTerm | Spread | Term | Clause | None
    text: str


# Pairs each of some preferences with the weaker one that takes its place, or with None if it is waived.
Easing = tuple[tuple[Preference, Preference | None], ...]
_NEVER = 2**31  # a spread with so high a minDomains has a minimum of 0, so its maxSkew caps every domain


def capped(preference: Preference, most: int) -> Preference:
    """Weakens a spread or an anti-affinity to: no domain has more than `most` of the selected pods."""
    rule = preference.rule
    assert isinstance(rule, AffinityTerm | Spread)
    spread = rule if isinstance(rule, Spread) else Spread(rule.key, rule.selector, soft=True)
    return Preference("spreads", replace(spread, max_skew=most, min_domains=_NEVER), preference.text)


def any_of(preference: Preference, terms: Clause) -> Preference:
    """Weakens a node preference to: the node matches one of these terms."""
    return Preference("any_node", terms, preference.text)


def preferences(shape: PodShape, soft_taints: bool) -> list[Preference]:
    """Lists them in the order in which they are dropped.

    `soft_taints` says whether some PreferNoSchedule taint is not tolerated by the pod.
    """
    found = []
    for field, name, terms in (
        ("affinity", "pod affinity", shape.affinity),
        ("anti_affinity", "pod anti-affinity", shape.anti_affinity),
    ):
        for rule in sorted((rule for rule in terms if rule.weight > 0), key=lambda rule: -rule.weight) if terms else ():
            found.append(Preference(field, rule, f"preferred {name} to {describe(rule.selector.labels)} on {rule.key}"))
    for option in shape.preferred_nodes:
        found.append(Preference("node_affinity", option, f"preferred node affinity {describe(option)}"))
    for spread in shape.spreads:
        if spread.soft:
            found.append(Preference("spreads", spread, f"ScheduleAnyway spread on {spread.key}"))
    if soft_taints:
        found.append(Preference("tolerations", None, "avoiding PreferNoSchedule taints"))
    return found


def apply_easing(kept: list[Preference], easing: Easing) -> tuple[list[Preference], tuple[str, ...]]:
    """The preferences that are left, and the texts of those that are waived or whose weaker form has its own text."""
    changed = dict(easing)
    pairs = [(preference, changed.get(preference, preference)) for preference in kept]
    given_up = ((weaker or own).text for own, weaker in pairs if not weaker or weaker.text != own.text)
    return [weaker for _, weaker in pairs if weaker], tuple(given_up)


def hardened(shape: PodShape, kept: list[Preference]) -> PodShape:
    """The shape with the kept preferences turned into rules, and the others removed."""

    def rules(field: str) -> list[Any]:
        return [preference.rule for preference in kept if preference.field == field]

    def terms(field: str) -> tuple[AffinityTerm, ...]:
        own: tuple[AffinityTerm, ...] = getattr(shape, field)
        return tuple(rule for rule in own if rule.weight <= 0 or rule in rules(field))

    # Node preferences are alternatives more often than a conjunction, so only the heaviest one left is in force.
    preferred = tuple(option for option in shape.preferred_nodes if option in rules("node_affinity"))[:1]
    return shape.changed(
        affinity=terms("affinity"),  # the weights stay: only required terms must all match one pod
        anti_affinity=tuple(replace(rule, weight=0) for rule in terms("anti_affinity")),
        node_affinity=(*shape.node_affinity, *rules("any_node")),
        preferred_nodes=preferred,
        spreads=(*(spread for spread in shape.spreads if not spread.soft), *rules("spreads")),
        tolerations=shape.tolerations + (() if rules("tolerations") else (_ANY_SOFT_TAINT,)),
    )


_ANY_SOFT_TAINT = Toleration(operator="Exists", effect=PREFER_NO_SCHEDULE)
