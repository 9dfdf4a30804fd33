"""Which NotReady nodes are due for repair, and when repairs stop."""

import pytest
from msgspec.structs import replace

from tests.planning.disruption.support import NOW, cluster, node, pool
from tests.planning.support import S
from tidepack.model.records import Kind
from tidepack.model.safeguards import TimedCondition, Timer
from tidepack.planning.disruption.repair import RepairGuard, is_long_not_ready, not_ready_period


def fail(state, *names):
    for name in names:
        state.set(Kind.NODE, name, replace(state.nodes[name], ready=False, ready_changed=1))
        state.set(Kind.TIMER, f"{TimedCondition.NOT_READY}/{name}", Timer(NOW, not_ready_period(state.nodes[name])))
    return state


@pytest.mark.parametrize(
    ("seconds", "change", "due"),
    [(600, {}, False), (601, {}, True), (601, {"ready": True}, False), (601, {"ready_changed": 2}, False)],
)
def test_a_node_is_due_after_one_unbroken_period(seconds, change, due):
    state = fail(cluster(node("a", S)), "a")
    assert is_long_not_ready(state, 600, state.claims["a"], replace(state.nodes["a"], **change), NOW + seconds) is due


@pytest.mark.parametrize(
    ("failed", "blocker"),
    [
        ("a", ""),
        ("ac", ""),
        ("ab", "2 of the pool's 2 nodes are NotReady"),
        ("acd", "3 of the cluster's 10 nodes are NotReady"),
    ],
)
def test_repairs_stop_when_more_than_a_fifth_of_the_nodes_are_not_ready(failed, blocker):
    nodes = (node(name, S, pool="small" if name in "ab" else "general") for name in "abcdefghij")
    state = fail(cluster(pool(), pool("small"), *nodes), *failed)
    assert RepairGuard(state).blocker("small").partition(",")[0] == blocker
