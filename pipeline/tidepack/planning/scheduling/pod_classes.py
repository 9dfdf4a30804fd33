"""Pods collapsed into classes, in the order in which they are placed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tidepack.model.pods import Pod, PodShape
from tidepack.model.resources import CPU, MEMORY
from tidepack.planning.arrays import Floats
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.owner_caps import owner_caps
from tidepack.planning.scheduling.preferences import Easing, apply_easing, hardened
from tidepack.planning.scheduling.rules import Rules
from tidepack.planning.scheduling.volumes import NO_NEEDS, VolumeNeeds, VolumeRules
from tidepack.state.storage import VolumeError


@dataclass(frozen=True)
class PlanRequest:
    """What to plan."""

    pods: Iterable[Pod]
    levels: Mapping[str, int] = field(default_factory=dict)  # preferences dropped so far, by UID
    avoid: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by UID, nodes that a pod must not get again
    without: frozenset[str] = frozenset()  # nodes to plan as if they were gone
    replacing: bool = False  # whether those nodes also stop counting against limits
    launch: bool = True  # False uses existing room only
    closed: frozenset[str] = frozenset()  # nodes that stay but take no pod
    taken: Mapping[str, Floats] = field(default_factory=dict)  # by resource and table row, room that is spoken for
    thorough: bool = True  # False skips the lower bound, and the searches that save the last few percent
    expected: frozenset[int] = frozenset()  # offerings that this plan will buy, whose domains every spread counts
    eased: Mapping[str, Easing] = field(default_factory=dict)  # by UID, preferences that are waived or loosened
    forced: bool = False  # the nodes in `without` must go, whatever that does to their pods' preferences
    # Set by the planner, once a plan without these limits has not fitted the quotas or the subnets.
    short_of_vcpus: bool = False
    short_of_addresses: bool = False
    # Set by the planner for a round that has only a few of the pods' pools.
    stepwise: bool = False
    last_resort: bool = True  # False while another pool may have something better

    def relaxed(self, pods: Iterable[Pod]) -> "PlanRequest":
        """The request with one more preference dropped for each of these pods."""
        return replace(self, levels={**self.levels, **{pod.uid: self.levels.get(pod.uid, 0) + 1 for pod in pods}})

    @property
    def moving(self) -> bool:
        """Whether the pods will be evicted from the nodes in `without`, which stay until then."""
        return bool(self.without) and not self.replacing


@dataclass(eq=False)
class PodClass:
    """Pods that are interchangeable in this plan."""

    shape: PodShape  # with its volumes and remaining preferences turned into rules
    pods: list[Pod]
    rules: Rules
    dropped: tuple[str, ...]  # the preferences that it gave up
    can_relax: bool  # whether it has a preference left to drop
    avoid: tuple[str, ...]
    volumes: VolumeNeeds = NO_NEEDS
    loosened: bool = False  # some preference is kept only in a weaker form


class Collapsed(NamedTuple):
    classes: list[PodClass]  # in placement order
    hopeless: dict[str, str]  # by UID, the reason for each pod that no node can help


def collapse(context: SchedulingContext, request: PlanRequest) -> Collapsed:
    """Groups the request's pods into classes."""
    classes: dict[tuple[str, str, int, tuple[str, ...], VolumeNeeds | None, Easing], tuple[PodShape, list[Pod]]] = {}
    hopeless = {}
    pods = sorted(request.pods, key=lambda pod: (len(pod.name), pod.name, pod.uid))  # web-2 before web-10
    volumes = VolumeRules(context.volumes, pods, request.without)
    levels, avoid, eased = request.levels, request.avoid, request.eased
    for pod in pods:
        try:
            shape, needs = volumes.apply(pod) if pod.volume_claims else (pod.shape, None)
        except VolumeError as error:
            hopeless[pod.uid] = f"No node would help: {error}."
            continue
        key = shape.id, pod.shape.id, levels.get(pod.uid, 0), avoid.get(pod.uid, ()), needs, eased.get(pod.uid, ())
        if key in classes:
            classes[key][1].append(pod)
        elif shape.device_claims:
            hopeless[pod.uid] = "It has DRA resource claims, and tidepack cannot tell which node would meet them."
        else:
            classes[key] = shape, [pod]
    caps = owner_caps(context, pods, request.without)
    pod_classes = [
        _pod_class(context, shape, own, level, avoided, needs or NO_NEEDS, easing, caps.get(shape.workload, 0))
        for (_, _, level, avoided, needs, easing), (shape, own) in classes.items()
    ]
    return Collapsed(sorted(pod_classes, key=_placement_order), hopeless)


def _pod_class(
    context: SchedulingContext,
    shape: PodShape,
    pods: list[Pod],
    level: int,
    avoid: tuple[str, ...],
    volumes: VolumeNeeds,
    easing: Easing,
    owner_cap: int,
) -> PodClass:
    wanted = context.preferences(shape)
    ignored = context.policy.ignore_preferences
    kept = [] if ignored else wanted[level:]
    dropped = () if ignored else tuple(preference.text for preference in wanted[:level])
    if easing:
        kept, given_up = apply_easing(kept, easing)
        dropped += given_up
    shape = hardened(shape, kept) if wanted else shape
    volume_clauses = len(shape.node_affinity) - len(pods[0].shape.node_affinity)
    rules = context.compiler.rules(shape, owner_cap, volume_clauses)
    return PodClass(shape, pods, rules, dropped, bool(kept), avoid, volumes, any(weaker for _, weaker in easing))


def _placement_order(pod_class: PodClass) -> tuple[object, ...]:
    """Higher priority goes first. Then pods without pod affinity, pods with node affinity, and larger pods do."""
    shape, requests = pod_class.shape, pod_class.shape.requests
    size = -requests.get(CPU, 0), -requests.get(MEMORY, 0)
    return (
        -shape.priority,
        bool(shape.affinity),
        not shape.node_affinity,
        size,
        shape.id,
        pod_class.dropped,
        pod_class.avoid,
    )
