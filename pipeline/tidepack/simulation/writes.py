"""tidepack's write calls, as the API server sees them. A call that is refused counts too."""

from collections import Counter

from tidepack.simulation.apiserver.server import ApiServer, Request
from tidepack.simulation.availability import busiest_window

_SUBRESOURCES = {"binding": "bindings", "eviction": "evictions"}
_ALWAYS_LISTED = ("bindings", "events", "evictions", "nodeclaims", "nodes", "pods")


class Writes:
    def __init__(self, api: ApiServer, start: float) -> None:
        self._clock, self._start = api.clock, start
        self.by_kind = Counter(dict.fromkeys(_ALWAYS_LISTED, 0))
        self._patches: dict[str, list[float]] = {"nodes": [], "pods": []}
        api.request_hooks.append(self._on_request)

    def most_patches_per_minute(self) -> dict[str, int]:
        return {
            kind: round(busiest_window(((moment, 1) for moment in moments), 60))
            for kind, moments in self._patches.items()
        }

    def _on_request(self, request: Request) -> None:
        if request.method != "GET" and self._clock.elapsed >= self._start:
            kind = _SUBRESOURCES.get(request.subresource, request.plural)
            self.by_kind[kind] += 1
            if request.method == "PATCH" and kind in self._patches:
                self._patches[kind].append(self._clock.elapsed)
