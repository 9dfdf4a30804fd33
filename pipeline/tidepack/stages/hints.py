"""Which task each change in the cluster concerns. A missed hint costs only time, as the sweep sends it later."""

from tidepack.model.nodeclaims import NodeClaim, Phase
from tidepack.model.nodeclasses import NodeClass
from tidepack.model.nodes import Node
from tidepack.model.pods import Pod
from tidepack.model.records import Kind
from tidepack.model.taints import is_transient
from tidepack.stages.tasks import Task

Hint = tuple[Task] | tuple[Task, str]


class Hints:
    def __init__(self) -> None:
        self._due: dict[Hint, None] = {}
        self._pending: set[str] = set()
        self._nodes: dict[str, str] = {}  # name to provider id
        self._present: set[str] = set()
        self._claims: dict[str, str] = {}  # name to provider id
        self._booting: dict[str, bool] = {}
        self._claim_at: dict[str, str] = {}
        self._class_hashes: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._due)

    def note(self, kind: Kind, key: str, value: object) -> None:
        if kind is Kind.POD:
            self._pod(key, value if isinstance(value, Pod) else None)
        elif kind is Kind.NODE:
            self._node(key, value if isinstance(value, Node) else None)
        elif kind is Kind.NODE_CLAIM:
            self._claim(key, value if isinstance(value, NodeClaim) else None)
        elif kind is Kind.NODE_CLASS:
            spec_hash = value.spec_hash if isinstance(value, NodeClass) else ""
            if self._class_hashes.get(key) != spec_hash:
                self._class_hashes[key] = spec_hash
                self._due[Task.REFRESH,] = None
        elif kind in (Kind.POOL, Kind.PROBLEM, Kind.KARPENTER_POOL):
            self._due[Task.REFRESH,] = None
        elif kind is Kind.PAUSE:
            self._due[Task.BATCH,] = None
        elif kind in (Kind.COMMITMENT, Kind.OVERLAY, Kind.KARPENTER_OVERLAY):
            self._due[Task.REFRESH,] = None

    def _pod(self, uid: str, pod: Pod | None) -> None:
        if pod and not pod.node:
            self._pending.add(uid)
        elif uid in self._pending:
            self._pending.remove(uid)
        else:
            return
        self._due[Task.BATCH,] = None

    def _node(self, name: str, node: Node | None) -> None:
        provider_id = self._nodes.pop(name, "")
        self._present.discard(provider_id)
        if node:
            provider_id = self._nodes[name] = node.provider_id
            self._present.add(provider_id)
        if claim := self._claim_at.get(provider_id):
            if node is None or node.deleting:
                self._due[Task.DRAIN, claim] = None
            elif (self._booting[claim] and not _is_starting(node)) or (node.hold_annotated and not node.held):
                self._due[Task.BIND, claim] = None

    def _claim(self, name: str, claim: NodeClaim | None) -> None:
        self._claim_at.pop(self._claims.pop(name, ""), None)
        self._booting.pop(name, None)
        if claim is None or claim.leaving:
            self._due[Task.BATCH,] = None
            if claim and not claim.removal:
                self._due[Task.DRAIN, name] = None
        elif claim.provider_id:
            self._claims[name], self._claim_at[claim.provider_id] = claim.provider_id, name
            self._booting[name] = not claim.initialized
            if claim.phase is Phase.LAUNCHED and claim.provider_id in self._present:
                self._due[Task.BIND, name] = None

    def take(self) -> list[Hint]:
        taken, self._due = list(self._due), {}
        return taken


def _is_starting(node: Node) -> bool:
    """A held node has been registered, and there is no more to do until it can take pods."""
    return node.held and (not node.ready or any(map(is_transient, node.taints)))
