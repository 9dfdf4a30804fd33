"""`convert`, `audit` and `diff` against a real API server, with nothing but a kubeconfig."""

import copy
import json
import os
import subprocess

import pytest
import yaml
from structlog.testing import capture_logs

from benchmarks import workloads
from tests.conversion.support import convert, sample, their_class, their_pool
from tests.harness.control_plane import ControlPlane
from tests.harness.system import TIDEPACK
from tests.reports.diffing import dump_of
from tests.simulation.support import simulation
from tidepack.manifests.crds.definitions import definitions
from tidepack.manifests.files.catalog import read_catalog

DUMPED = "tidepack,nodes,pods,deploy,ds,rs,sts,jobs,pdb,ns,pv,pvc,sc,csinodes,csidrivers"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), controllers=False) as plane:
        plane.api.apply(definitions())
        yield plane


def tidepack(plane, *arguments, input=None):
    env = os.environ | {"KUBECONFIG": str(plane.kubeconfig)}
    return subprocess.run([*TIDEPACK, *map(str, arguments)], input=input, capture_output=True, text=True, env=env)


def crd(group, version, kind, plural):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions},
    }


def test_kubectl_applies_what_convert_prints(plane):
    awkward = [their_pool(labels={"a": "y", "b": "1e3"}, limits={"cpu": 0.5}), their_class(tags={"n": "0o17"})]
    done = convert(*sample("auto-mode"), *sample("v1beta1"), *sample("eksctl"), *awkward, flags=["--role", "nodes"])

    stored = json.loads(plane.kubectl("apply", "--dry-run=server", "-o", "json", "-f", "-", input=done.text))["items"]

    assert len(stored) == 10 and [found["spec"] for found in stored] == [
        d["spec"] for d in yaml.safe_load_all(done.text)
    ]


def test_an_audit_lists_v1beta1_and_auto_modes_classes(plane):
    (pool, node_class), (_, auto_class) = sample("v1beta1"), sample("auto-mode")
    pool["spec"]["unheard"], node_class["spec"]["unheard"], auto_class["spec"]["snatPolicy"] = 1, "a", "Disabled"
    plane.api.apply(crd("karpenter.sh", "v1beta1", "NodePool", "nodepools"))
    plane.api.apply(crd("karpenter.k8s.aws", "v1beta1", "EC2NodeClass", "ec2nodeclasses"))
    plane.api.apply([crd("eks.amazonaws.com", "v1", "NodeClass", "nodeclasses"), pool, node_class, auto_class])

    done = tidepack(plane, "audit")

    assert done.returncode == 0, done.stderr
    for read in ("NodePool batch: spec.unheard", "EC2NodeClass workers: spec.unheard", "NodeClass private: spec.snat"):
        assert read in done.stderr


def copy_into(api, dump):
    api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})
    for found in dump:
        if found["kind"] in ("NodePool", "EC2NodeClass", "NodeClaim", "Node", "Pod"):
            own = {key: found["metadata"].get(key) for key in ("name", "namespace", "labels", "ownerReferences")}
            for owner in own["ownerReferences"] or ():
                owner.setdefault("apiVersion", "apps/v1")
            manifest = found | {"metadata": {key: value for key, value in own.items() if value}}
            status = manifest.pop("status")
            api.apply(manifest)
            api.patch(f"{api.path_of(manifest)}/status", {"status": status})
            if found["kind"] == "Node":
                api.patch(api.path_of(manifest), {"spec": {"taints": None}})  # admission adds not-ready


def test_a_diff_is_the_same_for_the_cluster_and_for_its_dump(plane, tmp_path):
    pool, node_class = (
        workloads.pool(limits={"cpu": 100}),
        workloads.node_class(kubelet={"systemReserved": {"pid": 99}}),
    )
    web = workloads.deployment("web", 2, affinity=workloads.pod_rule("podAntiAffinity", {"app": "web"}, workloads.HOST))
    with capture_logs():
        made = simulation([pool, web], catalog=read_catalog(None))
        made.cluster.apply(node_class)
        made.clock.run(120)
    pool["spec"]["template"]["spec"]["expireAfter"] = "Never"  # the simulator's clock is not today's
    made.cluster.apply(pool)
    copy_into(plane.api, dump_of(made))
    (dump := tmp_path / "dump.yaml").write_text(plane.kubectl("get", DUMPED, "-A", "-o", "yaml"))
    relabelled = copy.deepcopy(pool)
    relabelled["spec"]["template"]["metadata"]["labels"] = {"team": "a"}

    same = tidepack(plane, "diff", "-f", "-", input=yaml.safe_dump_all([pool, node_class]))
    live, dumped = (
        tidepack(plane, "diff", "-f", "-", "-o", "json", *flags, input=yaml.safe_dump_all([relabelled, node_class]))
        for flags in ((), ("--dump", dump))
    )

    assert (same.returncode, live.returncode, dumped.returncode) == (0, 1, 1), same.stderr + live.stderr + dumped.stderr
    report = json.loads(live.stdout)
    assert report == json.loads(dumped.stdout) and report["podsRestarted"] == 2
    assert [node["fields"][0]["field"] for node in report["drifted"]] == ["spec.template.metadata.labels[team]"] * 2
    assert DUMPED in "".join(tidepack(plane, "diff", "--help").stdout.split())
