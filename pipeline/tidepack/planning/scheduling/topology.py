"""The topology rules as one plan sees them: the snapshot's counts, plus what the plan has placed so far."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tidepack.model.pods import AffinityTerm
from tidepack.planning.packing.problem import NO_CAP, RuleUsage
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NO_DOMAIN, Members, Partition, Scope, TopologyGroup
from tidepack.planning.scheduling.pod_classes import PlanRequest, PodClass
from tidepack.planning.scheduling.rules import SelectorIndex, Separation
from tidepack.planning.scheduling.spread_domains import SpreadDomainSets
from tidepack.planning.scheduling.tenants import Tenancy, Tenant, TenantCodes, tenant_of
from tidepack.planning.scheduling.topology_index import BY_HOSTNAME
from tidepack.state.nodes import lookups

ON_NEW_NODES = -2  # the domain in which a hostname group counts the pods that get new nodes


class Relations(NamedTuple):
    """How the topology rules of one plan connect a class with other pods."""

    counted_in: list[TopologyGroup]  # the groups that its pods are members of
    anti_affinity: list[TopologyGroup]  # the groups that it must stay away from, by its own terms or by theirs
    partitions: tuple[Partition, ...]  # all that concern it, except those by hostname
    rule_usage: Mapping[TopologyGroup, RuleUsage]  # its part in the per-node rules, for the packer
    separations: Sequence[Separation] = ()  # from other tenants, by its own terms or by theirs


_UNRELATED = Relations([], [], (), {})


class Topology:
    def __init__(
        self,
        context: SchedulingContext,
        request: PlanRequest,
        pod_classes: Sequence[PodClass],
        removed: Sequence[int],
        expected_domains: Mapping[Partition, set[int]],
    ) -> None:
        """`removed` nodes are left out of all counts. Other pods' new nodes will open the `expected_domains`."""
        self._context, self._removed = context, frozenset(removed)
        self._counts: dict[TopologyGroup, dict[int, int]] = {}
        self._domains = SpreadDomainSets(context, request, removed, expected_domains)
        self._narrowed: dict[PodClass, list[list[int]]] = {}  # for each spread of a class that gave domains up
        self._ahead: set[TopologyGroup] = set()  # the plan has put members where kube-scheduler cannot see them yet
        self._has_open_nodes = not request.without and len(context.table.starting) < len(context.table.state_nodes)
        all_rules = dict.fromkeys(pod_class.rules for pod_class in pod_classes)
        groups = dict.fromkeys(group for rules in all_rules for group in rules.groups())
        self._groups = SelectorIndex.of(
            (g for g in groups if not (g.members.with_term or g.members.with_tenancy)), lambda g: g.lookups
        )
        terms = {term: tenant_of(term) for pod_class in pod_classes for term in pod_class.shape.anti_affinity}
        self._codes = TenantCodes(filter(None, terms.values()))
        entries: list[AffinityTerm | Tenancy] = [
            *(t for t, tenant in terms.items() if not tenant),
            *self._codes.tenancies,
        ]
        self._terms = SelectorIndex.of(entries, lambda entry: lookups(entry.selector))
        self._digit_groups: dict[tuple[Tenancy, int, bool], TopologyGroup] = {}
        self._relations: dict[PodClass, Relations] = {}
        self.tenants: dict[PodClass, Tenant] = {}  # of the classes that both repel other tenants and are repelled
        self._affinity_targets = {group for pod_class in pod_classes for group in pod_class.rules.affinity}
        self._no_rules = not groups

    def relations(self, pod_class: PodClass) -> Relations:
        if self._no_rules:
            return _UNRELATED
        if pod_class not in self._relations:
            self._relations[pod_class] = self._find_relations(pod_class)
        return self._relations[pod_class]

    def _find_relations(self, pod_class: PodClass) -> Relations:
        context, shape, rules = self._context, pod_class.shape, pod_class.rules
        namespaces = context.snapshot.namespaces
        groups, terms = self._groups.candidates(shape), self._terms.candidates(shape)
        if not (groups or terms or shape.anti_affinity or rules.groups()):
            return _UNRELATED

        def groups_with(own: Iterable[AffinityTerm]) -> list[TopologyGroup]:
            return [context.topology_index.group(Members(with_term=term), Scope(term.key)) for term in own]

        member_of = [group for group in groups if group.members.include(shape, namespaces)]
        selecting = [term for term in terms if term.selector.selects(shape, namespaces)]
        repelling = groups_with(term for term in selecting if isinstance(term, AffinityTerm))
        anti_affinity = list(dict.fromkeys(rules.anti_affinity + repelling))
        counted_in = list(dict.fromkeys(member_of + groups_with(shape.anti_affinity)))
        rule_usage = {group: RuleUsage(1) for group in member_of if group.partition.by_hostname}
        for group, cap, counts_itself, daemons, _, _ in rules.node_caps:
            earlier_cap = rule_usage[group].cap if group in rule_usage else NO_CAP
            rule_usage[group] = RuleUsage(int(counts_itself), min(cap - daemons, earlier_cap))
        partitions = (group.partition for group in rules.groups() + anti_affinity + counted_in)
        wider = tuple(p for p in dict.fromkeys(partitions) if not p.by_hostname)
        relations = Relations(counted_in, anti_affinity, wider, rule_usage, rules.separations)
        if not self._codes.tenancies:
            return relations
        return self._with_tenants(pod_class, relations, [term for term in selecting if isinstance(term, Tenancy)])

    def _with_tenants(self, pod_class: PodClass, relations: Relations, selecting: Sequence[Tenancy]) -> Relations:
        """Adds what the tenants' terms in this plan mean for the class. `selecting` are the tenancies that it is in."""
        index, shape = self._context.topology_index, pod_class.shape
        counted_in, usage, separations = list(relations.counted_in), dict(relations.rule_usage), []
        for tenancy in selecting:
            name = shape.labels.get(tenancy.label)
            separations.append(index.selecting(tenancy, name))
            for position, digit in self._codes.digits(tenancy, name).items():
                usage[self._digit_group(tenancy, position, digit)] = RuleUsage(1)
        for tenant in filter(None, map(tenant_of, dict.fromkeys(shape.anti_affinity))):
            # Once for each term, so that the group less the pod's own tenant leaves the other tenants' terms.
            counted_in.append(index.group(Members(with_tenancy=tenant.tenancy), Scope(tenant.tenancy.key)))
            if tenant.tenancy.by_hostname and tenant.tenancy in selecting:
                if shape.labels.get(tenant.tenancy.label) != tenant.name:
                    continue  # the term selects the pod itself, so it is one of the pod's caps
                self.tenants.setdefault(pod_class, tenant)
            for position, digit in self._codes.digits(*tenant).items():
                usage[self._digit_group(tenant.tenancy, position, not digit)] = RuleUsage(0, 0)
        separations = list(dict.fromkeys((*relations.separations, *separations)))
        wider = (everyone.partition for everyone, _ in separations if not everyone.partition.by_hostname)
        partitions = tuple(dict.fromkeys((*relations.partitions, *wider)))
        return Relations(counted_in, relations.anti_affinity, partitions, usage, separations)

    def _digit_group(self, tenancy: Tenancy, position: int, digit: bool) -> TopologyGroup:
        """Stands for the pods whose tenant's code has that digit. Only the packer counts them."""
        if (key := (tenancy, position, digit)) not in self._digit_groups:
            by_hostname = self._context.topology_index.partition(BY_HOSTNAME)
            self._digit_groups[key] = TopologyGroup(Members((tenancy.selector,)), by_hostname)
        return self._digit_groups[key]

    def counts(self, group: TopologyGroup) -> dict[int, int]:
        counts = self._counts.get(group)
        if counts is None:
            counts = self._counts[group] = dict(group.counts)
            on_node = group.on_node
            few, many = (on_node, self._removed) if len(on_node) < len(self._removed) else (self._removed, on_node)
            for node_index in few:
                if node_index in many and (domain := int(group.partition.of_node[node_index])) != NO_DOMAIN:
                    counts[domain] -= group.on_node[node_index]
        return counts

    def domains(self, pod_class: PodClass) -> list[list[int]]:
        """For each spread, the domains over which its minimum is taken."""
        return self._narrowed.get(pod_class) or [self._domains.wanted(rule) for rule in pod_class.rules.spreads]

    def narrow(self, pod_class: PodClass) -> bool:
        """Stops counting the domains that have no node and have got no pod. Returns whether there were any."""
        before, after = self.domains(pod_class), []
        for rule, domains in zip(pod_class.rules.spreads, before, strict=True):
            certain, counts = set(self._domains.certain(rule)), self.counts(rule.group)
            after.append([domain for domain in domains if domain in certain or counts.get(domain)])
        self._narrowed[pod_class] = after
        return after != before

    def is_visible(self, pod_class: PodClass) -> bool:
        """Whether kube-scheduler can count every pod that the class's rules count, before any new node is open."""
        starting = self._context.table.starting
        return not any(g in self._ahead or not starting.isdisjoint(g.on_node) for g in pod_class.rules.groups())

    def floors(self, pod_class: PodClass, *, registered: bool) -> list[int]:
        """For each per-node cap, how far it rises if no node is added."""
        return [
            self._domains.fewest_on_a_host(cap, self.counts(cap.group), registered=registered)
            for cap in pod_class.rules.node_caps
        ]

    def affinity_groups(self, pod_class: PodClass) -> list[TopologyGroup]:
        """The groups that the pod must join. As with kube-scheduler, it may be the first of an empty one."""
        rules = pod_class.rules
        if not rules.may_be_first:
            return rules.affinity
        needed = list(rules.affinity)
        for groups in rules.may_be_first:
            if not any(any(self.counts(group).values()) for group in groups):
                for group in groups:
                    needed.remove(group)
        return needed

    def ceilings(self, pod_class: PodClass, counted: Sequence[list[int]]) -> list[int]:
        """For each spread, the most pods that a domain may already have and still take this one."""
        ceilings = []
        for rule, domains in zip(pod_class.rules.spreads, counted, strict=True):
            counts = self.counts(rule.group)
            lowest = min([counts.get(domain, 0) for domain in domains]) if len(domains) >= rule.min_domains else 0
            ceilings.append(lowest + rule.max_skew - rule.counts_itself)
        return ceilings

    def obstacle(
        self, pod_class: PodClass, relations: Relations, domain: Mapping[Partition, int], ceilings: list[int]
    ) -> TopologyGroup | None:
        """The group whose rule keeps the pod out of these domains, if any. Rules by hostname are not checked."""
        for rule, ceiling in zip(pod_class.rules.spreads, ceilings, strict=True):
            here = domain[rule.group.partition]
            if here == NO_DOMAIN or self.counts(rule.group).get(here, 0) > ceiling:
                return rule.group
        for group in relations.anti_affinity:
            if not group.partition.by_hostname and self.counts(group).get(domain[group.partition]):
                return group
        for separation in relations.separations:
            partition = separation.everyone.partition
            if not partition.by_hostname and self._has_other_tenant(separation, domain[partition]):
                return separation.everyone
        for group in pod_class.rules.affinity:
            if domain.get(group.partition) == NO_DOMAIN:
                return group
        return None

    def _has_other_tenant(self, separation: Separation, domain: int) -> bool:
        everyone, own = separation
        return self.counts(everyone).get(domain, 0) > (self.counts(own).get(domain, 0) if own else 0)

    def meets_affinity(self, groups: Iterable[TopologyGroup], domain: Mapping[Partition, int]) -> bool:
        wider_than_a_node = (group for group in groups if not group.partition.by_hostname)
        return all(self.counts(group).get(domain[group.partition]) for group in wider_than_a_node)

    def node_allows(
        self,
        pod_class: PodClass,
        relations: Relations,
        node_index: int,
        affinity_groups: Iterable[TopologyGroup],
        floors: Sequence[int],
    ) -> int:
        """How many more pods of the class the rules by hostname allow on this existing node."""
        for group in relations.anti_affinity:
            if group.partition.by_hostname and self.counts(group).get(node_index):
                return 0
        for separation in relations.separations:
            if separation.everyone.partition.by_hostname and self._has_other_tenant(separation, node_index):
                return 0
        for group in affinity_groups:
            if group.partition.by_hostname and not self.counts(group).get(node_index):
                return 0
        most = NO_CAP
        for number, rule in enumerate(pod_class.rules.node_caps):
            slack = rule.cap + (floors[number] if floors else 0) - self.counts(rule.group).get(node_index, 0)
            if rule.counts_itself or slack < 0:
                most = min(most, slack)
        return max(most, 0)

    def to_even_out(self, pod_class: PodClass, relations: Relations) -> list[tuple[Partition, Mapping[int, int]]]:
        """The running counts of the groups in whose emptiest domains the class's pods are best placed.

        Pods that others spread against, or have affinity to, should be in many domains.
        """
        return [
            (group.partition, self.counts(group))
            for group in relations.counted_in
            if not group.partition.by_hostname
            and (group.members.spread or (group in self._affinity_targets and group not in pod_class.rules.affinity))
        ]

    def record(self, relations: Relations, domain: Mapping[Partition, int], node_index: int, pods: int) -> None:
        if self._has_open_nodes and (node_index == ON_NEW_NODES or node_index in self._context.table.starting):
            self._ahead.update(relations.counted_in)
        for group in relations.counted_in:
            where = node_index if group.partition.by_hostname else domain[group.partition]
            if where != NO_DOMAIN:
                counts = self.counts(group)
                counts[where] = counts.get(where, 0) + pods
