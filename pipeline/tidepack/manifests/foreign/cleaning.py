"""Takes out of a converted object what was true only of the original, or only for the moment."""

import re
from contextlib import suppress

from tidepack.manifests.common import Document, Metadata
from tidepack.manifests.files.documents import parse
from tidepack.manifests.foreign.draft import Draft, map_at
from tidepack.model.base import InputError
from tidepack.model.resources import CPU, MEMORY, NODES, parse_amount

# A tool that finds its mark on an object which its source lacks deletes that object, and a pool takes its nodes along.
# What users tell those tools, such as Prune=false or a sync wave, is kept.
_OWNERSHIP = re.compile(
    r"app\.kubernetes\.io/(instance|managed-by)|argocd\.argoproj\.io/(instance|tracking-id|installation-id)"
    r"|helm\.sh/chart|meta\.helm\.sh/.*|(kustomize|helm)\.toolkit\.fluxcd\.io/(name|namespace|checksum)"
    r"|fluxcd\.io/sync-.*|kapp\.k14s\.io/(app|association|identity|original.*)|applyset\.kubernetes\.io/.*"
    r"|config\.k8s\.io/owning-inventory|objectset\.rio\.cattle\.io/.*"
)
# Karpenter, Auto Mode and kubectl keep their own state in these.
_BOOKKEEPING = re.compile(
    r"karpenter\.sh/nodepool-hash.*|karpenter\.k8s\.aws/ec2nodeclass-hash.*|eks\.amazonaws\.com/nodeclass-hash.*"
    r"|compatibility\.karpenter\..*|kubectl\.kubernetes\.io/.*"
)
_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def clean_metadata(meta: Metadata) -> Document:
    def own(marks: dict[str, str]) -> dict[str, str]:
        return {
            key: value for key, value in marks.items() if not (_OWNERSHIP.fullmatch(key) or _BOOKKEEPING.fullmatch(key))
        }

    if not _NAME.fullmatch(meta.name):
        raise InputError(f"metadata.name: {meta.name[:80]!r} is not a name of small letters, digits, '-' and '.'")
    fields = {"name": meta.name, "labels": own(meta.labels), "annotations": own(meta.annotations)}
    return {name: value for name, value in fields.items() if value}


def lift_zero_limits(pool: Draft) -> None:
    """A limit of zero is how a pool is switched off for a cut-over. Its successor would never launch a node."""
    limits = map_at(pool.spec, "limits")
    for resource in (CPU, MEMORY, NODES):
        if resource in limits and not parse_amount(resource, limits[resource]):
            found = f"spec.limits.{resource}: zero switches a pool off"
            if earlier := _last_applied_limit(pool, resource):
                limits[resource] = earlier
                pool.notes.append(f"{found}, so it is {earlier} again, as last applied")
            else:
                del limits[resource]
                pool.losses.append(f"{found}, so the new pool has no limit on {resource}; set the one that it had")


def _last_applied_limit(pool: Draft, resource: str) -> str:
    """`kubectl patch` leaves the record of the last `kubectl apply` as it was."""
    with suppress(InputError):
        for applied in parse(str(map_at(pool.document, "metadata", "annotations").get(_LAST_APPLIED, ""))):
            limit = str(map_at(applied, "spec", "limits").get(resource, 0))
            return limit if parse_amount(resource, limit) > 0 else ""
    return ""
