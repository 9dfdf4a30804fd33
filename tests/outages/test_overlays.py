"""NodeOverlays and Commitments on a real control plane."""

import json

import pytest

from benchmarks.workloads import requirement
from tests.commitments.support import reserved
from tests.harness.foreign_crds import definition
from tests.harness.judge import is_ready
from tests.harness.kubelet import Boot
from tests.outages.lanes import OutageLane, play_side_by_side, scenario
from tests.outages.system import OutageSystem
from tests.overlays.support import FUSE, THEIRS, conditions, overlay
from tests.planning.support import POOL, TYPE, M, S

pytestmark = pytest.mark.timeout(900)
SCENARIOS, OTHER = {}, "c5.large"
KARPENTERS_CRD = definition("NodeOverlay", "karpenter.sh/v1alpha1", "Cluster")


def own(lane, suffix, *rules, **spec):
    return overlay(f"{lane.name}-{suffix}", requirement(POOL, lane.name), *rules, **spec)


def apply(lane, manifest, condition="Ready", status="True"):
    lane.api.apply(manifest)
    return await_condition(lane, manifest, condition, status)


def await_condition(lane, manifest, condition, status):
    def found():
        stored = lane.api.get(lane.api.path_of(manifest))
        return conditions(stored).get(condition, [None])[0] == status and stored

    return lane.until(found, f"{condition}={status} on {manifest['metadata']['name']}")


def types(lane):
    return sorted(node["metadata"]["labels"][TYPE] for node in lane.nodes())


@scenario(into=SCENARIOS)
def a_price_moves_nodes_within_the_budget_and_drifts_none(lane):
    lane.pool((S, OTHER))
    dear = own(lane, "dear", OTHER, priceAdjustment="+100%")
    apply(lane, dear)
    claims = lane.run(lane.deployment(replicas=2, cpu="1500m"))
    assert types(lane) == [S, S]

    # Only drift is allowed, so any replacement now would be one.
    lane.change(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "0", "reasons": ["Underutilized"]}]})
    lane.promise_untouched(claims)
    lane.observe(2)
    lane.api.delete(lane.api.path_of(dear))
    apply(lane, own(lane, "licence", S, price="1", capacity={FUSE: "1"}))
    lane.observe()
    lane.promises.clear()

    def leaving():
        return sum("tidepack.dev/disrupted" in json.dumps(node["spec"]) for node in lane.nodes())

    lane.promise("one node leaves at a time", lambda: leaving() <= 1)
    lane.change(disruption={"budgets": [{"nodes": "1"}]})
    lane.until(lambda: types(lane) == [OTHER, OTHER] and sum(map(is_ready, lane.pods())) == 2, "the cheaper type")


@scenario(into=SCENARIOS)
def a_drifted_node_is_replaced_by_one_with_the_resource(lane):
    lane.pool((S, M))
    lane.api.apply(lane.deployment(more={FUSE: "1"}))
    lane.await_event("NoNode", lane.name, FUSE)
    lane.api.apply(KARPENTERS_CRD)  # the watcher has run without it until now
    apply(lane, own(lane, "fuse", M, capacity={FUSE: "2"}, version=THEIRS))
    [claim] = lane.run(lane.deployment(more={FUSE: "1"}))
    lane.drift()
    lane.await_replaced(claim)
    assert types(lane) == [M]


@scenario(into=SCENARIOS)
def a_resource_that_never_comes_costs_one_node(lane):
    lane.pool((S, M))
    apply(lane, pages := own(lane, "pages", capacity={"hugepages-2Mi": "1Gi"}))
    lane.api.apply(lane.deployment(replicas=1, more={"hugepages-2Mi": "512Mi"}))
    await_condition(lane, pages, "CapacityOffered", "False")
    lane.await_event("OverlayCapacityMissing", lane.name, "hugepages-2Mi")
    lane.observe()
    assert len(lane.instances()) == 1


@scenario(into=SCENARIOS)
def bad_objects_are_told_and_stop_nothing(lane):
    lane.pool((S, M))
    apply(lane, own(lane, "z", M, price="0.01"))
    loser = apply(lane, own(lane, "a", price="0.001"), status="False")
    assert conditions(loser)["ValidationSucceeded"] == ("False", "Conflict")
    invalid = apply(lane, own(lane, "cpu", capacity={"cpu": "1"}), status="False")
    assert invalid["status"]["conditions"][0]["message"].startswith("spec.capacity.cpu")
    wrong = apply(lane, reserved(name="wrong", end="soon"), status="False")
    assert wrong["status"]["conditions"][0]["message"].startswith("spec.end")
    assert apply(lane, reserved("r5.large", 1.5, 0.08))["status"]["unusedHourlyCost"] == 0.12

    lane.run(lane.deployment())
    assert types(lane) == [M]
    status = json.loads(lane.system.cli("status", "-o", "json").stdout)
    assert status["billing"]["commitments"] == [{"name": "ri", "cost": 0.12, "unused": 0.12}]
    assert "of the commitments is unused" in lane.system.cli("savings").stdout
    audit = json.loads(lane.system.cli("audit", "--max-seconds", "0", "-o", "json").stdout)
    assert audit["billing"]["current"]["unusedCommitment"] == 0.12


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    settings = {"initializationTimeoutSeconds": 25}
    with OutageSystem(tmp_path_factory.mktemp("overlays"), shared_aws, settings=settings) as system:
        with_plugin = Boot(more_devices=((FUSE, "2"),), gpus_after=2)
        system.kubelets.behaviour = lambda instance: with_plugin if instance.type == M else Boot()
        yield system


@pytest.fixture(scope="module")
def outcomes(system, request):
    return play_side_by_side(SCENARIOS, lambda name: OutageLane(system, name), request, "test_overlay")


@pytest.mark.parametrize("name", SCENARIOS)
def test_overlay(outcomes, name):
    outcomes[name].result()


def test_nothing_was_harmed(system):
    assert system.judge.harm() == []
    assert [entry["exception"] for entry in system.logs() if "exception" in entry] == []
    assert system.restarts == []
