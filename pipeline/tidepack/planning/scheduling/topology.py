"""The topology rules as one plan sees them: the snapshot's counts, plus what the plan has placed so far."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tidepack.model.pods import AffinityTerm
from tidepack.model.requirements import anchors
from tidepack.planning.packing.problem import NO_CAP, Share
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NOWHERE, Group, Members, Partition, Scope
from tidepack.planning.scheduling.pod_classes import PodClass
from tidepack.planning.scheduling.rules import SpreadRule, TagIndex

ON_NEW_NODES = -2  # where a host group counts pods that have no host yet


class Ties(NamedTuple):
    """How one class is bound up with the other pods of its plan."""

    counted_in: list[Group]
    anti_affinity: list[Group]
    partitions: tuple[Partition, ...]  # all that matter to it, hosts aside
    shares: Mapping[Group, Share]


_UNTIED = Ties([], [], (), {})


class Topology:
    def __init__(
        self,
        context: SchedulingContext,
        pod_classes: Sequence[PodClass],
        gone: Sequence[int],
        more: Mapping[Partition, set[int]],
    ) -> None:
        """`gone` are hosts to leave out, and `more` are domains that other pods' new nodes will open."""
        self._context, self._gone, self._more = context, gone, more
        self._counts: dict[Group, dict[int, int]] = {}
        self._domains: dict[tuple[Partition, frozenset[int]], list[int]] = {}
        owned = dict.fromkeys(g for rules in dict.fromkeys(d.rules for d in pod_classes) for g in rules.groups())
        self._groups = TagIndex((g for g in owned if not g.members.having), lambda group: group.members.anchors())
        terms = dict.fromkeys(term for pod_class in pod_classes for term in pod_class.shape.anti_affinity)
        self._terms: TagIndex[AffinityTerm] = TagIndex(terms, lambda term: anchors(term.selector.labels))
        self._followed = {group for pod_class in pod_classes for group in pod_class.rules.affinity}
        self._no_rules = not owned

    def ties(self, pod_class: PodClass) -> Ties:
        if self._no_rules:
            return _UNTIED
        context, shape, rules = self._context, pod_class.shape, pod_class.rules
        namespaces = context.snapshot.namespaces

        def owners(terms: Iterable[AffinityTerm]) -> list[Group]:
            return [context.topology_index.group(Members(having=term), Scope(term.key)) for term in terms]

        member_of = [group for group in self._groups.candidates(shape) if group.members.include(shape, namespaces)]
        selecting = (term for term in self._terms.candidates(shape) if term.selector.selects(shape, namespaces))
        anti_affinity = list(dict.fromkeys(rules.anti_affinity + owners(selecting)))
        counted_in = list(dict.fromkeys(member_of + owners(shape.anti_affinity)))
        shares = {group: Share(1) for group in member_of if group.partition.by_host}
        for group, cap, itself, daemons in rules.host_caps:
            shares[group] = Share(int(itself), min(cap - daemons, shares.get(group, Share(0, NO_CAP)).cap))
        partitions = (group.partition for group in rules.groups() + anti_affinity + counted_in)
        return Ties(counted_in, anti_affinity, tuple(p for p in dict.fromkeys(partitions) if not p.by_host), shares)

    def counts(self, group: Group) -> dict[int, int]:
        counts = self._counts.get(group)
        if counts is None:
            counts = self._counts[group] = dict(group.counts)
            for state_node in self._gone:
                if state_node in group.on_host and (domain := int(group.partition.of_host[state_node])) != NOWHERE:
                    counts[domain] -= group.on_host[state_node]
        return counts

    def domains(self, rule: SpreadRule) -> list[int]:
        """Those over which the minimum is taken."""
        partition = rule.group.partition
        if (partition, rule.launchable) not in self._domains:
            state_nodes = list(partition.hosts_in)
            for state_node in self._gone:
                if self._context.table.staying[state_node] and partition.of_host[state_node] != NOWHERE:
                    state_nodes[partition.of_host[state_node]] -= 1
            found = {domain for domain, count in enumerate(state_nodes) if count} | self._more.get(partition, set())
            self._domains[partition, rule.launchable] = sorted(found | rule.launchable)
        return self._domains[partition, rule.launchable]

    def company(self, pod_class: PodClass) -> list[Group]:
        """The groups that it must join. It may start one that has no pod yet, as kube-scheduler lets the first do."""
        rules = pod_class.rules
        if not rules.may_lead:
            return rules.affinity
        needed = list(rules.affinity)
        for groups in rules.may_lead:
            if not any(any(self.counts(group).values()) for group in groups):
                for group in groups:
                    needed.remove(group)
        return needed

    def ceilings(self, pod_class: PodClass) -> list[int]:
        """For each spread, the most pods that a domain may have before it takes this one."""
        ceilings = []
        for rule in pod_class.rules.spreads:
            counts, domains = self.counts(rule.group), self.domains(rule)
            lowest = min([counts.get(domain, 0) for domain in domains]) if len(domains) >= rule.min_domains else 0
            ceilings.append(lowest + rule.max_skew - rule.counts_itself)
        return ceilings

    def obstacle(
        self, pod_class: PodClass, ties: Ties, domain: Mapping[Partition, int], ceilings: list[int]
    ) -> Group | None:
        """The spread or anti-affinity that bars these domains, hosts aside."""
        for rule, ceiling in zip(pod_class.rules.spreads, ceilings, strict=True):
            here = domain[rule.group.partition]
            if here == NOWHERE or self.counts(rule.group).get(here, 0) > ceiling:
                return rule.group
        for group in ties.anti_affinity:
            if not group.partition.by_host and self.counts(group).get(domain[group.partition]):
                return group
        return next((g for g in pod_class.rules.affinity if domain.get(g.partition) == NOWHERE), None)

    def has_company(self, company: Iterable[Group], domain: Mapping[Partition, int]) -> bool:
        wide = (group for group in company if not group.partition.by_host)
        return all(self.counts(group).get(domain[group.partition]) for group in wide)

    def host_allows(self, pod_class: PodClass, ties: Ties, state_node: int, company: Iterable[Group]) -> int:
        """How many more of the class the per-host rules let on."""
        for group in ties.anti_affinity:
            if group.partition.by_host and self.counts(group).get(state_node):
                return 0
        for group in company:
            if group.partition.by_host and not self.counts(group).get(state_node):
                return 0
        most = NO_CAP
        for group, cap, itself, _ in pod_class.rules.host_caps:
            slack = cap - self.counts(group).get(state_node, 0)
            most = min(most, slack) if itself or slack < 0 else most
        return max(most, 0)

    def crowding(self, pod_class: PodClass, ties: Ties, domain: Mapping[Partition, int]) -> int:
        """Lower is better: pods that others spread against or follow should be in many domains."""
        return sum(
            self.counts(group).get(domain[group.partition], 0)
            for group in ties.counted_in
            if not group.partition.by_host
            and (group.members.living or (group in self._followed and group not in pod_class.rules.affinity))
        )

    def record(self, ties: Ties, domain: Mapping[Partition, int], state_node: int, pods: int) -> None:
        for group in ties.counted_in:
            where = state_node if group.partition.by_host else domain[group.partition]
            if where != NOWHERE:
                counts = self.counts(group)
                counts[where] = counts.get(where, 0) + pods
