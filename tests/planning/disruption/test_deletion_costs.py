"""Which pods get which deletion cost, and in what order."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from benchmarks.workloads import HOST, ZONE, ZONES, spread
from tests.planning.disruption.support import NOW, cluster, node, pod
from tests.planning.support import L
from tidepack.model import labels as keys
from tidepack.model.disruption import SURPLUS_RANK, NodeTarget
from tidepack.model.records import Kind
from tidepack.planning.disruption.deletion_costs import cost_changes

WEB = {"app": "web"}
EVERY_APP = spread(WEB) | {"labelSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}


def web(on, **spec):
    """A pod on the node of each letter."""
    return [pod(f"web-{number}", name, app="web", **spec) for number, name in enumerate(on)]


def state_of(*pods, zones=ZONES[:1], names="abc"):
    """The first node is the oldest."""
    state = cluster(*(node(name, L, zone=zones[n % len(zones)]) for n, name in enumerate(names)), *pods)
    for number, name in enumerate(names):
        state.set(Kind.NODE, name, replace(state.nodes[name], created=NOW - 9000 + 60 * number))
    return state


def changes(state):
    return list(cost_changes(state, lambda shape: True))


def write(state, made):
    for found, cost in made:
        state.set(Kind.POD, found.uid, replace(found, our_deletion_cost=cost))


def scale_in_order(state):
    return "".join(found.node for found in sorted(state.pods.values(), key=lambda found: found.our_deletion_cost))


def set_surplus(state, names):
    for name in state.nodes:
        state.set(Kind.NODE_TARGET, name, NodeTarget(NOW, SURPLUS_RANK) if name in names else None)


@pytest.mark.parametrize(("surplus", "order"), [("", "ccba"), ("a", "aacb")])
def test_surplus_and_then_new_nodes_empty_first_but_two_nodes_keep_a_pod_to_the_end(surplus, order):
    state = state_of(*web("aabbcc"))
    set_surplus(state, surplus)
    write(state, changes(state))
    assert scale_in_order(state)[:4] == order and len(set(scale_in_order(state)[4:])) == 2
    assert changes(state) == []


def test_a_node_that_is_not_ours_empties_last():
    state = state_of(*web("aabbccc"))
    state.set(Kind.NODE_CLAIM, "c", None)
    write(state, changes(state))
    assert scale_in_order(state)[:5] == "bbacc"


def test_pods_without_a_cost_yet_are_those_that_should_go_first():
    state = state_of(*web("aabbcc"))
    write(state, changes(state)[:4])
    assert scale_in_order(state)[:2] == "cc"


OURS = dict.fromkeys((keys.DELETION_COST, keys.OUR_DELETION_COST), "5")


@pytest.mark.parametrize(
    ("spreads", "others"),
    [
        ([], [pod("theirs", "a", app="web", annotations={keys.DELETION_COST: "0"})]),
        ([spread(WEB, HOST)], []),
        ([spread(WEB), spread(WEB, "karpenter.sh/capacity-type")], []),
        ([EVERY_APP], [pod("other", "a")]),
        ([], [pod("other", "a", topologySpreadConstraints=[EVERY_APP])]),
    ],
    ids=["a user's cost", "a spread over hosts", "two spreads", "a shared spread", "another workload's spread"],
)
def test_it_takes_its_costs_back_where_it_could_do_harm(spreads, others):
    state = state_of(*web("abc", annotations=OURS, topologySpreadConstraints=spreads), *others, zones=ZONES)
    assert {found.name: cost for found, cost in changes(state)} == {"web-0": 0, "web-1": 0, "web-2": 0}


def test_only_replica_sets_in_scope_get_costs():
    ordinals = web("ab")
    for made in ordinals:
        made["metadata"]["ownerReferences"][0]["kind"] = "StatefulSet"
    state = state_of(*ordinals, pod("lone", "a"), pod("relabelled", "a", owned=False, annotations=OURS))
    assert [(found.name, cost) for found, cost in changes(state)] == [("relabelled", 0)]
    assert list(cost_changes(state_of(*web("ab")), lambda shape: False)) == []


def test_a_spread_with_one_domain_still_ends_on_two_nodes():
    state = state_of(*web("aabb", topologySpreadConstraints=[spread(WEB)]))
    write(state, changes(state))
    assert set(scale_in_order(state)[2:]) == {"a", "b"}


def skews(state, rng):
    """Before a scale-in, and after each of its steps. Equal costs go in any order."""
    pods = sorted(state.pods.values(), key=lambda found: (found.our_deletion_cost, rng.random()))
    zones = [state.nodes[found.node].labels[ZONE] for found in pods]
    counts = (Counter(dict.fromkeys(ZONES, 0) | Counter(zones[gone:])) for gone in range(len(zones)))
    return [max(count.values()) - min(count.values()) for count in counts]


@pytest.mark.parametrize("seed", range(25))
def test_no_scale_in_worsens_a_zone_spread_and_half_a_rewrite_is_off_by_one_pod_at_most(seed):
    rng, names = random.Random(seed), "abcdefghi"
    on = [name for name in names for _ in range(rng.randint(1, 4))]
    state = state_of(*web(on, topologySpreadConstraints=[spread(WEB)]), zones=ZONES, names=names)
    write(state, changes(state))
    for _ in range(3):
        first, *later = skews(state, rng)
        assert all(after <= max(before, 1) for before, after in zip([first, *later], later, strict=False))
        assert all(0 < found.our_deletion_cost < 2**31 for found in state.pods.values())
        set_surplus(state, rng.sample(names, 4))
        while made := changes(state):
            write(state, made[: rng.randint(1, 4)])
            assert max(skews(state, rng)) <= max(first, 1) + 1


def test_a_new_pod_under_a_spread_costs_one_write_for_each_later_node_of_its_zone():
    state = state_of(*web("aaaaabbbbbccccc", topologySpreadConstraints=[spread(WEB)]), zones=ZONES[:2])
    write(state, changes(state))
    first = next(found for found in state.pods.values() if found.node == "a")
    state.set(Kind.POD, "new", replace(first, uid="new", name="new", our_deletion_cost=0))
    assert [found.node for found, _ in changes(state)] == ["a", "c"]
