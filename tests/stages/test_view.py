"""A worker's copy of the store."""

from random import Random

from msgspec.structs import replace

from benchmarks.feeder import fresh_services
from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.nodes import Node
from tidepack.model.records import Kind
from tidepack.state.cluster import ClusterState


def test_a_state_that_follows_changes_in_runs_is_like_one_that_is_built_afresh():
    rng, pods, room = Random(0), fresh_services(12, 0), {"cpu": 64_000}
    state = ClusterState((Kind.NODE, name, Node(name, {}, room, room)) for name in "ab")
    for _ in range(400):
        some = pods[(start := rng.randrange(0, 12, 3)) : start + rng.choice((1, 3, 3))]
        if rng.random() < 0.6:
            reservation = rng.choice((None, None, None, some[0].shape))
            new = PodAssignment(rng.choice(list(AssignmentPhase)), rng.choice("ab"), 0, reservation=reservation)
            state.set_all(Kind.ASSIGNMENT, [pod.uid for pod in some], rng.choice((new, new, new, None)))
        else:
            change = rng.choice(({}, {"unschedulable": True}, {"gated": True}, {"node": "a"}, {"deleted": 1}, None))
            for pod in some:
                state.set(Kind.POD, pod.uid, None if change is None else replace(pod, **change))
        fresh = ClusterState(state.records())
        assert (state.state_nodes, state.assignments_by) == (fresh.state_nodes, fresh.assignments_by)
        assert state.pending_uids == {uid for uid, pod in state.pods.items() if pod.pending}


class Overtaken:
    """A lock for which its taker waits while another thread uses the view."""

    def __init__(self, view):
        self._view, self._waits = view, True

    def __enter__(self):
        if self._waits:
            self._waits = False
            with self._view.current():
                pass

    def __exit__(self, *error):
        pass


def test_a_thread_that_waited_for_the_view_uses_the_read_that_began_meanwhile(rig, monkeypatch):
    view, read, reads = rig.context.view, rig.store.read, []
    monkeypatch.setattr(rig.store, "read", lambda *since: reads.append(since) or read(*since))
    monkeypatch.setattr(view, "_lock", Overtaken(view))
    for expected in (1, 2):
        with view.current():
            assert len(reads) == expected
