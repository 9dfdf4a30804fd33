"""What a run did to its workloads' availability, as seen from the API server."""

from collections import Counter, deque
from collections.abc import Iterable
from functools import partial

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.pods import condition, is_active, is_daemon, is_ready, node_of
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import owner_of, uid_of

_SERVICES = ("deployments", "replicasets", "statefulsets")
_HOUR = 3600


class SingleNodeShare:
    """The share of services that the loss of one node would take down, as a mean over the time after `start`.

    A service counts while it wants at least two replicas and has a ready one.
    """

    def __init__(self, api: ApiServer, start: float) -> None:
        self._api, self._until = api, start
        self._replicated: set[str] = set()  # the UIDs of the services that want at least two replicas
        self._ready_on: dict[str, Counter[str]] = {}  # by a service's UID, its ready pods on each node
        self._service_of: dict[str, str] = {}  # by the UID of a ready pod
        self._counted: set[str] = set()
        self._on_one_node: set[str] = set()
        self._seconds = self._share_seconds = 0.0
        api.pods.observers.append(self._on_pod)
        for plural in _SERVICES:
            api[plural].observers.append(self._on_service)

    def mean(self) -> float:
        """Time in which no service counted is left out."""
        self._advance()
        return self._share_seconds / self._seconds if self._seconds else 0.0

    def _on_service(self, old: Document | None, new: Document | None) -> None:
        uid = uid_of(new or old or {})
        _include(self._replicated, uid, bool(new and not owner_of(new) and new["spec"]["replicas"] >= 2))
        self._update(uid)

    def _on_pod(self, old: Document | None, new: Document | None) -> None:
        pod = new or old or {}
        uid, serves = uid_of(pod), bool(new and is_active(new) and is_ready(new))
        if serves and uid not in self._service_of and (workload := self._api.workload_of(pod)):
            service = self._service_of[uid] = uid_of(workload)
            self._ready_on.setdefault(service, Counter())[node_of(pod)] += 1
            self._update(service)
        elif not serves and uid in self._service_of:
            service = self._service_of.pop(uid)
            self._ready_on[service] -= Counter([node_of(pod)])
            if not self._ready_on[service]:
                del self._ready_on[service]
            self._update(service)

    def _update(self, service: str) -> None:
        self._advance()
        nodes = len(self._ready_on.get(service, ())) if service in self._replicated else 0
        _include(self._counted, service, nodes > 0)
        _include(self._on_one_node, service, nodes == 1)

    def _advance(self) -> None:
        if (seconds := self._api.clock.elapsed - self._until) > 0:
            self._until += seconds
            if self._counted:
                self._seconds += seconds
                self._share_seconds += seconds * len(self._on_one_node) / len(self._counted)


class Restarts:
    """Evictions by owner. Each counts as one divided by the replicas that the owner wanted at that moment."""

    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._by_owner: dict[str, list[tuple[float, float]]] = {}
        api.pods.observers.append(self._on_pod)

    def most_per_owner_hour(self) -> float:
        return max(map(partial(busiest_window, seconds=_HOUR), self._by_owner.values()), default=0.0)

    def _on_pod(self, old: Document | None, new: Document | None) -> None:
        if not (old and new and condition(new, "DisruptionTarget")) or condition(old, "DisruptionTarget"):
            return
        if not is_daemon(new) and (owner := self._api.workload_of(new)):
            replicas = int(owner["spec"].get("parallelism" if owner["kind"] == "Job" else "replicas", 1))
            self._by_owner.setdefault(uid_of(owner), []).append((self._api.clock.elapsed, 1 / max(replicas, 1)))


def busiest_window(amounts: Iterable[tuple[float, float]], seconds: float) -> float:
    """The highest sum within any span of that length. Each amount comes with its moment, the earliest first."""
    window, total, most = deque[tuple[float, float]](), 0.0, 0.0
    for moment, amount in amounts:
        window.append((moment, amount))
        total += amount
        while window[0][0] <= moment - seconds:
            total -= window.popleft()[1]
        most = max(most, total)
    return most


def _include(members: set[str], member: str, included: bool) -> None:
    if included:
        members.add(member)
    else:
        members.discard(member)
