"""A pod's preferences start as rules, and are dropped one at a time until the pod fits."""

from typing import NamedTuple

from msgspec.structs import replace

from tidepack.model.pods import AffinityTerm, PodShape, Spread
from tidepack.model.requirements import Term, describe
from tidepack.model.taints import PREFER_NO_SCHEDULE, Toleration


class Preference(NamedTuple):
    field: str
    rule: AffinityTerm | Spread | Term | None
    text: str


def preferences(shape: PodShape, soft_taints: bool) -> list[Preference]:
    """Lists them in the order in which they are dropped.

    `soft_taints` says whether some PreferNoSchedule taint is not tolerated by the pod.
    """
    found = []
    for field, name, terms in (
        ("affinity", "pod affinity", shape.affinity),
        ("anti_affinity", "pod anti-affinity", shape.anti_affinity),
    ):
        for rule in sorted((rule for rule in terms if rule.weight > 0), key=lambda rule: -rule.weight):
            found.append(Preference(field, rule, f"preferred {name} to {describe(rule.selector.labels)} on {rule.key}"))
    for option in shape.preferred_nodes:
        found.append(Preference("node_affinity", option, f"preferred node affinity {describe(option)}"))
    for spread in shape.spreads:
        if spread.soft:
            found.append(Preference("spreads", spread, f"ScheduleAnyway spread on {spread.key}"))
    if soft_taints:
        found.append(Preference("tolerations", None, "avoiding PreferNoSchedule taints"))
    return found


def hardened(shape: PodShape, kept: list[Preference]) -> PodShape:
    """The shape with the kept preferences turned into rules, and the others removed."""

    def rules(field: str) -> list[object]:
        return [preference.rule for preference in kept if preference.field == field]

    def terms(field: str) -> tuple[AffinityTerm, ...]:
        own: tuple[AffinityTerm, ...] = getattr(shape, field)
        return tuple(rule for rule in own if rule.weight <= 0 or rule in rules(field))

    # Node preferences are alternatives more often than a conjunction, so only the heaviest one left is in force.
    preferred = tuple(option for option in shape.preferred_nodes if option in rules("node_affinity"))[:1]
    return shape.changed(
        affinity=terms("affinity"),  # the weights stay: only required terms must all match one pod
        anti_affinity=tuple(replace(rule, weight=0) for rule in terms("anti_affinity")),
        preferred_nodes=preferred,
        spreads=tuple(spread for spread in shape.spreads if not spread.soft or spread in rules("spreads")),
        tolerations=shape.tolerations + (() if rules("tolerations") else (_ANY_SOFT_TAINT,)),
    )


_ANY_SOFT_TAINT = Toleration(operator="Exists", effect=PREFER_NO_SCHEDULE)
