"""The simulated scheduler against the real one, on seeded clusters. DIFFERENTIAL_SEEDS=200 is the long run.

At verbosity 10, kube-scheduler logs each node's final score. The two must pass the same nodes and set them the same
distance apart, so the simulator's choice is one that the real scheduler ranks first.
"""

import json
import os
import re
from random import Random

import pytest

from benchmarks import workloads
from benchmarks.workloads import HOST, PREFERRED, REQUIRED, ZONE, ZONES, requirement
from tests.harness.control_plane import ControlPlane
from tests.harness.process import Child, wait_for
from tests.harness.tools import require
from tests.simulation.support import node
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import key_of, uid_of
from tidepack.simulation.clock import VirtualClock
from tidepack.simulation.scheduler import scores
from tidepack.simulation.scheduler.scheduler import Scheduler

SEEDS = int(os.environ.get("DIFFERENTIAL_SEEDS", "8"))
PODS = 25
APPS = [f"app{number}" for number in range(6)]
SCORE = re.compile(r'"Calculated node\'s final score for pod".* pod="([^"]+)" node="([^"]+)" score=(\d+)')


def draw_nodes(rng, seed):
    for number in range(rng.randint(4, 9)):
        taints = [{"key": f"soft{n}", "effect": "PreferNoSchedule"} for n in range(3) if rng.random() < 0.2]
        taints += [{"key": "hard", "effect": "NoSchedule"}] if rng.random() < 0.1 else []
        cpu, labels = rng.choice((2, 4, 8, 16)), {"disk": rng.choice(("ssd", "hdd")), "size": str(number)}
        labels |= {"rack": f"r{rng.randint(1, 3)}"} if rng.random() < 0.8 else {}
        memory = f"{cpu * rng.choice((2, 4, 8))}Gi"
        yield node(f"n{seed}-{number}", str(cpu), memory, zone=rng.choice(ZONES), labels=labels, taints=taints)


def draw_template(rng, app):
    def term():
        return {
            "topologyKey": rng.choice((HOST, ZONE, "rack")),
            "labelSelector": {"matchLabels": {"app": rng.choice(APPS)}},
        }

    def spread(key):
        policies = {
            "nodeTaintsPolicy": rng.choice(("Honor", "Ignore")),
            "nodeAffinityPolicy": rng.choice(("Honor", "Ignore")),
        }
        when = rng.choice(("ScheduleAnyway", "ScheduleAnyway", "DoNotSchedule"))
        return workloads.spread({"app": app}, key, rng.randint(1, 3), when, **policies)

    wishes = [requirement("disk", "ssd"), requirement(ZONE, ZONES[0]), requirement("size", "3", operator="Gt")]
    preferred = [{"weight": rng.randint(1, 100), "preference": {"matchExpressions": [wish]}} for wish in wishes]
    affinity = {"nodeAffinity": {PREFERRED: [wish for wish in preferred if rng.random() < 0.25]}}
    for kind in ("podAffinity", "podAntiAffinity"):
        soft = [{"weight": rng.randint(1, 100), "podAffinityTerm": term()} for _ in range(2) if rng.random() < 0.2]
        affinity[kind] = {PREFERRED: soft, REQUIRED: [term()] if rng.random() < 0.12 else []}
    return workloads.template(
        app,
        rng.choice(("0", "100m", "250m", "700m", "1500m")),
        rng.choice(("0", "128Mi", "1Gi", "3Gi")),
        affinity=affinity,
        nodeSelector={"disk": "ssd"} if rng.random() < 0.2 else {},
        tolerations=[{"key": key, "operator": "Exists"} for key in ("soft0", "soft1", "hard") if rng.random() < 0.3],
        topologySpreadConstraints=[spread(key) for key in (HOST, ZONE, "rack") if rng.random() < 0.22],
    )


class RealScheduler:
    def __init__(self, plane, log):
        self.api, self._log = plane.api, log

    def create(self, made):
        return self.api.create(self.api.path_of(made).rpartition("/")[0], made)

    def logged(self):
        return self._log.read_text(errors="replace")

    def schedule(self, pod):
        """The node that it binds the pod to, if any. A pod that it cannot place is deleted."""
        self.create(pod)
        path = self.api.path_of(pod)
        found = wait_for(lambda: (now := self.api.get(path))["status"].get("conditions") and now, 120, path, 0.005)
        if not (name := found["spec"].get("nodeName")):
            self.api.delete(path, grace=0)
        return name

    def play(self, seed):
        """Each object in order, with the node that a pod went to."""
        rng, namespace, steps = Random(seed), f"seed{seed}", []
        self.api.delete("/api/v1/nodes")
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        templates, owners = {app: draw_template(rng, app) for app in APPS}, {}
        for app in APPS[:4]:  # the pods of these get the default spread constraints
            spec = {"replicas": 0, "selector": {"matchLabels": {"app": app}}, "template": templates[app]}
            meta = {"name": app, "namespace": namespace}
            made = self.create({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": meta, "spec": spec})
            owners[app] = [
                {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": uid_of(made), "controller": True}
            ]
            steps.append((made, None))
        steps += [(self.create(made), None) for made in draw_nodes(rng, seed)]
        self._await_nodes(namespace, steps[-1][0]["metadata"]["name"])
        for number in range(PODS):
            app = rng.choice(APPS)
            meta = {
                "name": f"p{number}",
                "namespace": namespace,
                "labels": {"app": app},
                "ownerReferences": owners.get(app, []),
            }
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": templates[app]["spec"]}
            steps.append((pod, self.schedule(pod)))
        return steps

    def _await_nodes(self, namespace, last):
        wait_for(
            lambda: re.search(rf'"Add event for node".* node="{last}"', self.logged()), 120, f"{last} of {namespace}"
        )


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """For each seed, its steps; and for each pod that had a choice, the real scores."""
    with ControlPlane(tmp_path_factory.mktemp("plane"), controllers=False) as plane:
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        }
        (plane.directory / "scheduler.json").write_text(json.dumps(config))
        flags = "--secure-port=0", "--config=scheduler.json", "--vmodule=schedule_one=10,eventhandlers=3"
        log = plane.directory / "scheduler.log"
        child = Child([require("kube-scheduler"), *flags], log, {}, plane.directory)
        try:
            real = RealScheduler(plane, log)
            seeds = [real.play(seed) for seed in range(SEEDS)]
        finally:
            child.kill()
    ranked = {}
    for pod, name, score in SCORE.findall(real.logged()):
        ranked.setdefault(pod, {})[name] = int(score)
    return seeds, ranked


def behind_the_best(ranking):
    return {name: max(ranking.values()) - score for name, score in ranking.items()}


def compare(played):
    """The pods for which the rankings differ, and those for which the simulator's pick is not among the real best."""
    (seeds, ranked), different, wrong = played, {}, []
    for steps in seeds:
        api = ApiServer(VirtualClock(), Random(0))
        scheduler = Scheduler(api, 100, Random(0))
        for made, bound_to in steps:
            if made["kind"] != "Pod":
                api[f"{made['kind'].lower()}s"].create(made)
                continue
            ours = scheduler.rank(made)[0]
            theirs = behind_the_best(ranked.get(key_of(made)) or ({bound_to: 0} if bound_to else {}))
            if (mine := behind_the_best({found.name: score for found, score in ours.items()})) != theirs:
                different[key_of(made)] = mine, theirs
            if ours and theirs.get(scheduler.choose(ours).name) != 0:
                wrong.append(key_of(made))
            if bound_to:
                api.create_pod(made | {"spec": made["spec"] | {"nodeName": bound_to}})
    return different, wrong


@pytest.mark.timeout(300 + 30 * SEEDS)
def test_it_picks_a_node_that_the_real_scheduler_ranks_first(played):
    different, wrong = compare(played)
    choices = sum(len(set(ranking.values())) > 1 for ranking in played[1].values())
    print(f"{SEEDS} seeds, {SEEDS * PODS} pods, {choices} with unequal nodes, {len(different)} ranked differently")
    assert (wrong, different) == ([], {})
    assert choices > SEEDS * PODS / 2


@pytest.mark.parametrize("plugin", scores.PLUGINS)
def test_it_fails_without_any_one_plugin(played, monkeypatch, plugin):
    monkeypatch.setitem(scores.PLUGINS, plugin, 0)
    assert compare(played)[0]


def test_it_fails_without_the_default_spread_constraints(played, monkeypatch):
    monkeypatch.setattr(scores, "_DEFAULT_SPREADS", ())
    assert compare(played)[0]
