"""Whatever the cluster, a constant load ends in no more launches or evictions, and no pod wastes over two nodes.

`REST_SEEDS=200` tries that many clusters, and `REST_SEEDS=40-60` those.
"""

import math
import os
from collections import Counter
from random import Random

import pytest

from benchmarks import workloads
from benchmarks.workloads import HOST, ZONE, ZONES, requirement
from tests.planning.support import CAPACITY, EBS_ZONE, TYPE, L, M, S, bound_claim, manifest, mounts, storage_class
from tests.simulation.quirks import Quirks, resize
from tests.simulation.support import pdb, simulation, stateful_set
from tests.stages.rig import CATALOG
from tidepack.manifests.crds.nodeclaims import read_node_claim
from tidepack.simulation.apiserver.pods import is_active, is_daemon, labels_of, node_of
from tidepack.simulation.apiserver.storage import key_of, merged
from tidepack.stages.settings import PipelineSettings

FIRST, _, END = os.environ.get("REST_SEEDS", "3").rpartition("-")
GAINED = "example.com/has-feature"
# Rest must come within the first time, and last for the second, which is longer than any first back-off.
SETTLING_SECONDS, QUIET_SECONDS = 1800, 900
SETTINGS = PipelineSettings(
    initialization_timeout_seconds=120,
    min_node_age_seconds=60,
    sweep_seconds=10,
    disruption_seconds=30,
    reap_seconds=300,
    refresh_seconds=600,
)


def draw_pool(rng):
    types = rng.choice(((S, M, L), (S, M, L), (S, M), (M, L)))
    rules = [requirement(TYPE, *types), requirement(CAPACITY, "on-demand")]
    limits = {"limits": {"cpu": rng.choice((8, 16))}} if rng.random() < 0.25 else {}
    disruption = {"consolidateAfter": "0s", "budgets": [{"nodes": rng.choice(("10%", "100%"))}]}
    return workloads.pool("general", rules, disruption=disruption, **limits)


def draw_quirks(rng):
    taint = rng.choice(("readiness.k8s.io/network", "node.cilium.io/agent-not-ready", "example.com/warming-up"))
    lifted = rng.choice((10, 45, 90, math.inf if taint.startswith("example") else 20))
    less = {"ephemeral-storage": "70Mi", "cpu": "300m", "memory": "500Mi"}
    return Quirks(
        ebs_label_after=rng.choice((0, 20, 60, math.inf)),
        taints={taint: lifted} if rng.random() < 0.4 else {},
        labels={GAINED: rng.choice((1, 30))} if rng.random() < 0.5 else {},
        labelled_types=rng.choice(((), (), (M,))),
        less={resource: amount for resource, amount in less.items() if rng.random() < 0.3},
    )


def draw_daemon_sets(rng):
    for number in range(rng.randint(0, 2)):
        options = rng.choice(({}, {}, {"nodeSelector": {GAINED: "true"}}, {"more": {"example.com/device": "1"}}))
        made = workloads.daemon_set(f"agent{number}", rng.choice(("50m", "300m")), **options)
        if rng.random() < 0.6:
            made["spec"]["template"]["spec"]["containers"].append({"name": "unsized", "image": "app"})
        yield made


def draw_limit_ranges(rng):
    for namespace in ("default", "kube-system"):
        if rng.random() < 0.6:
            limits = [{"type": "Container", "defaultRequest": {"cpu": rng.choice(("100m", "700m"))}}]
            yield manifest("LimitRange", "defaults", namespace=namespace, spec={"limits": limits})


def draw_workload(rng, name):
    own, replicas = {"app": name}, rng.randint(1, 4)
    size = rng.choice(("100m", "500m", "1500m", "1800m", "3")), rng.choice(("128Mi", "128Mi", "6800Mi"))
    rules = rng.choice(
        (
            {},
            {},
            {"nodeSelector": {EBS_ZONE: rng.choice(ZONES)}},
            {"nodeSelector": {"karpenter.sh/initialized": "true"}},
            {"more": {"ephemeral-storage": rng.choice(("8Gi", "17Gi"))}},
            {"topologySpreadConstraints": [workloads.spread(own, rng.choice((ZONE, HOST)))]},
            {"topologySpreadConstraints": [workloads.spread(own, rng.choice((ZONE, HOST)), when="ScheduleAnyway")]},
            {"affinity": workloads.pod_rule("podAntiAffinity", own, HOST)},
            {"priorityClassName": "filler"},
        )
    )
    if (kind := rng.random()) < 0.15:
        yield from bound_claim(name, rng.choice(ZONES), key=rng.choice((ZONE, EBS_ZONE)))
        made = workloads.deployment(name, 1, *size, volumes=mounts(name))
    else:
        made = (stateful_set if kind < 0.35 else workloads.deployment)(name, replicas, *size, **rules)
    if rng.random() < 0.3:
        made["spec"]["template"]["spec"]["containers"].append({"name": "unsized", "image": "app"})
    yield made
    if rng.random() < 0.2:
        yield pdb(name, maxUnavailable=1)


def shrink_running_pods(cluster, app):
    """As an autoscaler of pods would, in place, and again for each successor."""

    def shrink(key):
        if (pod := cluster.api.pods.items.get(key)) and is_active(pod) and node_of(pod):
            resize(cluster, pod, "50m")

    def on_pod(old, new):
        if new and node_of(new) and not (old and node_of(old)) and labels_of(new).get("app") == app:
            cluster.clock.after(20, shrink, key_of(new))

    cluster.api.pods.observers.append(on_pod)


class Waste:
    """A node is wasted if no workload pod ever runs on it. That counts against each pod that it was bought for."""

    def __init__(self, api):
        self._bought_for, self._nodes, self._used = {}, {}, set()
        api["nodeclaims"].observers.append(self._on_claim)
        api.pods.observers.append(self._on_pod)

    def _on_claim(self, old, new):
        if new and new.get("status", {}).get("providerID"):
            claim = read_node_claim(new)
            self._bought_for[claim.name], self._nodes[claim.name] = claim.pods, claim.node

    def _on_pod(self, old, new):
        if new and not is_daemon(new):
            self._used.add(node_of(new) or None)

    def by_pod(self):
        return Counter(uid for c, uids in self._bought_for.items() if self._nodes[c] not in self._used for uid in uids)


@pytest.mark.parametrize("seed", range(int(FIRST or 0), int(END)))
def test_a_constant_load_comes_to_rest(seed):
    rng = Random(seed)
    default_class = storage_class("gp3")
    default_class["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    objects = [draw_pool(rng), default_class, manifest("PriorityClass", "filler", "scheduling.k8s.io/v1", value=-100)]
    objects += [*draw_daemon_sets(rng), *draw_limit_ranges(rng)]
    objects += [made for number in range(rng.randint(1, 4)) for made in draw_workload(rng, f"app{number}")]
    timings = {"node_ready_seconds": rng.choice((0, 10)), "pod_stop_seconds": rng.choice((0, 20))}
    made = simulation(objects, seconds=QUIET_SECONDS, timings=timings, catalog=CATALOG, settings=SETTINGS, seed=seed)
    cluster, waste, quirks = made.cluster, Waste(made.cluster.api), draw_quirks(rng).install(made.cluster)
    cluster.api.pod_webhooks.append(lambda pod: merged(pod, {"metadata": {"generation": 1}}))
    if rng.random() < 0.4:
        shrink_running_pods(cluster, "app0")

    last, changed = None, 0
    while made.clock.elapsed < changed + QUIET_SECONDS:
        made.clock.run(30)
        if (counts := (len(cluster.ec2.machines), cluster.api.evictions)) != last:
            last, changed = counts, made.clock.elapsed
            assert changed < SETTLING_SECONDS, f"{counts[0]} launches and {counts[1]} evictions, and no end"

    assert max(waste.by_pod().values(), default=0) <= 2
    assert (quirks.bound_early, made.autoscaler.errors, made.judge.violations) == ([], [], [])
