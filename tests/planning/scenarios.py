"""Seeded random clusters that mix every scheduling rule. They are small, so that the rules collide."""

import copy
import random
from typing import NamedTuple

from benchmarks.workloads import (
    HOST,
    PREFERRED,
    REQUIRED,
    ZONE,
    ZONES,
    daemon_set,
    node_class,
    pool,
    requirement,
    template,
)
from tests.planning import oracle, support
from tests.planning.drawn_storage import DrawnStorage
from tests.planning.support import ARCH, CAPACITY, GPU, INSTANCE, POOL, TYPE, A, B, C, manifest, taint
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model.catalog import ANY, InstanceType, UnavailableOffering

SLOT, TEAM = "example.com/slot", "team"


def _type(name, arch, vcpus, gib, enis, ips, zones, price, **more):
    spot = dict.fromkeys(zones, round(price * 0.4, 4))
    # Few attachments, so that a handful of volumes fills a node.
    more |= {"hypervisor": "nitro", "ebs_attachments": 6, "on_demand_price": price, "spot_prices": spot}
    return InstanceType(name, arch, vcpus, gib * 1024, enis, ips, zones, **more)


CATALOG = make_catalog(
    [
        _type("m5.large", "amd64", 2, 8, 3, 10, ZONES, 0.096),
        _type("m5.xlarge", "amd64", 4, 16, 4, 15, ZONES, 0.192),
        _type("c5.2xlarge", "amd64", 8, 16, 4, 15, (A, B), 0.34),
        _type("m6g.xlarge", "arm64", 4, 16, 4, 15, (B, C), 0.154),
        _type("g4dn.xlarge", "amd64", 4, 16, 3, 10, (A, C), 0.526, gpus=1, gpu_manufacturer="nvidia"),
    ]
)
TYPES = [kind.name for kind in CATALOG.types]


class Scenario(NamedTuple):
    tag: str  # begins every name that must be unique in a cluster
    objects: list
    settings: dict
    unreachable: tuple = ()  # zones without capacity
    moves: bool = False  # no pod is pending, and the plan is for the pods of a node that goes

    def of(self, kind):
        return [found for found in self.objects if found["kind"] == kind]

    def plan(self):
        unavailable = [UnavailableOffering(ANY, zone, ANY, until=1, cause="no capacity") for zone in self.unreachable]
        plan = support.first_move if self.moves else support.planned
        return plan(*self.objects, catalog=CATALOG, unavailable_offerings=unavailable, **self.settings)


def scenario(seed, tag="t"):
    return _Draw(seed, tag).scenario()


class _Draw(random.Random):
    def __init__(self, seed, tag):
        super().__init__(seed)
        self.tag, self.objects = tag, []
        self.namespaces = [f"{tag}-one", f"{tag}-two"]
        self.apps = [f"app{n}" for n in range(self.randint(2, 7))]
        self.limited = self.chance(0.25)
        # Where preferences and rules about other apps are the norm, plans take several rounds.
        self.tangled = self.chance(0.4)
        self.with_volumes = self.chance(0.45)
        self.moves = self.chance(0.25)

    def chance(self, probability):
        return self.random() < probability

    def some(self, values, most=2):
        return self.sample(list(values), self.randint(1, most))

    def scenario(self):
        settings = {"min_spot_types": 1 if self.limited else self.choice((1, 2, 5))}
        if self.limited and self.chance(0.4):
            settings["limits"] = self.choice(({"cpu": 12}, {"nodes": 3}, {"hourlyCost": "0.7"}, {"memory": "48Gi"}))
        if self.chance(0.1):
            settings["ignore_preferences"] = True
        self.objects += [manifest("Namespace", n, labels={"floor": n[-3:]}) for n in self.namespaces]
        self.objects.append(node_class(kubelet={"maxPods": 5} if self.chance(0.2) else {}))
        self.objects += [self.pool(f"pool{n}") for n in range(self.choice((1, 1, 2, 2, 3)))]
        default_cpu = self.choice((None, "300m", "700m"))
        if default_cpu:
            limits = [{"type": "Container", "defaultRequest": {"cpu": default_cpu}}]
            self.objects.append(
                manifest("LimitRange", "defaults", namespace=self.namespaces[0], spec={"limits": limits})
            )
        daemons = [self.daemon(f"agent{n}", default_cpu) for n in range(self.choice((0, 0, 1, 2)))]
        count = self.choice((2, 3, 4) if self.moves else (0, 0, 1, 2, 3, 4))
        nodes = [self.node(f"{self.tag}-old{n}") for n in range(count)]
        self.objects += daemons
        for node in (found for found in list(self.objects) if found["kind"] == "Node"):
            if self.chance(0.7):  # on the others they have yet to be created
                self.objects += oracle.daemon_pods(self.objects, node)
        self.storage = DrawnStorage(self, nodes) if self.with_volumes else None
        for app in self.apps:
            self.app(app, nodes)
        unreachable = tuple(self.some(ZONES)) if self.chance(0.25) else ()
        return Scenario(self.tag, self.objects, settings, unreachable, self.moves)

    def pool(self, name):
        # Without a generous pool most pods are refused, and refused pods do not get in each other's way.
        generous = name == "pool0" and self.chance(0.7)
        rules = [requirement(TYPE, *self.sample(TYPES, self.randint(4, 5) if generous else self.randint(2, 4)))]
        if not self.limited and self.chance(0.15):
            rules[0]["minValues"] = 2
        rules.append(requirement(CAPACITY, *self.choice((["on-demand"],) * 4 + (["spot"], ["spot", "on-demand"]))))
        if self.chance(0.1 if generous else 0.4):
            rules.append(requirement(ZONE, *self.some(ZONES), operator=self.choice(("In", "NotIn"))))
        if self.chance(0.7 if generous else 0.3):
            rules.append(requirement(SLOT, *self.some("123")))
        spec = {"weight": self.choice((0, 0, 10, 50))}
        if self.limited and self.chance(0.7):
            spec["limits"] = self.choice(
                ({"cpu": 0}, {"cpu": 4}, {"cpu": 10}, {"memory": "32Gi"}, {"nodes": 2}, {GPU: 1})
            )
        labels = {TEAM: self.choice(("red", "blue"))} if generous or self.chance(0.5) else {}
        made = pool(name, rules, taints=[] if generous else self.taints(), labels=labels, **spec)
        made["spec"]["template"]["spec"]["startupTaints"] = [taint("booting")] * self.chance(0.2)
        return made

    def taints(self):
        effect = self.choice(("NoSchedule", "NoSchedule", "NoExecute", "PreferNoSchedule"))
        return [taint("dedicated", effect, self.choice("xy"))] * self.chance(0.25)

    def tolerations(self):
        exists = {"key": "dedicated", "operator": "Exists"}
        kinds = ({"operator": "Exists"}, exists, exists | {"effect": "NoSchedule"}, {"key": "dedicated", "value": "x"})
        return [self.choice(kinds)] * self.chance(0.5)

    def expression(self):
        key, values = self.choice(
            (
                *((ZONE, ZONES), (ZONE, ZONES), ("failure-domain.beta.kubernetes.io/zone", ZONES), (TYPE, TYPES)),
                *((self.choice((ARCH, "beta.kubernetes.io/arch")), ("amd64", "arm64")), (POOL, ("pool0", "pool1"))),
                *((CAPACITY, ("spot", "on-demand")), (TEAM, ("red", "blue")), (SLOT, "123"), (INSTANCE + "cpu", "248")),
            )
        )
        operator = self.choice(("In", "In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist"))
        if isinstance(values, str) and self.chance(0.5):
            return requirement(key, self.choice("23"), operator=self.choice(("Gt", "Lt")))
        if operator == "DoesNotExist" and key not in (TEAM, SLOT):
            operator = "In"
        return requirement(key, *(self.some(values) if operator.endswith("In") else ()), operator=operator)

    def node_affinity(self):
        return support.needs(*([self.expression() for _ in range(self.choice((1, 1, 2)))] for _ in self.some("ab")))

    def daemon(self, name, default_cpu):
        affinity = self.node_affinity() if self.chance(0.4) else {}
        made = daemon_set(name, self.choice(("100m", "400m")), tolerations=self.tolerations(), affinity=affinity)
        made["metadata"]["namespace"] = self.namespaces[0]
        if default_cpu and self.chance(0.7):
            del made["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"]
        return support.with_port(made, 9000 + int(name[-1])) if self.chance(0.3) else made

    def node(self, name):
        labels = {TYPE: "m5.xlarge", INSTANCE + "cpu": "4"}
        for key, values in ((POOL, ("pool0", "pool1")), (TEAM, ("red", "blue")), (SLOT, "1234")):
            labels |= {key: self.choice(values)} if self.chance(0.4) else {}
        labels |= {POOL: "pool0"} if self.moves else {}
        zone = self.choice((*ZONES, *ZONES, "us-east-1d", None))
        cpu = self.choice(("1900m", "3900m", "7900m") if self.moves else ("900m", "1900m", "3900m"))
        made = support.node(name, zone, cpu, labels=labels, taints=self.taints(), capacity={"cpu": "4"})
        oracle.add_aliases(made)
        if self.chance(0.1):
            made["spec"] = {"unschedulable": True, "taints": [taint("node.kubernetes.io/unschedulable")]}
        self.objects += [made, *[support.attach_limit(name, self.randint(1, 3))] * self.with_volumes]
        return name

    def selector(self, app, own=0.6):
        if self.chance(own / (1 + self.tangled)):
            return {"matchLabels": {"app": app}}
        other = self.choice(self.apps)
        return self.choice(
            (
                *({"matchLabels": {"app": other}}, {"matchLabels": {"tier": "front"}}),
                {"matchExpressions": [requirement("app", app, other)]},
                {
                    "matchExpressions": [
                        requirement("tier", operator="Exists"),
                        requirement("app", other, operator="NotIn"),
                    ]
                },
            )
        )

    def topology_key(self):
        return self.choice((ZONE,) * 8 + (HOST,) * 6 + (SLOT, SLOT, CAPACITY, TYPE, TEAM))

    def spread(self, app, key):
        made = {"topologyKey": key, "maxSkew": self.choice((1, 1, 2)), "labelSelector": self.selector(app)}
        made["whenUnsatisfiable"] = "ScheduleAnyway" if self.chance(0.25) else "DoNotSchedule"
        if made["whenUnsatisfiable"] == "DoNotSchedule" and self.chance(0.2):
            made["minDomains"] = self.randint(2, 4)
        for field in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            made |= {field: self.choice(("Honor", "Ignore"))} if self.chance(0.3) else {}
        return made | ({"matchLabelKeys": ["revision"]} if self.chance(0.2) else {})

    def pod_term(self, app, own):
        made = {"topologyKey": self.topology_key(), "labelSelector": self.selector(app, own)}
        if self.chance(0.05):
            made = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "agent0"}}}
        if self.chance(0.2):
            made["namespaces"] = self.some(self.namespaces)
        if self.chance(0.2):
            made["namespaceSelector"] = self.choice(({}, {"matchLabels": {"floor": "two"}}))
        if self.chance(0.15):
            made[self.choice(("matchLabelKeys", "mismatchLabelKeys"))] = ["revision"]
        return made

    def affinity(self, app):
        made = self.node_affinity() if self.chance(0.25) else {}
        if self.chance(0.4 if self.tangled else 0.15):
            wishes = support.prefers(*((self.randint(1, 100), self.expression()) for _ in self.some("ab")))
            made["nodeAffinity"] = made.get("nodeAffinity", {}) | wishes["nodeAffinity"]
        for kind, own in (("podAffinity", 0.6), ("podAntiAffinity", 0.6)):
            if self.chance(0.22):
                made[kind] = {REQUIRED: [self.pod_term(app, own) for _ in range(self.choice((1, 1, 1, 2)))]}
            if self.chance(0.5 if self.tangled else 0.1):
                wish = {"weight": self.randint(1, 100), "podAffinityTerm": self.pod_term(app, own)}
                made.setdefault(kind, {})[PREFERRED] = [wish]
        return made

    def spec(self, app):
        cpu = self.choice(("100m", "100m", "250m", "500m", "900m", "1500m") * 3 + ("3", "3", "5"))
        memory = self.choice(("128Mi", "128Mi", "1Gi", "1.5G", "5Gi"))
        more = self.choice(({},) * 12 + ({GPU: "1"}, {"ephemeral-storage": "7Gi"}))
        made = template(app, cpu, memory, more=more, tolerations=self.tolerations(), affinity=self.affinity(app))
        spec = made["spec"]
        if self.chance(0.45):
            keys = dict.fromkeys(self.topology_key() for _ in range(self.choice((1, 1, 2))))
            spec["topologySpreadConstraints"] = [self.spread(app, key) for key in keys]
        if self.chance(0.1):
            spec["nodeSelector"] = self.choice(({ZONE: self.choice(ZONES)}, {TEAM: "red"}, {ARCH: "amd64"}))
        if self.chance(0.15):
            sidecar = support.container("sidecar", "300m", restartPolicy="Always")
            spec["initContainers"] = self.some((sidecar, support.container("setup", "1700m")))
        elif self.chance(0.05) and cpu.endswith("m"):
            spec["resources"] = {"requests": {"cpu": "2"}}
        if self.chance(0.15):
            address = self.choice(({}, {}, {"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}, {"protocol": "UDP"}))
            support.with_port(made, self.choice((8080, 9000)), **address)
        return spec | ({"priority": self.choice((-20, -5, 100, 100, 1000, 1000))} if self.chance(0.25) else {})

    def app(self, app, nodes):
        spec, namespace = self.spec(app), self.namespaces[self.chance(0.15)]
        labels = {"app": app, "tier": self.choice(("front", "front", "back")), "revision": "new"}
        volumes = self.storage.for_app(app, namespace) if self.storage else lambda name, on: []
        old = self.randint(1, 3) if self.moves else self.choice((0, 0, 1, 2, 3)) if nodes else 0
        for number in range(old + (0 if self.moves else self.randint(1, 5))):
            name, on = f"{app}-{number}", self.choice(nodes) if number < old else ""
            made = manifest("Pod", name, namespace=namespace, labels=dict(labels), spec=copy.deepcopy(spec))
            made["spec"]["volumes"] = volumes(name, on)
            if on:
                made["metadata"]["labels"]["revision"] = self.choice(("old", "new"))
                if self.moves:
                    self.objects.append(replica_set(made))
                else:
                    made["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100m"}}
                    made["metadata"] |= {"deletionTimestamp": "2030-01-01T00:00:00Z"} if self.chance(0.15) else {}
                made["spec"]["nodeName"] = on
            self.objects.append(made)


def replica_set(pod):
    """Makes a ReplicaSet the pod's owner. Each pod has its own, since replicas differ in their volumes."""
    meta = pod["metadata"]
    meta["labels"]["set"] = meta["name"]
    template = copy.deepcopy({"metadata": {"labels": meta["labels"]}, "spec": pod["spec"]})
    spec = {"replicas": 1, "selector": {"matchLabels": {"set": meta["name"]}}, "template": template}
    meta["ownerReferences"] = [oracle.owner("ReplicaSet", meta["name"])]
    return manifest("ReplicaSet", meta["name"], "apps/v1", namespace=meta["namespace"], spec=spec)
