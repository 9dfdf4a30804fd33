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
from tests.planning.support import ARCH, CAPACITY, EBS_ZONE, GPU, INSTANCE, POOL, TYPE, attach_limit, manifest

ALIASES = {"beta.kubernetes.io/arch": ARCH, "failure-domain.beta.kubernetes.io/zone": ZONE, EBS_ZONE: ZONE}
KINDS = {kind.name: kind for kind in CATALOG.types}
IN_CLUSTER = ("Namespace", "StorageClass", "PersistentVolume", "PersistentVolumeClaim", "CSINode", "Pod")
MIN_PRIORITY = -10
_TRIES = 200  # to find an order; too few could raise a false alarm, but never pass a wrong plan


def capacity(kind):
    nominal = kind.memory_mib - 64 * (kind.arch == "arm64")
    return {"cpu": kind.vcpus, "memory": f"{nominal - math.ceil(nominal * 0.075)}Mi", GPU: kind.gpus, "nodes": 1}


class World:
    def __init__(self, scenario, report):
        self.scenario, self.report = scenario, report
        self.pools = {name(pool): pool["spec"] for pool in scenario.of("NodePool")}
        self.pending = {key(pod): pod for pod in scenario.of("Pod") if "nodeName" not in pod["spec"]}
        self.refused = [self.pending[entry["pod"]] for entry in report["unschedulable"]]
        self.objects = [found for found in scenario.objects if found["kind"] in IN_CLUSTER]
        self.objects = [found for found in self.objects if found["kind"] != "Pod" or "nodeName" in found["spec"]]
        self.placements = [(self.pending[pod], old["name"]) for old in report["existing"] for pod in old["pods"]]
        for old in scenario.of("Node"):
            self.objects += self._joined(copy.deepcopy(old))
        for new in report["nodes"]:
            own = f"{scenario.tag}-{new['name']}"
            self.objects += self.machine(own, new["labels"], new["allocatable"])
            self.placements += [(self.pending[pod], own) for pod in new["pods"]]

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
        labels(node).update({alias: labels(node)[own] for alias, own in ALIASES.items() if own in labels(node)})
        made = [node]
        for daemon in self.scenario.of("DaemonSet"):
            template, namespace = daemon["spec"]["template"], daemon["metadata"]["namespace"]
            cordon = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
            spec = template["spec"] | {
                "nodeName": name(node),
                "tolerations": [*template["spec"]["tolerations"], cordon],
            }
            if oracle.node_affinity_allows(spec, node) and oracle.taints_allow(spec, node):
                own = f"{name(daemon)}-{name(node)}"
                made.append(manifest("Pod", own, namespace=namespace, labels=labels(template), spec=spec))
        return made

    def offers(self):
        """The labels of every node that a pool may launch."""
        for (pool, spec), kind in itertools.product(self.pools.items(), KINDS.values()):
            rules = spec["template"]["spec"]["requirements"]
            slots = next(([{SLOT: v} for v in rule["values"]] for rule in rules if rule["key"] == SLOT), [{}])
            for zone, capacity_type, slot in itertools.product(kind.zones, ("spot", "on-demand"), slots):
                found = {POOL: pool, ZONE: zone, CAPACITY: capacity_type, **type_labels(kind), **slot}
                found |= labels(spec["template"])
                if all(oracle.holds(rule, found) for rule in rules):
                    yield found

    def empty_nodes(self):
        made = (self.machine(f"{self.scenario.tag}-empty{n}", found) for n, found in enumerate(self.offers()))
        return list(itertools.chain.from_iterable(made))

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

    def launchable(self, pod, cluster, feasible):
        """Those of the feasible empty nodes that priority, limits and minValues would have let the planner buy."""
        if pod["spec"].get("priority", 0) < MIN_PRIORITY:
            return []
        bought = [[node["labels"]] for node in self.report["nodes"]]
        empty = [labels(cluster.nodes[own]) for own in sorted(feasible) if "-empty" in own]
        empty = [found for found in empty if self.within_limits([*bought, [found]])]
        # One launch has one launch target, and a rule over instance types leaves it a single type.
        target = (POOL, ZONE, CAPACITY, SLOT, *[TYPE] * self._over_types())
        sizes = Counter(tuple(map(found.get, target)) for found in empty)
        return [found for found in empty if sizes[tuple(map(found.get, target))] >= self.min_values(found[POOL])]

    def _over_types(self):
        return any(f"'topologyKey': '{TYPE}'" in str(pod) for pod in self.scenario.of("Pod"))

    def min_values(self, pool):
        return self.pools[pool]["template"]["spec"]["requirements"][0].get("minValues", 1)

    def order(self):
        """The placements in an order that the oracle accepts or, if none is found, in any."""
        cluster, order = Cluster(self.objects), []
        for placements in _dependent_sets(cluster, self.placements):
            order += _search(cluster, placements)
        return order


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


def _search(cluster, placements):
    """Takes the first placement that works, again and again. What gets stuck comes first in the next try."""
    rng, before = random.Random(0), list(cluster.pods)
    for attempt in range(1, _TRIES):
        left, order = list(placements), []
        while placement := next((s for s in left if not cluster.passing_objection(s[0], cluster.nodes[s[1]])), None):
            left.remove(placement)
            order.append(placement)
            cluster.pods.append((placement[0], cluster.nodes[placement[1]]))
        cluster.pods[:] = before
        if not left:
            return order
        placements = left + order
        if attempt % 4 == 0:
            turn = {labels(pod)["app"]: rng.random() for pod, _ in placements}
            placements.sort(key=lambda placement: (turn[labels(placement[0])["app"]], rng.random()))
    return placements


def disagreements(world, cluster):
    """Carries the plan out on a cluster, real or not, and lists what its scheduler disputes."""
    found = []
    cluster.add(world.objects)
    for pod, on in world.order():
        if not cluster.schedule(pod, on):
            found.append(f"{key(pod)} is not accepted on {on}: {cluster.objection(pod, cluster.nodes[on])}")
    if world.refused and not found:
        # With every possible node there, the spread domains are the wide ones that the planner counts.
        cluster.add(world.empty_nodes())
        for pod in world.refused:
            if open_to_it := world.launchable(pod, cluster, cluster.feasible(pod)):
                found.append(f"{key(pod)} was refused, but fits {open_to_it[0]}")
    return found
