"""kube-scheduler's filters, written the slow and plain way on raw manifests. It imports nothing of the product.

The differential test holds every one of its verdicts against the real scheduler's.
"""

import math
from collections import Counter

from tests.harness.quantity import quantity

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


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


def _claims(pod):
    volumes = pod["spec"].get("volumes", ())
    return {(pod["metadata"]["namespace"], volume["persistentVolumeClaim"]["claimName"]) for volume in volumes}


class Cluster:
    def __init__(self, objects):
        self.nodes, self.pods = {}, []  # `pods` pairs each bound pod with its node
        self._others = {("Namespace", None, "default"): {"metadata": {}}}
        self.add(objects)

    def add(self, objects):
        for found in sorted(objects, key=lambda found: found["kind"] == "Pod"):
            if found["kind"] == "Node":
                self.nodes[name(found)] = found
            elif found["kind"] != "Pod":
                self._others[found["kind"], found["metadata"].get("namespace"), name(found)] = found
            elif on := found["spec"].get("nodeName"):
                self.pods.append((found, self.nodes[on]))

    def schedule(self, pod, on):
        """Binds the pod there, if it may."""
        if self.objection(pod, self.nodes[on]):
            return False
        self.pods.append((pod, self.nodes[on]))
        return True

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
        if not all(self._reaches(claim, node) for claim in _claims(pod)):
            return "volume topology"
        attached, limit = set().union(*map(_claims, here)), self._others.get(("CSINode", None, name(node)))
        if (
            limit
            and _claims(pod) - attached
            and len(attached | _claims(pod)) > limit["spec"]["drivers"][0]["allocatable"]["count"]
        ):
            return "attach limit"
        for other, on in self.pods:
            for owner, target in ((pod, other), (other, pod)):
                for term in pod_terms(owner, "podAntiAffinity"):
                    if _together(term, node, on) and self.term_selects(term, owner, target):
                        return "anti-affinity"
        return None

    def passing_objection(self, pod, node):
        """The rules that depend on the order of the pods."""
        if not self._has_company(pod, node):
            return "affinity"
        return None if all(self._spreads(pod, rule, node) for rule in hard_spreads(pod)) else "spread"

    def _reaches(self, claim, node):
        spec = self._others["PersistentVolumeClaim", *claim]["spec"]
        if spec["volumeName"]:
            volume = self._others["PersistentVolume", None, spec["volumeName"]]["spec"]
            return any(selects(t, labels(node)) for t in volume["nodeAffinity"]["required"]["nodeSelectorTerms"])
        terms = self._others["StorageClass", None, spec["storageClassName"]]["allowedTopologies"]
        return not terms or any(all(holds(e, labels(node)) for e in t["matchLabelExpressions"]) for t in terms)

    def term_selects(self, term, owner, pod):
        namespace = pod["metadata"]["namespace"]
        inside = namespace in term.get("namespaces", ())
        if "namespaceSelector" in term:
            inside |= selects(term["namespaceSelector"], labels(self._others["Namespace", None, namespace]))
        elif "namespaces" not in term:
            inside = namespace == owner["metadata"]["namespace"]
        mine, theirs = labels(owner), labels(pod)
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


def _together(term, node, other):
    label = term["topologyKey"]
    return label in labels(node) and labels(node)[label] == labels(other).get(label)
