"""Commitments, NodeOverlays and CapacityBuffers in a recording, and what it says about gangs and reservations."""

import msgspec
import pytest

from tests.recording.support import document, node, pod, pod_spec, pool, stamp, workload
from tests.recording.test_file import FREE_TEXT, SECRET, SPEC
from tests.reports.support import invoke
from tidepack.model.base import InputError

OURS = "tidepack.dev/v1"
PLAN = {"savingsPlan": {"hourlyCommitment": 2, "discount": "27%"}}


def buffer(name, api_version=OURS, **spec):
    return document(api_version, "CapacityBuffer", name, spec, "shop", **FREE_TEXT)


def overlay(api_version, **spec):
    return document(api_version, "NodeOverlay", "fuse", spec, "", **FREE_TEXT)


def template(name, spec):
    found = document("v1", "PodTemplate", name, None, "shop", **FREE_TEXT)
    return found | {"template": {"metadata": FREE_TEXT, "spec": spec}}


def test_a_recording_is_simulated_with_its_commitments_overlays_and_buffers(cluster, tmp_path):
    fuse = {"containers": [{"name": "main", "resources": {"limits": {"cpu": "1", "example.com/fuse": "1"}}}]}
    idle = workload("Deployment", "idle", 0, pod_spec("20"), "shop")
    cluster.put(-1, pool("general"), idle, workload("Deployment", "mounts", 1, fuse), template("small", pod_spec()))
    cluster.put(-1, document(OURS, "Commitment", "plan", PLAN, ""))
    cluster.put(-1, overlay("karpenter.sh/v1alpha1", capacity={"example.com/fuse": 1}))
    cluster.put(-1, buffer("idle", replicas=1, scalableRef={"apiGroup": "apps", "kind": "Deployment", "name": "idle"}))
    cluster.put(2, small := buffer("a", "autoscaling.x-k8s.io/v1beta1", replicas=1, podTemplateRef={"name": "small"}))
    cluster.delete(8, small, template("small", {}))
    (tmp_path / "day.json").write_bytes(msgspec.json.encode(cluster.recording(10).scenario))
    done = invoke("simulate", "-f", tmp_path / "day.json", "-o", "json")
    result = msgspec.json.decode(done.stdout)
    assert (done.exit_code, result["pendingAtEnd"]) == (0, 0), "the overlay gives the pod its resource"
    assert result["billing"]["committedCost"] == pytest.approx(2)
    assert result["billing"]["listCost"] > 0.6, "the buffer has 20 CPUs"


@pytest.mark.parametrize(
    ("end", "simulated"),
    [(stamp(3000), "2026-01-05T01:00:00Z"), ("1999-01-01T00:00:00Z", "2026-01-05T00:00:00Z")],
)
def test_a_commitment_ends_as_long_after_the_start_as_it_did(cluster, end, simulated):
    cluster.put(-1, document(OURS, "Commitment", "plan", PLAN | {"end": end}, ""))
    assert [found["spec"] for found in cluster.objects("Commitment")] == [PLAN | {"end": simulated}]


def test_ours_hides_its_namesake_even_with_an_empty_spec(cluster):
    cluster.put(-1, overlay(OURS), overlay("karpenter.sh/v1alpha1", price="1"))
    cluster.delete(5, overlay(OURS))
    assert [found["spec"] for found in cluster.objects("NodeOverlay")] == [{}]
    assert [(event["at"], event["apply"]["spec"]) for event in cluster.events()] == [(5, {"price": "1"})]


def test_only_the_scheduling_fields_of_the_templates_that_buffers_name_are_kept(cluster):
    cluster.put(-1, template("named", SPEC | {"nodeSelector": {"team": "ml"}}), template(SECRET, pod_spec()))
    cluster.put(-1, node("a", labels={"team": "ml"}), overlay(OURS, weight=1))
    cluster.put(5, buffer("spare", replicas=1, podTemplateRef={"name": "named"}, aFutureField=SECRET))
    assert [found["metadata"]["name"] for found in cluster.objects("PodTemplate")] == ["named"]
    assert cluster.objects("NodePool")[0]["spec"]["template"]["metadata"]["labels"] == {"team": "ml"}
    assert SECRET.encode() not in msgspec.json.encode(cluster.recording().scenario)


@pytest.mark.parametrize(
    ("found", "field"),
    [
        (document(OURS, "Commitment", "plan", PLAN | {"end": "soon"}, ""), "spec.end"),
        (overlay(OURS, price="free"), "spec.price"),
        (buffer("a", replicas=1), "podTemplateRef"),
        (buffer("a", replicas=1, scalableRef={"kind": "Job", "name": "report"}), "spec.scalableRef"),
    ],
)
def test_what_a_simulation_could_not_use_is_refused_by_its_field(cluster, found, field):
    with pytest.raises(InputError, match=field):
        cluster.put(-1, found)


def test_it_warns_of_gangs_and_reserved_nodes(cluster):
    cluster.put(-1, pool("general"), pod("alone"), node("a"))
    assert not [line for line in cluster.recording().warnings if "not recorded" in line]
    cluster.put(1, *(pod(name, labels={"scheduling.x-k8s.io/pod-group": "train"}) for name in "ab"))
    cluster.put(1, node("b", labels={"karpenter.sh/capacity-type": "reserved"}))
    reservations, gangs = (line for line in cluster.recording().warnings if "not recorded" in line)
    assert "1 reserved node" in reservations and "1 gang " in gangs
