"""`binding: scheduler`: displaced pods, nodes of like shape, and pods on standby."""

import pytest

from benchmarks.workloads import deployment, pod, pool, requirement, spread
from tests.simulation.support import simulation
from tests.stages.rig import UNSCHEDULABLE
from tidepack.manifests.common import format_time
from tidepack.manifests.files.catalog import make_catalog, read_catalog
from tidepack.model.assignments import AssignmentPhase
from tidepack.stages.metrics import Metric
from tidepack.stages.settings import PipelineSettings

FAMILIES = make_catalog(
    [kind for kind in read_catalog(None).types if kind.name[:2] in ("c5", "m5", "r5") and kind.vcpus <= 8]
)
CATEGORY = "karpenter.k8s.aws/instance-category"


@pytest.fixture
def rig(start):
    """The test plays the scheduler."""
    made = start(binding="scheduler")
    made.cluster.scheduler.paused = True
    return made


def pend(rig, *pods):
    rig.load(*pods)
    for made in pods:
        rig.patch("pods", f"default/{made['metadata']['name']}", UNSCHEDULABLE)
    rig.run(2)


def bind(rig, name, node):
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(rig.clock.now)}
    rig.patch("pods", f"default/{name}", {"spec": {"nodeName": node}, "status": {"conditions": [scheduled]}})


def node_of(rig, name):
    return rig.state.claims[rig.assignments()[name].node].node


def take_room(rig, name, thief, cpu):
    rig.load(pod(thief, cpu))
    bind(rig, thief, node_of(rig, name))


def test_a_pod_whose_room_is_taken_gets_another_node_in_seconds(rig):
    pend(rig, pod("web", "1500m"))
    take_room(rig, "web", "other", "1")
    rig.sweep(1)
    assert len(rig.launched()) == 1  # the scheduler may not have finished
    rig.sweep()
    assert (len(rig.launched()), rig.counted(Metric.REPLANS, "displaced")) == (2, 1)


def test_a_pod_that_still_has_its_room_keeps_it(rig):
    pend(rig, pod("web", "1"))
    take_room(rig, "web", "other", "500m")
    rig.sweep(10)
    assert (len(rig.launched()), rig.counted(Metric.REPLANS, "displaced")) == (1, 0)


def test_a_batch_waits_for_its_last_node(rig):
    rig.cluster.kubelets.duds = 1
    pend(rig, pod("a", "6"), pod("b", "6"))
    (early,) = [name for name in "ab" if node_of(rig, name)]
    take_room(rig, early, "other", "6")
    rig.sweep(10)
    assert len(rig.launched()) == 2
    rig.sweep(20)
    assert (len(rig.launched()), rig.counted(Metric.REPLANS, "unfilled")) == (3, 1)


def test_a_pod_that_always_loses_its_room_backs_off(rig):
    pend(rig, pod("web", "1500m"))
    for number in range(3):
        take_room(rig, "web", f"other-{number}", "1")
        rig.sweep(3)
    assert (len(rig.launched()), rig.assignments()["web"].phase) == (3, AssignmentPhase.REFUSED)
    assert "none of the 3 nodes" in rig.assignments()["web"].reason


def test_launches_that_served_the_batchs_other_pods_do_not_count(rig):
    names = [f"web-{number}" for number in range(6)]
    pend(rig, *(pod(name, "6") for name in names))
    for number, name in enumerate(names[:4]):
        bind(rig, name, node_of(rig, name))
        take_room(rig, "web-5", f"other-{number}", "6")
        rig.sweep(3)
    assert (len(rig.launched()), rig.assignments()["web-5"].phase) == (10, AssignmentPhase.PLACED)


def test_a_pod_that_the_scheduler_never_places_is_not_replanned_in_a_loop(rig):
    pend(rig, pod("stuck", topologySpreadConstraints=[spread({"app": "stuck"})]), pod("fine"))
    bind(rig, "fine", node_of(rig, "fine"))
    for number in range(8):
        rig.sweep(3)
        take_room(rig, "stuck", f"other-{number}", "10m")
    assert (len(rig.launched()), rig.counted(Metric.REPLANS, "displaced")) == (1, 1)


def prepared(objects, binding="scheduler", seconds=5, seed=0, **settings):
    """Nodes take 10 s to boot, so after the default time only the first round is launched."""
    timings = {"boot_seconds": 10, "scheduler_qps": 500, "controller_qps": 500}
    tuned = PipelineSettings(binding=binding, **settings)
    return simulation(objects, seconds=seconds, timings=timings, catalog=FAMILIES, settings=tuned, seed=seed)


def burst(*args, **options):
    made = prepared(*args, **options)
    made.run()
    return made


def categories(made):
    return {machine.instance.instance_type[0] for machine in made.cluster.ec2.machines.values()}


def cost(made):
    return sum(machine.price for machine in made.cluster.ec2.machines.values())


def opposites(compute=None, memory=None):
    return [
        deployment("compute", 30, "500m", "768Mi", **compute or {}),
        deployment("memory", 45, "500m", "1800Mi", **memory or {}),
    ]


def test_nodes_are_of_one_shape_only_when_the_scheduler_binds():
    assert (len(categories(burst(opposites(), "direct"))) > 1, len(categories(burst(opposites())))) == (True, 1)


def test_one_shape_is_not_bought_at_any_price():
    made = burst([deployment("compute", 30, "500m", "256Mi"), deployment("memory", 30, "500m", "4Gi")])
    assert len(categories(made)) > 1


def test_pods_that_select_different_shapes_get_them():
    made = burst(opposites({"nodeSelector": {CATEGORY: "c"}}, {"nodeSelector": {CATEGORY: "r"}}), seconds=15)
    assert categories(made) == {"c", "r"}
    assert all(history.bound for history in made.history.pods.values())


def test_no_pod_goes_to_a_lighter_pool_for_the_sake_of_a_shape():
    pools = [pool("first", weight=10), pool("second", [requirement(CATEGORY, "r")])]
    made = burst([*pools, *opposites(), pod("picky", nodeSelector={CATEGORY: "r"})])
    with made.autoscaler.context.view.current() as state:
        assert {claim.pool for claim in state.claims.values()} == {"first"}


def mixed():
    sizes = [(100, 1), (200, 2), (250, 1), (300, 3), (500, 2), (700, 1), (900, 3), (1100, 2)]
    return [
        deployment(
            f"web-{n}",
            24,
            f"{cpu}m",
            f"{cpu * ratio}Mi",
            topologySpreadConstraints=[spread({"app": f"web-{n}"})] if n % 2 else [],
        )
        for n, (cpu, ratio) in enumerate(sizes)
    ]


def test_a_large_mixed_batch_keeps_pods_on_standby():
    made = burst(mixed())
    with made.autoscaler.context.view.current() as state:
        assert sum(len(claim.pods) for claim in state.claims.values()) == 192
    assert cost(made) < cost(burst(mixed(), "direct"))


def test_replicas_of_one_size_land_in_one_round():
    made = burst([deployment("web", 150, "500m", "1Gi")], seconds=15)
    assert all(history.bound for history in made.history.pods.values())


@pytest.mark.parametrize("seed", range(2))
def test_a_burst_lands_without_a_hold_a_bind_or_a_back_off(seed):
    made, cordons = prepared(mixed(), seconds=55, seed=seed, max_launches_per_pod=1), set()
    made.cluster.api.nodes.observers.append(lambda old, new: cordons.add((new or old)["spec"].get("unschedulable")))
    made.run()
    assert all(history.bound for history in made.history.pods.values())
    assert (made.writes.by_kind["bindings"], cordons, made.judge.violations) == (0, {None}, [])
