"""Which documents are read, which are skipped, and which are mistakes."""

import unicodedata
from collections import Counter
from collections.abc import Collection

from tidepack.manifests.common import Document, Object, decode
from tidepack.manifests.crds.buffers import BUFFER_GROUP
from tidepack.manifests.crds.strict import suggestion
from tidepack.manifests.files import autoscalers, controllers
from tidepack.manifests.files.custom import CUSTOM_KINDS
from tidepack.manifests.files.operators import makes_pods
from tidepack.manifests.kinds import RESOURCES
from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.gangs import POD_GROUP
from tidepack.model.records import Kind

_CUSTOM = {custom.name: custom.record for groups in CUSTOM_KINDS.values() for custom in groups.values()}
_UNRECORDED = (Kind.NODE_CLAIM, Kind.KARPENTER_POOL, Kind.PAUSE, *_CUSTOM.values())
_PLAIN = {resource.name: kind for kind, resource in RESOURCES.items() if kind not in _UNRECORDED}
RECORDED = _PLAIN | _CUSTOM  # by `qualified_kind`
ADMISSION = ("LimitRange", "PriorityClass", "RuntimeClass")
NAMESPACED = {
    *("LimitRange", *controllers.KINDS, *autoscalers.KINDS),
    *(name for name, kind in RECORDED.items() if RESOURCES[kind].namespaced),
}
_KNOWN = [*_PLAIN, *CUSTOM_KINDS, *ADMISSION, *controllers.KINDS]
_GROUPS = [
    *("", "apps", "batch", "policy", "extensions", "storage.k8s.io", "scheduling.k8s.io", "node.k8s.io"),
    *(keys.GROUP, "karpenter.sh", "karpenter.k8s.aws"),
    BUFFER_GROUP,
]
_AUTOSCALER_GROUPS = ("", "autoscaling", "keda.sh")
# These have no bearing on a plan, and nearly every chart has some.
_UNRELATED = {
    *("Service", "ServiceAccount", "ConfigMap", "Secret", "Endpoints", "EndpointSlice", "Event", "Lease", "Ingress"),
    *("IngressClass", "NetworkPolicy", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "APIService"),
    *("CustomResourceDefinition", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
    *("ControllerRevision", "Kustomization"),
}
_LOOK_ALIKES = ("NodeClaim", "VolumeAttributesClass", "PodSecurityPolicy")
_MAX_NAMED = 10


class Triage:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings
        self._skipped: Counter[str] = Counter()
        self._pod_makers: dict[str, str] = {}  # by namespace/Kind/name, as the owner of a pod would be written

    def is_read(self, file: str, document: Document) -> bool:
        kind, group = document["kind"], str(document.get("apiVersion", "")).rpartition("/")[0]
        if groups := CUSTOM_KINDS.get(kind):
            if group not in groups:
                _refuse_mistyped_group(kind, group)
                self._skipped[f"{kind}.{group[:80]}"] += 1
            return group in groups
        if (kind in _KNOWN and group in _GROUPS) or (kind in autoscalers.KINDS and group in _AUTOSCALER_GROUPS):
            return True
        if not kind:
            if "metadata" in document and ("apiVersion" in document or "spec" in document):
                raise InputError("an object has no kind")
            self._warnings.append(f"{file}: a document without a kind was skipped.")
        elif kind not in _UNRELATED:
            _refuse_mistyped_kind(kind, group)
            name = f"{kind[:80]}.{group[:80]}" if group else kind[:80]
            if makes_pods(kind, group, document):
                meta = decode(document, Object).metadata
                self._pod_makers[f"{meta.namespace}/{kind}/{meta.name}"] = f"{name} {meta.namespace}/{meta.name[:80]}"
            else:
                self._skipped[name] += 1
        return False

    def finish(self, owners: Collection[str] = ()) -> list[str]:
        """Returns the objects whose pods are missing. The files hold pods or workloads of those among `owners`."""
        missing = sorted(name for key, name in self._pod_makers.items() if key not in owners)
        if missing:
            more = f" and {len(missing) - _MAX_NAMED:,} more" if len(missing) > _MAX_NAMED else ""
            self._warnings.insert(
                0,
                f"The total is incomplete: it lacks the pods that operators make for {', '.join(missing[:_MAX_NAMED])}"
                f"{more}. Add their workloads from a running cluster to count them.",
            )
        if self._skipped:
            count, kinds = counted(self._skipped.total(), "object"), ", ".join(sorted(self._skipped))
            self._warnings.append(f"Skipped {count} of kinds that tidepack does not read: {kinds}.")
        return missing


def _refuse_mistyped_group(kind: str, group: str) -> None:
    groups = CUSTOM_KINDS[kind]
    # Other schedulers have a PodGroup too, in groups with much the same names.
    if "." not in group or (kind != POD_GROUP and (group in _GROUPS or suggestion(group, list(groups), 0.8))):
        versions = " or ".join(custom.resource.api_version for custom in groups.values())
        raise InputError(f"{kind}: apiVersion: unknown group {group[:80]!r}; did you mean {versions}?")


def _refuse_mistyped_kind(kind: str, group: str) -> None:
    if kind in ("Provisioner", "AWSNodeTemplate") and group.startswith("karpenter."):
        raise InputError(f"{kind} is Karpenter's alpha API; use a v1 NodePool and EC2NodeClass")
    if group in _GROUPS:
        if kind not in _LOOK_ALIKES and (hint := suggestion(unicodedata.normalize("NFKC", kind), _KNOWN, 0.66)):
            raise InputError(f"unknown kind {kind[:80]!r}{hint}")
    # Other projects have a Job or a NodePool too, but a custom resource's group always has a dot.
    elif kind in _KNOWN and ((hint := suggestion(group, _GROUPS, 0.8)) or "." not in group):
        raise InputError(f"{kind}: apiVersion: unknown group {group[:80]!r}{hint}")
