"""Runs `tidepack convert` in this process, and holds all that it prints against the CRDs."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jsonschema
import yaml
from typer.testing import CliRunner

from benchmarks import workloads
from tests.simulation.support import node
from tidepack.manifests.crds.definitions import definitions
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import read_pool
from tidepack_workers.cli.commands import app

SAMPLES = Path(__file__).parent / "samples"
CAPACITY_TYPE = "karpenter.sh/capacity-type"


class Converted(NamedTuple):
    code: int
    pools: dict
    classes: dict
    losses: list
    notes: list
    text: str

    def lost(self, *words):
        """The one line of losses that has all the words."""
        [line] = [line for line in self.losses if all(word in line for word in words)]
        return line

    def node(self, pool):
        return self.pools[pool]["spec"]["template"]["spec"]

    def requirements(self, pool):
        return {rule["key"]: (rule["operator"], *rule.get("values", ())) for rule in self.node(pool)["requirements"]}


def sample(name):
    return list(yaml.safe_load_all((SAMPLES / f"{name}.yaml").read_text()))


def their_pool(*args, **options):
    return workloads.pool(*args, **options) | {"apiVersion": "karpenter.sh/v1"}


def their_class(*args, **options):
    return workloads.node_class(*args, **options) | {"apiVersion": "karpenter.k8s.aws/v1"}


def convert(*objects, flags=()):
    text = yaml.safe_dump_all(objects)
    done = CliRunner().invoke(app, ["convert", "-f", "-", *flags], input=text, catch_exceptions=False)
    found = {"NodePool": {}, "EC2NodeClass": {}}
    for document in yaml.safe_load_all(done.stdout):
        assert_fit_to_apply(document)
        assert found[document["kind"]].setdefault(document["metadata"]["name"], document) is document
    lines = done.stderr.splitlines()
    losses, notes = ([line for line in lines if line.startswith(start)] for start in ("not carried over: ", "note: "))
    assert len(losses) + len(notes) == len(lines) and done.exit_code == bool(losses)
    return Converted(done.exit_code, found["NodePool"], found["EC2NodeClass"], losses, notes, done.stdout)


def assert_fit_to_apply(document):
    assert document.keys() == {"apiVersion", "kind", "metadata", "spec"} and document["apiVersion"] == "tidepack.dev/v1"
    assert re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", document["metadata"]["name"])
    _validator(document["kind"]).validate(document["spec"])
    (read_pool if document["kind"] == "NodePool" else read_node_class)(document)


@cache
def _validator(kind):
    [crd] = [crd for crd in definitions() if crd["spec"]["names"]["kind"] == kind]
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    return jsonschema.Draft4Validator(_as_json_schema(schema))


def _as_json_schema(schema):
    """kubectl refuses unknown fields, and JSON Schema does not know Kubernetes's word for a number or text."""
    if not isinstance(schema, dict):
        return schema
    more = {"additionalProperties": False} if "properties" in schema else {}
    more |= {"type": ["integer", "string"]} if schema.get("x-kubernetes-int-or-string") else {}
    return {name: _as_json_schema(value) for name, value in schema.items()} | more


def running_node(name, labels, **pod_spec):
    """An m5.2xlarge with one small pod."""
    known = {"node.kubernetes.io/instance-type": "m5.2xlarge", "kubernetes.io/arch": "amd64"}
    pod = workloads.pod(f"web-{name}", nodeName=name, **pod_spec) | {"status": {"phase": "Running"}}
    pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web", "controller": True}]
    return [node(name, labels=known | labels), pod]
