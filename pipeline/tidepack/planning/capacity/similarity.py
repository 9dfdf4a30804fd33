"""Similar node groups, and which of them the next node goes to. A group is one pool, type and zone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.policy import Policy
from tidepack.model.resources import INTERNAL, MEMORY
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.state.nodes import StateNode

# The cloud adapter adds its own to these through the policy.
IGNORED_LABELS = frozenset(
    (
        *(keys.HOSTNAME, keys.NODE_NAME, keys.ZONE, keys.REGION, keys.POOL, keys.NODE_CLASS, keys.CLAIM),
        *(keys.REGISTERED, keys.INITIALIZED, "beta.kubernetes.io/fluentd-ds-ready", "kops.k8s.io/instancegroup"),
    )
)
GroupKey = tuple[str, str, str]


class Template(NamedTuple):
    """A group's typical node."""

    labels: Mapping[str, str]
    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]
    daemons: Mapping[str, int]


def within(a: float, b: float, ratio: float) -> bool:
    return abs(a - b) <= ratio * max(a, b)


def similar(a: Template, b: Template, policy: Policy) -> bool:
    def amounts(template: Template) -> list[dict[str, int]]:
        free = {r: n - template.daemons.get(r, 0) for r, n in template.allocatable.items()}
        parts = template.capacity, template.allocatable, free
        return [{r: n for r, n in part.items() if n and not r.startswith(INTERNAL)} for part in parts]

    def compared_labels(labels: Mapping[str, str]) -> dict[str, str]:
        ignored = IGNORED_LABELS.union(policy.similar_ignored_labels)
        return {
            keys.canonical(k): v for k, v in labels.items() if k not in ignored and keys.canonical(k) not in ignored
        }

    ratios = (0, policy.similar_allocatable_ratio, policy.similar_free_ratio)
    for part, (mine, theirs, ratio) in enumerate(zip(amounts(a), amounts(b), ratios, strict=True)):
        for resource in mine.keys() | theirs.keys():
            allowed = policy.similar_memory_ratio if (part, resource) == (0, MEMORY) else ratio
            if not within(mine.get(resource, 0), theirs.get(resource, 0), allowed):
                return False
    return compared_labels(a.labels) == compared_labels(b.labels)


class Balancer:
    def __init__(self, context: SchedulingContext, without: frozenset[str]) -> None:
        self._offerings, self._policy = context.offerings, context.policy
        self._sizes: Counter[GroupKey] = Counter()
        self._zones: Counter[str] = Counter()
        self._examples: dict[GroupKey, StateNode] = {}
        self._similar: dict[tuple[int, int], bool] = {}
        self._keys: dict[int, GroupKey] = {}
        for state_node in context.table.state_nodes:
            if state_node.pool and not state_node.leaving and state_node.name not in without:
                key = (
                    state_node.pool,
                    state_node.labels.get(keys.INSTANCE_TYPE, ""),
                    state_node.labels.get(keys.ZONE, ""),
                )
                self._sizes[key] += 1
                self._zones[key[2]] += 1
                if state_node.node and state_node.node.ready:
                    self._examples.setdefault(key, state_node)

    def choose(self, chosen: int, equals: Sequence[int]) -> int:
        """The offering of the smallest group that is similar to the chosen one's. It counts the node."""
        candidates = [offering for offering in equals if offering == chosen or self._are_similar(chosen, offering)]
        best = min(candidates, key=lambda o: (self._sizes[self._key(o)], self._zones[self._key(o)[2]], o))
        self._sizes[self._key(best)] += 1
        self._zones[self._key(best)[2]] += 1
        return best

    def _key(self, offering: int) -> GroupKey:
        if offering not in self._keys:
            target = self._offerings.target_of(offering)
            self._keys[offering] = target.pool.name, self._offerings.type_of(offering).name, target.zone
        return self._keys[offering]

    def _are_similar(self, a: int, b: int) -> bool:
        if (a, b) not in self._similar:
            state_nodes = [self._examples.get(self._key(offering)) for offering in (a, b)]
            # Real nodes carry labels and resources that an estimate lacks, so like is compared with like.
            templates = [
                Template(node.labels, node.capacity, node.allocatable, node.daemons) for node in state_nodes if node
            ]
            if len(templates) < 2:
                templates = [self._estimate(a), self._estimate(b)]
            self._similar[a, b] = similar(templates[0], templates[1], self._policy)
        return self._similar[a, b]

    def _estimate(self, offering: int) -> Template:
        offerings, machine = self._offerings, self._offerings.machine_of(offering)
        return Template(
            offerings.labels_of(offering), machine.capacity, machine.allocatable, offerings.overhead_of(offering)
        )
