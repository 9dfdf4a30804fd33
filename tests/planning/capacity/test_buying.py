"""Metal, burstable types, images and interrupted offerings, in plans and in consolidation."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from benchmarks.workloads import deployment, node_class, pod, requirement
from tests.planning import support
from tests.planning.disruption import support as running
from tests.planning.support import CAPACITY, INSTANCE, POOL, TYPE, A, bought, planned, pool, refused
from tidepack.manifests.files.catalog import make_catalog, read_catalog
from tidepack.model.catalog import ANY, UnavailableOffering
from tidepack.model.image_support import unsupported
from tidepack.model.kubelet import machine
from tidepack.model.nodeclasses import Image, ImageTerm, NodeClassSpec, default_node_class
from tidepack.model.prices import Interruption, SpotInterruptions
from tidepack.model.records import Kind

TYPES = {kind.name: kind for kind in read_catalog(str(Path(__file__).parents[2] / "sandbox" / "us-east-1.csv")).types}
TYPES["a1.large"] = replace(TYPES["c6g.large"], name="a1.large", on_demand_price=0.051)
OPEN = pool(types=())
HOUR = 3600


def catalog(*names, **prices):
    """A keyword such as `m5_metal=1` adds that type at that price."""
    changed = [replace(TYPES[name.replace("_", ".")], on_demand_price=price) for name, price in prices.items()]
    return make_catalog([*(TYPES[name] for name in names), *changed])


def options(report):
    return [[node["instanceType"], *node["alternatives"]] for node in report["nodes"]]


def node(name, kind, *loads, capacity="on-demand"):
    room = machine(TYPES[kind], default_node_class("default").spec).allocatable
    labels = {TYPE: kind, POOL: "general", CAPACITY: capacity}
    made = support.node(name, A, f"{room['cpu']}m", str(room["memory"]), labels=labels)
    made["spec"]["providerID"] = name
    return [made, *(running.pod(f"{name}-{number}", name, cpu) for number, cpu in enumerate(loads))]


def move(types, *nodes, records=(), **pool_spec):
    state = running.cluster(running.pool(types=(), **pool_spec), *nodes, catalog=types)
    for kind, record in records:
        state.set(kind, record.key, record)
    decision, kept = running.decide(state)
    return decision and [new.types[0] for new in decision.proposal.plan.nodes], kept


CHEAP_METAL = catalog("m5.large", "m5.24xlarge", m5_metal=1)


def test_metal_is_neither_chosen_nor_an_alternative_however_cheap():
    assert options(planned(OPEN, pod("large", "90"), catalog=CHEAP_METAL)) == [["m5.24xlarge"]]


@pytest.mark.parametrize(
    "asking",
    [
        requirement(TYPE, "m5.metal", "m5.24xlarge"),
        requirement(INSTANCE + "size", "metal", "24xlarge"),
        requirement(INSTANCE + "hypervisor", "", "nitro"),
    ],
)
def test_a_pool_that_names_metal_buys_it_by_price(asking):
    report = planned(pool("general", asking, types=()), pod("large", "90"), catalog=CHEAP_METAL)
    assert options(report) == [["m5.metal", "m5.24xlarge"]]


def test_a_pod_that_selects_metal_gets_it_and_brings_no_other_pod_along():
    report = planned(OPEN, pod("vm", nodeSelector={INSTANCE + "size": "metal"}), pod("web"), catalog=CHEAP_METAL)
    assert [support.home(report, name)["instanceType"] for name in ("vm", "web")] == ["m5.metal", "m5.large"]


def test_metal_takes_the_pod_that_nothing_else_holds():
    assert bought(planned(OPEN, pod("large", "90"), catalog=catalog("m5.large", "m5.metal"))) == ["m5.metal"]


@pytest.mark.parametrize(
    ("gpus", "types", "expected"),
    [
        (8, catalog("g4dn.12xlarge", "g4dn.metal", "g6.48xlarge"), "g4dn.metal"),
        (4, catalog("g4dn.12xlarge", "g6.48xlarge", g4dn_metal=1), "g4dn.metal"),
        (2, catalog("g5g.16xlarge", g5g_metal=1), "g5g.16xlarge"),
    ],
)
def test_metal_is_bought_by_price_only_if_no_virtual_size_has_as_many_gpus(gpus, types, expected):
    any_arch = pool("general", requirement("kubernetes.io/arch", "amd64", "arm64"), types=())
    assert bought(planned(any_arch, pod("train", more={"nvidia.com/gpu": gpus}), catalog=types)) == [expected]


def test_a_lighter_pool_goes_before_metal_unless_the_heavier_one_has_nothing_else():
    types, light = catalog("m5.large", "m5.metal", "r5.24xlarge"), pool("light", types=["r5.24xlarge"])
    heavy = [requirement(INSTANCE + "family", "m5"), requirement(INSTANCE + "cpu", "96")]
    for rules, expected in ((heavy[:1], "r5.24xlarge"), (heavy, "m5.metal")):
        report = planned(pool("heavy", *rules, types=(), weight=10), light, pod("large", "90"), catalog=types)
        assert bought(report) == [expected]


def test_metal_makes_up_min_values_but_not_min_spot_types():
    types = make_catalog([replace(kind, spot_prices={A: kind.on_demand_price / 2}) for kind in CHEAP_METAL.types])
    assert options(planned(pool(types=(), capacity=["spot"]), pod("web"), catalog=types)) == [
        ["m5.large", "m5.24xlarge"]
    ]
    three = {"key": TYPE, "operator": "Exists", "minValues": 3}
    assert len(options(planned(pool("general", three, types=()), pod("web"), catalog=types))[0]) == 3


def test_consolidation_never_moves_pods_onto_metal():
    old = node("old", "m5.24xlarge", "45", "45")
    assert move(CHEAP_METAL, old)[0] is None
    gone = UnavailableOffering("m5.24xlarge", ANY, ANY, until=running.NOW + 60)
    assert move(CHEAP_METAL, old, records=[(Kind.UNAVAILABLE_OFFERING, gone)])[0] is None


BURSTABLE = catalog("t3a.medium", "t3a.large", "c6a.large", "c6a.xlarge", "m6a.large")


def test_busy_pods_are_not_put_on_burstable_types():
    report = planned(OPEN, deployment("web", 120, "900m", "512Mi"), catalog=BURSTABLE)
    assert {name[:3] for name in bought(report)} == {"c6a"}
    assert report["hourlyCreditCost"] == 0
    assert 0.9 * report["hourlyCost"] < report["lowerBound"] <= report["hourlyCost"]


@pytest.mark.parametrize(("cpu", "credits"), [("300m", 0), ("900m", 0.025)])
def test_the_plan_reports_list_prices_and_credits_apart(cpu, credits):
    report = planned(OPEN, pod("web", cpu), catalog=BURSTABLE)
    assert (bought(report), report["hourlyCost"]) == (["t3a.medium"], 0.0376)
    assert report["hourlyCreditCost"] == report["nodes"][0]["hourlyCreditCost"] == credits


def test_idle_pods_that_need_memory_fill_burstable_types():
    report = planned(OPEN, deployment("cache", 60, "100m", "3Gi"), catalog=BURSTABLE)
    assert {name[:3] for name in bought(report)} == {"t3a"}


def test_alternatives_are_ordered_with_their_credits():
    report = planned(OPEN, pod("web", "1800m"), catalog=BURSTABLE)
    assert options(report) == [["c6a.large", "m6a.large", "t3a.medium", "t3a.large", "c6a.xlarge"]]


def test_daemonsets_use_up_the_baseline():
    agent = deployment("agent", 1, "900m") | {"kind": "DaemonSet"}
    del agent["spec"]["replicas"]
    assert bought(planned(OPEN, agent, pod("web", "900m"), catalog=BURSTABLE)) == ["c6a.large"]


@pytest.mark.parametrize("cpu", ["100m", "700m", "1100m", "1200m", "1300m", "1900m"])
def test_consolidation_keeps_what_a_plan_bought(cpu):
    [kind] = bought(planned(OPEN, pod("web", cpu), catalog=BURSTABLE))
    assert move(BURSTABLE, node("new", kind, cpu))[0] is None


def test_consolidation_leaves_a_busy_burstable_node_and_moves_idle_pods_to_one():
    assert move(BURSTABLE, node("busy", "t3a.medium", "900m", "900m"))[0] == ["c6a.large"]
    assert move(BURSTABLE, node("idle", "c6a.large", "100m"))[0] == ["t3a.medium"]


def test_no_node_is_deleted_if_its_pods_would_cost_as_much_in_credits():
    pinned = node("roomy", "t3a.2xlarge", "3200m")
    pinned[1]["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}
    types = catalog("t3a.2xlarge", "c6a.large")
    replacements, kept = move(types, pinned, node("small", "c6a.large", "1800m"))
    assert (replacements, "CPU credits" in kept["small"]) == (None, True)
    assert move(types, pinned, node("small", "c6a.large", "200m"))[0] == []


def test_a1_is_left_out_for_al2023_and_a_pod_that_needs_it_is_told_why():
    types = catalog("a1.large", "c6g.large")
    report = planned(OPEN, pod("web"), pod("old", nodeSelector={INSTANCE + "family": "a1"}), catalog=types)
    assert (options(report), refused(report)) == ([["c6g.large"]], {"old": "Pool general: AL2023 does not run on a1."})
    bottlerocket = node_class(amiSelectorTerms=[{"alias": "bottlerocket@latest"}])
    assert bought(planned(OPEN, bottlerocket, pod("web"), catalog=types)) == ["a1.large"]


@pytest.mark.parametrize(
    ("alias", "name", "kind", "works"),
    [
        ("al2023@latest", "", "g7.2xlarge", True),
        ("al2023@latest", "", "g7e.2xlarge", True),
        ("al2023@v20260801", "", "g7.2xlarge", False),
        ("al2023@v20261001", "", "g7.2xlarge", True),
        ("al2023@v20261001", "", "p2.xlarge", False),
        ("bottlerocket@latest", "", "g7.2xlarge", False),
        ("", "our-gpu-image", "g7.2xlarge", True),
        ("", "our-arm-image", "a1.metal", False),
    ],
)
def test_which_images_run_which_types(alias, name, kind, works):
    spec = NodeClassSpec((ImageTerm(alias=alias),), (), ())
    assert (unsupported(spec, kind, Image("ami-1", "amd64", name=name)) == "") == works


def test_an_interruption_costs_less_the_longer_the_offerings_nodes_have_run():
    record = SpotInterruptions("m5.large", A, (Interruption("i-1", 0, HOUR, pods=10, own_prices=0.02),))
    assert record.weighed([], 0.002, HOUR).hourly_cost == 0.02
    assert record.weighed([0, 0], 0.002, 4 * HOUR).hourly_cost == 0.004
    assert record.weighed([], 0.002, 25 * HOUR) == SpotInterruptions("m5.large", A)


def test_interruptions_keep_consolidation_off_an_offering_but_evict_nothing_from_it():
    types = make_catalog([TYPES["m5.large"], replace(TYPES["c5.large"], on_demand_price=None, spot_prices={A: 0.03})])
    risky = [(Kind.SPOT_INTERRUPTIONS, SpotInterruptions("c5.large", A, hourly_cost=0.2))]
    both = {"capacity": ["spot", "on-demand"]}
    assert move(types, node("old", "m5.large", "1"), **both)[0] == ["c5.large"]
    assert move(types, node("old", "m5.large", "1"), records=risky, **both)[0] is None
    assert move(types, node("old", "c5.large", "1", capacity="spot"), records=risky, **both)[0] is None
