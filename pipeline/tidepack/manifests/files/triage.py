"""Which documents are read, which are skipped, and which are mistakes."""

import unicodedata
from collections import Counter

from tidepack.manifests.common import Document
from tidepack.manifests.crds.strict import suggestion
from tidepack.manifests.files import controllers
from tidepack.manifests.kinds import RESOURCES
from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.records import Kind

RECORDED = {r.name: k for k, r in RESOURCES.items() if k not in (Kind.NODE_CLAIM, Kind.KARPENTER_POOL, Kind.PAUSE)}
ADMISSION = ("LimitRange", "PriorityClass", "RuntimeClass")
NAMESPACED = {"LimitRange", *controllers.KINDS, *(name for name, k in RECORDED.items() if RESOURCES[k].namespaced)}
_KNOWN = [*RECORDED, *ADMISSION, *controllers.KINDS]
_GROUPS = [
    *("", "apps", "batch", "policy", "extensions", "storage.k8s.io", "scheduling.k8s.io", "node.k8s.io"),
    *(keys.GROUP, "karpenter.sh", "karpenter.k8s.aws"),
]
# These have no bearing on a plan, and nearly every chart has some.
_UNRELATED = {
    *("Service", "ServiceAccount", "ConfigMap", "Secret", "Endpoints", "EndpointSlice", "Event", "Lease", "Ingress"),
    *("IngressClass", "NetworkPolicy", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "APIService"),
    *("CustomResourceDefinition", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
    *("ControllerRevision", "PodTemplate", "Kustomization"),
}
_LOOK_ALIKES = ("NodeClaim", "NodeOverlay", "VolumeAttributesClass", "PodSecurityPolicy")


class Triage:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings
        self._skipped: Counter[str] = Counter()

    def is_read(self, file: str, document: Document) -> bool:
        kind, group = document["kind"], str(document.get("apiVersion", "")).rpartition("/")[0]
        if kind in _KNOWN and group in _GROUPS:
            return True
        if not kind:
            if "metadata" in document and ("apiVersion" in document or "spec" in document):
                raise InputError("an object has no kind")
            self._warnings.append(f"{file}: a document without a kind was skipped.")
        elif kind not in _UNRELATED:
            _refuse_mistyped_kind(kind, group)
            name = f"{kind[:80]}.{group[:80]}" if group else kind[:80]
            if isinstance(spec := document.get("spec"), dict) and ("template" in spec or "containers" in spec):
                self._warnings.append(f"{file}: {name} is not a controller that tidepack knows; it adds no pods.")
            else:
                self._skipped[name] += 1
        return False

    def finish(self) -> None:
        if self._skipped:
            count, kinds = counted(self._skipped.total(), "object"), ", ".join(sorted(self._skipped))
            self._warnings.append(f"Skipped {count} of kinds that tidepack does not read: {kinds}.")


def _refuse_mistyped_kind(kind: str, group: str) -> None:
    if kind in ("Provisioner", "AWSNodeTemplate") and group.startswith("karpenter."):
        raise InputError(f"{kind} is Karpenter's alpha API; use a v1 NodePool and EC2NodeClass")
    if group in _GROUPS:
        if kind not in _LOOK_ALIKES and (hint := suggestion(unicodedata.normalize("NFKC", kind), _KNOWN, 0.66)):
            raise InputError(f"unknown kind {kind[:80]!r}{hint}")
    # Other projects have a Job or a NodePool too, but a custom resource's group always has a dot.
    elif kind in _KNOWN and ((hint := suggestion(group, _GROUPS, 0.8)) or "." not in group):
        raise InputError(f"{kind}: apiVersion: unknown group {group[:80]!r}{hint}")
