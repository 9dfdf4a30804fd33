"""Checks from the API server's objects alone that each CapacityBuffer has its room, or says why not."""

from collections import Counter

from tidepack.manifests.common import Document
from tidepack.simulation.apiserver.pods import amounts, is_ready, occupied_node, pod_info
from tidepack.simulation.apiserver.storage import key_of
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.judge import LONGEST_WAIT_SECONDS, Invariant, Judge

_CHECK_SECONDS = 30
_EXCUSES = ("NoRoom", "Invalid", "NotServed")


class BufferJudge:
    """It goes by requests alone. Scheduling rules can only leave less room, so it never objects in error."""

    def __init__(self, cluster: SimulatedCluster, judge: Judge, min_priority: int) -> None:
        self._min_priority = min_priority  # the room of pods below it counts as free
        self._api, self._clock, self._judge = cluster.api, cluster.clock, judge
        self._short_since: dict[str, float] = {}
        cluster.clock.every(_CHECK_SECONDS, self._check)

    def _check(self) -> None:
        now, buffers = self._clock.elapsed, self._api["capacitybuffers"].items
        free = self._free_room() if buffers else []
        short = (key for key, buffer in buffers.items() if self._is_short(buffer, free))
        self._short_since = {key: self._short_since.get(key, now) for key in short}
        for key, start in self._short_since.items():
            if now - start > LONGEST_WAIT_SECONDS:
                message = f"It has lacked room for {now - start:.0f} s, and tidepack has given no reason."
                self._judge.report(Invariant.BUFFER_LEFT_SHORT, key, message)

    def _free_room(self) -> list[Counter[str]]:
        rooms = []
        for node in self._api.nodes.items.values():
            if is_ready(node) and not node["spec"].get("unschedulable"):
                rooms.append(amounts(node["status"].get("allocatable", {})))
                for pod in filter(occupied_node, self._api.pods_on[key_of(node)].values()):
                    if pod["spec"].get("priority", 0) >= self._min_priority:
                        rooms[-1] -= pod_info(pod).requests
        return rooms

    def _is_short(self, buffer: Document, free: list[Counter[str]]) -> bool:
        status = buffer.get("status", {})
        if "conditions" not in status:
            return True
        if any(found["reason"] in _EXCUSES for found in status["conditions"]) or not (pod := self._pod(buffer)):
            return False
        requests = pod_info(pod).requests
        held = sum(min(room[resource] // amount for resource, amount in requests.items()) for room in free)
        return bool(held < status["replicas"])

    def _pod(self, buffer: Document) -> Document | None:
        namespace, spec = buffer["metadata"]["namespace"], buffer["spec"]
        reference = spec.get("scalableRef") or spec.get("podTemplateRef", {})
        collection = self._api[f"{reference.get('kind', 'PodTemplate').lower()}s"]
        owner = collection.items.get(f"{namespace}/{reference.get('name')}", {})
        template = owner.get("template") or owner.get("spec", {}).get("template")
        return {"metadata": {"namespace": namespace}, "spec": template.get("spec", {})} if template else None
