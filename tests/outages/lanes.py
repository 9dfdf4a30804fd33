"""An outage scenario's own part of a shared System."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.removal_lane import RemovalLane, node_of
from tests.harness.judge import DISRUPTED, is_ready
from tests.harness.process import wait_for

PATIENCE = 120
A_FEW_LOOKS = 8  # seconds in which a move would have given its notice and evicted, if it were going to
CORDON, NO_LOAD_BALANCERS = "a cordon", "node.kubernetes.io/exclude-from-external-load-balancers"
LEAVING_SIGNS = {DISRUPTED, "ToBeDeletedByClusterAutoscaler", CORDON, NO_LOAD_BALANCERS}
SCENARIOS = {}


def scenario(*variations, into=SCENARIOS):
    """Registers a function of a lane. With variations, it runs once for each, and takes it as a second argument."""

    def register(function):
        for variation in variations:
            into[f"{function.__name__}-{variation}"] = lambda lane, own=variation: function(lane, own)
        if not variations:
            into[function.__name__] = function
        return function

    return register


def play_side_by_side(scenarios, new_lane, request, test):
    """Plays those that were selected as parameters of that test, each in a lane of its own. Returns their futures."""

    def play(name):
        lane = new_lane(f"lane{list(scenarios).index(name):02}")
        try:
            scenarios[name](lane)
            lane.check()
        finally:
            lane.close()

    chosen = {item.name for item in request.session.items}
    names = [name for name in scenarios if f"{test}[{name}]" in chosen]
    with ThreadPoolExecutor(len(names)) as threads:
        return {name: threads.submit(play, name) for name in names}


def signs_of(node):
    """Its taints' keys, and whatever else can tell others that it is leaving."""
    signs = {taint["key"] for taint in node["spec"].get("taints", ())}
    signs |= {CORDON} if node["spec"].get("unschedulable") else set()
    return signs | ({NO_LOAD_BALANCERS} & node["metadata"]["labels"].keys())


class OutageLane(RemovalLane):
    """It also follows, through its watches, how many pods serve and when each thing happened."""

    def __init__(self, system, name):
        self.serving, self.fewest_serving = set(), 0
        self.deleted_at, self.signs_at = {}, {}  # by pod UID; by node name and then sign
        self.promises = {}  # from what must hold to a check of it
        super().__init__(system, name)

    def _pod(self, change, pod):
        super()._pod(change, pod)
        uid = pod["metadata"]["uid"]
        if "deletionTimestamp" in pod["metadata"]:
            self.deleted_at.setdefault(uid, time.monotonic())
        (self.serving.add if change != "DELETED" and is_ready(pod) else self.serving.discard)(uid)
        self.fewest_serving = min(self.fewest_serving, len(self.serving))

    def _node(self, change, node):
        super()._node(change, node)
        name, now = node["metadata"]["name"], time.monotonic()
        before = self.signs_at.get(name, {})
        self.signs_at[name] = {sign: before.get(sign, now) for sign in signs_of(node)}

    def promise(self, what, holds):
        """From now on, any wait of this lane fails as soon as `holds` does not."""
        self.promises[what] = holds

    def promise_serving(self, least, of):
        self.until(lambda: len(self.serving) == of, "the watch to catch up")
        self.fewest_serving = of
        self.promise(f"at least {least} of {of} pods serve", lambda: self.fewest_serving >= least)

    def promise_untouched(self, claims):
        self.promise("no pod is deleted", lambda: not self.deleted)
        self.promise("the instances run", lambda: all(self.instance(claim).state == "running" for claim in claims))

    def check(self):
        for what, holds in self.promises.items():
            assert holds(), f"it is no longer true that {what}"

    def until(self, condition, what, interval=0.5):
        def checked():
            value = condition()
            self.check()
            return value

        return wait_for(checked, PATIENCE, f"{what} in pool {self.name}", interval)

    def observe(self, seconds=A_FEW_LOOKS):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end, "time to pass")

    def drift(self):
        self.change(template={"metadata": {"labels": {"release": "2"}}})

    def await_event(self, reason, *words):
        """An Event whose message and object's name, taken together, hold all these words."""

        def found():
            events = self.api.list("/api/v1/events", fieldSelector=f"reason={reason}")
            texts = (f"{event['involvedObject']['name']}: {event['message']}" for event in events)
            return next((text for text in texts if all(word in text for word in words)), None)

        return self.until(found, f"an Event {reason} that names {words}", 1)

    def await_kept_because(self, claim, *words):
        """`tidepack explain node` gives a reason that holds one of these words."""
        reasons = []

        def explained():
            report = json.loads(self.system.cli("explain", "node", node_of(claim), "-o", "json").stdout)
            reasons.append(report.get("keptBecause") or "")
            return any(word in reasons[-1] for word in words)

        try:
            self.until(explained, f"`explain node` to name one of {words}", 5)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; it says {reasons[-1]!r}") from None
