"""The commands on the docs' examples of the custom kinds, and on typical mistakes in them."""

import gc
import io
import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from tests.manifests.reading import bare_pod, container, inventory, manifest, refusal
from tests.recording.support import workload
from tests.reports.support import invoke
from tidepack.adapters.kube.client import NotFoundError
from tidepack.manifests.crds.conversion import convert
from tidepack.model.gangs import ATOMIC_CLASS
from tidepack.ports.errors import RefusedError
from tidepack.simulation.reader import prepare
from tidepack.simulation.scenario import Scenario
from tidepack.state.cluster import ClusterState
from tidepack_workers.cli import main
from tidepack_workers.cli.listing import own_objects

ROOT = Path(__file__).parents[2]


def examples(page):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8"), re.DOTALL)
    return [found for block in blocks for found in yaml.safe_load_all(block)]


def first(page, kind):
    return next(found for found in examples(page) if found.get("kind") == kind)


def edited(document, api_version="", **spec):
    return document | {"apiVersion": api_version or document["apiVersion"], "spec": document["spec"] | spec}


def written(path, *objects):
    path.write_text(json.dumps(objects))
    return path


COMMITMENT, OVERLAY = first("commitments", "Commitment"), first("overlays", "NodeOverlay")
BUFFER, WEB = first("headroom", "CapacityBuffer"), workload("Deployment", "web", 4, namespace="shop")
UPSTREAM_BUFFER = edited(BUFFER, "autoscaling.x-k8s.io/v1beta1", percentage=200)
KARPENTER_OVERLAY = edited(OVERLAY, "karpenter.sh/v1alpha1", priceAdjustment="+900%")
NODE = manifest("Node", "a", status={"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "20"}})


@pytest.mark.parametrize("command", ["plan", "audit"])
def test_the_examples_work_together(command, tmp_path):
    pools = yaml.safe_load_all((ROOT / "config/pool.yaml").read_text(encoding="utf-8"))
    objects = [*pools, NODE, WEB, COMMITMENT, OVERLAY, BUFFER, first("static-pools", "NodePool")]
    done = invoke(command, "-f", written(tmp_path / "all.json", *objects), "-o", "json")
    assert done.exit_code == 0 and "m5-standard" in done.stdout


@pytest.mark.parametrize("order", [1, -1])
def test_ours_hides_its_namesake_in_any_order(order):
    objects = [BUFFER, UPSTREAM_BUFFER, OVERLAY, KARPENTER_OVERLAY][::order]
    read = inventory(*objects)
    assert ClusterState(read).buffers["shop/web"].percentage == 10
    assert not [line for line in read.warnings if "twice" in line]
    notes = []
    converted, losses = convert([("a.yaml", found) for found in objects], notes=notes)
    assert sorted(converted, key=str) == sorted(convert([("a.yaml", BUFFER), ("a.yaml", OVERLAY)])[0], key=str)
    assert not losses and [line.endswith("hides it") for line in notes] == [True, True]


def test_a_simulation_takes_ours_and_not_its_namesake():
    more = [("a.yaml", found) for found in (BUFFER, UPSTREAM_BUFFER, KARPENTER_OVERLAY, OVERLAY)]
    assert prepare(Scenario(seconds=1000), "day.json", more).scenario.objects[:2] == (BUFFER, OVERLAY)


def test_diff_says_that_a_change_to_a_hidden_object_does_nothing(tmp_path):
    dump, proposal = written(tmp_path / "dump.json", NODE, WEB, BUFFER), written(tmp_path / "a.json", UPSTREAM_BUFFER)
    report = json.loads(invoke("diff", "-f", proposal, "--dump", dump, "-o", "json").stdout)
    assert report["hourlyChange"] == 0
    assert any("autoscaling.x-k8s.io shop/web has no effect" in line for line in report["warnings"])


def test_convert_keeps_a_commitment_and_reports_a_name_that_is_given_twice():
    later = edited(OVERLAY, weight=20)
    converted, (loss,) = convert([("a.yaml", COMMITMENT), ("a.yaml", OVERLAY), ("b.yaml", later)])
    assert converted[0] == COMMITMENT and converted[1]["spec"]["weight"] == 20
    assert loss.startswith("a.yaml: NodeOverlay licensed: a later NodeOverlay")


@pytest.mark.parametrize(
    ("found", "version"),
    [(COMMITMENT, "karpenter.sh/v1"), (OVERLAY, "karpenter.k8s.aws/v1"), (BUFFER, "v1"), (BUFFER, "tidepak.dev/v1")],
)
def test_a_wrong_group_is_refused_with_the_right_one(found, version):
    assert "did you mean tidepack.dev/v1" in refusal(inventory, edited(found, version))


def test_a_pod_template_is_checked_like_a_pod():
    found = manifest("PodTemplate", "spare", template={"spec": bare_pod(container({"cpus": "1"}))["spec"]})
    assert "template.spec.containers[0].resources.requests.cpus: unknown resource" in refusal(inventory, found)


def test_a_mistyped_provisioning_class_is_refused_and_another_one_is_passed_over():
    def request(name):
        return manifest("ProvisioningRequest", "a", "autoscaling.x-k8s.io/v1", spec={"provisioningClassName": name})

    for name in ("best-effort-atomic-scale-up", ATOMIC_CLASS.replace("x-k8s", "k8s")):
        assert f"did you mean {ATOMIC_CLASS}?" in refusal(inventory, request(name))
    assert not ClusterState(inventory(request("check-capacity.autoscaling.x-k8s.io"))).provisioning_requests


def test_a_refused_list_gets_no_warning_if_its_api_is_not_installed():
    class Restricted:
        def items(self, path):
            if path.endswith(("/podgroups", "/podtemplates")):
                raise RefusedError(path)
            return []

        def call(self, method, path):
            if path != "/api/v1":
                raise NotFoundError(path)

    warnings = []
    assert not list(own_objects(Restricted(), warnings, node_claims=True))
    assert warnings == ["You may not list podtemplates, so the result may be less exact."]


def test_a_name_that_the_locale_cannot_spell_is_escaped(monkeypatch, tmp_path):
    file = written(tmp_path / "a.json", WEB, COMMITMENT | {"metadata": {"name": "café"}})
    output = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", output)
    monkeypatch.setattr(sys, "argv", ["tidepack", "plan", "-f", str(file)])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer sets its own
    with pytest.raises(SystemExit) as ended:
        main()
    gc.enable()  # `plan` turns it off
    assert not ended.value.code and rb"caf\xe9" in output.buffer.getvalue()
