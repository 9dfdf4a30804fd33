"""The invariants of static pools, from the API server's objects and the cloud's books alone."""

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.pods import labels_of
from tidepack.simulation.apiserver.server import Request
from tidepack.simulation.apiserver.storage import is_deleting, key_of
from tidepack.simulation.cloud.ec2 import Machine
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.judge import LONGEST_WAIT_SECONDS, Invariant, Judge

_DISRUPTED, _POOL = "tidepack.dev/disrupted", "karpenter.sh/nodepool"
_CHECK_SECONDS = 30
_DECISION_SECONDS = 120  # a launch is judged by the most replicas that its pool had within this long before it
_EXCUSE_SECONDS = 900  # the Event about a lasting obstacle is repeated well within this


class StaticPoolJudge:
    """It reports to the main judge."""

    def __init__(self, cluster: SimulatedCluster, judge: Judge) -> None:
        self._pools, self._claims = cluster.api["nodepools"], cluster.api["nodeclaims"]
        self._nodes, self._clock, self._judge = cluster.api.nodes, cluster.clock, judge
        self._earlier: list[tuple[float, str, int]] = []  # until when which pool had how many replicas
        self._wrong_since: dict[str, float] = {}
        self._excused: dict[str, float] = {}  # when tidepack last said why a pool cannot be scaled
        self._pools.observers.append(self._on_pool)
        self._claims.observers.append(self._on_claim)
        cluster.api.request_hooks.append(self._on_request)
        cluster.ec2.observers.append(self._on_machine)
        cluster.clock.every(_CHECK_SECONDS, self._check_sizes)

    def _replicas(self, name: str) -> int | None:
        replicas = self._pools.items.get(name, {"spec": {}})["spec"].get("replicas")
        return None if replicas is None else int(replicas)

    def _staying(self, name: str) -> list[Document]:
        own = (claim for claim in self._claims.items.values() if labels_of(claim).get(_POOL) == name)
        return [claim for claim in own if not (is_deleting(claim) or claim.get("status", {}).get("removalReason"))]

    def _on_pool(self, old: Document | None, new: Document | None) -> None:
        if old and (replicas := old["spec"].get("replicas")) is not None:
            name = key_of(old)
            if new is None or new["spec"].get("replicas") != replicas:
                self._earlier.append((self._clock.elapsed, name, int(replicas)))
                self._wrong_since.pop(name, None)

    def _on_request(self, request: Request) -> None:
        if request.plural == "events" and request.method == "POST" and request.body.get("reason") == "ScalingBlocked":
            self._excused[request.body["involvedObject"]["name"]] = self._clock.elapsed

    def _on_claim(self, old: Document | None, new: Document | None) -> None:
        if new is None or self._replicas(name := labels_of(new).get(_POOL, "")) is None:
            return
        reason = new.get("status", {}).get("removalReason", "").partition(":")[0]
        if reason in ("Empty", "Underutilized"):
            self._judge.report(Invariant.STATIC_POOL_SIZE, name, f"It is static, and lost {key_of(new)} as {reason}.")
        elif new["spec"].get("batch"):
            self._judge.report(Invariant.STATIC_POOL_SIZE, name, f"It is static, and bought {key_of(new)} for pods.")

    def _on_machine(self, machine: Machine) -> None:
        """A move's replacements come on top of the replicas, so only the other nodes are counted here."""
        if not machine.running or (replicas := self._replicas(name := machine.request.pool)) is None:
            return
        since = self._clock.elapsed - _DECISION_SECONDS
        most = max([replicas, *(count for until, pool, count in self._earlier if pool == name and until > since)])
        own = (claim for claim in self._staying(name) if not claim["spec"].get("move"))
        launched = sum(bool(c.get("status", {}).get("instanceID")) or key_of(c) == machine.claim for c in own)
        if launched > most:
            self._judge.report(
                Invariant.STATIC_POOL_SIZE, name, f"It has launched {launched} nodes for {most} replicas."
            )

    def _check_sizes(self) -> None:
        now, since, self._wrong_since = self._clock.elapsed, self._wrong_since, {}
        for name in self._pools.items:
            if (replicas := self._replicas(name)) is None:
                continue
            claims = self._staying(name)
            nodes = (self._nodes.items.get(claim.get("status", {}).get("nodeName", "")) for claim in claims)
            replaced = sum(any(t["key"] == _DISRUPTED for t in n["spec"].get("taints", ())) for n in nodes if n)
            is_right = replicas <= len(claims) <= replicas + replaced
            if not is_right and now > self._excused.get(name, -_EXCUSE_SECONDS) + _EXCUSE_SECONDS:
                self._wrong_since[name] = since.get(name, now)
                if now - self._wrong_since[name] > LONGEST_WAIT_SECONDS:
                    message = f"It has {len(claims)} nodes for {replicas} replicas, and tidepack has given no reason."
                    self._judge.report(Invariant.STATIC_POOL_SIZE, name, message)
