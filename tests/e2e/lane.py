"""One scenario's own part of a shared System, so that many scenarios can run on one control plane."""

from tests.harness.judge import CLAIMS
from tests.harness.process import wait_for
from tests.planning.support import POOL

POOL_TAG, PATIENCE = "tidepack.dev/nodepool", 90


class Lane:
    """It owns the pool that has its name, and any pool named `NAME.SUFFIX`."""

    def __init__(self, system, name):
        self.system, self.api, self.aws, self.name = system, system.api, system.aws, name

    def owns(self, pool):
        return pool.partition(".")[0] == self.name

    def claims(self):
        return [claim for claim in self.api.list(CLAIMS) if self.owns(claim["metadata"]["labels"].get(POOL, ""))]

    def instances(self, state=None):
        return [found for found in self.aws.instances(state) if self.owns(found.tags.get(POOL_TAG, ""))]

    def event_messages(self, about, *reasons):
        events = self.api.list("/api/v1/events", fieldSelector=f"involvedObject.name={about['metadata']['name']}")
        return [event["message"] for event in events if event["reason"] in reasons]

    def await_event_on(self, about, *reasons):
        return self.until(lambda: self.event_messages(about, *reasons), f"an Event {reasons}")[0]

    def until(self, condition, what):
        return wait_for(condition, PATIENCE, f"{what} in lane {self.name}", 0.3)
