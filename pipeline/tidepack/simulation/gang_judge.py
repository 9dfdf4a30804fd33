"""The invariants of gangs, from the API server's objects alone."""

from tidepack.manifests.common import Document, Metadata, decode
from tidepack.manifests.core.gangs import gang_labels
from tidepack.model import labels as keys
from tidepack.model.gangs import GANG_ANNOTATION
from tidepack.model.pods import GANG_KEY
from tidepack.simulation.apiserver.pods import is_active, is_ready, node_of
from tidepack.simulation.apiserver.server import ApiServer, Request
from tidepack.simulation.apiserver.storage import Index, is_deleting, key_of
from tidepack.simulation.judge import Invariant, Judge


class GangJudge:
    """It judges the nodes that were bought for a gang. What kube-scheduler does with other room is not tidepack's."""

    def __init__(self, api: ApiServer, judge: Judge) -> None:
        self._api, self._judge = api, judge
        self._claims = Index(api["nodeclaims"], lambda claim: [gang] if (gang := _bought_for(claim)) else [])
        api.request_hooks.append(self._on_request)

    def _on_request(self, request: Request) -> None:
        if request.subresource not in ("binding", "eviction") or not (pod := self._api.pods.items.get(request.key)):
            return
        name = request.body["target"]["name"] if request.subresource == "binding" else node_of(pod)
        node = self._api.nodes.items.get(name)
        gang = node and node["metadata"].get("annotations", {}).get(GANG_ANNOTATION)
        if not gang or gang != _gang_of(pod):
            return
        claims = [claim for claim in self._claims[gang].values() if not is_deleting(claim)]
        if request.subresource == "binding":
            self._check_bind(gang, pod, claims)
        elif any(_node_name(claim) == name and not _may_be_forced(claim) for claim in claims):
            self._judge.report(Invariant.GANG_DISRUPTED, gang, f"Its pod {key_of(pod)} was evicted by a move.")

    def _check_bind(self, gang: str, pod: Document, claims: list[Document]) -> None:
        loaded = [claim for claim in claims if self._runs_member(gang, claim)]
        unbound = {p["metadata"]["uid"] for p in self._api.pods_on[""].values() if is_active(p)}
        # A pod's earlier NodeClaim may still be there, on its way to being given back.
        by_age = sorted(claims, key=lambda claim: claim["spec"]["plannedAt"])
        awaited = list({uid: c for c in by_age for uid in c["spec"].get("pods", ()) if uid in unbound}.values())
        if len(zones := {claim["metadata"]["labels"][keys.ZONE] for claim in loaded + awaited}) > 1:
            self._judge.report(Invariant.GANG_SPLIT, gang, f"It has nodes in {' and '.join(sorted(zones))}.")
        for claim in () if loaded else awaited:  # once it runs, a replacement's node holds no other pod back
            if not ((node := self._api.nodes.items.get(_node_name(claim))) and is_ready(node)):
                message = f"Its pod {key_of(pod)} was bound while NodeClaim {key_of(claim)} was not ready."
                self._judge.report(Invariant.GANG_BOUND_EARLY, gang, message)

    def _runs_member(self, gang: str, claim: Document) -> bool:
        pods = self._api.pods_on[name].values() if (name := _node_name(claim)) else ()
        return any(is_active(pod) and _gang_of(pod) == gang for pod in pods)


def _bought_for(claim: Document) -> str:
    return str(claim["spec"].get("nodeAnnotations", {}).get(GANG_ANNOTATION, ""))


def _may_be_forced(claim: Document) -> bool:
    return bool(claim["spec"].get("terminationGracePeriod", "Never") != "Never")


def _node_name(claim: Document) -> str:
    return str(claim.get("status", {}).get("nodeName", ""))


def _gang_of(pod: Document) -> str:
    meta = decode(pod["metadata"], Metadata)
    return gang_labels(meta, meta.namespace).get(GANG_KEY, "")
