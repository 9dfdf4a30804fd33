"""The planner beside the plain packer."""

from collections import Counter, defaultdict
from operator import le

import pytest

from benchmarks import catalogs, workloads
from benchmarks.running import parse, plan_inventory
from benchmarks.sweep import Point, sample, sweep
from tests.planning.packing import reference
from tidepack.manifests.files.catalog import make_catalog, read_catalog

SAMPLE = read_catalog(None)
CORNERS = [Point(cpu, memory, pods) for cpu in (100, 10_000) for memory in (64, 8192) for pods in (1, 90)]


def test_the_reference_fills_the_largest_type_and_then_shrinks():
    offers = [reference.Offer(name, price, (n, n, n, 0), {}, False) for name, price, n in (("s", 1, 4), ("l", 3, 10))]
    pods = [reference.Pod(f"p{n}", (n, n, 1, 0), (), False, None, 0) for n in (3, 11, 6, 4)]
    nodes = reference.first_fit(offers, pods)
    assert [(n.offer.name, [pod.name for pod in n.pods]) for n in nodes] == [("l", ["p6", "p4"]), ("s", ["p3"])]


@pytest.mark.parametrize("catalog", [SAMPLE, catalogs.broad()], ids=["sample", "broad"])
def test_the_sweep_is_optimal_and_never_dearer(catalog):
    results = list(sweep([*CORNERS, *sample(150, seed=len(catalog.types))], catalog))
    assert [result for result in results if result.faults] == []
    assert all(result.placed == result.point.pods for result in results)


def test_the_sweep_leaves_out_the_same_pods_where_no_type_holds_them():
    results = list(sweep(sample(60), make_catalog([kind for kind in SAMPLE.types if kind.vcpus <= 4])))
    assert [result for result in results if result.faults] == []
    assert {result.placed > 0 for result in results} == {True, False}


@pytest.mark.parametrize("spot", [False, True], ids=["on-demand", "spot"])
@pytest.mark.parametrize(
    ("workload", "pods", "most_over_bound"),
    [
        ("services", 50, 0.30),
        ("services", 2000, 0.03),
        ("entangled", 600, 0.08),
        ("jobs", 40, 0.06),
        ("jobs", 2000, 0.01),
        ("training", 400, 0.03),
    ],
)
def test_whole_workloads_are_valid_cheaper_and_near_the_bound(workload, pods, most_over_bound, spot):
    objects, catalog = getattr(workloads, workload)(pods, seed=1), catalogs.broad(seed=1, spot=spot)
    objects = workloads.on_spot(objects) if spot else objects
    plan = plan_inventory(parse(objects), catalog)
    offers, wanted = reference.read_offers(objects, catalog), {pod.name: pod for pod in reference.read_pods(objects)}
    assert sorted(pod.name for node in plan.nodes for pod in node.pods) == sorted(wanted)
    rooms = {offer.name: offer.room for offer in offers}
    for node in plan.nodes:
        placed = [wanted[pod.name] for pod in node.pods]
        load = [sum(amounts) for amounts in zip(*(pod.size for pod in placed), strict=True)]
        assert all(all(map(le, load, rooms[name])) for name in node.types)
        groups = Counter(pod.group for pod in placed)
        assert all(groups[pod.group] <= pod.cap for pod in placed if pod.group)
    assert plan.lower_bound <= plan.cost <= reference.cost(reference.first_fit(offers, wanted.values()))
    assert plan.cost <= (1 + most_over_bound) * plan.lower_bound
    assert not plan.solver_failed


@pytest.mark.parametrize("seed", range(3))
def test_nine_in_ten_deployments_span_two_nodes(seed):
    nodes_of = defaultdict(list)
    for node in plan_inventory(parse(workloads.services(2000, seed)), catalogs.broad(seed)).nodes:
        for pod in node.pods:
            nodes_of[pod.shape.owner].append(node.name)
    spans = [len(set(names)) > 1 for names in nodes_of.values() if len(names) >= 3]
    assert len(spans) > 80
    assert sum(spans) >= 0.9 * len(spans)


def test_pods_of_many_sizes_that_shun_one_another_get_a_tight_bound():
    team, objects = {"team": "solitary"}, workloads.jobs(1000)
    for job in objects[len(workloads.base()) :]:
        job["metadata"]["labels"] = team
        job["spec"]["affinity"] = workloads.pod_rule("podAntiAffinity", team, workloads.HOST)
    plan, offers = plan_inventory(parse(objects), SAMPLE), reference.read_offers(objects, SAMPLE)
    assert plan.cost == pytest.approx(
        sum(reference.cheapest(offers, [pod]).price for pod in reference.read_pods(objects))
    )
    assert plan.cost <= 1.01 * plan.lower_bound


def test_shards_do_not_scatter_pods_that_are_pinned_to_one_type():
    names = [kind.name for kind in SAMPLE.types if kind.name.startswith(("m5.", "m6i.", "r5.")) and kind.vcpus >= 8]
    objects = workloads.jobs(1700)
    for number, job in enumerate(objects[len(workloads.base()) :]):
        job["spec"]["nodeSelector"] = {"node.kubernetes.io/instance-type": names[number % len(names)]}
    plain = reference.first_fit(reference.read_offers(objects, SAMPLE), reference.read_pods(objects))
    assert plan_inventory(parse(objects), SAMPLE).cost <= reference.cost(plain)
