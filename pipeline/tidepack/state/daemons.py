"""The pod that each DaemonSet will put on a new node, and the nodes on which it will put one.

Its size is that of the DaemonSet's newest pod, which admission has seen. It runs where its template says, and also in
the pools whose nodes have been seen to gain a label that it selects.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tidepack.model import labels as keys
from tidepack.model.arrivals import DAEMON_SET_REVISION, ArrivedPod
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod, PodShape
from tidepack.model.requirements import Clause, Requirement, satisfies, term
from tidepack.model.resources import CPU, MEMORY, largest
from tidepack.state.records import Records

Pools = dict[str, tuple[str, ...]]  # each with the instance types that are left out


class PoolNode(NamedTuple):
    pool: str
    node: Node
    selected: bool  # by the DaemonSet, through a label that the node gained

    @property
    def instance_type(self) -> str:
        return self.node.labels.get(keys.INSTANCE_TYPE, "")


class Daemons:
    def __init__(
        self, records: Records, pods_of: Mapping[str, Mapping[str, Pod]], claim_of: Callable[[Node], NodeClaim | None]
    ) -> None:
        self._records, self._pods_of, self._claim_of = records, pods_of, claim_of
        # All by workload. `refresh` brings the public ones up to date.
        self.templates: dict[str, PodShape] = {}
        self.admitted: dict[str, PodShape] = {}
        self.pools: dict[str, Pools] = {}  # only for the DaemonSets that select a label which a node may gain
        self.shapes: dict[str, PodShape] = {}  # the admitted pod, with those pools in its node affinity
        self._newest: dict[str, Pod] = {}
        self._stale: set[str] = set()
        self._gainable: set[str] = set()  # the label keys behind `pools`

    def note_template(self, old: PodShape | None, new: PodShape | None) -> None:
        for shape in filter(None, (old, new)):
            self.templates.pop(shape.workload, None)
            self._newest.pop(shape.workload, None)
            self.doubt(shape.workload)
        if new:
            self.templates[new.workload] = new

    def note_pod(self, old: Pod | None, new: Pod | None) -> None:
        """Only the loss of the newest pod costs a look at the others."""
        if old and (newest := self._newest.get(old.shape.workload)) and newest.uid == old.uid:
            del self._newest[old.shape.workload]
        if new and (newest := self._newest.get(new.shape.workload)):
            self._newest[new.shape.workload] = max(newest, new, key=self._rank)
        self._stale.update(pod.shape.workload for pod in (old, new) if pod)

    def note_node(self, old: Node | None, new: Node | None) -> None:
        if not self._gainable or (old and new and old.labels == new.labels):
            return
        if any(self._gained(node, self._gainable) for node in (old, new) if node):
            self.note_pool()

    def note_pool(self) -> None:
        self._stale.update(self.pools)
        self.pools.clear()

    def doubt(self, workload: str) -> None:
        self._stale.add(workload)
        self.pools.pop(workload, None)

    def is_seen(self, workload: str) -> bool:
        """Whether any pod has shown what admission does to this DaemonSet."""
        return workload in self._pods_of or self._remembered(workload) is not None

    def _remembered(self, workload: str) -> ArrivedPod | None:
        """A new template ends it. A size that fits no type could otherwise never be found to be wrong."""
        found = self._records.arrived_pods.get(workload)
        return found if found and found.template == self.templates[workload].id else None

    def refresh(self) -> bool:
        """Returns whether any of `shapes` has changed."""
        changed = False
        while self._stale:
            workload = self._stale.pop()
            before = self.shapes.get(workload)
            if template := self.templates.get(workload):
                self.admitted[workload] = self._admitted(template)
                self.shapes[workload] = self._with_pools(self.admitted[workload])
            elif before:
                del self.shapes[workload], self.admitted[workload]
            changed = changed or before != self.shapes.get(workload)
        return changed

    def _is_current(self, pod: Pod) -> bool:
        revision = self.templates[pod.shape.workload].labels.get(DAEMON_SET_REVISION)
        return revision is not None and pod.shape.labels.get(DAEMON_SET_REVISION) == revision

    def _rank(self, pod: Pod) -> tuple[object, ...]:
        size = pod.shape.requests.get(CPU, 0), pod.shape.requests.get(MEMORY, 0)
        return self._is_current(pod), not pod.changed, pod.created, size, pod.uid

    def _admitted(self, template: PodShape) -> PodShape:
        workload = template.workload
        if workload not in self._newest and workload in self._pods_of:
            self._newest[workload] = max(self._pods_of[workload].values(), key=self._rank)
        pod = self._newest.get(workload)
        if not (seen := pod or self._remembered(workload)):
            return template
        if pod and pod.generation == 1 and self._is_current(pod):
            requests, ports = pod.shape.requests, pod.shape.host_ports
        else:
            requests = largest((template.requests, seen.shape.requests))
            ports = tuple(dict.fromkeys(template.host_ports + seen.shape.host_ports))
        if (requests, ports) == (template.requests, template.host_ports):
            return template
        return template.changed(requests=requests, host_ports=ports)

    def _with_pools(self, shape: PodShape) -> PodShape:
        if not _gainable_keys(shape):
            return shape
        if shape.workload not in self.pools:
            self._gainable |= _gainable_keys(shape)
            self.pools[shape.workload] = self._pools(shape)
        if not (pools := self.pools[shape.workload]):
            return shape
        return shape.changed(node_affinity=tuple(self._widened(clause, pools) for clause in shape.node_affinity))

    def pool_nodes(self, shape: PodShape) -> Iterable[PoolNode]:
        wanted = _gainable_keys(shape)
        for node in self._records.nodes.values():
            if (pool := node.labels.get(keys.POOL, "")) in self._records.pools:
                yield PoolNode(pool, node, self._gained(node, wanted) and satisfies(shape.node_affinity, node.labels))

    def _gained(self, node: Node, wanted: set[str]) -> bool:
        """Whether it has one of these labels, and not from its pool."""
        present, pool = wanted & node.labels.keys(), node.labels.get(keys.POOL, "")
        if not present or pool not in self._records.pools:
            return False
        claim = self._claim_of(node)
        return bool(present.difference(self._declared(pool), claim.labels if claim else ()))

    def _pools(self, shape: PodShape) -> Pools:
        """A type is left out if one of its nodes has had as long to gain the label as a node that did gain it."""
        arrived, nodes = self._records.arrived_pods.get(shape.workload), list(self.pool_nodes(shape))
        pools = dict(arrived.pools) if arrived else {}
        for name in {found.pool for found in nodes if found.selected}:
            own = [found for found in nodes if found.pool == name]
            youngest = max(found.node.created for found in own if found.selected)
            old_enough = {found.instance_type for found in own if found.node.created <= youngest}
            selected = {found.instance_type for found in own if found.selected}
            pools[name] = tuple(sorted(old_enough.union(pools.get(name, ())) - selected))
        return {name: pools[name] for name in sorted(pools) if name in self._records.pools}

    def _declared(self, name: str) -> set[str]:
        pool = self._records.pools[name]
        return {*pool.labels, *(requirement.key for requirement in pool.requirements)}

    def _widened(self, clause: Clause, pools: Pools) -> Clause:
        options = list(clause)
        for pool, left_out in pools.items():
            scope = Requirement.of(keys.POOL, "In", [pool]), Requirement.of(keys.INSTANCE_TYPE, "NotIn", left_out)
            declared = self._declared(pool)
            for option in clause:
                kept = [r for r in option if not _is_gainable(r) or r.key in declared]
                if len(kept) < len(option):
                    options.append(term((*kept, *scope)))
        return tuple(options)


def _is_gainable(requirement: Requirement) -> bool:
    return not requirement.optional and not keys.is_well_known(requirement.key)


def _gainable_keys(shape: PodShape) -> set[str]:
    return {r.key for clause in shape.node_affinity for option in clause for r in option if _is_gainable(r)}
