"""Overlays in the running pipeline, in virtual time."""

import queue

import pytest
from msgspec.structs import replace

from benchmarks.workloads import deployment, pool, requirement
from tests.overlays.support import FUSE, THEIRS, conditions, overlay
from tests.planning.disruption.support import NOW, cluster
from tests.planning.support import CAPACITY, M, S
from tests.reports.diffing import diff_of, dump_of
from tests.simulation.support import CATALOG, played, ready, simulation
from tidepack.adapters.aws.fleets import fleet_request, overrides
from tidepack.adapters.kube.client import Client, NotFoundError
from tidepack.adapters.kube.reflector import Reflector, Update
from tidepack.manifests.crds.nodeclaims import read_node_claim
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model.records import ONLY, Kind
from tidepack.model.safeguards import TimedCondition
from tidepack.simulation.scenario import Event
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.status.overlays import overlay_statuses
from tidepack.stages.timers import track

PAGES = "hugepages-2Mi"
AMOUNTS = {FUSE: "2", PAGES: "1Gi"}


def test_nodes_bring_the_capacity_and_a_change_drifts_none(tmp_path):
    objects = overlay("add", capacity=AMOUNTS), deployment("web", 1, more=AMOUNTS)
    changed = overlay("add", capacity={FUSE: "4"}, priceAdjustment="-10%")
    made = played(objects, [Event(60, apply=changed), Event(60, apply=overlay("a", price="1"))], seconds=150)
    api = made.cluster.api
    assert (len(ready(made.cluster, "web")), len(made.cluster.ec2.machines), made.judge.violations) == (1, 1, [])
    assert conditions(api["nodeoverlays"].items["add"])["Ready"] == ("True", "Ready")
    assert conditions(api["nodeoverlays"].items["a"])["ValidationSucceeded"] == ("False", "Conflict")
    [observed] = api["ec2nodeclasses"].items["default"]["status"]["observedCapacity"].values()
    assert not any(found["amount"] for found in observed["shortfalls"])

    proposal = overlay("penalty", S, price="5", weight=1, version=THEIRS)
    report = diff_of(tmp_path, [proposal, overlay("add", capacity=AMOUNTS)], dump_of(made), now=made.clock.time())
    assert (report["drifted"], report["withChange"]["evictions"], report["withoutChange"]["evictions"]) == ([], 1, 0)


@pytest.mark.parametrize("resource", AMOUNTS)
def test_a_promise_that_is_not_kept_costs_few_nodes_and_stops_nothing_else(resource):
    def without_it(action, body):
        for option in body["options"] if action == "launch" else ():
            del option["capacity"][resource], option["allocatable"][resource]

    amounts = {resource: AMOUNTS[resource]}
    objects = overlay("add", capacity=amounts), deployment("web", 1, more=amounts)
    settings = PipelineSettings(initialization_timeout_seconds=30)
    made = simulation(objects, [Event(120, apply=deployment("plain", 1))], seconds=300, settings=settings)
    ec2, overlays = made.cluster.ec2, made.cluster.api["nodeoverlays"].items
    ec2.request_hooks.append(without_it)
    made.run()
    assert [machine.instance.instance_type for machine in ec2.machines.values()] == [S, S]
    assert (len(ready(made.cluster, "plain")), len(ready(made.cluster, "web"))) == (1, 0)
    assert conditions(overlays["add"])["CapacityOffered"] == ("False", "CapacityMissing")

    ec2.request_hooks.clear()
    made.clock.run(200)
    assert len(ready(made.cluster, "web")) == 1
    assert "CapacityOffered" not in conditions(overlays["add"])
    assert made.autoscaler.errors == []


@pytest.mark.parametrize(
    ("rules", "first", "strategy"), [((), S, "price-capacity-optimized"), ((M,), M, "capacity-optimized-prioritized")]
)
def test_ec2_is_told_the_order_of_spot_types_only_if_an_overlay_changes_it(rules, first, strategy):
    catalog = make_catalog([replace(k, spot_prices=dict.fromkeys(k.zones, k.vcpus / 50)) for k in CATALOG.types])
    spot = pool(requirements=[requirement(CAPACITY, "spot")])
    objects = spot, overlay("a", *rules, priceAdjustment="-55%"), deployment("web", 1)
    made = played(objects, seconds=10, catalog=catalog, settings=PipelineSettings(min_spot_types=1))
    [claim] = map(read_node_claim, made.cluster.api["nodeclaims"].items.values())
    request = fleet_request(claim, "subnet", dict.fromkeys(claim.options, "template"), {})
    assert (claim.options[0], request["SpotOptions"]["AllocationStrategy"]) == (first, strategy)
    assert all(("Priority" in override) == bool(rules) for override in overrides(request))


def test_karpenters_get_a_status_only_while_it_is_not_running():
    state, settings = cluster(overlay("ours"), overlay("theirs", version=THEIRS)), PipelineSettings()
    state.set(Kind.PROBLEM, "karpenteroverlay/bad", "spec.price: wrong")
    state.set(Kind.PROBLEM, "overlay/*", "it may not be listed")

    def written(lease):
        for change in track(state, TimedCondition.KARPENTER_LEASE, {ONLY: lease}, NOW):
            state.set(change.kind, change.key, change.new)
        return sorted(overlay_statuses(state, settings, NOW))

    assert written("renewed") == ["overlay/ours"]
    assert written("") == ["karpenteroverlay/bad", "karpenteroverlay/theirs", "overlay/ours"]


class WithoutCrds(Client):
    def call(self, method, path, *args, **query):
        raise NotFoundError(f"{method} {path}: 404")


@pytest.mark.parametrize("kind", [Kind.COMMITMENT, Kind.OVERLAY, Kind.KARPENTER_OVERLAY])
def test_an_absent_crd_is_an_empty_list(kind):
    reflector = Reflector(WithoutCrds(), kind, "", updates := queue.Queue())
    reflector.start()
    try:
        assert updates.get(timeout=60) == Update(kind, [], set(), current=True, problem="", failed=True)
    finally:
        reflector.stop()
