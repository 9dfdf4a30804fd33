"""Seeded fault schedules: a scale-up, a drift and a scale-down under faults, judged from the API server and EC2."""

import random
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from benchmarks import workloads
from tests.chaos import faults, features, surroundings
from tests.chaos.availability import Availability
from tests.harness.kubelet import Boot
from tests.harness.process import wait_for
from tests.harness.redis_server import RedisServer, SentinelGroup
from tests.harness.system import System
from tests.outages.neighbours import is_foreign
from tests.outages.slow_pods import GAINS_LABEL, READY_AFTER, annotated, with_slow_pods

CPU_LIMIT, BUDGET = 96, 2
COVERING_SEEDS = 27  # So many, from 0, hold every fault.
_SEEDS_A_DRIFT = 3  # A drift takes as long as the other two phases together, so not every schedule has one.
_SETTINGS = {
    "taskDeadlineSeconds": 4,
    "leaseSeconds": 4,
    "registrationTimeoutSeconds": 12,
    "visibilitySeconds": 5,
    "minNodeAgeSeconds": 0,
}
# As variables, which a release that lacks these settings ignores.
_VARIABLES = {"TIDEPACK_DRAIN_NOTICE_SECONDS": "1", "TIDEPACK_REMOVAL_WINDOW_SECONDS": "10"}


class Schedule(NamedTuple):
    seed: int
    up: list[str]
    down: list[str]
    drift: Sequence[str] = ()  # With no fault here, the pool does not drift.


class Outcome(NamedTuple):
    problems: list[str]
    recovery: float  # the longest of the phases' times from the last fault's end until all pods ran


def draw(seed, *, sentinel=False):
    """Seeds take the faults in turn, so that a few dozen cover them all; a second fault is drawn by chance."""
    rng, common = random.Random(seed), faults.ANY_PHASE | ({} if sentinel else faults.REDIS_RESTARTS)
    up, down = [*faults.SCALE_UP, faults.POISON, *common], [*common, *faults.SCALE_DOWN]
    chosen = [up[seed % len(up)], rng.choice([*common, *surroundings.LAUNCHING])]
    turn, rest = divmod(seed, _SEEDS_A_DRIFT)
    drift = [] if rest else [list(faults.DRIFT)[turn % len(faults.DRIFT)]]
    return Schedule(seed, list(dict.fromkeys(chosen)), [down[seed % len(down)]], drift)


class ChaoticSystem(System):
    def __enter__(self):
        with with_slow_pods():
            return super().__enter__()

    def env(self):
        return super().env() | _VARIABLES


def chaotic_system(directory, aws, *, sentinel=False, **settings):
    program = sys.executable, "-m", "tests.chaos.faulty"
    return ChaoticSystem(
        directory, aws, settings=_SETTINGS | settings, redis=SentinelGroup if sentinel else RedisServer, program=program
    )


def _disruption_budget(app, **spec):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }


def _workload(seed):
    """Only `spread` and `tolerant` have a PDB."""
    rng, names = random.Random(seed), [f"s{seed}-{part}" for part in ("spread", "apart", "plain", "tolerant", "slow")]
    spread, apart, plain, tolerant, slow = names
    every_taint = [{"operator": "Exists", "effect": "NoSchedule"}]
    return [
        workloads.deployment(
            spread, rng.randrange(9, 16), "500m", "1Gi", topologySpreadConstraints=[workloads.spread({"app": spread})]
        ),
        workloads.deployment(
            apart, 4, "1", "1Gi", affinity=workloads.pod_rule("podAntiAffinity", {"app": apart}, workloads.HOST)
        ),
        annotated(workloads.deployment(plain, rng.randrange(8, 14), "1500m", "2Gi"), {GAINS_LABEL: "member"}),
        workloads.deployment(tolerant, 4, "200m", tolerations=every_taint),
        annotated(workloads.deployment(slow, 4, "200m"), {READY_AFTER: 3}),
        _disruption_budget(spread, maxUnavailable=2),
        _disruption_budget(tolerant, maxUnavailable=1),
    ]


def _phase(system, rng, names, change, pods, patience):
    """Returns the seconds from the last fault's end until `pods` ran."""
    with ExitStack() as cleanup:
        running = [
            cleanup.enter_context(closing(faults.EVERY[name](system, rng))) for name in names if name in faults.EVERY
        ]
        for fault in running:
            next(fault)
        change()
        for fault in running:
            next(fault, None)
    ended = time.monotonic()
    wait_for(lambda: system.judge.running() == pods, patience, f"{pods} running pods", 0.2)
    return time.monotonic() - ended


def _drift(system, rng, schedule, pods, patience):
    """Every node drifts. Replacing them all would take minutes, so it is enough that one goes after the faults."""

    def release(name):
        template = {"metadata": {"labels": {"release": f"{schedule.seed}-{name}"}}}
        system.api.patch("/apis/tidepack.dev/v1/nodepools/general", {"spec": {"template": template}})

    recovery = _phase(system, rng, schedule.drift, lambda: release("first"), pods, patience)
    old = {pod["spec"].get("nodeName") for pod in system.judge.pods()} & system.judge.nodes().keys()
    release("second")  # After a move is called off, its node is left alone for minutes unless its pool changes.
    wait_for(lambda: old - system.judge.nodes().keys(), patience, "a drifted node to be replaced", 0.2)
    return recovery


def run(system, schedule, patience=120, *, await_start=True):
    rng, objects = random.Random(schedule.seed), _workload(schedule.seed)
    replicas = {
        found["metadata"]["name"]: found["spec"]["replicas"] for found in objects if found["kind"] == "Deployment"
    }
    objects += features.objects(schedule.seed, f"s{schedule.seed}-plain")
    pods = sum(replicas.values()) + features.GANG_PODS
    if faults.POISON in schedule.up:
        objects.append(workloads.deployment(f"s{schedule.seed}-poison", 1, "200", labels={"poison": "yes"}))
    pool = workloads.pool(
        limits={"cpu": CPU_LIMIT - features.OTHER_VCPUS},
        disruption={"budgets": [{"nodes": str(BUDGET)}], "consolidateAfter": "2s"},
    )
    features.install(system, pool)
    if await_start:
        features.await_start(system, pool)
    system.api.apply([workloads.daemon_set("agent")])
    system.kubelets.behaviour = lambda instance: Boot(0.5, 0.5, never_registers=is_foreign(instance))
    system.problems = []  # what the faults themselves find
    system.availability = availability = Availability()
    availability.expect(objects)
    judge, recovery, problems, watch = system.judge, 0.0, [], availability.watch(system.api)

    def grow():
        system.api.apply(objects)
        features.scale_static_pool(system, 1)

    def shrink():
        for name, count in replicas.items():
            availability.will_scale(name, count // 2)
            system.scale(name, count // 2)

    try:
        recovery = _phase(system, rng, schedule.up, grow, pods, patience)
        problems += system.verdict(patience)
        if schedule.drift:
            recovery = max(recovery, _drift(system, rng, schedule, pods, patience))
        left = sum(count // 2 for count in replicas.values()) + features.GANG_PODS
        recovery = max(recovery, _phase(system, rng, schedule.down, shrink, left, patience))
        for name in (*replicas, f"s{schedule.seed}-gang"):
            availability.will_scale(name, 0)
        for found in objects:
            system.api.delete(system.api.path_of(found))
        features.scale_static_pool(system, 0)
        wait_for(
            lambda: not judge.ours("running") and not system.claims() and not judge.nodes(), patience, "no nodes", 0.2
        )
    except TimeoutError as error:
        problems.append(str(error))
    finally:
        watch.stop()
    problems += judge.harm() + system.problems + availability.problems
    problems += [f"{judge.most_vcpus} vCPUs ran under a limit of {CPU_LIMIT}"] * (judge.most_vcpus > CPU_LIMIT)
    problems += [f"{judge.most_disrupted} nodes were disrupted under a budget of {BUDGET}"] * (
        judge.most_disrupted > BUDGET
    )
    return Outcome(list(dict.fromkeys(problems)), recovery)
