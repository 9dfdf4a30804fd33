import copy
import threading
import time
from collections import Counter, defaultdict

from benchmarks import workloads
from benchmarks.running import parse, plan_inventory
from tests.harness.judge import PODS, is_ready
from tests.harness.process import wait_for
from tests.harness.system import System
from tests.planning.disruption.support import pdb
from tidepack.stages.view import ClusterView

SETTINGS = {"minNodeAgeSeconds": 0, "disruptionSeconds": 0.5, "reservationSeconds": 4}
SETTINGS |= {"drainNoticeSeconds": 0, "removalWindowSeconds": 2}
QUIET_CYCLES = 20


class Availability:
    """The fewest ready pods that each app has had since `start`, by the API server's own order of events."""

    def __init__(self, api):
        self._ready, self._lock, self.fewest = defaultdict(set), threading.Lock(), {}
        self.watch = api.watch(PODS, self._pod)

    def start(self, replicas):
        wait_for(lambda: all(len(self._ready[app]) == count for app, count in replicas.items()), 60, "the replicas")
        with self._lock:
            self.fewest = dict(replicas)

    def _pod(self, change, pod):
        app = pod["metadata"]["labels"]["app"]
        with self._lock:
            ready = self._ready[app]
            (ready.add if change != "DELETED" and is_ready(pod) else ready.discard)(pod["metadata"]["uid"])
            if app in self.fewest:
                self.fewest[app] = min(self.fewest[app], len(ready))


def allow(system, nodes):
    budgets = {"spec": {"disruption": {"budgets": [{"nodes": str(nodes)}]}}}
    system.api.patch("/apis/tidepack.dev/v1/nodepools/general", budgets)


def await_quiet(system, timeout):
    """Until that many scans in a row have left every node, pod and instance as it was."""
    judge, keys, deadline = system.judge, system.store.keys, time.monotonic() + timeout
    last, since, cycle = None, 0, 0
    while cycle < since + QUIET_CYCLES:
        assert time.monotonic() < deadline, "it never came to rest"
        with keys.reaching() as client:
            cycle = int(client.hget(keys.prefix + "numbers", "cycle"))
        with ClusterView(system.store).current() as state:
            busy = bool(state.commands)
        seen = set(judge.nodes()), len(judge.evicted), len(judge.ours()), len(judge.ours("running"))
        if busy or seen != last:
            last, since = seen, cycle
        time.sleep(0.5)


def halve(system, objects):
    """Returns the figures of a scale-down to half the replicas."""
    objects, judge = copy.deepcopy(objects), system.judge
    deployments = {found["metadata"]["name"]: found["spec"] for found in objects if found["kind"] == "Deployment"}
    system.api.apply([found for found in objects if found["kind"] != "Deployment"])
    allow(system, 0)
    system.api.apply([found for found in objects if found["kind"] == "Deployment"] + list(map(pdb, deployments)))
    system.await_pods(sum(spec["replicas"] for spec in deployments.values()), timeout=150)
    before, availability = judge.cost(), Availability(system.api)
    try:
        for name, spec in deployments.items():
            spec["replicas"] -= spec["replicas"] // 2
            system.scale(name, spec["replicas"])
        replicas = Counter({name: spec["replicas"] for name, spec in deployments.items()})
        availability.start(replicas)
        allow(system, 2)
        await_quiet(system, 200)
    finally:
        availability.watch.stop()
    system.await_pods(replicas.total())
    with ClusterView(system.store).current() as state:
        fresh = plan_inventory(parse(objects), state.catalog)
    return {
        "before": before,
        "after": judge.cost(),
        "fresh": fresh.cost,
        "pods": replicas.total(),
        "evictions": len(judge.evicted),
        "most nodes disrupted": judge.most_disrupted,
        "most replicas down": max(count - availability.fewest[app] for app, count in replicas.items()),
    }


def test_a_halved_workload_is_repacked_within_budgets_and_then_left_alone(tmp_path, aws):
    objects = workloads.services(300)
    with System(tmp_path, aws, settings=SETTINGS, qps=500) as system:
        figures = halve(system, objects)
        print(figures)

        assert figures["after"] <= 1.1 * figures["fresh"]
        # Restarts are free here, so a pod may move twice. tests/simulation/test_scale_down.py has the default price.
        assert 0 < figures["evictions"] <= 2 * figures["pods"]
        assert figures["most nodes disrupted"] <= 2
        assert figures["most replicas down"] == 1
        assert system.verdict() == []

        for found in objects:
            if found["kind"] == "Deployment":
                system.scale(found["metadata"]["name"], 0)
        judge = system.judge
        wait_for(lambda: not (judge.ours("running") or judge.nodes() or system.claims()), 90, "no instance", 0.3)
        assert judge.most_disrupted <= 2
        assert system.verdict() == []
