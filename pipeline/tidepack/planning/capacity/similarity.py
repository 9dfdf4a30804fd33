"""Similar node groups, and which of them the next node goes to. A group is one pool, type and zone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.policy import Policy
from tidepack.model.resources import INTERNAL, MEMORY
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.node_table import NodeGroup
from tidepack.state.nodes import StateNode

# The cloud adapter adds its own to these through the policy.
IGNORED_LABELS = frozenset(
    (
        *(keys.HOSTNAME, keys.NODE_NAME, keys.ZONE, keys.REGION, keys.POOL, keys.NODE_CLASS, keys.CLAIM),
        *(keys.REGISTERED, keys.INITIALIZED, "beta.kubernetes.io/fluentd-ds-ready", "kops.k8s.io/instancegroup"),
    )
)


class Template(NamedTuple):
    """A group's typical node."""

    labels: Mapping[str, str]
    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]
    daemons: Mapping[str, int]


def within(a: float, b: float, ratio: float) -> bool:
    return abs(a - b) <= ratio * max(a, b)


def similar(a: Template, b: Template, policy: Policy) -> bool:
    """Whether the two groups differ only within the policy's ratios, and only on ignored labels."""
    ignored = IGNORED_LABELS.union(policy.similar_ignored_labels)

    def compared(labels: Mapping[str, str]) -> dict[str, str]:
        return {
            keys.canonical(k): v for k, v in labels.items() if k not in ignored and keys.canonical(k) not in ignored
        }

    return (
        _close(a.capacity, b.capacity, 0, policy.similar_memory_ratio)
        and _close(a.allocatable, b.allocatable, policy.similar_allocatable_ratio, policy.similar_allocatable_ratio)
        and _close(_free(a), _free(b), policy.similar_free_ratio, policy.similar_free_ratio)
        and compared(a.labels) == compared(b.labels)
    )


def _close(a: Mapping[str, int], b: Mapping[str, int], ratio: float, memory_ratio: float) -> bool:
    return all(
        within(a.get(resource, 0), b.get(resource, 0), memory_ratio if resource == MEMORY else ratio)
        for resource in a.keys() | b.keys()
        if not resource.startswith(INTERNAL)
    )


def _free(template: Template) -> dict[str, int]:
    return {resource: amount - template.daemons.get(resource, 0) for resource, amount in template.allocatable.items()}


class Balancer:
    """Keeps similar node groups, and then zones, at equal sizes."""

    def __init__(self, context: SchedulingContext, without: frozenset[str]) -> None:
        self._offerings, self._policy = context.offerings, context.policy
        self._table, self._without = context.table, without
        self._is_nearly_full = context.ledger.is_nearly_full
        self._sizes, self._zones = context.table.group_sizes.copy(), context.table.zone_sizes.copy()
        self._similar: dict[tuple[int, int], bool] = {}
        self._groups: dict[int, NodeGroup] = {}
        for name in without:
            if group := context.table.group_of.get(name):
                self._sizes[group] -= 1
                self._zones[group.zone] -= 1

    def choose(self, chosen: int, equals: Sequence[int]) -> int:
        """Picks the offering of the smallest group that is similar to the chosen one's, and counts a node there."""
        candidates = [offering for offering in equals if offering == chosen or self._are_similar(chosen, offering)]
        candidates = [offering for offering in candidates if not self._is_nearly_full(offering)] or candidates
        best = min(candidates, key=lambda o: (self._sizes[self._group(o)], self._zones[self._group(o).zone], o))
        self._sizes[self._group(best)] += 1
        self._zones[self._group(best).zone] += 1
        return best

    def _group(self, offering: int) -> NodeGroup:
        if offering not in self._groups:
            target = self._offerings.target_of(offering)
            self._groups[offering] = NodeGroup(target.pool.name, self._offerings.type_of(offering).name, target.zone)
        return self._groups[offering]

    def _are_similar(self, a: int, b: int) -> bool:
        if (a, b) not in self._similar:
            state_nodes = [self._example(self._group(offering)) for offering in (a, b)]
            # Real nodes carry labels and resources that an estimate lacks, so like is compared with like.
            templates = [
                Template(node.labels, node.capacity, node.allocatable, node.daemons) for node in state_nodes if node
            ]
            if len(templates) < 2:
                templates = [self._estimate(a), self._estimate(b)]
            self._similar[a, b] = similar(templates[0], templates[1], self._policy)
        return self._similar[a, b]

    def _example(self, group: NodeGroup) -> StateNode | None:
        return next((node for node in self._table.ready_in.get(group, ()) if node.name not in self._without), None)

    def _estimate(self, offering: int) -> Template:
        offerings, machine = self._offerings, self._offerings.machine_of(offering)
        return Template(
            offerings.labels_of(offering), machine.capacity, machine.allocatable, offerings.overhead_of(offering)
        )
