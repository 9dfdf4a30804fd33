"""Checks that every Commitment and NodeOverlay is told whether it applies. Like the judge, it reads only the API."""

from collections.abc import Callable

from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import key_of, uid_of


class StatusCheck:
    def __init__(self, api: ApiServer, longest_wait: float, report: Callable[[str, str], None]) -> None:
        self._api, self._longest_wait, self._report = api, longest_wait, report
        self._since: dict[str, float] = {}  # by the UID of an object that has no conditions

    def check(self) -> None:
        now = self._api.clock.elapsed
        objects = (found for plural in ("commitments", "nodeoverlays") for found in self._api[plural].items.values())
        waiting = {uid_of(found): found for found in objects if not found.get("status", {}).get("conditions")}
        self._since = {uid: self._since.get(uid, now) for uid in waiting}
        for uid, found in waiting.items():
            if (seconds := now - self._since[uid]) > self._longest_wait:
                self._report(f"{found['kind']} {key_of(found)}", f"It has had no condition for {seconds:.0f} s.")
