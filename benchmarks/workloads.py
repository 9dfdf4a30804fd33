"""Seeded workloads, as manifests. The benchmarks and the tests share them."""

import copy
import random

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def requirement(key, *values, operator="In"):
    return {"key": key, "operator": operator, "values": list(values)}


def pool(name="general", requirements=None, *, taints=(), labels=None, node_class="default", **spec):
    if requirements is None:
        requirements = [
            requirement("kubernetes.io/arch", "amd64"),
            requirement("karpenter.sh/capacity-type", "on-demand"),
            requirement("karpenter.k8s.aws/instance-category", "c", "m", "r"),
        ]
    node = {"nodeClassRef": {"name": node_class}, "requirements": requirements, "taints": list(taints)}
    template = {"metadata": {"labels": labels or {}}, "spec": node}
    return _object("tidepack.dev/v1", "NodePool", name, {"template": template, **spec})


def node_class(name="default", **spec):
    discovered = [{"tags": {"karpenter.sh/discovery": "test"}}]
    defaults = {
        "role": "test-node",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": discovered,
        "securityGroupSelectorTerms": discovered,
    }
    return _object("tidepack.dev/v1", "EC2NodeClass", name, defaults | spec)


def _object(api_version, kind, name, spec, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def template(app, cpu="100m", memory="128Mi", *, labels=None, more=None, **spec):
    resources = {"requests": {"cpu": cpu, "memory": memory, **(more or {})}, "limits": more or {}}
    container = {"name": "main", "image": "app", "resources": resources}
    return {"metadata": {"labels": {"app": app, **(labels or {})}}, "spec": {"containers": [container], **spec}}


def deployment(name, replicas, *args, **kwargs):
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": template(name, *args, **kwargs),
    }
    return _object("apps/v1", "Deployment", name, spec, namespace="default")


def daemon_set(name, *args, **kwargs):
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template(name, *args, **kwargs)}
    return _object("apps/v1", "DaemonSet", name, spec, namespace="kube-system")


def pod(name, *args, **kwargs):
    made = template(name, *args, **kwargs)
    return _object("v1", "Pod", name, made["spec"], namespace="default", labels=made["metadata"]["labels"])


def spread(labels, key=ZONE, skew=1, when="DoNotSchedule", **more):
    selector = {"matchLabels": labels}
    return {"topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": when, "labelSelector": selector, **more}


def pod_rule(kind, labels, key):
    """`kind` is podAffinity or podAntiAffinity."""
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": labels}}]}}


def base():
    everywhere = [{"operator": "Exists"}]
    agents = (("network", "75m", "96Mi"), ("logs", "120m", "200Mi"), ("metrics", "80m", "150Mi"))
    return [pool(), node_class(), *(daemon_set(*agent, tolerations=everywhere) for agent in agents)]


def _size(rng):
    cpu = rng.choices((50, 100, 200, 300, 500, 750, 1000, 2000, 3000), (2, 4, 4, 3, 5, 2, 4, 2, 1))[0]
    return f"{cpu}m", f"{max(64, round(cpu * rng.choice((0.5, 1, 1, 2, 2, 3, 4, 8)) / 64) * 64)}Mi"


def services(pods, seed=0):
    """Deployments with a long tail of sizes; about half are spread or pinned."""
    rng, objects, number = random.Random(seed), base(), 0
    typical = min(max(pods // 25, 2), 12)
    while pods:
        replicas = min(pods, max(1, round(typical * rng.lognormvariate(0, 0.9))))
        name, draw = f"service-{number}", rng.random()
        own, rules = {"app": name}, {}
        if draw < 0.3:
            rules = {
                "topologySpreadConstraints": [spread(own, when="DoNotSchedule" if draw < 0.22 else "ScheduleAnyway")]
            }
        elif draw < 0.38 and replicas <= 4 * typical:
            rules = {"topologySpreadConstraints": [spread(own), spread(own, HOST, 2)]}
        elif draw < 0.48 and replicas <= 2 * typical:
            rules = {"affinity": pod_rule("podAntiAffinity", own, HOST)}
        elif draw < 0.55:
            rules = {"nodeSelector": {ZONE: rng.choice(ZONES)}}
        objects.append(deployment(name, replicas, *_size(rng), **rules))
        pods, number = pods - replicas, number + 1
    return objects


def entangled(pods, seed=0):
    """Teams of four Deployments that share one rule."""
    rng, objects = random.Random(seed), base()
    for number in range(pods // 15):
        team = {"team": f"team-{number // 4}"}
        rules = (
            {"topologySpreadConstraints": [spread(team)]},
            {"affinity": pod_rule("podAntiAffinity", team, HOST)},
            {},
            {"topologySpreadConstraints": [spread(team, HOST, 2)]},
            {"affinity": pod_rule("podAffinity", team, ZONE)},
        )[number // 4 % 5]
        objects.append(deployment(f"part-{number}", 15, *_size(rng), labels=team, **rules))
    return objects


def jobs(pods, seed=0):
    """Bare pods, nearly all of different sizes."""
    rng = random.Random(seed)
    sizes = ((f"{rng.randrange(100, 6000, 50)}m", f"{rng.randrange(128, 16384, 32)}Mi") for _ in range(pods))
    return base() + [pod(f"job-{number}", *size) for number, size in enumerate(sizes)]


def training(pods, seed=0):
    """Pods that fill most of a node, two in three of them with GPUs."""
    rng, taint = random.Random(seed), {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    gpu = [
        requirement("karpenter.k8s.aws/instance-category", "g"),
        requirement("karpenter.sh/capacity-type", "on-demand"),
    ]
    objects, kinds = [*base(), pool("gpu", gpu, taints=[taint])], min(pods, 40)
    for number in range(kinds):
        cpu, rules = rng.randrange(2500, 22000, 100), {}
        if number % 3:
            rules = {"more": {"nvidia.com/gpu": rng.choice("1112")}, "tolerations": [taint | {"operator": "Exists"}]}
        replicas = pods // kinds + (number < pods % kinds)
        objects.append(deployment(f"train-{number}", replicas, f"{cpu}m", f"{cpu * rng.choice((2, 3, 4))}Mi", **rules))
    return objects


def on_spot(objects):
    """The same workload, with pools that buy spot capacity only."""
    objects = copy.deepcopy(objects)
    for found in objects:
        for rule in found["spec"]["template"]["spec"]["requirements"] if found["kind"] == "NodePool" else ():
            if rule["key"] == "karpenter.sh/capacity-type":
                rule["values"] = ["spot"]
    return objects
