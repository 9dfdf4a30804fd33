"""Pods and nodes that arrive otherwise than declared are expected, or cost one node at most."""

import math

import pytest

from benchmarks import workloads
from benchmarks.workloads import requirement
from tests.outages.stages.world import HOUR, MINUTE, World, app_of, pool
from tests.planning.support import EBS_ZONE, TYPE, B, L, M, S, attach_limit, bound_claim, manifest, mounts, needs
from tests.simulation.quirks import Quirks, resize
from tidepack.simulation.apiserver.pods import pod_info
from tidepack.simulation.apiserver.storage import merged

GAINED, UNDECLARED = "example.com/has-feature", "example.com/warming-up"
SIDECAR = {"name": "proxy", "image": "app", "resources": {"requests": {"cpu": "900m"}}}


class ArrivalWorld(World):
    """Its pool has S, M and L, and consolidates."""

    def __init__(self, settings=None, **quirks):
        general = pool(budget="100%", consolidate=True)
        general["spec"]["template"]["spec"]["requirements"][0] = requirement(TYPE, S, M, L)
        super().__init__(None, general, **{"min_node_age_seconds": 0} | (settings or {}))
        self.quirks, self.api, self.load = Quirks(**quirks).install(self._cluster), self._api, self._cluster.load
        self._api.pod_webhooks.append(lambda pod: merged(pod, {"metadata": {"generation": 1}}))

    def bought(self):
        return [instance.instance_type for instance in self.launched()]

    def inject_sidecar(self, app):
        def inject(pod):
            added = [SIDECAR] if app_of(pod) == app else []
            return merged(pod, {"spec": {"containers": pod["spec"]["containers"] + added}})

        self._api.pod_webhooks.append(inject)

    def resize(self, app, cpu):
        for pod in self._pods(app):
            resize(self._cluster, pod, cpu)

    def fill_unseen(self, node):
        """The scheduler takes the node for full, for a reason that tidepack cannot see."""
        self._cluster.scheduler.cache.place("unseen", pod_info(workloads.pod("unseen", "900m")), node)

    def hide_templates(self):
        """As with a watcher whose RBAC does not cover them, or an owner of a kind that tidepack cannot read."""
        objects = self._rig.objects
        self._rig.objects = lambda plural: [] if plural == "replicasets" else objects(plural)

    def keep_a_small_node(self):
        """It has 930m free."""
        self.deploy("kept", 1, "1")
        self._api.nodes.patch(self.alive()[0], {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})

    def empty(self, app):
        self.scale(app, 0)
        self.run_until(lambda: not self._api.nodes.items and not self._api.pods.items, 10 * MINUTE)


def agent(*args, **options):
    return workloads.daemon_set("agent", *args, **options)


def test_a_daemon_set_that_has_no_pod_yet_wastes_one_node_once():
    world = ArrivalWorld()
    world.inject_sidecar("agent")
    world.load([agent()])
    world.deploy("web", 1)
    assert world.bought() == [S, M]
    assert "DaemonSet/agent in kube-system ask for 1 cpu and not 100m" in world.events("PodsReplanned")[0]
    assert "1 cpu and not 100m" in world.events("PodsCorrected", kind="DaemonSet")[0]
    world.empty("web")
    world.deploy("web", 1)
    assert world.bought() == [S, M, M]


def test_a_remembered_size_that_fits_no_type_ends_with_the_daemon_sets_template():
    world = ArrivalWorld()
    limits = [{"type": "Container", "defaultRequest": {"ephemeral-storage": "1Ti"}}]
    world.load([manifest("LimitRange", "typo", namespace="kube-system", spec={"limits": limits}), agent()])
    world.deploy("first", 1)
    world.empty("first")
    world.deploy("web", 1, wait=False)
    world.run(10 * MINUTE)
    assert world.bought() == [S]
    world.api["limitranges"].delete("kube-system/typo")
    world.load([agent(labels={"restarted": "once"})])
    world.run_until(lambda: world.serving("web"), 2 * MINUTE)


def test_a_daemon_set_that_selects_a_late_label_is_expected_from_then_on():
    world = ArrivalWorld(labels={GAINED: 20})
    world.load([agent("1", nodeSelector={GAINED: "true"})])
    world.deploy("first", 1, "100m")
    world.run(MINUTE)
    world.empty("first")
    world.deploy("web", 1)
    assert world.bought() == [S, M]
    assert "nodes of pool general gain a label" in world.events("PodsCorrected")[0]


def test_a_daemon_set_is_no_longer_expected_once_nodes_stop_gaining_its_label():
    world = ArrivalWorld(labels={GAINED: 20})
    world.load([agent("1", nodeSelector={GAINED: "true"})])
    world.deploy("first", 1, "100m")
    world.run(MINUTE)
    world.empty("first")
    world.quirks.labels = {}
    world.deploy("web", 1)
    world.run(HOUR)
    assert (world.bought(), len(world.alive()), world.serving("web")) == ([S, M, S], 1, 1)


def test_a_pod_that_was_resized_down_is_not_moved_into_less_room_than_its_template_needs():
    world = ArrivalWorld()
    world.keep_a_small_node()
    world.deploy("web", 1, "3")
    world.resize("web", "500m")
    world.run(10 * MINUTE)
    assert (world.removals, world.bought()) == ([], [S, M])


def test_a_successor_whose_template_is_unknown_is_mispredicted_once():
    world = ArrivalWorld()
    world.hide_templates()
    world.keep_a_small_node()
    world.deploy("web", 1, "3")
    for cpu in ("500m", "600m", "400m"):
        world.resize("web", cpu)
        world.run(3 * MINUTE)
    assert (len(world.removals), world.serving("web")) == (1, 1)
    assert "asks for 3 cpu and not 500m" in world.events("SuccessorCorrected", kind="Pod")[0]


def test_room_that_the_scheduler_will_not_use_is_counted_on_once():
    world = ArrivalWorld()
    world.keep_a_small_node()
    [kept] = world.alive()
    world.fill_unseen(kept)
    world.deploy("large", 1, "1200m")
    world.deploy("web", 1, "500m")
    world.scale("large", 0)
    world.run(30 * MINUTE)
    assert (len(world.removals), world.bought(), world.serving("web")) == (1, [S, S, S], 1)
    assert kept in world.events("PlacementCorrected", kind="Pod")[0]


def test_a_drain_buys_the_replacement_for_the_successor():
    world = ArrivalWorld()
    world.deploy("web", 1, "3")
    world.resize("web", "500m")
    world.delete_node(world.alive()[0])
    world.run(3 * MINUTE)
    assert (world.bought(), world.serving("web")) == ([M, M], 1)


def test_a_move_is_called_off_when_a_sibling_shows_that_its_successors_would_not_fit():
    world = ArrivalWorld()
    world.deploy("web", 1)
    world.drift()
    world.run_until(lambda: len(world.launched()) == 2, MINUTE)
    world.inject_sidecar("web")
    world.scale("web", 2)
    world.run_until(lambda: world.events("DisruptionCalledOff"), MINUTE)
    assert "the successor of pod default/web-0 would no longer fit" in world.events("DisruptionCalledOff")[0]
    assert world.removals == []


@pytest.mark.parametrize("selector", [{EBS_ZONE: B}, {"karpenter.sh/initialized": "true"}])
def test_a_pod_is_bound_once_its_node_has_the_label_that_it_selects(selector):
    world = ArrivalWorld(ebs_label_after=60)
    world.deploy("web", 1, nodeSelector=selector)
    assert (world.bought(), world.quirks.bound_early, world.warnings()) == ([S], [], [])


def test_a_late_label_delays_no_pod_that_does_not_need_it():
    world = ArrivalWorld(ebs_label_after=math.inf, taints={UNDECLARED: math.inf})
    world.deploy("web", 1, wait=False, tolerations=[{"key": UNDECLARED, "operator": "Exists"}])
    world.run_until(lambda: world.serving("web"), 30)
    assert world.bought() == [S]


def test_a_node_waits_for_the_ebs_driver_and_its_attach_limit_is_learned():
    world = ArrivalWorld()
    world.deploy("first", 1)
    world.quirks.ebs_label_after = 60
    names = "one", "two", "three"
    world.load([made for name in names for made in bound_claim(name, B)])
    world.deploy("db", 1, wait=False, volumes=mounts(*names))
    world.run(50)
    assert world.nodes_of("db") == []
    world.api["csinodes"].create(attach_limit(world.alive()[1], 2))
    world.run_until(lambda: world.events("PodsReplanned"), MINUTE)
    assert "offers 2 volumes of ebs.csi.aws.com" in world.events("PodsReplanned")[0]
    assert "2 volumes of ebs.csi.aws.com" in world.events("CapacityCorrected")[0]
    assert world.bought() == [S, S]


@pytest.mark.parametrize("key", ["readiness.k8s.io/network", "node.cilium.io/agent-not-ready", UNDECLARED])
def test_a_taint_that_no_pool_declares_is_waited_out(key):
    world = ArrivalWorld(taints={key: 53})
    world.deploy("web", 1)
    assert (world.bought(), world.warnings()) == ([S], [])


@pytest.mark.parametrize(
    ("quirks", "spec", "told"),
    [
        ({"taints": {UNDECLARED: math.inf}}, {}, f"keep the taint {UNDECLARED}"),
        ({"ebs_label_after": math.inf}, {"nodeSelector": {EBS_ZONE: B}}, f"never get the label {EBS_ZONE}"),
        (
            {"labels": {GAINED: 1}},
            {"affinity": needs([requirement(GAINED, operator="DoesNotExist")])},
            f"gain the label {GAINED}=true",
        ),
    ],
)
def test_nodes_that_differ_for_good_are_bought_twice_at_most_until_the_pool_changes(quirks, spec, told):
    world = ArrivalWorld({"initialization_timeout_seconds": 60}, **quirks)
    world.deploy("web", 1, wait=False, **spec)
    world.run(HOUR)
    assert (len(world.launched()), world.alive(), world.quirks.bound_early) == (2, [], [])
    assert told in world.events("NodesCorrected", kind="NodePool")[0]
    assert any(key in message for message in world.events("NoNode") for key in (UNDECLARED, EBS_ZONE, GAINED))
    world.quirks.taints, world.quirks.labels, world.quirks.ebs_label_after = {}, {}, 0
    world.drift()
    world.run_until(lambda: world.serving("web"), 2 * MINUTE)


def test_one_node_that_keeps_a_taint_does_not_close_a_pool_whose_others_are_well():
    world = ArrivalWorld({"initialization_timeout_seconds": 60})
    world.deploy("first", 1)
    world.quirks.taints = {UNDECLARED: math.inf}
    world.deploy("web", 1, wait=False)
    world.run_until(lambda: len(world.api.nodes.items) == 2, MINUTE)
    world.quirks.taints = {}
    world.run_until(lambda: world.serving("web"), 5 * MINUTE)
    assert UNDECLARED in world.events("NeverInitialized")[0]
    assert world.events("NodesCorrected") == []


def test_a_small_disk_is_paid_for_once_and_not_once_for_each_type():
    world = ArrivalWorld(less={"ephemeral-storage": "70Mi"})
    world.deploy("web", 1, wait=False, more={"ephemeral-storage": "17Gi"})
    world.run(HOUR)
    assert (world.bought(), world.alive()) == ([S], [])
    assert "offers 17338Mi ephemeral-storage and not 17Gi" in world.events("CapacityCorrected")[0]
    assert "ephemeral-storage" in world.events("NoNode")[0]


def test_a_kubelet_that_keeps_back_more_cpu_is_paid_for_once():
    world = ArrivalWorld(less={"cpu": "500m"})
    world.deploy("web", 1)
    world.run(10 * MINUTE)
    assert (world.bought(), world.removals) == ([S, M], [])


def test_a_node_waits_for_the_successor_of_a_terminating_stateful_set_pod():
    world = ArrivalWorld()
    world.load([workloads.deployment("db", 1) | {"kind": "StatefulSet"}])
    world.run_until(lambda: world.serving("db"), MINUTE)
    [node] = world.alive()
    world.api.delete_pod("default/db-0")
    world.run(20)
    assert "is terminating" in world.kept_because(node)
    world.run(2 * MINUTE)
    assert (world.nodes_of("db"), world.bought()) == ([node], [S])


def test_a_move_goes_on_while_the_stateful_set_pods_that_it_evicted_terminate():
    world = ArrivalWorld()
    world.load([workloads.deployment("db", 2) | {"kind": "StatefulSet"}])
    world.run_until(lambda: world.serving("db") == 2, MINUTE)
    [old] = world.alive()
    world.drift()
    world.run_until(lambda: old not in world.alive() and world.serving("db") == 2, 5 * MINUTE)
    assert (world.events("DisruptionCalledOff"), world.bought()) == ([], [S, S])


@pytest.mark.parametrize("cpu", ["100m", "6"])
def test_a_pod_below_the_least_priority_keeps_no_node_and_stalls_no_move(cpu):
    world = ArrivalWorld()
    world.load([manifest("PriorityClass", "filler", "scheduling.k8s.io/v1", value=-100)])
    world.deploy("large", 1, "7")
    world.deploy("web", 1, "500m")
    world.pause("disruption")
    world.scale("large", 0)
    world.deploy("filler", 1, cpu, priorityClassName="filler")
    world.resume()
    world.run(20 * MINUTE)
    assert (world.bought(), len(world.alive()), world.serving("web")) == ([L, S], 1, 1)
    assert "filler" in [removal.app for removal in world.removals]
    assert (world.events("ReplacementsNotReady"), world.killed()) == ([], [])
