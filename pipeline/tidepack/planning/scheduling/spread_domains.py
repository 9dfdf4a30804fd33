"""Which domains a topology spread counts when it takes its minimum.

kube-scheduler counts the domains that have a node. A plan that buys nodes also counts those where it could buy one,
since the author meant the pods to be apart. It stops counting them if the pod cannot get a node there after all.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.groups import NO_DOMAIN, Partition
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.planning.scheduling.rules import NodeCap, SpreadRule


class SpreadDomainSets:
    """The domains of one plan. Other pods' new nodes will open the `expected` ones."""

    def __init__(
        self,
        context: SchedulingContext,
        request: PlanRequest,
        removed: Sequence[int],
        expected: Mapping[Partition, set[int]],
    ) -> None:
        self._context, self._request, self._removed, self._expected = context, request, removed, expected
        self._moving = request.moving
        self._certain: dict[tuple[Partition, frozenset[int]], list[int]] = {}
        self._wanted: dict[tuple[Partition, frozenset[int]], list[int]] = {}

    def certain(self, rule: SpreadRule) -> list[int]:
        """The domains that will have a node when the pod is scheduled, wherever the plan puts its own pods."""
        partition, table = rule.group.partition, self._context.table
        if (key := (partition, rule.launchable)) not in self._certain:
            staying, emptied = list(partition.nodes_in), set()
            for node_index in self._removed:
                if (domain := int(partition.of_node[node_index])) != NO_DOMAIN:
                    staying[domain] -= int(table.staying[node_index])
                    emptied.add(domain)
            found = {domain for domain, count in enumerate(staying) if count} | self._expected.get(partition, set())
            if not self._request.replacing:
                found |= partition.occupied & rule.launchable
            # A node is still there while its pods are evicted. Only one that must go may make its successors wait.
            if self._moving and not self._request.forced:
                found |= emptied
            self._certain[key] = sorted(found)
        return self._certain[key]

    def wanted(self, rule: SpreadRule) -> list[int]:
        """The domains that the pods should be spread over. A move need not spread them wider than they are."""
        if self._moving:
            return self.certain(rule)
        if (key := (rule.group.partition, rule.launchable)) not in self._wanted:
            self._wanted[key] = sorted(rule.launchable.union(self.certain(rule)))
        return self._wanted[key]

    def fewest_on_a_host(self, cap: NodeCap, counts: Mapping[int, int], *, registered: bool) -> int:
        """The minimum of a spread by hostname if no node is added. With `registered`, as kube-scheduler sees it now."""
        if cap.spread is None or not counts:
            return 0
        hosts = self._context.topology_index.partition(cap.spread).eligible_nodes
        if registered:
            hosts = hosts & self._context.table.registered
        if not cap.min_domains <= np.count_nonzero(hosts) <= len(counts):
            return 0
        return min(counts.get(host, 0) for host in np.flatnonzero(hosts).tolist())
