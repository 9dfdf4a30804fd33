"""Compiles a pod shape's scheduling rules against one snapshot."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from tidepack.model import labels as keys
from tidepack.model.pods import AffinityTerm, PodShape
from tidepack.model.policy import Policy
from tidepack.model.requirements import Clause
from tidepack.planning.arrays import Bits, Ints
from tidepack.planning.capacity.offerings import Offerings, OfferingSet
from tidepack.planning.scheduling.filters import existing_nodes_for, filter_key, passing
from tidepack.planning.scheduling.groups import NO_DOMAIN, Members, Partition, Scope
from tidepack.planning.scheduling.node_table import NodeTable
from tidepack.planning.scheduling.rules import NodeCap, Rules, SelectorIndex, SpreadRule
from tidepack.planning.scheduling.tenants import Tenancy, tenant_of
from tidepack.planning.scheduling.topology_index import BY_HOSTNAME, TopologyIndex
from tidepack.state.nodes import lookups
from tidepack.state.snapshot import Snapshot


class RuleCompiler:
    def __init__(
        self, snapshot: Snapshot, offerings: Offerings, table: NodeTable, index: TopologyIndex, policy: Policy
    ) -> None:
        self.snapshot, self.offerings, self.table, self.policy = snapshot, offerings, table, policy
        self._index = index
        self._passing: dict[Hashable, tuple[OfferingSet, Bits]] = {}
        self._rules: dict[Hashable, Rules] = {}
        self._rules_by_shape: dict[tuple[str, int, int], Rules] = {}
        self._launchable: dict[tuple[Partition, OfferingSet, tuple[Clause, ...]], frozenset[int]] = {}

    @cached_property
    def _inverse_anti_affinity(self) -> SelectorIndex[AffinityTerm | Tenancy]:
        terms = (term for term in self._index.anti_affinity_terms if not tenant_of(term))
        entries: list[AffinityTerm | Tenancy] = [*terms, *self._index.tenancies]
        return SelectorIndex.of(entries, lambda entry: lookups(entry.selector))

    def rules(self, shape: PodShape, owner_cap: int = 0, volume_clauses: int = 0) -> Rules:
        """Compiles a shape whose remaining preferences have already been turned into rules.

        `owner_cap` limits its owner's pods on one node, unless it is 0. The last `volume_clauses` clauses of the node
        affinity come from the pod's volumes.
        """
        shape_key = shape.id, owner_cap, volume_clauses
        if (found := self._rules_by_shape.get(shape_key)) is None:
            namespaces = self.snapshot.namespaces
            candidates = self._inverse_anti_affinity.candidates(shape)
            repelling_terms = tuple(term for term in candidates if term.selector.selects(shape, namespaces))
            repelling_daemons = tuple(
                number
                for number, (daemon, _) in enumerate(self.offerings.daemons)
                if any(not term.weight and term.selector.selects(shape, namespaces) for term in daemon.anti_affinity)
            )
            key: Hashable
            if shape.spreads or shape.affinity or shape.anti_affinity or shape.host_ports or owner_cap:
                key = shape_key
            else:  # shapes without rules about other pods can share their rules, whatever their sizes
                tenants = tuple(shape.labels.get(term.label) for term in repelling_terms if isinstance(term, Tenancy))
                key = filter_key(shape), repelling_terms, tenants, repelling_daemons
            if (found := self._rules.get(key)) is None:
                found = self._compile(shape, owner_cap, volume_clauses, repelling_terms, repelling_daemons)
                self._rules[key] = found
            self._rules_by_shape[shape_key] = found
        return found

    def _filtered(self, shape: PodShape) -> Rules:
        """New rules that hold only the offerings and existing nodes that pass the filters."""
        key = filter_key(shape), shape.topology_keys
        if key not in self._passing:
            offerings = self.offerings.offering_set(passing(shape, self.offerings) & self.offerings.viable)
            self._passing[key] = offerings, existing_nodes_for(shape, self.table)
        return Rules(*self._passing[key])

    def _compile(
        self,
        shape: PodShape,
        owner_cap: int,
        volume_clauses: int,
        repelling_terms: Sequence[AffinityTerm | Tenancy],
        repelling_daemons: Sequence[int],
    ) -> Rules:
        rules = self._filtered(shape)
        self._add_spreads(rules, shape, len(shape.node_affinity) - volume_clauses)
        caps = [(Members(port=port), 1) for port in shape.host_ports]
        if owner_cap:
            caps.append((Members(owner=(shape.namespace, shape.owner), spread=True), owner_cap))
        for members, cap in caps:
            self._add_cap(rules, shape, members, cap)
        for term in shape.anti_affinity:
            members = Members((term.selector,))
            if (tenant := tenant_of(term)) and not members.include(shape, self.snapshot.namespaces):
                rules.separations.append(self._index.selected_by(tenant))
                self._restrict(rules, self._daemon_count(members) == 0)
            elif term.key == keys.HOSTNAME:
                # The only matching pod that the node may have is this one.
                self._add_cap(rules, shape, members, 1 if members.include(shape, self.snapshot.namespaces) else 0)
            else:
                rules.anti_affinity.append(self._index.group(members, Scope(term.key)))
                self._restrict(rules, self._daemon_count(members) == 0)
        for other in repelling_terms:
            if isinstance(other, Tenancy):
                rules.separations.append(self._index.selecting(other, shape.labels.get(other.label)))
            else:
                rules.anti_affinity.append(self._index.group(Members(with_term=other), Scope(other.key)))
        for number in repelling_daemons:
            self._restrict(rules, ~self.offerings.daemons[number][1])
        if shape.affinity:
            self._add_affinity(rules, shape)
        return rules

    def _add_affinity(self, rules: Rules, shape: PodShape) -> None:
        """A single pod must match all the required terms together. Every other term is met on its own."""
        required = [term for term in shape.affinity if not term.weight]
        met_by_daemon = np.ones(len(self.offerings.price), bool)
        for terms in filter(None, (required, *([term] for term in shape.affinity if term.weight))):
            members = Members(tuple(term.selector for term in terms))
            groups = [self._index.group(members, Scope(key)) for key in dict.fromkeys(term.key for term in terms)]
            rules.affinity += groups
            has_match = self._daemon_count(members) > 0
            met_by_daemon &= has_match
            # A pod that matches its own affinity may be the first, unless a matching DaemonSet pod would precede it.
            if members.include(shape, self.snapshot.namespaces) and not has_match.any():
                rules.may_be_first.append(groups)
        if met_by_daemon.any():
            rules.affinity_met_by_daemon = self.offerings.offering_set(rules.offerings.bits & met_by_daemon)

    def _add_spreads(self, rules: Rules, shape: PodShape, own_clauses: int) -> None:
        # Volumes say where the pod can go, but not which nodes count for its spread.
        allowed, own, volumes = rules.offerings, shape.node_affinity[:own_clauses], shape.node_affinity[own_clauses:]
        for spread in shape.spreads:
            members = Members((spread.selector,), spread=True)
            # A node counts only if it has all of the pod's spread keys. A preference adds no key to a required spread.
            needs = {s.key for s in shape.spreads if s.key != keys.HOSTNAME and (spread.soft or not s.soft)}
            scope = Scope(
                spread.key,
                tuple(sorted(needs - {spread.key})),
                own if spread.honor_affinity else (),
                shape.tolerations if spread.honor_taints else None,
            )
            if spread.key == keys.HOSTNAME:
                self._add_cap(rules, shape, members, spread.max_skew, scope, spread.min_domains)
                continue
            group = self._index.group(members, scope)
            counts_itself = members.include(shape, self.snapshot.namespaces)
            domains = self._launchable_domains(group.partition, allowed, volumes)
            rules.spreads.append(SpreadRule(group, spread.max_skew, spread.min_domains, counts_itself, domains))

    def _launchable_domains(
        self, partition: Partition, allowed: OfferingSet, volumes: tuple[Clause, ...]
    ) -> frozenset[int]:
        """The domains in which the pod's pools could launch a node.

        A domain that its volumes cannot reach is left out, or the pod would wait for ever for a node there.
        """
        if (key := (partition, allowed, volumes)) not in self._launchable:
            offerings = self.offerings
            pools = {
                offerings.targets[target].pool.name for target in np.unique(offerings.target[allowed.bits]).tolist()
            }
            reached = offerings.by_target(target.pool.name in pools for target in offerings.targets)
            domains = partition.of_offering[reached & offerings.labels.satisfying(volumes)]
            self._launchable[key] = frozenset(np.unique(domains).tolist()) - {NO_DOMAIN}
        return self._launchable[key]

    def _add_cap(
        self,
        rules: Rules,
        shape: PodShape,
        members: Members,
        cap: int,
        spread: Scope | None = None,
        min_domains: int = 1,
    ) -> None:
        """Allows at most `cap` of these pods on the pod's node, DaemonSet pods included."""
        counts_itself, daemons = members.include(shape, self.snapshot.namespaces), self._daemon_count(members)
        self._restrict(rules, daemons + counts_itself <= cap)
        most = int(daemons[rules.offerings.bits].max(initial=0)) if daemons.ndim else 0
        group = self._index.group(members, BY_HOSTNAME)
        rules.node_caps.append(NodeCap(group, cap, counts_itself, most, spread, min_domains))

    def _daemon_count(self, members: Members) -> Ints:
        """How many DaemonSet pods of each offering are members. If no DaemonSet is, the result is a scalar zero."""
        found = (runs for daemon, runs in self.offerings.daemons if members.include(daemon, self.snapshot.namespaces))
        return np.asarray(sum(found, np.int64(0)))

    def _restrict(self, rules: Rules, allowed: Bits) -> None:
        if not allowed.all():
            rules.offerings = self.offerings.offering_set(rules.offerings.bits & allowed)
