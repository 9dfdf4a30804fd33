"""An evicted pod's successor is its owner's template, after what admission did to its siblings."""

import random

import pytest

from benchmarks.workloads import ZONE
from tests.planning.support import A, B, node
from tests.state.arrivals import controller, mirror, owned_by, pod_of
from tidepack.model.records import Kind
from tidepack.model.requirements import satisfies

REVISION, POD_NAME = "controller-revision-hash", "statefulset.kubernetes.io/pod-name"


def replica_set(cpu="100m", name="web-a", **options):
    metadata = {"name": name} | owned_by("Deployment", "web")
    return controller("ReplicaSet", cpu, labels={"pod-template-hash": name[-1]}, metadata=metadata, **options)


def stateful_set(cpu, partition=0, **options):
    strategy = {"updateStrategy": {"rollingUpdate": {"partition": partition}}}
    return controller("StatefulSet", cpu, status={"updateRevision": "new"}, more_spec=strategy, **options)


def member(ordinal, revision, *args, **options):
    name = f"web-{ordinal}"
    return pod_of("StatefulSet", name, *args, labels={REVISION: revision, POD_NAME: name}, **options)


def successors(*documents):
    state = mirror(*documents)
    return {uid: state.successor(pod).shape for uid, pod in state.pods.items()}


def cpus(*documents):
    return {uid: shape.requests["cpu"] for uid, shape in successors(*documents).items()}


@pytest.mark.parametrize(
    "owner", [replica_set("3"), *(controller(kind, "3") for kind in ("ReplicaSet", "Job", "ReplicationController"))]
)
@pytest.mark.parametrize("generation", [0, 2])
def test_a_pod_that_was_resized_down_comes_back_as_the_template_with_its_sidecar(owner, generation):
    assert cpus(owner, pod_of(owner, "p", "500m", sidecar="100m", generation=generation)) == {"p": 3100}


def test_a_pod_that_was_resized_up_comes_back_like_an_unchanged_sibling_and_else_keeps_its_size():
    owner = replica_set("500m")
    grown = pod_of(owner, "grown", "3", generation=2, created=9)
    assert cpus(owner, grown) == {"grown": 3000}
    assert cpus(owner, grown, pod_of(owner, "plain", "500m")) == {"grown": 500, "plain": 500}


def test_requests_that_admission_lowered_stay_low():
    owner = replica_set("3")
    assert cpus(owner, pod_of(owner, "p", "500m")) == {"p": 500}
    before_generations = pod_of(owner, "p", "500m", generation=0)
    before_generations["metadata"]["annotations"] = {"vpaUpdates": "Pod resources updated"}
    assert cpus(owner, before_generations) == {"p": 500}


def test_a_replica_set_of_no_deployment_may_have_had_its_template_edited():
    owner = controller("ReplicaSet", "3", nodeSelector={ZONE: B})
    [shape] = successors(owner, pod_of(owner, "p", "500m", nodeSelector={ZONE: A})).values()
    assert shape.requests["cpu"] == 3000
    assert [satisfies(shape.node_affinity, {ZONE: zone}) for zone in (A, B)] == [False, True]


def test_the_newest_sibling_shows_what_admission_does_now():
    owner = replica_set()
    new = pod_of(owner, "new", sidecar="400m", created=9, nodeSelector={"mesh": "on"})
    shape = successors(owner, pod_of(owner, "old"), new)["old"]
    assert shape.requests["cpu"] == 500
    assert not satisfies(shape.node_affinity, {})


def test_in_a_rollout_each_pod_is_replaced_by_its_own_replica_set():
    old, new = replica_set("1"), replica_set("3", "web-b")
    pods = pod_of(old, "old", "200m", generation=2), pod_of(new, "new", "3", created=9)
    assert cpus(old, new, *pods) == {"old": 1000, "new": 3000}


def test_a_stateful_sets_outdated_pod_comes_back_from_the_new_template_unless_the_partition_holds_it_back():
    pods = [member(ordinal, "old", "1", sidecar="100m", tolerations=[{"key": "old"}]) for ordinal in (0, 1)]
    found = successors(stateful_set("3", partition=1, nodeSelector={ZONE: B}), *pods)
    assert (found["web-0"].requests["cpu"], found["web-0"].node_affinity) == (1100, ())
    assert (found["web-1"].requests["cpu"], found["web-1"].tolerations) == (3100, ())
    assert not satisfies(found["web-1"].node_affinity, {ZONE: A})
    assert found["web-1"].labels == {"app": "web", REVISION: "new", POD_NAME: "web-1"}


def test_an_updated_sibling_shows_that_a_stateful_sets_pods_have_shrunk():
    found = successors(stateful_set("1"), member(0, "old", "3"), member(1, "new", "1", sidecar="100m", created=9))
    assert (found["web-0"].requests["cpu"], found["web-0"].labels[POD_NAME]) == (1100, "web-0")


def test_labels_that_came_after_admission_do_not_come_back():
    owner, meshed = replica_set(), {"mesh": "on", ZONE: A}
    pods = [pod_of(owner, role, labels=meshed | {"role": role}) for role in ("primary", "standby")]
    assert successors(owner, *pods)["primary"].labels == {"app": "web", "pod-template-hash": "a", "mesh": "on"}


def test_the_pods_of_an_unreadable_owner_are_compared_only_within_a_role():
    def pod(name, cpu, role, **options):
        return pod_of("SparkApplication", name, cpu, labels={"role": role}, **options)

    pods = pod("driver", "4", "driver"), pod("one", "2", "executor"), pod("shrunk", "1", "executor", generation=2)
    assert cpus(*pods) == {"driver": 4000, "one": 2000, "shrunk": 2000}


def test_a_nodes_pods_follow_their_siblings_and_templates_on_other_nodes():
    for seed in range(30):
        rng, documents = random.Random(seed), {name: node(name) for name in ("one", "two")}
        state = mirror(*documents.values())
        for step in range(15):
            name, cpu = rng.choice("abcd"), rng.choice(("100m", "1", "2"))
            if (draw := rng.random()) < 0.2:
                state.set(Kind.POD, name, None)
                documents.pop(name, None)
            elif draw < 0.4:
                documents["owner"] = replica_set(cpu)
                mirror(documents["owner"], state=state)
            else:
                options = {"on": rng.choice(("one", "two")), "generation": rng.randint(0, 2), "created": step}
                documents[name] = pod_of(replica_set(), name, cpu, **options)
                mirror(documents[name], state=state)
            fresh = mirror(*documents.values())
            for key, found in state.state_nodes.items():
                assert state.node_pods(found).requests == fresh.node_pods(found).requests, (seed, step, key)
