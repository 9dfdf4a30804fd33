"""A scenario with its plan carried out, as Kubernetes objects. Like the oracle, it shares no code with the planner."""

import copy
import itertools
import math
import random
from collections import Counter

from benchmarks.workloads import HOST, ZONE
from tests.planning import oracle
from tests.planning.oracle import Cluster, amounts, key, labels, name
from tests.planning.scenarios import CATALOG, SLOT
from tests.planning.support import ARCH, CAPACITY, GPU, INSTANCE, POOL, TYPE, attach_limit, manifest

KINDS = {kind.name: kind for kind in CATALOG.types}
NOT_IN_CLUSTER = ("NodePool", "EC2NodeClass")
LEAVING = {"key": "tidepack.dev/disrupted", "effect": "NoSchedule", "value": ""}
MIN_PRIORITY = -10
_SAMPLED = 2  # empty nodes on which the real scheduler also judges the refused pods
_TRIES = 200  # to find an order; too few could raise a false alarm, but never pass a wrong plan


def capacity(kind):
    nominal = kind.memory_mib - 64 * (kind.arch == "arm64")
    return {"cpu": kind.vcpus, "memory": f"{nominal - math.ceil(nominal * 0.075)}Mi", GPU: kind.gpus, "nodes": 1}


class World:
    def __init__(self, scenario, report):
        self.scenario, self.report = scenario, report
        self.pools = {name(pool): pool["spec"] for pool in scenario.of("NodePool")}
        self.removed = report.get("removed")
        self.pending = {key(pod): pod for pod in scenario.of("Pod") if "nodeName" not in pod["spec"]}
        for pod in scenario.of("Pod"):
            if self.removed and pod["spec"]["nodeName"] == self.removed and oracle.owned_by(pod, "ReplicaSet"):
                self.pending[key(pod)] = self._successor(pod)
        self.refused = [self.pending[entry["pod"]] for entry in report["unschedulable"]]
        self.old, self.new = [], []  # what exists before the plan, and what its launches add
        for found in copy.deepcopy(scenario.objects):
            if found["kind"] == "Node":
                self.old += self._joined(found)
            elif found["kind"] == "Pod":
                self.old += [found] if "nodeName" in found["spec"] and not oracle.owned_by(found, "DaemonSet") else []
            elif found["kind"] not in NOT_IN_CLUSTER:
                self.old.append(found)
        self.placements = [(self.pending[pod], old["name"]) for old in report["existing"] for pod in old["pods"]]
        for new in report["nodes"]:
            own = f"{scenario.tag}-{new['name']}"
            self.new += self.machine(own, new["labels"], new["allocatable"])
            self.placements += [(self.pending[pod], own) for pod in new["pods"]]

    def _successor(self, pod):
        owner = next(found for found in self.scenario.of("ReplicaSet") if key(found) == key(pod))
        return pod | {
            "metadata": pod["metadata"] | {"name": f"{name(pod)}-next"},
            "spec": owner["spec"]["template"]["spec"],
        }

    def prepare(self, cluster, *, launched):
        """Fills the cluster as it is when the first pod is scheduled. A move evicts once its new nodes are there."""
        cluster.add([dict(found) for found in self.old + self.new * launched])
        if self.removed:
            cluster.evict(self.removed, LEAVING)
        return cluster

    def allocatable(self, kind):
        by_network = kind.enis * (kind.ips_per_eni - 1) + 2
        pods = self.scenario.of("EC2NodeClass")[0]["spec"]["kubelet"].get("maxPods", by_network)
        memory = int(capacity(kind)["memory"][:-2]) - 255 - 11 * by_network - 100
        cpu = kind.vcpus * 1000 - {2: 70, 4: 80, 8: 90}[kind.vcpus]
        devices = {GPU: str(kind.gpus)} if kind.gpus else {}
        return {"cpu": f"{cpu}m", "memory": f"{memory}Mi", "pods": str(pods), "ephemeral-storage": "17Gi", **devices}

    def machine(self, own, found, allocatable=None):
        """A new node that has finished starting, with what comes with it."""
        kind, taints = KINDS[found[TYPE]], self.pools[found[POOL]]["template"]["spec"]["taints"]
        room = allocatable or self.allocatable(kind)
        status = {"capacity": room, "allocatable": room}
        node = manifest("Node", own, labels=found | {HOST: own}, spec={"taints": taints}, status=status)
        limit = [attach_limit(own, kind.ebs_attachments - kind.enis)] if self.scenario.of("StorageClass") else []
        return limit + self._joined(node)

    def _joined(self, node):
        oracle.add_aliases(node)
        return [node, *oracle.daemon_pods(self.scenario.objects, node)]

    def offers(self):
        """The labels of every node that a pool may launch."""
        for (pool, spec), kind in itertools.product(self.pools.items(), KINDS.values()):
            rules = spec["template"]["spec"]["requirements"]
            slots = next(([{SLOT: v} for v in rule["values"]] for rule in rules if rule["key"] == SLOT), [{}])
            for zone, capacity_type, slot in itertools.product(kind.zones, ("spot", "on-demand"), slots):
                found = {POOL: pool, ZONE: zone, CAPACITY: capacity_type, **type_labels(kind), **slot}
                found |= labels(spec["template"])
                if zone not in self.scenario.unreachable and all(oracle.holds(rule, found) for rule in rules):
                    yield found

    def empty_nodes(self):
        """By name, each node that a pool may launch, with what comes with it."""
        names = (f"{self.scenario.tag}-empty{number}" for number in itertools.count())
        return {own: self.machine(own, found) for found, own in zip(self.offers(), names, strict=False)}

    def limits(self):
        """Each limit's pool (None for all), resource and what the old nodes leave of it."""
        stated = {pool: spec.get("limits", {}) for pool, spec in self.pools.items()}
        for pool, limits in (stated | {None: self.scenario.settings.get("limits", {})}).items():
            old = [n for n in self.scenario.of("Node") if POOL in labels(n) and pool in (None, labels(n)[POOL])]
            for resource, limit in limits.items():
                used = sum(_charge(resource, labels(node), node["status"]["capacity"]) for node in old)
                yield pool, resource, max(_scaled(resource, limit) - used, 0)

    def within_limits(self, nodes):
        """Each node is a list of label sets, and counts as the largest."""
        return all(
            sum(max(_charge(resource, found) for found in node) for node in nodes if pool in (None, node[0][POOL]))
            <= left
            for pool, resource, left in self.limits()
        )

    def launchable(self, pod, empty):
        """Those of the empty nodes' labels that priority, limits and minValues would have let the planner buy."""
        if pod["spec"].get("priority", 0) < MIN_PRIORITY:
            return []
        bought = [[node["labels"]] for node in self.report["nodes"]]
        empty = [found for found in empty if self.within_limits([*bought, [found]])]
        # One launch has one launch target, and a rule over instance types leaves it a single type.
        target = (POOL, ZONE, CAPACITY, SLOT, *[TYPE] * self._over_types())
        sizes = Counter(tuple(map(found.get, target)) for found in empty)
        return [found for found in empty if sizes[tuple(map(found.get, target))] >= self.min_values(found[POOL])]

    def may_count_on(self, pod, node):
        """The spare room of a new node is not certain while it may come as several types."""
        if any(name(old) == name(node) for old in self.scenario.of("Node")):
            return True
        spot_types = self.scenario.settings["min_spot_types"] if labels(node)[CAPACITY] == "spot" else 1
        return pod["spec"].get("priority", 0) >= MIN_PRIORITY and spot_types == self.min_values(labels(node)[POOL]) == 1

    def _over_types(self):
        return any(f"'topologyKey': '{TYPE}'" in str(pod) for pod in self.scenario.of("Pod"))

    def min_values(self, pool):
        return self.pools[pool]["template"]["spec"]["requirements"][0].get("minValues", 1)

    def order(self):
        """The placements that come before the new nodes and those that come after, in an order that the oracle accepts.

        If none is found, the order is any. The scheduler does not wait for new nodes if a pod fits an old one.
        """
        cluster, early, late = self.prepare(Cluster([]), launched=True), [], []
        for placements in _dependent_sets(cluster, self.placements):
            first, then = [], _search(cluster, placements)
            if then is None and not self.removed:
                first, then = _search_in_two_steps(self.prepare(Cluster([]), launched=False), cluster, placements)
            early += first
            late += placements if then is None else then
        return early, late


def type_labels(kind):
    return {TYPE: kind.name, ARCH: kind.arch, INSTANCE + "cpu": str(kind.vcpus)}


def _scaled(resource, amount):
    return round(float(amount) * 1e6) if resource == "hourlyCost" else amounts({resource: amount})[resource]


def _charge(resource, found, stated=None):
    kind = KINDS[found[TYPE]]
    if resource == "hourlyCost":
        price = kind.spot_prices[found[ZONE]] if found[CAPACITY] == "spot" else kind.on_demand_price
        return _scaled(resource, price) if found.get(ZONE) in kind.zones else 0
    return _scaled(resource, ({"nodes": 1} | (stated or capacity(kind))).get(resource, 0))


def _ordering_rules(pod):
    return (*oracle.pod_terms(pod, "podAffinity"), *oracle.hard_spreads(pod))


def _dependent_sets(cluster, placements):
    """Splits the placements into sets whose orders do not affect each other."""

    def counts(pod, other):
        return any(cluster.term_selects(rule, pod, other) for rule in _ordering_rules(pod))

    sets = []
    for placement in placements:
        tied = [s for s in sets if any(counts(placement[0], other) or counts(other, placement[0]) for other, _ in s)]
        sets = [s for s in sets if s not in tied] + [[*itertools.chain.from_iterable(tied), placement]]
    # A pod without such rules can always come later, so it is tried last.
    return [sorted(found, key=lambda placement: not _ordering_rules(placement[0])) for found in sets]


def _search_in_two_steps(before, after, placements):
    rng, on_old = random.Random(0), [placement for placement in placements if placement[1] in before.nodes]
    for _ in range(_TRIES // 10):
        taken = _take(before, on_old)
        for first in (taken[:count] for count in range(len(taken), 0, -1)):
            earlier = list(after.pods)
            after.pods += [(pod, after.nodes[on]) for pod, on in first]
            then = _search(after, [placement for placement in placements if placement not in first], _TRIES // 10)
            after.pods[:] = earlier
            if then is not None:
                return first, then
        rng.shuffle(on_old)
    return [], None


def _take(cluster, placements):
    """Takes the first placement that works, again and again. The cluster is left as it was."""
    before, left, order = list(cluster.pods), list(placements), []
    while placement := next((s for s in left if not cluster.passing_objection(s[0], cluster.nodes[s[1]])), None):
        left.remove(placement)
        order.append(placement)
        cluster.pods.append((placement[0], cluster.nodes[placement[1]]))
    cluster.pods[:] = before
    return order


def _search(cluster, placements, tries=_TRIES):
    """An order that works, or None. What gets stuck comes first in the next try."""
    rng = random.Random(0)
    for attempt in range(1, tries):
        order = _take(cluster, placements)
        if not (left := [placement for placement in placements if placement not in order]):
            return order
        placements = left + order
        if attempt % 4 == 0:
            turn = {labels(pod)["app"]: rng.random() for pod, _ in placements}
            placements.sort(key=lambda placement: (turn[labels(placement[0])["app"]], rng.random()))
    return None


def disagreements(world, cluster):
    """Carries the plan out on a cluster, real or not, and lists what its scheduler disputes."""
    found, (early, late) = [], world.order()
    world.prepare(cluster, launched=not early)
    for placements in (early, late):
        for pod, on in placements:
            if cluster.multi_attach(pod, cluster.nodes[on]):
                found.append(f"{key(pod)} would wait on {on} for a volume that another node has")
            if not cluster.schedule(pod, on):
                found.append(f"{key(pod)} is not accepted on {on}: {cluster.objection(pod, cluster.nodes[on])}")
        cluster.add(world.new if placements is early and early else [])
    return found or _wrong_refusals(world, cluster)


def _wrong_refusals(world, cluster):
    """A refused pod must fit no node that there is, and no single one that could be added."""
    found, empty = [], world.empty_nodes() if world.refused else {}
    # One app's pods differ only in their volumes.
    refused = list({name(pod) if pod["spec"]["volumes"] else labels(pod)["app"]: pod for pod in world.refused}.values())
    suspects = []
    for pod in refused:
        nodes = (cluster.nodes[on] for on in sorted(cluster.oracle_with([]).feasible(pod)))
        if fitting := [
            name(node) for node in nodes if world.may_count_on(pod, node) and cluster.plainly_attaches(pod, node)
        ]:
            found.append(f"{key(pod)} was refused, but fits {fitting[0]}")
        fitting = [own for own, objects in empty.items() if _fits_if_added(cluster, pod, own, objects)]
        nodes = [next(made for made in empty[own] if made["kind"] == "Node") for own in fitting]
        if open_to_it := world.launchable(pod, list(map(labels, nodes))):
            found.append(f"{key(pod)} was refused, but fits {open_to_it[0]}")
            suspects.append(open_to_it[0][HOST])
    # Those verdicts were the oracle's. The scheduler now checks it on each app, with a few of the nodes really added.
    sample = suspects[:1] or random.Random(len(empty)).sample(sorted(empty), min(_SAMPLED, len(empty)))
    cluster.add([made for own in sample for made in empty[own]])
    for pod in {labels(pod)["app"]: pod for pod in refused}.values():
        cluster.feasible(pod)
    return found


def _fits_if_added(cluster, pod, own, objects):
    trial = cluster.oracle_with(objects)
    return not (trial.objection(pod, trial.nodes[own]) or trial.multi_attach(pod, trial.nodes[own]))
