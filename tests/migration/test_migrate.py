"""`tidepack migrate` and the real stages, in virtual time. tests/outages/test_migration.py has the real twin."""

import json

import pytest

from benchmarks import workloads
from tests.harness.judge import is_ready
from tests.migration.other_side import pdbs_for
from tests.migration.world import LIMITS, THEIR_POOLS, Killed, World
from tidepack.model.base import InputError
from tidepack.ports.errors import OutageError
from tidepack.simulation.apiserver.storage import StatusError

REPLICAS = {"web": 6, "api": 4, "lone": 1}
GROUP = "eks.amazonaws.com/nodegroup=workers"


def services():
    spread = {"topologySpreadConstraints": [workloads.spread({"app": "web"})]}
    made = [
        workloads.deployment(name, count, "700m", **spread if name == "web" else {}) for name, count in REPLICAS.items()
    ]
    return [*made, *pdbs_for(made[:1]), workloads.daemon_set("agent", tolerations=[{"operator": "Exists"}])]


def halfway(world, **options):
    world.start(**options)
    assert world.finish(lambda: world.restarts.total() >= 5) is None


def assert_migrated(world):
    assert world.restarts == REPLICAS
    assert world.on_other_side() == 0
    assert all(map(is_ready, world.pods()))
    assert world.harm() == []


def test_each_pod_moves_once_at_the_planned_cost_and_then_back():
    world = World(services())
    assert world.migrate() == 0
    plan = world.report["plan"]
    assert (len(plan["drain"]), plan["restarts"], plan["hourlyCostBefore"]) == (3, 11, pytest.approx(3 * 0.192))
    assert world.limits == LIMITS | {"cpu": "0"}
    baseline = json.loads(world.pool["metadata"]["annotations"]["tidepack.dev/baseline"])
    assert baseline.pop("time") == pytest.approx(world.clock.start, abs=60)
    assert baseline == {
        "format": 1,
        "from": "karpenter",
        "hourlyCost": 0.576,
        "nodes": 3,
        "cpu": 7.7,
        "memory": 11 << 27,
    }
    world.clock.run(90)
    assert_migrated(world)
    assert world.cost() == pytest.approx(plan["hourlyCostAfter"])
    assert (world.marks(), world.other.owned, world.other.launched) == ({}, set(), 0)

    # Our nodes alone use these limits up, so Karpenter could launch nothing if they were only restored.
    world.set_limits(tight := {"cpu": "16"})
    ours = set(world.cluster.ec2.machines)
    assert world.migrate(back=True) == 0
    assert (world.limits, world.cost(), world.on_other_side(), world.marks()) == (tight, 0, 11, {})
    assert world.restarts == {name: 2 * count for name, count in REPLICAS.items()}
    assert set(world.cluster.ec2.machines) == ours
    assert world.harm() == []


@pytest.mark.parametrize(("options", "code"), [({"yes": False}, 1), ({"dry_run": True}, 0)])
def test_nothing_changes_unless_it_is_confirmed(options, code):
    world = World(services())
    assert world.migrate(as_json=False, **options) == code
    assert "Restart:   11 pods" in world.stdout.getvalue()
    world.clock.run(10)
    assert (world.limits, world.marks(), world.cost(), world.pool["metadata"]["annotations"]) == (LIMITS, {}, 0, {})


def test_it_survives_ctrl_c_and_a_loss_of_redis():
    world = World(services())
    halfway(world)
    bought = set(world.cluster.ec2.machines)
    assert world.kill(KeyboardInterrupt) == 130
    world.run.autoscaler.wipe_store()
    assert world.migrate() == 0
    assert world.report["plan"] is None
    assert_migrated(world)
    assert set(world.cluster.ec2.machines) == bought


@pytest.mark.parametrize("when", ["remembered", "switched off"])
def test_a_crash_at_the_start_loses_no_limits(when):
    world = World(services())

    def crash(method, path):
        remembered = world.pool["status"].get("migration", {}).get("limits")
        if remembered and (when == "remembered" or world.limits != LIMITS):
            raise Killed

    world.before_request = crash
    assert isinstance(world.migrate(), Killed)
    world.before_request = lambda method, path: None
    world.start()
    world.finish(world.cost)
    world.kill()
    assert world.migrate(abort=True) == 0
    assert world.limits == LIMITS


def test_new_pods_are_served_if_gitops_switches_karpenter_off_on_the_way_back():
    world = World(services(), budget="100%")
    assert world.migrate() == 0
    world.start(back=True)
    world.finish(lambda: "tainting" in world.progress["message"])
    world.set_limits(LIMITS | {"cpu": "0"})
    world.cluster.apply(workloads.deployment("late", 1, "3500m"))
    world.finish(lambda: world.restarts["late"] and all(map(is_ready, world.pods())))
    assert world.progress["phase"] == "Running"
    assert "something has changed the limits" in world.stderr.getvalue()


def test_a_rollout_on_the_way_is_served_and_a_newer_node_is_left_alone():
    world = World(services())
    world.start()
    world.finish(world.cost)
    world.cluster.apply(workloads.deployment("api", 4, "800m"))
    newcomer = world.launch("us-east-1a", 0)
    assert world.finish() == 1
    assert (world.report["phase"], world.report["newNodes"]) == ("Done", [newcomer])
    assert newcomer not in world.marks()
    assert all(map(is_ready, world.pods())) and world.harm() == []


@pytest.mark.parametrize("moved", [0, 5])
def test_an_abort_leaves_no_mark_and_gives_the_limits_back(moved):
    world = World(services())
    world.start()
    world.finish(lambda: world.cost() and world.restarts.total() >= moved)
    world.kill()
    assert world.migrate(abort=True) == 0
    assert not [name for name in world.marks() if name.startswith("other-")]
    evictions = world.api.evictions
    world.clock.run(40)
    assert world.api.evictions == evictions
    assert not any("cordon" in marks and "tidepack.dev/disrupted" not in marks for marks in world.marks().values())
    assert int(world.limits["cpu"]) >= 40
    assert world.migrate(back=True) == 0
    assert (world.limits, world.cost(), world.marks(), world.harm()) == (LIMITS, 0, {}, [])


def test_it_waits_while_gitops_has_restored_the_limits_and_says_what_to_change():
    world = World(services())
    world.api[THEIR_POOLS].patch("general", {"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "infra"}}})
    world.start()
    world.finish(world.cost)
    world.set_limits(LIMITS)
    resumes = world.clock.elapsed + 60
    world.finish(lambda: world.clock.elapsed > resumes)
    assert world.api.evictions == 0
    advice = 'general to {"cpu": "0", "memory": "1000Gi"} in the source of the Flux Kustomization infra'
    assert "something has changed the limits" in world.stderr.getvalue() and advice in world.stderr.getvalue()
    world.set_limits(LIMITS | {"cpu": "0"})
    assert world.finish() == 0
    assert_migrated(world)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda pod: pod["metadata"].update(annotations={"karpenter.sh/do-not-disrupt": "true"}), "do-not-disrupt"),
        (lambda pod: pod["spec"].update(nodeSelector={workloads.HOST: "other-0"}), "nowhere to go"),
    ],
)
def test_a_node_that_cannot_be_drained_is_named_and_left_as_it_was(change, reason):
    change((kept := workloads.deployment("kept", 1))["spec"]["template"])
    world = World([kept, *services()])
    assert world.migrate() == 1
    (blocked,) = world.report["plan"]["blocked"]
    assert reason in blocked["reason"]
    assert world.restarts.total() == world.report["plan"]["restarts"] > 0 == world.restarts["kept"]
    assert blocked["node"] in world.api.nodes.items.keys() - world.marks().keys()


def test_successors_that_never_serve_stall_it_within_the_pdb():
    world = World(services())
    world.cluster.kubelets.start_seconds = lambda pod: float("inf") if "web" in pod["metadata"]["name"] else 0
    assert world.migrate() == 1
    assert (world.report["phase"], world.restarts["web"]) == ("Stalled", 1)
    assert "web" in world.report["message"]
    serving = {pod["spec"]["nodeName"] for pod in world.pods() if pod["spec"]["nodeName"].startswith("other-")}
    assert len(serving) == 3 and not serving & world.marks().keys()
    assert world.harm() == []


def test_a_node_group_is_drained_and_left_to_its_owner_and_takes_the_pods_back():
    world = World(services(), karpenter=False)
    assert world.migrate(selector=GROUP) == 0
    assert_migrated(world)
    assert json.loads(world.pool["metadata"]["annotations"]["tidepack.dev/baseline"])["from"] == "managed-node-group"
    for name in world.other.owned:
        assert {"cordon", "tidepack.dev/migrated"} <= set(world.marks()[name])
        assert "ToBeDeletedByClusterAutoscaler" not in world.marks()[name]
    assert world.migrate(back=True) == 0
    assert (world.on_other_side(), world.cost(), world.marks(), world.harm()) == (11, 0, {}, [])


def test_no_pod_is_evicted_towards_a_side_that_cannot_take_it():
    world = World(services(), karpenter=False, budget="100%", settings={"move_timeout_seconds": 60})
    assert world.migrate(selector=GROUP) == 0
    for name in world.other.owned:
        world.api.nodes.delete(name)
    assert world.migrate(back=True) == 1
    assert "scale the group up" in world.report["message"]
    assert (world.restarts, world.marks()) == (REPLICAS, {})


def test_the_budget_bounds_the_nodes_that_drain_at_once():
    world, most = World(services(), nodes=6, budget="2"), 0
    world.start()
    while world.finish(lambda start=world.clock.elapsed: world.clock.elapsed > start) is None:
        most = max(most, sum("ToBeDeletedByClusterAutoscaler" in marks for marks in world.marks().values()))
    assert (most, world.exit_code) == (2, 0)


def test_deleting_the_pool_lifts_the_taints():
    world = World(services())
    world.start()
    world.finish(world.cost)
    assert len(world.marks()) == 3
    world.kill()
    world.api["nodepools"].delete("general")
    world.until(lambda: not world.marks(), 120)


def test_a_missing_permission_shows_before_anything_has_changed():
    def forbid(method, path):
        if method == "PATCH" and THEIR_POOLS in path:
            raise StatusError(403, "forbidden")

    world = World(services())
    world.before_request = forbid
    assert "403" in str(world.migrate())
    assert (world.pool["status"]["migration"].get("request"), world.pool["metadata"]["annotations"]) == (None, {})


def test_karpenter_stays_on_if_tidepack_does_not_answer():
    world = World(services(), settings={"dry_run": True})
    error = world.migrate()
    assert isinstance(error, OutageError) and "dryRun" in str(error)
    assert world.limits == LIMITS


def test_bad_input_is_refused_by_name():
    world = World(services(), budget="0")
    for options, message in [
        ({"pool": "../nodes"}, "there is no NodePool ../nodes"),
        ({"selector": " "}, "an empty selector"),
        ({"selector": "a in b"}, "is not a label selector"),
        ({"selector": "team=nobody"}, "no other node matches"),
        ({"abort": True, "back": True}, "takes neither"),
        ({}, "allow no Drifted node to go"),
    ]:
        error = world.migrate(**options)
        assert isinstance(error, InputError) and message in str(error)
    world.set_limits({"cpu": "0"})
    assert "earlier limits are not known" in str(world.migrate(back=True))
    world.api["nodepools"].patch("general", {"status": {"migration": {"format": 2}}})
    assert "a later release" in str(world.migrate())


def test_new_pods_are_served_if_our_nodes_use_up_the_limits_that_gitops_restores():
    world = World(services(), budget="100%")
    assert world.migrate() == 0
    world.until(lambda: not world.other.owned)
    world.set_limits({"cpu": "8"})
    world.cluster.apply(workloads.deployment("late", 2, "3500m"))
    world.until(lambda: world.restarts["late"] and all(map(is_ready, world.pods())), 90)
    assert world.other.launched == 0
