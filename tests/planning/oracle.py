"""kube-scheduler's filters, written the slow and plain way on raw manifests. It imports nothing of the product.

The differential test holds every one of its verdicts against the real scheduler's.
"""

import copy
import math
from collections import Counter

from tests.harness.quantity import quantity

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
EBS, ZONE = "ebs.csi.aws.com", "topology.kubernetes.io/zone"
ALIASES = {
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "topology.ebs.csi.aws.com/zone": ZONE,
}


def labels(thing):
    return thing["metadata"].get("labels", {})


def name(thing):
    return thing["metadata"]["name"]


def key(pod):
    return f"{pod['metadata']['namespace']}/{name(pod)}"


def holds(expression, found):
    value, operator, values = found.get(expression["key"]), expression.get("operator", "In"), expression.get("values")
    if operator in ("Gt", "Lt"):
        return value is not None and (int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0]))
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    return (value is not None) == (operator == "Exists")


def selects(selector, found):
    equal = selector.get("matchLabels", {}).items() <= found.items()
    return equal and all(holds(expression, found) for expression in selector.get("matchExpressions", ()))


def node_affinity_allows(spec, node):
    terms = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms", [{}])
    chosen = spec.get("nodeSelector", {}).items() <= labels(node).items()
    return chosen and any(selects(term, labels(node)) for term in terms)


def taints_allow(spec, node):
    def tolerates(toleration, taint):
        same = all(toleration.get(field, taint[field]) == taint[field] for field in ("key", "effect"))
        return same and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint["value"])

    hard = (taint for taint in node["spec"]["taints"] if taint["effect"] != "PreferNoSchedule")
    return all(any(tolerates(toleration, taint) for toleration in spec.get("tolerations", ())) for taint in hard)


def amounts(quantities):
    return Counter({r: math.ceil(quantity(q) * (1000 if r == "cpu" else 1)) for r, q in quantities.items()})


def requests(spec):
    def of(container):
        return amounts(container["resources"].get("limits", {}) | container["resources"].get("requests", {}))

    beside, peak = Counter(), Counter()
    for init in spec.get("initContainers", ()):
        peak |= beside + of(init)
        beside += of(init) if init.get("restartPolicy") else Counter()
    total = peak | sum(map(of, spec["containers"]), beside)
    return Counter({**total, **amounts(spec.get("resources", {}).get("requests", {})), "pods": 1})


def _clash(pod, other):
    return any(
        (a["hostPort"], a.get("protocol", "TCP")) == (b["hostPort"], b.get("protocol", "TCP"))
        and len({a.get("hostIP"), b.get("hostIP")} - {None}) < 2
        for a in pod["spec"]["containers"][0].get("ports", ())
        for b in other["spec"]["containers"][0].get("ports", ())
    )


def pod_terms(pod, kind):
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, ())


def hard_spreads(pod):
    return [s for s in pod["spec"].get("topologySpreadConstraints", ()) if s["whenUnsatisfiable"] == "DoNotSchedule"]


def add_aliases(node):
    labels(node).update({alias: labels(node)[own] for alias, own in ALIASES.items() if own in labels(node)})


def owner(kind, own_name):
    return {"apiVersion": "apps/v1", "kind": kind, "name": own_name, "uid": own_name, "controller": True}


def daemon_pods(objects, node):
    """The pods that the DaemonSets among the objects have on the node, as admission leaves them."""
    made = []
    for daemon in (found for found in objects if found["kind"] == "DaemonSet"):
        template, namespace = copy.deepcopy(daemon["spec"]["template"]), daemon["metadata"]["namespace"]
        spec = template["spec"] | {"nodeName": name(node)}
        spec["tolerations"].append({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"})
        resources = spec["containers"][0]["resources"]
        for found in objects:
            if found["kind"] == "LimitRange" and found["metadata"]["namespace"] == namespace:
                resources["requests"] = found["spec"]["limits"][0]["defaultRequest"] | resources["requests"]
        if node_affinity_allows(spec, node) and taints_allow(spec, node):
            meta = {"name": f"{name(daemon)}-{name(node)}", "namespace": namespace, "labels": labels(template)}
            meta["ownerReferences"] = [owner("DaemonSet", name(daemon))]
            made.append({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec})
    return made


def owned_by(pod, kind):
    return next((o["name"] for o in pod["metadata"].get("ownerReferences", ()) if o["kind"] == kind), None)


def claim_names(pod):
    return {
        (pod["metadata"]["namespace"], volume["persistentVolumeClaim"]["claimName"])
        if "persistentVolumeClaim" in volume
        else (pod["metadata"]["namespace"], f"{name(pod)}-{volume['name']}")
        for volume in pod["spec"].get("volumes", ())
    }


def _reaches(volume, node):
    return any(selects(t, labels(node)) for t in volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"])


class Cluster:
    def __init__(self, objects):
        self.nodes, self.pods = {}, []  # `pods` pairs each bound pod with its node
        self._others = {("Namespace", None, "default"): {"metadata": {}}}
        self._taken = set()  # the free volumes that pods have taken
        self._selected = {}  # by claim, the node for which its volume is being made
        self.add(objects)

    def add(self, objects):
        for found in sorted(objects, key=lambda found: found["kind"] == "Pod"):
            if found["kind"] == "Node":
                self.nodes[name(found)] = found
            elif found["kind"] != "Pod":
                self._others[found["kind"], found["metadata"].get("namespace"), name(found)] = found
            elif on := found["spec"].get("nodeName"):
                self.pods.append((found, self.nodes[on]))

    def oracle_with(self, objects):
        """A copy that has these objects too, and asks no real scheduler."""
        other = Cluster([])
        other.nodes, other.pods, other._others = dict(self.nodes), list(self.pods), dict(self._others)
        other._taken, other._selected = set(self._taken), dict(self._selected)
        other.add(objects)
        return other

    def schedule(self, pod, on):
        """Binds the pod there, if it may."""
        if self.objection(pod, self.nodes[on]):
            return False
        self.pods.append((pod, self.nodes[on]))
        for claim in claim_names(pod):
            if not self._claim(pod, claim)["spec"]["volumeName"]:
                self._taken.add(self._free_volume(self._claim(pod, claim), self.nodes[on]))
                self._selected[claim] = on
        return True

    def evict(self, on, taint):
        """Taints the node, and takes off it all pods but the DaemonSets'."""
        node = self.nodes[on]
        node["spec"] = node["spec"] | {"taints": [*node["spec"]["taints"], taint]}
        self.pods[:] = [(pod, home) for pod, home in self.pods if home is not node or owned_by(pod, "DaemonSet")]

    def feasible(self, pod):
        return {name(node) for node in self.nodes.values() if not self.objection(pod, node)}

    def objection(self, pod, node):
        return self.lasting_objection(pod, node) or self.passing_objection(pod, node)

    def lasting_objection(self, pod, node):
        """The first rule against it that more pods could not lift."""
        spec, here = pod["spec"], [other for other, on in self.pods if on is node]
        if not node_affinity_allows(spec, node):
            return "node affinity"
        if not taints_allow(spec, node):
            return "taints"
        asked, room = requests(spec), amounts(node["status"]["allocatable"])
        used = sum((requests(other["spec"]) for other in here), asked)
        if any(used[resource] > room[resource] for resource in +asked):
            return "resources"
        if any(_clash(pod, other) for other in here):
            return "host ports"
        if claim_names(pod) and (objection := self._volume_objection(pod, node, here)):
            return objection
        for other, on in self.pods:
            for source, target in ((pod, other), (other, pod)):
                for term in pod_terms(source, "podAntiAffinity"):
                    if _together(term, node, on) and self.term_selects(term, source, target):
                        return "anti-affinity"
        return None

    def passing_objection(self, pod, node):
        """The rules that depend on the order of the pods."""
        if not self._has_company(pod, node):
            return "affinity"
        return None if all(self._spreads(pod, rule, node) for rule in hard_spreads(pod)) else "spread"

    def _all(self, kind):
        return [found for (own_kind, _, _), found in self._others.items() if own_kind == kind]

    def _claim(self, pod, claim):
        """The scenarios give a pod one volume at most. An ephemeral one's claim is made from its template."""
        stored = self._others.get(("PersistentVolumeClaim", *claim))
        return stored or {"metadata": {}} | pod["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"]

    def _class(self, claim):
        if "storageClassName" in claim["spec"]:
            return self._others["StorageClass", None, claim["spec"]["storageClassName"]]
        return next(found for found in self._all("StorageClass") if found["metadata"].get("annotations"))

    def _volume_objection(self, pod, node, here):
        for claim in claim_names(pod):
            found = self._claim(pod, claim)
            if "ReadWriteOncePod" in found["spec"]["accessModes"] and self._users(claim):
                return "ReadWriteOncePod"
            if not self._binds(claim, found, node):
                return "volume binding"
        limit, own = self._others.get(("CSINode", None, name(node))), self._on_ebs(pod)
        attached = set().union(*map(self._on_ebs, here))
        if limit and own - attached and len(attached | own) > limit["spec"]["drivers"][0]["allocatable"]["count"]:
            return "attach limit"
        return None

    def _users(self, claim):
        return [(other, on) for other, on in self.pods if claim in claim_names(other)]

    def multi_attach(self, pod, node):
        """Whether a ReadWriteOnce volume is in use on other nodes only. The scheduler does not check that."""
        for claim in claim_names(pod):
            homes = [
                on
                for other, on in self._users(claim)
                if other is not pod and "deletionTimestamp" not in other["metadata"]
            ]
            if "ReadWriteOnce" in self._claim(pod, claim)["spec"]["accessModes"] and homes and node not in homes:
                return True
        return False

    def plainly_attaches(self, pod, node):
        """Whether the pod's volume attaches even if a shared one takes a slot for each pod, as the planner assumes."""
        limit = self._others.get(("CSINode", None, name(node)))
        slots = sum(len(self._on_ebs(other)) for other, on in [*self.pods, (pod, node)] if on is node)
        spare = not limit or not self._on_ebs(pod) or slots <= limit["spec"]["drivers"][0]["allocatable"]["count"]
        return spare and not self.multi_attach(pod, node)

    def _on_ebs(self, pod):
        claims = ((claim, self._claim(pod, claim)) for claim in claim_names(pod))
        return {
            claim for claim, found in claims if found["spec"]["volumeName"] or self._class(found)["provisioner"] == EBS
        }

    def _binds(self, claim, found, node):
        if volume := found["spec"]["volumeName"]:
            return _reaches(self._others["PersistentVolume", None, volume], node)
        selected = found["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node")
        if self._selected.get(claim, selected) not in (None, name(node)):
            return False
        storage_class = self._class(found)
        if storage_class["provisioner"] == "kubernetes.io/no-provisioner":
            return self._free_volume(found, node) is not None
        terms = storage_class["allowedTopologies"]
        if terms and not any(all(holds(e, labels(node)) for e in t["matchLabelExpressions"]) for t in terms):
            return False
        return ("CSIDriver", None, storage_class["provisioner"]) not in self._others or any(
            report["storageClassName"] == name(storage_class)
            and selects(report["nodeTopology"], labels(node))
            and quantity(report["capacity"]) >= _size(found)
            for report in self._all("CSIStorageCapacity")
        )

    def _free_volume(self, claim, node):
        for volume in self._all("PersistentVolume"):
            if (
                "status" in volume
                and volume["spec"]["storageClassName"] == name(self._class(claim))
                and name(volume) not in self._taken
                and quantity(volume["spec"]["capacity"]["storage"]) >= _size(claim)
                and _reaches(volume, node)
            ):
                return name(volume)
        return None

    def term_selects(self, term, source, pod):
        namespace = pod["metadata"]["namespace"]
        inside = namespace in term.get("namespaces", ())
        if "namespaceSelector" in term:
            inside |= selects(term["namespaceSelector"], labels(self._others["Namespace", None, namespace]))
        elif "namespaces" not in term:
            inside = namespace == source["metadata"]["namespace"]
        mine, theirs = labels(source), labels(pod)
        return (
            inside
            and selects(term["labelSelector"], theirs)
            and all(mine[k] == theirs.get(k) for k in term.get("matchLabelKeys", ()))
            and all(mine[k] != theirs.get(k) for k in term.get("mismatchLabelKeys", ()))
        )

    def _has_company(self, pod, node):
        terms = pod_terms(pod, "podAffinity")
        if not terms or any(term["topologyKey"] not in labels(node) for term in terms):
            return not terms
        homes = [on for other, on in self.pods if all(self.term_selects(term, pod, other) for term in terms)]
        if not any(term["topologyKey"] in labels(on) for on in homes for term in terms):
            return all(self.term_selects(term, pod, pod) for term in terms)
        return all(any(_together(term, node, on) for on in homes) for term in terms)

    def _spreads(self, pod, rule, node):
        label, spec, needed = rule["topologyKey"], pod["spec"], {s["topologyKey"] for s in hard_spreads(pod)}
        if label not in labels(node):
            return False
        domains = {
            name(other): labels(other)[label]
            for other in self.nodes.values()
            if needed <= labels(other).keys()
            and (rule.get("nodeAffinityPolicy") == "Ignore" or node_affinity_allows(spec, other))
            and (rule.get("nodeTaintsPolicy") != "Honor" or taints_allow(spec, other))
        }
        counts = dict.fromkeys(domains.values(), 0)
        for other, on in self.pods:
            if name(on) in domains and "deletionTimestamp" not in other["metadata"]:
                counts[domains[name(on)]] += self.term_selects(rule, pod, other)
        lowest = min(counts.values()) if len(counts) >= rule.get("minDomains", 1) else 0
        return counts.get(labels(node)[label], 0) + self.term_selects(rule, pod, pod) - lowest <= rule["maxSkew"]


def _size(claim):
    return quantity(claim["spec"]["resources"]["requests"]["storage"])


def _together(term, node, other):
    label = term["topologyKey"]
    return label in labels(node) and labels(node)[label] == labels(other).get(label)
