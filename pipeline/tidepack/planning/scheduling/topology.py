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
    repelled_by: list[Group]
    partitions: tuple[Partition, ...]  # all that matter to it, hosts aside
    shares: Mapping[Group, Share]


_UNTIED = Ties([], [], (), {})


class Topology:
    def __init__(
        self,
        setup: SchedulingContext,
        demands: Sequence[PodClass],
        gone: Sequence[int],
        more: Mapping[Partition, set[int]],
    ) -> None:
        """`gone` are hosts to leave out, and `more` are domains that other pods' new nodes will open."""
        self._setup, self._gone, self._more = setup, gone, more
        self._counts: dict[Group, dict[int, int]] = {}
        self._domains: dict[tuple[Partition, frozenset[int]], list[int]] = {}
        owned = dict.fromkeys(g for rules in dict.fromkeys(d.rules for d in demands) for g in rules.groups())
        self._groups = TagIndex((g for g in owned if not g.members.having), lambda group: group.members.anchors())
        terms = dict.fromkeys(term for demand in demands for term in demand.shape.anti_affinity)
        self._terms: TagIndex[AffinityTerm] = TagIndex(terms, lambda term: anchors(term.selector.labels))
        self._followed = {group for demand in demands for group in demand.rules.drawn_to}
        self._no_rules = not owned

    def ties(self, demand: PodClass) -> Ties:
        if self._no_rules:
            return _UNTIED
        setup, shape, rules = self._setup, demand.shape, demand.rules
        namespaces = setup.snapshot.namespaces

        def owners(terms: Iterable[AffinityTerm]) -> list[Group]:
            return [setup.group(Members(having=term), Scope(term.key)) for term in terms]

        member_of = [group for group in self._groups.candidates(shape) if group.members.include(shape, namespaces)]
        selecting = (term for term in self._terms.candidates(shape) if term.selector.selects(shape, namespaces))
        repelled_by = list(dict.fromkeys(rules.repelled_by + owners(selecting)))
        counted_in = list(dict.fromkeys(member_of + owners(shape.anti_affinity)))
        shares = {group: Share(1) for group in member_of if group.partition.by_host}
        for group, cap, itself, daemons in rules.host_caps:
            shares[group] = Share(int(itself), min(cap - daemons, shares.get(group, Share(0, NO_CAP)).cap))
        partitions = (group.partition for group in rules.groups() + repelled_by + counted_in)
        return Ties(counted_in, repelled_by, tuple(p for p in dict.fromkeys(partitions) if not p.by_host), shares)

    def counts(self, group: Group) -> dict[int, int]:
        counts = self._counts.get(group)
        if counts is None:
            counts = self._counts[group] = dict(group.counts)
            for host in self._gone:
                if host in group.on_host and (domain := int(group.partition.of_host[host])) != NOWHERE:
                    counts[domain] -= group.on_host[host]
        return counts

    def domains(self, rule: SpreadRule) -> list[int]:
        """Those over which the minimum is taken."""
        partition = rule.group.partition
        if (partition, rule.launchable) not in self._domains:
            hosts = list(partition.hosts_in)
            for host in self._gone:
                if self._setup.table.staying[host] and partition.of_host[host] != NOWHERE:
                    hosts[partition.of_host[host]] -= 1
            found = {domain for domain, count in enumerate(hosts) if count} | self._more.get(partition, set())
            self._domains[partition, rule.launchable] = sorted(found | rule.launchable)
        return self._domains[partition, rule.launchable]

    def company(self, demand: PodClass) -> list[Group]:
        """The groups that it must join. It may start one that has no pod yet, as kube-scheduler lets the first do."""
        rules = demand.rules
        if not rules.may_lead:
            return rules.drawn_to
        needed = list(rules.drawn_to)
        for groups in rules.may_lead:
            if not any(any(self.counts(group).values()) for group in groups):
                for group in groups:
                    needed.remove(group)
        return needed

    def ceilings(self, demand: PodClass) -> list[int]:
        """For each spread, the most pods that a domain may have before it takes this one."""
        ceilings = []
        for rule in demand.rules.spreads:
            counts, domains = self.counts(rule.group), self.domains(rule)
            lowest = min([counts.get(domain, 0) for domain in domains]) if len(domains) >= rule.min_domains else 0
            ceilings.append(lowest + rule.max_skew - rule.counts_itself)
        return ceilings

    def obstacle(
        self, demand: PodClass, ties: Ties, domain: Mapping[Partition, int], ceilings: list[int]
    ) -> Group | None:
        """The spread or anti-affinity that bars these domains, hosts aside."""
        for rule, ceiling in zip(demand.rules.spreads, ceilings, strict=True):
            here = domain[rule.group.partition]
            if here == NOWHERE or self.counts(rule.group).get(here, 0) > ceiling:
                return rule.group
        for group in ties.repelled_by:
            if not group.partition.by_host and self.counts(group).get(domain[group.partition]):
                return group
        return next((g for g in demand.rules.drawn_to if domain.get(g.partition) == NOWHERE), None)

    def has_company(self, company: Iterable[Group], domain: Mapping[Partition, int]) -> bool:
        wide = (group for group in company if not group.partition.by_host)
        return all(self.counts(group).get(domain[group.partition]) for group in wide)

    def host_allows(self, demand: PodClass, ties: Ties, host: int, company: Iterable[Group]) -> int:
        """How many more of the class the per-host rules let on."""
        for group in ties.repelled_by:
            if group.partition.by_host and self.counts(group).get(host):
                return 0
        for group in company:
            if group.partition.by_host and not self.counts(group).get(host):
                return 0
        most = NO_CAP
        for group, cap, itself, _ in demand.rules.host_caps:
            slack = cap - self.counts(group).get(host, 0)
            most = min(most, slack) if itself or slack < 0 else most
        return max(most, 0)

    def crowding(self, demand: PodClass, ties: Ties, domain: Mapping[Partition, int]) -> int:
        """Lower is better: pods that others spread against or follow should be in many domains."""
        return sum(
            self.counts(group).get(domain[group.partition], 0)
            for group in ties.counted_in
            if not group.partition.by_host
            and (group.members.living or (group in self._followed and group not in demand.rules.drawn_to))
        )

    def record(self, ties: Ties, domain: Mapping[Partition, int], host: int, pods: int) -> None:
        for group in ties.counted_in:
            where = host if group.partition.by_host else domain[group.partition]
            if where != NOWHERE:
                counts = self.counts(group)
                counts[where] = counts.get(where, 0) + pods
