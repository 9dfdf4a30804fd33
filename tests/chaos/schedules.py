"""Seeded fault schedules: a scale-up and a scale-down under faults, judged from the API server and EC2."""

import random
import sys
import time
from typing import NamedTuple

from benchmarks import workloads
from tests.chaos import faults
from tests.harness.kubelet import Boot
from tests.harness.process import wait_for
from tests.harness.redis_server import RedisServer, SentinelGroup
from tests.harness.system import System

CPU_LIMIT, BUDGET = 96, 2
_SETTINGS = {"taskDeadlineSeconds": 4, "leaseSeconds": 4, "registrationTimeoutSeconds": 12, "minNodeAgeSeconds": 0}


class Schedule(NamedTuple):
    seed: int
    up: list[str]
    down: list[str]


class Outcome(NamedTuple):
    problems: list[str]
    recovery: float  # the longer of the two times from the last fault's end until all pods ran


def draw(seed, *, sentinel=False):
    """Seeds take the faults in turn, so that a few dozen cover them all; a second fault is drawn by chance."""
    rng, common = random.Random(seed), faults.ANY_PHASE | ({} if sentinel else faults.REDIS_RESTARTS)
    up, down = [*faults.SCALE_UP, faults.POISON, *common], [*common, *faults.SCALE_DOWN]
    chosen = [up[seed % len(up)], rng.choice(list(common))]
    return Schedule(seed, list(dict.fromkeys(chosen)), [down[seed % len(down)]])


def chaotic_system(directory, aws, *, sentinel=False, **settings):
    program = sys.executable, "-m", "tests.chaos.faulty"
    return System(
        directory, aws, settings=_SETTINGS | settings, redis=SentinelGroup if sentinel else RedisServer, program=program
    )


def _workload(seed):
    rng, names = random.Random(seed), [f"s{seed}-{part}" for part in ("spread", "apart", "plain")]
    spread, apart, plain = names
    disruption_budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": spread, "namespace": "default"},
        "spec": {"maxUnavailable": 2, "selector": {"matchLabels": {"app": spread}}},
    }
    return [
        workloads.deployment(
            spread, rng.randrange(9, 16), "500m", "1Gi", topologySpreadConstraints=[workloads.spread({"app": spread})]
        ),
        workloads.deployment(
            apart, 4, "1", "1Gi", affinity=workloads.pod_rule("podAntiAffinity", {"app": apart}, workloads.HOST)
        ),
        workloads.deployment(plain, rng.randrange(8, 14), "1500m", "2Gi"),
        disruption_budget,
    ]


def _phase(system, rng, names, change, pods, patience):
    """Returns the seconds from the last fault's end until `pods` ran."""
    running = [faults.EVERY[name](system, rng) for name in names if name in faults.EVERY]
    for fault in running:
        next(fault)
    change()
    for fault in running:
        next(fault, None)
    ended = time.monotonic()
    wait_for(lambda: system.judge.running() == pods, patience, f"{pods} running pods", 0.2)
    return time.monotonic() - ended


def run(system, schedule, patience=120):
    rng, objects = random.Random(schedule.seed), _workload(schedule.seed)
    replicas = {
        found["metadata"]["name"]: found["spec"]["replicas"] for found in objects if found["kind"] == "Deployment"
    }
    if faults.POISON in schedule.up:
        objects.append(workloads.deployment(f"s{schedule.seed}-poison", 1, "200", labels={"poison": "yes"}))
    pool = workloads.pool(
        limits={"cpu": CPU_LIMIT}, disruption={"budgets": [{"nodes": str(BUDGET)}], "consolidateAfter": "2s"}
    )
    system.api.apply([pool, workloads.node_class(), workloads.daemon_set("agent")])
    system.kubelets.behaviour = lambda instance: Boot(0.5, 0.5)
    judge, recovery, problems = system.judge, 0.0, []

    def shrink():
        for name, count in replicas.items():
            system.scale(name, count // 2)

    try:
        recovery = _phase(system, rng, schedule.up, lambda: system.api.apply(objects), sum(replicas.values()), patience)
        problems += system.verdict(patience)
        down = _phase(system, rng, schedule.down, shrink, sum(count // 2 for count in replicas.values()), patience)
        recovery = max(recovery, down)
        for found in objects:
            system.api.delete(system.api.path_of(found))
        wait_for(
            lambda: not judge.ours("running") and not system.claims() and not judge.nodes(), patience, "no nodes", 0.2
        )
    except TimeoutError as error:
        problems.append(str(error))
    problems += judge.harm()
    problems += [f"{judge.most_vcpus} vCPUs ran under a limit of {CPU_LIMIT}"] * (judge.most_vcpus > CPU_LIMIT)
    problems += [f"{judge.most_disrupted} nodes were disrupted under a budget of {BUDGET}"] * (
        judge.most_disrupted > BUDGET
    )
    return Outcome(list(dict.fromkeys(problems)), recovery)
