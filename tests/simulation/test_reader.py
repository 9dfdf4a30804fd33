import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks.workloads import daemon_set, deployment, pod, pool
from tests.simulation.support import CATALOG, job, pdb, stateful_set
from tidepack.model.base import InputError
from tidepack.simulation import reader
from tidepack.simulation.apiserver.storage import merged
from tidepack.simulation.bounds import lower_bounds
from tidepack.simulation.reader import read_scenario
from tidepack.simulation.run import Simulation
from tidepack.stages.settings import PipelineSettings

BASE = {"seconds": 100, "objects": [pool(), deployment("web", 2)]}
SLOW = {"metadata": {"annotations": {"simulation.tidepack.dev/start-seconds": "1m"}}}


@pytest.fixture
def read(tmp_path):
    def reading(document, *manifests, dump=json.dumps):
        (tmp_path / "scenario").write_text(dump(document))
        (tmp_path / "more.yaml").write_text(yaml.safe_dump_all(manifests))
        return read_scenario(str(tmp_path / "scenario"), [str(tmp_path / "more.yaml")] if manifests else [])

    return reading


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"scale": "wbe", "replicas": 1}, "there is no Deployment default/wbe at that time; did you mean default/web?"),
        ({"scale": "web", "replicas": 1, "namespace": "shop"}, "there is no Deployment shop/web"),
        ({"scale": "shop/web", "replicas": 1}, "a namespace goes in the field `namespace`"),
        ({"scale": "web"}, "`scale` and `replicas` go together"),
        ({"scale": "web", "replica": 1}, "replica: unknown field; did you mean replicas?"),
        ({"scale": "web", "replicas": "many"}, "replicas: expected a whole number"),
        ({"scale": "web", "replicas": 150_001}, "150,001 pods, and the limit is 150,000"),
        ({"restart": "web", "delete": "web"}, "this one has restart and delete"),
        ({}, "this one has none"),
        ({"restart": "web", "seconds": 5}, "`seconds` goes with `run` only"),
        ({"run": deployment("api", 1)}, "run.kind: expected one of Pod, Job"),
        ({"run": pod("task", "lots")}, "run: Pod default/task: spec.containers[0].resources.requests.cpu"),
        ({"run": merged(pod("task"), SLOW)}, "start-seconds"),
        ({"apply": merged(daemon_set("agent"), {"spec": {"template": ["x"]}})}, "spec.template: expected a map"),
        ({"apply": pool(node_class="")}, "nodeClassRef.name is empty"),
        ({"apply": pdb("web", maxUnavailable="half")}, "spec.maxUnavailable: expected a number or a percentage"),
    ],
)
def test_an_error_names_the_event(read, event, message):
    with pytest.raises(InputError) as error:
        read(BASE | {"events": [{"at": 50, "restart": "web"}, {"at": 7, **event}]})
    assert "scenario: events[1] (at 7): " in str(error.value)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (pool(), "expected a scenario"),
        ({"objects": []}, "seconds is missing"),
        (BASE | {"seconds": 1e9}, "seconds"),
        (BASE | {"seconds": "NaN"}, "seconds"),
        (BASE | {"warmUpSeconds": 100}, "nothing is left to score"),
        (BASE | {"timings": {"bootSecond": 1}}, "timings.bootSecond: unknown field; did you mean bootSeconds?"),
        (BASE | {"events": [{"at": 101, "restart": "web"}]}, "the scenario ends before it"),
        (BASE | {"events": [{"at": 9, "restart": "web"}, {"at": 5, "delete": "web"}]}, r"events\[0\].*there is no"),
        (BASE | {"objects": [pool(), deployment("web", -1)]}, r"objects\[1\]: Deployment web: spec.replicas"),
    ],
)
def test_a_bad_scenario_is_refused(read, document, message):
    with pytest.raises(InputError, match=message):
        read(document)


def test_too_many_events_are_refused_before_any_is_read(read, monkeypatch):
    monkeypatch.setattr(reader, "MAX_EVENTS", 2)
    with pytest.raises(InputError, match="it has 3 events, and the limit is 2"):
        read(BASE | {"events": ["not an event"] * 3})


def test_yaml_and_json_are_the_same_scenario(read):
    document = BASE | {"events": [{"at": 7.5, "scale": "deployment/web", "replicas": 3}]}
    assert read(document) == read(document, dump=yaml.safe_dump)


def test_an_empty_entry_of_a_list_is_skipped(read):
    damaged = stateful_set("db", 1)
    damaged["spec"]["volumeClaimTemplates"].append(None)
    assert read(BASE | {"objects": [damaged]}) == read(BASE | {"objects": [stateful_set("db", 1)]})


def test_further_manifests_replace_the_pools_and_void_the_stated_bounds(read):
    document = BASE | {"lowerBounds": [1], "events": [{"at": 5, "apply": pool(weight=5)}]}
    assert read(document).scenario.lower_bounds == (1,)
    scenario = read(document, pool("spot")).scenario
    assert [made["metadata"]["name"] for made in scenario.objects if made["kind"] == "NodePool"] == ["spot"]
    assert scenario.events == scenario.lower_bounds == ()


def test_what_is_missing_is_assumed_and_what_is_not_simulated_is_said(read):
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": {}}
    scenario, warnings = read({"seconds": 10, "objects": [cron, stateful_set("db", 1)]})
    assert {made["kind"] for made in scenario.objects} == {"StatefulSet", "NodePool", "EC2NodeClass", "StorageClass"}
    assert "CronJob is not simulated" in warnings[0] and "No NodePool given" in warnings[1]


def paths(value, path=()):
    yield path
    for step, child in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield from paths(child, (*path, step))


ROLLING = {"spec": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}}}
WHOLE = json.dumps(
    {
        "seconds": 8,
        "timings": {"bootSeconds": 1},
        "objects": [
            pool(disruption={"budgets": [{"nodes": "1"}]}),
            merged(deployment("web", 1), ROLLING),
            stateful_set("db", 1),
            daemon_set("agent", tolerations=[{"operator": "Exists"}]),
            pdb("web", minAvailable=1),
        ],
        "events": [
            {"at": 1, "run": job("batch", completions=1), "seconds": 1},
            {"at": 5, "restart": "web"},
            {"at": 5, "scale": "StatefulSet/db", "replicas": 0},
            {"at": 6, "apply": deployment("api", 1)},
        ],
    }
)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(list(paths(json.loads(WHOLE)))[1:]), st.sampled_from([None, "x", "", -1, 1.5, [], ["x"], {}]))
def test_a_damaged_scenario_is_refused_or_runs_to_its_end(read, path, value):
    document = parent = json.loads(WHOLE)
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = value
    scenario = None
    with suppress(InputError):
        scenario = read(document).scenario
    if scenario:
        made = Simulation(scenario, CATALOG, PipelineSettings())
        made.run()
        assert made.autoscaler.errors == []
        assert min(lower_bounds(scenario, CATALOG, PipelineSettings(), lambda share: None)) >= 0
