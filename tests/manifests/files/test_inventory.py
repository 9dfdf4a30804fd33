import pytest

from benchmarks.workloads import deployment, node_class, pod, pool, template
from tests.manifests.reading import bare_pod, container, inventory, manifest, pods, refusal
from tidepack.model.pods import HostPort
from tidepack.model.records import Kind


def controller(kind, name="web", metadata=None, status=None, **spec):
    return manifest(kind, name, "apps/v1", metadata, spec={"template": template(name), **spec}, status=status or {})


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


def live_pod(name, kind, owner, phase="Pending"):
    made = pod(name, labels={"app": "web"}) | {"status": {"phase": phase}}
    made["metadata"] |= {"uid": name, **owned_by(kind, owner)}
    return made


def warnings(*objects):
    return inventory(pool(), node_class(), *objects).warnings


@pytest.mark.parametrize(
    "between", [[], [controller("ReplicaSet", "web-5d", owned_by("Deployment", "web"), replicas=3)]]
)
def test_a_controller_and_its_pods_count_once(between):
    live = live_pod("web-5d-a", "ReplicaSet", "web-5d"), live_pod("web-5d-b", "ReplicaSet", "web-5d", "Failed")
    assert sorted(pods(deployment("web", 3), *between, *live)) == ["default/web-0", "default/web-1", "default/web-5d-a"]


@pytest.mark.parametrize(
    ("spec", "status", "count"),
    [
        ({}, {}, 1),
        ({"parallelism": 4, "completions": 10}, {"succeeded": 8}, 2),
        ({"parallelism": 4}, {"succeeded": 1}, 0),
        ({"suspend": "yes"}, {}, 0),
        ({}, {"conditions": [{"type": "Failed", "status": "True"}]}, 0),
    ],
)
def test_a_job_asks_for_what_is_left(spec, status, count):
    assert len(pods(controller("Job", status=status, **spec))) == count


def test_a_jobs_pods_carry_its_name():
    assert pods(controller("Job"))["default/web-0"].shape.labels["batch.kubernetes.io/job-name"] == "web"


def test_a_cron_job_is_one_run():
    cron = manifest(
        "CronJob", "web", "batch/v1", spec={"jobTemplate": {"spec": controller("Job", parallelism=2)["spec"]}}
    )
    job = controller("Job", "web-29", owned_by("CronJob", "web"), parallelism=2)
    assert sorted(pods(cron, job, live_pod("web-29-a", "Job", "web-29"))) == ["default/web-0", "default/web-29-a"]


def test_a_stateful_set_keeps_its_ordinals_and_gets_its_claims():
    pvc = {"metadata": {"name": "data"}, "spec": {"storageClassName": "gp3", "resources": {"requests": {}}}}
    records = inventory(deployment("web", 1), controller("StatefulSet", replicas=2, volumeClaimTemplates=[pvc])).records
    assert [pod.volume_claims for pod in records[Kind.POD].values()] == [("data-web-0",), ("data-web-1",), ()]
    assert records[Kind.VOLUME_CLAIM]["default/data-web-1"].storage_class == "gp3"
    assert records[Kind.STORAGE_CLASS]["gp3"].waits_for_consumer


@pytest.mark.parametrize(
    ("word", "ports"), [("yes", (HostPort(80),)), ("On", (HostPort(80),)), ("no", ()), (False, ())]
)
def test_yaml_1_1_booleans(word, ports):
    found = pods(bare_pod(container(ports=[{"containerPort": "80"}]), hostNetwork=word))
    assert found["default/p"].shape.host_ports == ports


def test_generated_names_and_empty_namespaces():
    unnamed = bare_pod() | {"metadata": {"generateName": "run-", "namespace": ""}}
    assert list(pods(unnamed, unnamed)) == ["default/run-00001", "default/run-00002"]


def test_fields_that_are_not_read_pass():
    unread = container(resizePolicy=[], restartPolicyRules=[], aFutureField=1)
    assert len(pods(bare_pod(unread, hostname="h", tolerations=[{"operator": "Exists", "tolerationSeconds": 5}]))) == 1


POD, WEB = "Pod default/p: spec.", "Deployment default/web: "


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (bare_pod({"resource": {}}), POD + "containers[0].resource: unknown field; did you mean resources?"),
        (bare_pod({"requests": {}}), POD + "containers[0].requests: unknown field here; it belongs under resources"),
        (bare_pod({"resources": {"cpu": 1}}), POD + "containers[0].resources.cpu: unknown field"),
        (bare_pod(container({"memroy": 1})), POD + "containers[0].resources.requests.memroy: unknown resource; did"),
        (bare_pod(container({"cpu": -1})), POD + "containers[0].resources.requests.cpu: '-1' is negative"),
        (
            bare_pod(container({"cpu": 2}, {"cpu": 1})),
            POD + "containers[0].resources.requests.cpu: 2 is above the limit",
        ),
        (bare_pod(nodeSelector=["a"]), POD + "nodeSelector: expected a map, found a list"),
        (bare_pod(hostNetwork="maybe"), POD + "hostNetwork: expected true or false, found 'maybe'"),
        (bare_pod(tolerations=[{"operator": "exists"}]), POD + "tolerations[0].operator: expected Equal or Exists"),
        (manifest("Pod", "p", spec={}), POD + "containers is missing"),
        (deployment("web", "three"), WEB + "spec.replicas: expected a whole number such as 10, found 'three'"),
        (deployment("web", "010"), WEB + "spec.replicas: expected a whole number such as 10, found '010'"),
        (deployment("web", 0, memory="1GB"), WEB + "spec.template.spec.containers[0].resources.requests.memory: '1GB'"),
        (controller("Deployment", nodeSelector={}), WEB + "spec.nodeSelector: unknown field here"),
        (deployment("web", 10**9), WEB + "its 1,000,000,000 replicas take the files past the limit of 1,000,000 pods"),
        (controller("Deployment", metadata=owned_by("Shop", "s"), replicas=10**9), WEB + "its 1,000,000,000 replicas"),
        (bare_pod() | {"kind": "pod"}, "unknown kind 'pod'; did you mean Pod?"),
        (bare_pod() | {"kind": ""}, "an object has no kind"),
        (bare_pod() | {"metadata": {}}, "Pod: metadata.name is missing"),
        (
            deployment("web", 1) | {"apiVersion": "app/v1"},
            "Deployment: apiVersion: unknown group 'app'; did you mean apps?",
        ),
    ],
)
def test_an_error_names_the_file_the_object_and_the_field(document, message):
    assert refusal(inventory, document).startswith(f"in.yaml: {message}")


def test_two_pods_cannot_share_a_uid():
    copy = live_pod("b", "Job", "j")
    copy["metadata"]["uid"] = "a"
    assert "metadata.uid: default/a has the same one" in refusal(inventory, live_pod("a", "Job", "j"), copy)


def test_an_audit_leaves_a_bad_object_out():
    found = inventory(bare_pod({"resource": {}}), pod("good"), pool(limit={}), node_class(), lenient=True)
    assert (list(found.records[Kind.POD]), list(found.records[Kind.POOL])) == (["default/good"], ["general"])
    assert [warning.rpartition(" (")[2] for warning in found.warnings] == ["left out)", "ignored)"]


@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        ([pod("p", memory="512m")], "memory: 512m is in thousandths of a byte; did you mean 512Mi?"),
        ([pod("p", memory="512")], "memory: 512 is in bytes; did you mean 512Mi?"),
        ([pod("p", cpu=None)], "No cpu is requested, so none is bought, for 1 pod (default/p)."),
        ([pod("p"), pod("p", "2")], "Pod default/p is given twice; the later one counts."),
        ([pod("p", nodeName="gone")], "on nodes that the files do not hold: 1 pod (default/p)."),
        ([pod("p", priorityClassName="high")], "PriorityClass high is not given"),
        ([pod("p", runtimeClassName="kata")], "RuntimeClass kata is not given"),
        ([manifest("Node", "n")], "no room on 1 node (n)."),
        ([controller("Rollout") | {"apiVersion": "argoproj.io/v1"}], "make for Rollout.argoproj.io default/web"),
        (
            [manifest("Node", "n", "longhorn.io/v1")],
            "Skipped 1 object of kinds that tidepack does not read: Node.longhorn.io.",
        ),
    ],
)
def test_warnings(objects, warning):
    (found,) = warnings(*objects)
    assert warning in found


def test_what_needs_no_warning():
    assert warnings(pod("p", memory="1288490188800m"), pod("q"), pod("q"), manifest("Service", "s")) == []
