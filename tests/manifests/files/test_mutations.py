"""However a valid set of manifests is changed, the command gives a plan or an InputError."""

import contextlib
import copy
import gc
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import workloads
from tests.manifests.crds.test_api_objects import KARPENTER
from tests.manifests.files.test_catalog import CLEAN
from tests.manifests.reading import container, manifest
from tidepack.manifests.files.documents import parse
from tidepack.model.base import InputError
from tidepack_workers.cli.plan import run

OWN = {"app": "web"}
ROOM = {"cpu": "2", "memory": "4Gi", "pods": "10"}
RULES = {
    "topologySpreadConstraints": [workloads.spread(OWN)],
    "affinity": workloads.pod_rule("podAntiAffinity", OWN, workloads.HOST),
    "tolerations": [{"key": "team", "operator": "Exists"}],
    "initContainers": [container(limits={"cpu": "1"}, restartPolicy="Always", ports=[{"hostPort": 80}])],
    "volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "gp3"}}}}],
}
VALID = [
    *parse(KARPENTER.replace("minValues: 5", "minValues: 1")),
    workloads.deployment("web", 2, **RULES),
    workloads.daemon_set("logs", nodeSelector={"kubernetes.io/os": "linux"}),
    workloads.pod("running", nodeName="n"),
    manifest("Node", "n", metadata={"labels": {workloads.ZONE: "us-east-1a"}}, status={"allocatable": ROOM}),
    manifest("LimitRange", "l", spec={"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]}),
]
ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    2**31 - 1,
    10**30,
    "",
    "0",
    "x",
    "1e99",
    "100%",
    "Never",
    "\x1b[2J",
    [],
    [None],
    ["a"],
    {},
    {"a": {}},
]


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def mutated(changes):
    objects = copy.deepcopy(VALID)
    for path, value in sorted(changes, key=lambda change: -len(change[0])):  # the deepest while it is still there
        parent = objects
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = value
    return json.dumps(objects)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mutations")
    (folder / "types.csv").write_text(CLEAN)

    def plan(text):
        (folder / "in.json").write_text(text)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            code = run([str(folder / "in.json")], str(folder / "types.csv"), as_json=True)
        return code, json.loads(output.getvalue())

    yield plan
    gc.enable()


def test_the_unchanged_manifests_are_planned(plan):
    code, report = plan(mutated([]))
    assert code == 0
    assert sum(len(node["pods"]) for node in report["nodes"] + report["existing"]) == 2


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.lists(st.tuples(st.sampled_from(list(places(VALID))), st.sampled_from(ODD)), min_size=1, max_size=2))
def test_a_mutation_gives_a_plan_or_an_input_error(plan, changes):
    try:
        code, report = plan(mutated(changes))
    except InputError as error:
        assert "in.json: " in str(error)
    else:
        assert code == bool(report["unschedulable"])
