"""Karpenter's NodePools and EC2NodeClasses, in v1 and v1beta1."""

import re

from tidepack.manifests.common import Document, at
from tidepack.manifests.conform import type_info
from tidepack.manifests.crds.kubelet import refused_fields
from tidepack.manifests.crds.nodeclasses import is_reserved_tag
from tidepack.manifests.crds.nodepools import PoolSpec
from tidepack.manifests.crds.strict import unknown_fields
from tidepack.manifests.files.documents import parse
from tidepack.manifests.foreign.draft import Draft, Origin, map_at, maps_in
from tidepack.manifests.foreign.hugepages import declare_hugepages
from tidepack.model.base import InputError
from tidepack.model.nodeclasses import AL2023, BOTTLEROCKET, CUSTOM, NodeClassSpec
from tidepack.model.taints import UNREGISTERED

# Karpenter 1.0 keeps a v1beta1 pool's kubelet settings here, and they override those of the class.
_KUBELET_ANNOTATION = "compatibility.karpenter.sh/v1beta1-kubelet-conversion"
_NEEDS_AL2 = re.compile(r"bootstrap\.sh|kubelet-config\.json|amazon-linux-extras")
_EXPRESSION = re.compile(r"[(*?]|vcpus|memory_mib|max_pods|default_enis|ips_per_eni")
_BARE_VERSION = re.compile(r"(?<=^bottlerocket@)(?=\d)")


def translate_pool(draft: Draft) -> None:
    spec, node = draft.spec, draft.node_spec
    if is_beta(draft):
        disruption = map_at(spec, "disruption")
        if disruption.get("consolidationPolicy") == "WhenUnderutilized":
            disruption["consolidationPolicy"] = "WhenEmptyOrUnderutilized"
        if "expireAfter" in disruption:
            node["expireAfter"] = disruption.pop("expireAfter")
        map_at(node, "nodeClassRef").pop("apiVersion", None)
        if not map_at(node, "resources", "requests"):  # the API server writes an empty one
            node.pop("resources", None)
        if isinstance(node.get("kubelet"), dict):
            draft.kubelet = node.pop("kubelet")
    elif saved := map_at(draft.document, "metadata", "annotations").get(_KUBELET_ANNOTATION):
        with at(f"metadata.annotations.{_KUBELET_ANNOTATION}"):
            draft.kubelet = map_at(next(iter(parse(str(saved))), None))
    draft.losses += unknown_fields(spec, type_info(PoolSpec), "spec", keep_typos=True)


def translate_class(draft: Draft) -> None:
    spec = draft.spec
    if spec and is_beta(draft):
        if not spec.get("amiSelectorTerms") and "amiFamily" in spec:
            spec["amiSelectorTerms"] = [{"alias": f"{str(spec['amiFamily']).lower()}@latest"}]
        options = spec.setdefault("metadataOptions", {})
        if isinstance(options, dict) and "httpPutResponseHopLimit" not in options:
            options["httpPutResponseHopLimit"] = 2
            draft.notes.append("httpPutResponseHopLimit is 2, as in v1beta1; 1 keeps pods from the node's role")
    draft.losses += unknown_fields(spec, type_info(NodeClassSpec), "spec", keep_typos=True)
    _drop_expressions(draft)
    drop_reserved_tags(draft)
    choose_family(draft, "spec.amiFamily")
    drop_refused_kubelet_fields(draft, "spec.kubelet")
    declare_hugepages(draft)


def drop_refused_kubelet_fields(draft: Draft, field: str) -> None:
    kubelet = map_at(draft.spec, "kubelet")
    aliases = (str(term.get("alias")) for term in maps_in(draft.spec, "amiSelectorTerms"))
    aliased = BOTTLEROCKET if any(alias.startswith("bottlerocket@") for alias in aliases) else AL2023
    for name, problem in list(refused_fields(kubelet, str(draft.spec.get("amiFamily") or aliased))):
        del kubelet[name]
        draft.losses.append(f"{field}.{name}: {problem}")


def drop_reserved_tags(draft: Draft) -> None:
    tags = map_at(draft.spec, "tags")
    for key in [key for key in tags if is_reserved_tag(key)]:
        del tags[key]
        draft.notes.append(f"the tag {key[:127]} is left out, as tidepack or AWS sets the tags of that kind")


def choose_family(draft: Draft, field: str) -> None:
    """A class of a family that tidepack lacks becomes AL2023. That is fit to apply only from a plain AL2."""
    spec = draft.spec
    aliased = [term for term in maps_in(spec, "amiSelectorTerms") if isinstance(term.get("alias"), str)]
    for term in aliased:
        term["alias"] = _BARE_VERSION.sub("v", term["alias"])
    alias = aliased[0]["alias"] if aliased else ""
    family = str(spec.get("amiFamily") or alias.partition("@")[0])
    if family.lower().startswith("windows"):
        raise InputError(
            f"{field}: {(alias or family)[:40]}: tidepack launches Linux only; keep these nodes as they are"
        )
    if family == CUSTOM and draft.origin is Origin.KARPENTER and not alias.startswith("al2@"):
        if "/unregistered" not in str(spec.get("userData")):
            draft.notes.append(f"its image must register with the taint {UNREGISTERED}, which its user data lacks")
        return
    if family.lower() not in ("al2", "custom") and not family.lower().startswith("ubuntu"):
        return  # the reader refuses a name that nobody has
    name = "AL2" if family == CUSTOM and alias.startswith("al2@") else family[:40]
    problem = f"{field}: tidepack boots {AL2023} and {BOTTLEROCKET}, not {name}"
    if family.lower() != "al2" or not alias:
        draft.obstacle = f"{problem}; build the image on one of those, or join it by your own user data as {CUSTOM}"
    elif used := _NEEDS_AL2.search(str(spec.get("userData", ""))):
        draft.obstacle = f"{problem}, and the user data uses {used[0]}; move its settings to a NodeConfig for AL2023"
    else:
        draft.losses.append(f"{problem}; the class now has al2023@latest, so try your workloads on that (cgroup v2)")
    spec.pop("amiFamily", None)
    spec["amiSelectorTerms"] = [{"alias": "al2023@latest"}]


def _drop_expressions(draft: Draft) -> None:
    kubelet = map_at(draft.spec, "kubelet")
    holders: dict[str, Document] = {"": kubelet}
    holders |= {f"{name}.": map_at(kubelet, name) for name in ("kubeReserved", "systemReserved")}
    for prefix, holder in holders.items():
        for name, value in list(holder.items()):
            if (prefix or name == "maxPods") and isinstance(value, str) and _EXPRESSION.search(value):
                del holder[name]
                advice = "the default applies, so write a fixed value, with a class for each range of sizes"
                draft.losses.append(f"spec.kubelet.{prefix}{name[:80]}: tidepack evaluates no expression; {advice}")


def is_beta(draft: Draft) -> bool:
    return str(draft.document.get("apiVersion")).endswith("/v1beta1")
