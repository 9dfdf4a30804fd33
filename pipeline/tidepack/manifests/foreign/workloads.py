"""Workloads and volumes that depend on what only another autoscaler or its nodes provide."""

from collections.abc import Collection, Iterator

from tidepack.manifests.common import Document
from tidepack.manifests.foreign import auto_mode, eksctl
from tidepack.manifests.foreign.draft import map_at, maps_in, requirement, values_of
from tidepack.model import labels as keys

_POD_SPECS = {
    "Pod": ("spec",),
    "CronJob": ("spec", "jobTemplate", "spec", "template", "spec"),
    **dict.fromkeys(
        ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"),
        ("spec", "template", "spec"),
    ),
}
_DOMAINS = (f"{auto_mode.GROUP}/", "alpha.eksctl.io/")
_NOT_SAFE, _DO_NOT_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict", "karpenter.sh/do-not-evict"
_PROTECTIONS = {_NOT_SAFE: "false", _DO_NOT_EVICT: "true"}


def is_tied(document: Document) -> bool:
    """Whether `Relabelling` might change it. This runs for every pod of a dump."""
    if document["kind"] not in _POD_SPECS:
        return _is_auto_mode_storage(document)
    spec = map_at(document, *_POD_SPECS[document["kind"]])
    selected = (*map_at(spec, "nodeSelector"), *(str(rule.get("key")) for rule in _expressions(spec)))
    spread = (str(rule.get("topologyKey")) for rule in maps_in(spec, "topologySpreadConstraints"))
    return any(key.startswith(_DOMAINS) for key in (*selected, *spread)) or bool(_old_protections(document))


def _annotations(document: Document) -> Document:
    return map_at(document, *_POD_SPECS[document["kind"]][:-1], "metadata", "annotations")


def _old_protections(document: Document) -> list[str]:
    """The annotations that keep the pod in place today, unless it has one that tidepack honours too."""
    annotations = _annotations(document)
    found = [key for key, value in _PROTECTIONS.items() if str(annotations.get(key)).lower() == value]
    return found if found and annotations.keys().isdisjoint(keys.DO_NOT_DISRUPT) else []


class Relabelling:
    """Changes a workload as its owner must, for it to run on the converted pools."""

    def __init__(self, from_auto_mode: bool, from_v1beta1: bool, group_pools: Collection[str]) -> None:
        self._from_auto_mode, self._group_pools = from_auto_mode, group_pools
        self._was_honoured = {_NOT_SAFE: bool(group_pools), _DO_NOT_EVICT: from_v1beta1}

    def apply(self, document: Document) -> list[str]:
        """Returns what the owner has to do, once for each change."""
        if document["kind"] not in _POD_SPECS:
            return self._storage(document)
        spec, advice = map_at(document, *_POD_SPECS[document["kind"]]), list[str]()
        selector = map_at(spec, "nodeSelector")
        for key, value in list(selector.items()):
            if new := self._rule(key, "In", [str(value)], advice):
                del selector[key]
                if new["operator"] == "In":
                    selector[new["key"]] = new["values"][0]
        for rule in _expressions(spec):
            if new := self._rule(str(rule.get("key")), str(rule.get("operator")), values_of(rule), advice):
                rule.clear()
                rule.update(new)
        for rule in maps_in(spec, "topologySpreadConstraints"):
            if new := self._rule(str(rule.get("topologyKey")), "Exists", [], advice):
                rule["topologyKey"] = new["key"]
        for key in _old_protections(document):
            if self._was_honoured[key]:
                _annotations(document)[keys.DO_NOT_DISRUPT[0]] = "true"
                advice.append(f'tidepack does not honour {key}; add the annotation {keys.DO_NOT_DISRUPT[0]}: "true"')
        return list(dict.fromkeys(advice))

    def _rule(self, key: str, operator: str, values: list[str], advice: list[str]) -> Document | None:
        lacking = f"tidepack's nodes lack the label {key[:317]}"
        if self._from_auto_mode and key == auto_mode.COMPUTE_TYPE and operator == "In" and "auto" in values:
            advice.append(f"{lacking}; remove the rule, or select {keys.POOL}")
            return requirement(keys.POOL, "Exists")
        pools = [eksctl.pool_name(value) for value in values]
        if self._from_auto_mode and auto_mode.our_key(key) != key:
            new = requirement(auto_mode.our_key(key), operator, *values)
        # A rule that only asks for some node group is how a pod is kept off an autoscaler's nodes.
        elif key in eksctl.GROUP_LABELS and pools and all(pool in self._group_pools for pool in pools):
            new = requirement(keys.POOL, operator, *pools)
        elif key == eksctl.CAPACITY_LABEL and self._group_pools:
            new = requirement(keys.CAPACITY_TYPE, operator, *(eksctl.CAPACITY_TYPES.get(v, v) for v in values))
        else:
            return None
        renamed = f" with {', '.join(values_of(new))}" if values_of(new) != values else ""
        advice.append(f"{lacking}; select {new['key']}{renamed} instead")
        return new

    def _storage(self, document: Document) -> list[str]:
        if not self._from_auto_mode:
            return []
        for term in maps_in(document, "allowedTopologies"):
            for rule in maps_in(term, "matchLabelExpressions"):
                if rule.get("key") == auto_mode.COMPUTE_TYPE:
                    rule.update(key=keys.OS, values=["linux"])
        return [
            f"volumes of {auto_mode.EBS_DRIVER} attach only to Auto Mode's nodes; "
            "restore each from a snapshot under ebs.csi.aws.com before its pod moves"
        ]


def _is_auto_mode_storage(document: Document) -> bool:
    driver = document.get("provisioner") or map_at(document, "spec", "csi").get("driver")
    return document["kind"] in ("StorageClass", "PersistentVolume") and driver == auto_mode.EBS_DRIVER


def _expressions(spec: Document) -> Iterator[Document]:
    if affinity := map_at(spec, "affinity", "nodeAffinity"):
        terms = maps_in(map_at(affinity, "requiredDuringSchedulingIgnoredDuringExecution"), "nodeSelectorTerms")
        wishes = maps_in(affinity, "preferredDuringSchedulingIgnoredDuringExecution")
        for term in (*terms, *(map_at(wish, "preference") for wish in wishes)):
            yield from maps_in(term, "matchExpressions")
