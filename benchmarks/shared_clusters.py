"""Clusters that many teams share, as manifests. Each function takes the number of teams."""

import random

from benchmarks.workloads import HOST, REQUIRED, ZONE, ZONES, base, deployment, pod, pool, requirement, spread

_SIZES = (("250m", "512Mi"), ("500m", "1Gi"), ("500m", "2Gi"), ("750m", "1Gi"), ("1", "2Gi"), ("1", "4Gi"))


def _without_pool():
    return [found for found in base() if found["kind"] != "NodePool"]


def weighted_pools(teams):
    """Each pool has a limit of 32 vCPUs, and any pod may use any pool. Weights go up to 100, and then repeat."""
    rng, objects = random.Random(0), _without_pool()
    for number in range(teams):
        objects.append(pool(f"team-{number}", limits={"cpu": "32"}, weight=number % 100 + 1))
        objects.append(deployment(f"team-{number}", 30, *rng.choice(_SIZES[2:])))
    return objects


def assorted_pools(teams, families):
    """All pools have one weight and a limit of 32 vCPUs. Each allows four of the families, and any pod may use it."""
    rng, objects = random.Random(0), _without_pool()
    for number in range(teams):
        own = requirement("karpenter.k8s.aws/instance-family", *rng.sample(families, 4))
        on_demand = requirement("karpenter.sh/capacity-type", "on-demand")
        objects.append(pool(f"team-{number}", [own, on_demand], limits={"cpu": "32"}))
        objects.append(deployment(f"team-{number}", 30, *rng.choice(_SIZES[2:])))
    return objects


def tainted_pools(teams, **spec):
    """Each team has a pool of its own, and 40 pods in four Deployments. `spec` is added to each pool's."""
    rng, objects = random.Random(0), _without_pool()
    for number in range(teams):
        team = {"team": f"team-{number}"}
        taint = {"key": "team", "value": team["team"], "effect": "NoSchedule"}
        objects.append(pool(team["team"], taints=[taint], labels=team, **spec))
        for part in range(4):
            size = rng.choice(_SIZES)
            objects.append(deployment(f"team-{number}-{part}", 10, *size, tolerations=[taint], nodeSelector=team))
    return objects


def tenants(teams, key=HOST):
    """Each tenant has 10 pods, and shares no node, or no domain of another `key`, with another tenant."""
    others = {"matchExpressions": [requirement("tenant", operator="Exists")]}
    term = {"topologyKey": key, "labelSelector": others, "mismatchLabelKeys": ["tenant"]}
    rng, affinity = random.Random(0), {"podAntiAffinity": {REQUIRED: [term]}}
    return base() + [
        deployment(f"tenant-{number}", 10, *rng.choice(_SIZES), labels={"tenant": str(number)}, affinity=affinity)
        for number in range(teams)
    ]


def namespaces(teams, nodes=1000):
    """A running cluster. Each namespace has six pods with the label app=web, spread over the zones."""
    rng, objects = random.Random(0), [found for found in base() if found["kind"] != "DaemonSet"]
    objects += [_node(f"node-{number}", ZONES[number % len(ZONES)]) for number in range(nodes)]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
    for number in range(teams):
        size, rules = rng.choice(_SIZES[:4]), [spread({"app": "web"})]
        for replica in range(6):
            home = f"node-{(6 * number + replica) % nodes}"
            made = pod("web", *size, nodeName=home, topologySpreadConstraints=rules)
            made["metadata"] |= {"name": f"web-{replica}", "namespace": f"team-{number}", "ownerReferences": [owner]}
            objects.append(made | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
    return objects


def _node(name, zone):
    labels = {
        HOST: name,
        ZONE: zone,
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "m5.2xlarge",
        "karpenter.sh/nodepool": "general",
        "karpenter.sh/capacity-type": "on-demand",
    }
    status = {
        "capacity": {"cpu": "8", "memory": "32Gi", "pods": "58"},
        "allocatable": {"cpu": "7910m", "memory": "29Gi", "pods": "58"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}
