"""The lifecycle of a pod's assignment."""

import pytest

from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.state import assignments
from tidepack.state.assignments import BATCH, BOUND, NEXT, PLACED, REFUSED, WINDOW

# For each change: the phases that it may start from, the one that it leads to, and a call of it.
CHANGES = {
    "join_batch": ({WINDOW, BATCH, PLACED, BOUND}, BATCH, lambda old: assignments.join_batch(old, "7", 10)),
    "place": ({BATCH}, PLACED, lambda old: assignments.place(old, "node", (), 10, "pools", new_node=True)),
    "bind": ({PLACED}, BOUND, assignments.bind),
    "leave_batch": ({BATCH}, REFUSED, assignments.leave_batch),
    "refuse": ({BATCH}, REFUSED, lambda old: assignments.refuse(old, "why", 10, "pools", "cluster")),
    "back_off": ({BATCH}, REFUSED, lambda old: assignments.back_off(old, "why", 10, "pools", 60)),
    "retry": ({REFUSED}, WINDOW, lambda old: assignments.retry(old, "general", 10)),
}


def in_phase(phase):
    return PodAssignment(phase, "group", 0, seen=0)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_made_from_its_own_phases_and_refused_from_the_others(change):
    sources, target, make = CHANGES[change]
    for phase in AssignmentPhase:
        if phase in sources:
            assert make(in_phase(phase)).phase is target
        else:
            with pytest.raises(ValueError, match=f"cannot go from {phase} to {target}"):
                make(in_phase(phase))


def test_the_table_has_every_phase_and_no_step_that_nothing_takes():
    taken = {(source, target) for sources, target, _ in CHANGES.values() for source in sources}
    assert {(source, target) for source in AssignmentPhase for target in NEXT[source]} == taken


def test_a_refusal_ends_early_when_the_cluster_changes_and_a_back_off_only_when_a_pool_does():
    refused, waiting = (CHANGES[name][2](in_phase(BATCH)) for name in ("refuse", "back_off"))
    for pools, cluster, due in (
        ("pools", "cluster", [False, False]),
        ("pools", "changed", [True, False]),
        ("changed", "cluster", [True, True]),
    ):
        assert [assignments.is_due(found, 20, pools, cluster) for found in (refused, waiting)] == due
    assert assignments.is_due(waiting, 70, "pools", "cluster")


def test_a_launch_that_never_happened_is_forgiven_once():
    placed = CHANGES["place"][2](PodAssignment(BATCH, "7", 0, seen=0, launches=2, configuration="pools"))
    forgiven = assignments.forgive_launch(placed, 11)
    assert (placed.launches, forgiven.launches, assignments.forgive_launch(forgiven, 12)) == (3, 2, forgiven)
