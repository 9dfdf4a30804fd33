"""A state that follows changes must agree with one that is built afresh."""

import random

import pytest
from msgspec.structs import replace

from benchmarks import workloads
from benchmarks.running import parse
from tests.planning.disruption.support import cluster, node
from tests.planning.support import M
from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.nodes import Node
from tidepack.model.overlays import NodeOverlay
from tidepack.model.records import Kind
from tidepack.state.cluster import ClusterState

NODES = ("a", "b", "c")


def seen(state):
    snapshot = state.snapshot()
    [pod_index] = snapshot.pod_indexes
    terminating = {shape: hosts for shape, hosts in pod_index.terminating.items() if hosts}
    return {host.name: host for host in snapshot.state_nodes}, pod_index.living, terminating


def change(draw, pod, shapes):
    return draw.choice(
        [
            (Kind.POD, None),
            (Kind.POD, replace(pod, ready=not pod.ready)),
            (Kind.POD, replace(pod, node=draw.choice(NODES))),
            (Kind.POD, replace(pod, node="", nominated=draw.choice(("", *NODES)))),
            (Kind.POD, replace(pod, deleted=draw.choice((0, 1)))),
            (Kind.POD, replace(pod, shape=draw.choice(shapes))),
            (Kind.ASSIGNMENT, PodAssignment(AssignmentPhase.PLACED, draw.choice(NODES), 0)),
            (Kind.ASSIGNMENT, None),
        ]
    )


@pytest.mark.parametrize("seed", range(5))
def test_following_changes_gives_the_hosts_of_a_fresh_state(seed):
    draw, room = random.Random(seed), {"cpu": 64_000, "memory": 1 << 38, "pods": 110}
    inventory = parse(workloads.services(200, seed))
    pods = draw.sample(list(inventory.records[Kind.POD].values()), 8)
    state = ClusterState([*inventory, *((Kind.NODE, name, Node(name, {}, room, room)) for name in NODES)])
    for _ in range(150):
        pod = draw.choice(pods)
        kind, value = change(draw, state.pods.get(pod.uid, pod), [other.shape for other in pods])
        state.set(kind, pod.uid, value)
        fresh = ClusterState((kind, *record) for kind, records in state._by_kind.items() for record in records.items())
        assert seen(state) == seen(fresh)


def test_a_booting_node_loses_the_huge_pages_of_a_deleted_overlay():
    state, pages = cluster(node("a", M)), {"hugepages-2Mi": 1 << 30}
    claim = replace(state.claims["a"], initialized=0, instance_type=M, allocatable=pages)
    state.set(Kind.NODE_CLAIM, "a", claim)
    state.set(Kind.OVERLAY, "pages", NodeOverlay("pages", capacity=pages))
    assert pages.items() <= state.state_nodes["a"].allocatable.items()
    state.set(Kind.OVERLAY, "pages", None)
    assert seen(state) == seen(ClusterState(state.records()))
