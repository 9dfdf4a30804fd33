"""What happened to each pod, as seen from the API server."""

from dataclasses import dataclass

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.pods import condition, is_daemon, node_of
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import key_of, uid_of


@dataclass(slots=True)
class PodHistory:
    """Times are seconds from the start."""

    key: str
    workload: str  # KIND/NAMESPACE/NAME, or empty for a bare pod
    created: float
    bound: float | None = None
    evicted: float | None = None
    ended: float | None = None
    node: str = ""

    def wait(self, end: float) -> float:
        """Until its bind or, without one, until its own end or the run's."""
        return next(moment for moment in (self.bound, self.ended, end) if moment is not None) - self.created


class History:
    """DaemonSets' pods are left out: they never wait for a node, and they go with theirs."""

    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self.pods: dict[str, PodHistory] = {}
        api.pods.observers.append(self._on_pod)

    def _on_pod(self, old: Document | None, new: Document | None) -> None:
        pod, now = new or old or {}, self._api.clock.elapsed
        if is_daemon(pod):
            return
        if old is None:
            owner = self._api.workload_of(pod)
            self.pods[uid_of(pod)] = PodHistory(key_of(pod), f"{owner['kind']}/{key_of(owner)}" if owner else "", now)
        history = self.pods[uid_of(pod)]
        if history.bound is None and node_of(pod):
            history.bound, history.node = now, node_of(pod)
        if history.evicted is None and condition(pod, "DisruptionTarget"):
            history.evicted = now
        if new is None:
            history.ended = now
