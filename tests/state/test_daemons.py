"""New nodes keep room for DaemonSets' pods as admission makes them, wherever they will run."""

import random

import pytest

from benchmarks.workloads import pod
from tests.planning.support import GPU, POOL, TYPE, M, S, bought, full_node, planned, pool
from tests.state.arrivals import controller, mirror, pod_of
from tidepack.model.records import Kind

GAINED = "example.com/has-feature"


def daemon_set(cpu="100m", generation="1", **options):
    annotations = {"deprecated.daemonset.template.generation": generation}
    made = controller("DaemonSet", cpu, metadata={"annotations": annotations}, **options)
    del made["spec"]["replicas"], made["status"]
    return made


def daemon_pod(name, cpu, revision="1", **options):
    return pod_of("DaemonSet", name, cpu, labels={"pod-template-generation": revision}, **options)


def cpu_of(state):
    return [daemon.requests["cpu"] for daemon in state.snapshot().daemons]


def test_a_dumps_live_pod_gives_the_size():
    assert bought(planned(daemon_set(), pod("p", "1500m"))) == [S]
    assert bought(planned(daemon_set(), full_node("one"), daemon_pod("d", "1"), pod("p", "1500m"))) == [M]


@pytest.mark.parametrize(
    ("live", "expected"),
    [
        ([daemon_pod("d", "200m", "2")], 200),  # admission lowered it
        ([daemon_pod("d", "200m", "1")], 500),  # the rollout has not reached it
        ([daemon_pod("d", "200m", "2", generation=2)], 500),  # it was resized
        ([daemon_pod("old", "2", "1", created=9), daemon_pod("new", "600m", "2")], 600),
        ([daemon_pod("resized", "2", "2", created=9, generation=2), daemon_pod("plain", "600m", "2")], 600),
    ],
)
def test_only_an_unchanged_pod_of_the_current_template_is_taken_at_its_word(live, expected):
    assert cpu_of(mirror(daemon_set("500m", "2"), *live)) == [expected]


@pytest.mark.parametrize("resource", ["smarter-devices/fuse", "hugepages-2Mi", GPU])
def test_a_daemon_set_that_asks_for_what_no_type_has_stops_no_launch(resource):
    assert bought(planned(daemon_set(more={resource: "2Mi" if "huge" in resource else "1"}), pod("p"))) == [S]


def test_a_daemon_set_runs_on_the_types_that_gain_its_label():
    daemon, labels = daemon_set("1", nodeSelector={GAINED: "true"}), {POOL: "general", TYPE: M, GAINED: "true"}
    gained, plain = full_node("one", labels=labels), full_node("two", labels={POOL: "general", TYPE: S})
    for made in (gained, plain):
        del made["status"]["capacity"]
    assert bought(planned(pool(), daemon, pod("p", "1500m"))) == [S]
    assert bought(planned(pool(), daemon, gained, pod("p", "1500m"))) == [M]
    assert bought(planned(pool(), daemon, gained, plain, pod("p", "1500m"))) == [S]


def test_the_size_follows_every_change():
    for seed in range(30):
        rng, documents = random.Random(seed), {"set": daemon_set(), "node": full_node("empty")}
        state = mirror(*documents.values())
        for step in range(15):
            name, cpu, revision = rng.choice("abc"), rng.choice(("100m", "1", "2")), rng.choice("12")
            if (draw := rng.random()) < 0.3:
                state.set(Kind.POD, name, None)
                documents.pop(name, None)
            else:
                made = daemon_pod(name, cpu, revision, created=rng.randrange(4), generation=rng.randint(0, 2))
                name, documents[name] = ("set", daemon_set(cpu, revision)) if draw < 0.5 else (name, made)
                mirror(documents[name], state=state)
            fresh = mirror(*documents.values())
            assert state.state_nodes["empty"].used == fresh.state_nodes["empty"].used, (seed, step)
