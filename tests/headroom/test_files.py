"""How buffers are read and sized, and what the commands that work on files make of them."""

import pytest
import yaml

from benchmarks.workloads import daemon_set, deployment, pool, requirement, spread
from tests.headroom.support import OURS, buffer, pod_template
from tests.reports.diffing import diff_of, dump_of
from tests.reports.support import report_of, tidepack, warned
from tests.simulation.support import played
from tidepack.manifests.crds.buffers import read_buffer
from tidepack.manifests.files.inventory import read_inventory
from tidepack.model.base import InputError
from tidepack.model.records import Kind
from tidepack.state.buffers import resolve_buffers
from tidepack.state.cluster import ClusterState

RULES = [
    requirement("node.kubernetes.io/instance-type", "m5.large"),
    requirement("karpenter.sh/capacity-type", "on-demand"),
]
POOL, WEB, CHUNK = pool(requirements=RULES), deployment("web", 11, "500m", "1Gi"), pod_template("chunk", "1500m")
PRICE = 0.096


def state_of(*objects):
    return ClusterState(read_inventory(("a.yaml", found) for found in objects))


@pytest.mark.parametrize(
    ("spec", "chunks"),
    [
        ({"percentage": 10}, 2),
        ({"percentage": 0}, 0),
        ({"percentage": 10, "replicas": 5}, 5),
        ({"percentage": 100, "replicas": 5}, 11),
        ({"replicas": 5, "limits": {"cpu": "1700m", "memory": "8Gi"}}, 3),
        ({"replicas": 5, "limits": {"nvidia.com/gpu": 1}}, 5),
        ({"limits": {"cpu": 8, "memory": "6Gi"}}, 6),
        ({"replicas": 2**31 - 1}, 1000),
    ],
)
def test_its_size(spec, chunks):
    (resolved,) = resolve_buffers(state_of(WEB, buffer(of="web", **spec)))
    assert (resolved.chunks, resolved.shape.requests["cpu"]) == (chunks, 500)


def test_all_buffers_share_a_cap():
    resolved = resolve_buffers(state_of(CHUNK, *(buffer(f"b{n}", template="chunk", replicas=900) for n in range(7))))
    assert [found.chunks for found in resolved] == [900] * 5 + [500, 0]
    assert [bool(found.cap_warning) for found in resolved] == [False] * 5 + [True] * 2


def test_the_shape_has_what_admission_adds_to_the_pods_and_no_namesake_counts():
    def replica(name, replica_set, cpu):
        owner = {"kind": "ReplicaSet", "name": replica_set, "controller": True}
        template = deployment("web", 1, cpu, labels={"pod-template-hash": "abc"})["spec"]["template"]
        return {
            "kind": "Pod",
            **template,
            "metadata": template["metadata"] | {"name": name, "ownerReferences": [owner]},
        }

    pods = replica("a", "web-abc", "600m"), replica("b", "web-api-abc", "4"), replica("c", "web-worker", "4")
    (resolved,) = resolve_buffers(state_of(deployment("web", 1, "500m"), *pods, buffer(of="web", percentage=100)))
    assert (resolved.chunks, resolved.shape.requests["cpu"]) == (1, 600)


def test_ours_hides_its_upstream_namesake():
    state = state_of(CHUNK, buffer(template="chunk", replicas=2, api_version=OURS))
    state.set(Kind.UPSTREAM_BUFFER, "default/spare", read_buffer(buffer(template="chunk", replicas=5)))
    assert [found.chunks for found in resolve_buffers(state)] == [2]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (buffer(replicas=1), "exactly one of podTemplateRef and scalableRef"),
        (buffer(of="web", template="chunk", replicas=1), "exactly one of"),
        (buffer(of="web"), "set replicas, percentage or limits"),
        (buffer(template="chunk", percentage=10), "spec.podTemplateRef needs replicas or limits"),
        (buffer(of="web", replicas=-1), "spec.replicas"),
        (buffer(of="web", percentage="10%"), "spec.percentage"),
        (buffer(of="web", replica=1), "spec.replica: unknown field; did you mean replicas"),
        (buffer(of="web", limits={"cpus": 1}), "spec.limits.cpus"),
        (buffer(of="web", limits={"cpu": "a lot"}), "spec.limits.cpu"),
        (buffer(of="web", replicas=1, refillStrategy="none"), "spec.refillStrategy"),
        (buffer() | {"spec": []}, "spec is missing"),
    ],
)
def test_a_bad_buffer_is_refused_by_file_object_and_field(bad, message):
    with pytest.raises(InputError, match=f"a.yaml: CapacityBuffer default/spare: .*{message}"):
        state_of(bad)


def test_a_field_of_a_later_api_is_ignored_once_an_api_server_has_taken_it():
    stored = buffer(of="web", replicas=1, later=True, refillStrategy="recreate")
    stored["metadata"]["uid"] = "1"
    assert read_buffer(stored).problem == ""


def test_plan_buys_the_room_and_warns_of_a_buffer_that_names_nothing(tmp_path):
    objects = [POOL, CHUNK, buffer(template="chunk", replicas=2), buffer("lost", of="nobody", replicas=1)]
    report = report_of("plan", tmp_path, objects)
    assert sorted(node["pods"] for node in report["nodes"]) == [["buffer:default/spare-0"], ["buffer:default/spare-1"]]
    assert warned(report, "CapacityBuffer default/lost gets no room: spec.scalableRef")


def test_a_chunk_follows_its_workloads_spread_but_never_stands_in_for_a_pod(tmp_path):
    web = deployment("web", 4, "1500m", topologySpreadConstraints=[spread({"app": "web"})])
    nodes = report_of("plan", tmp_path, [POOL, web, buffer(of="web", replicas=2)])["nodes"]
    real = [node["zone"] for node in nodes if not node["pods"][0].startswith("buffer:")]
    assert sorted(map(real.count, set(real))) == [1, 1, 2]
    assert [[node["zone"] for node in nodes].count(zone) for zone in set(real)] == [2, 2, 2]


def test_convert_moves_a_buffer_into_our_group(tmp_path):
    theirs = buffer(of="web", percentage=10) | {"status": {"replicas": 2}}
    done = tidepack("convert", tmp_path, [theirs, buffer("bad", replicas=1)])
    assert yaml.safe_load(done.stdout) == buffer(of="web", percentage=10, api_version=OURS)
    assert done.exit_code == 1 and "CapacityBuffer bad: spec: set exactly one" in done.stderr


@pytest.fixture(scope="module")
def running():
    """Two nodes that hold a chunk each, and nothing else."""
    run = played([POOL, daemon_set("logs"), CHUNK, buffer(template="chunk", replicas=2)], seconds=50)
    return dump_of(run), run.clock.time()


@pytest.mark.parametrize(("replicas", "nodes"), [(1, 1), (2, 2), (3, 2)])
def test_audit_counts_the_room_as_needed(tmp_path, running, replicas, nodes):
    dump = [found for found in running[0] if found["kind"] != "CapacityBuffer"]
    report = report_of("audit", tmp_path, [*dump, buffer(template="chunk", replicas=replicas)])
    assert report["reachableCost"] == report["achievableCost"] == pytest.approx(nodes * PRICE)
    assert bool(warned(report, "lacks room for 1 chunk")) == (replicas == 3)


@pytest.mark.parametrize("replicas", [0, 2, 5])
def test_diff_prices_a_change_to_a_buffer(tmp_path, running, replicas):
    edited = buffer(template="chunk", replicas=replicas, api_version="tidepack.dev/v1")  # as the simulator stores it
    report = diff_of(tmp_path, [edited], running[0], now=running[1])
    assert report["changed"] == (replicas != 2) and report["hourlyChange"] == pytest.approx((replicas - 2) * PRICE)


def test_diff_replaces_the_nodes_of_a_buffer_when_they_drift(tmp_path, running):
    report = diff_of(tmp_path, [pool(requirements=RULES, labels={"a": "b"})], running[0], now=running[1])
    assert [node["outcome"] for node in report["drifted"]] == ["Replaced"] * 2
    assert (report["podsRestarted"], report["hourlyChange"]) == (0, 0)
