"""The chart as Helm renders it."""

import subprocess

import pytest
import yaml

from tests.harness.system import ROOT
from tests.harness.tools import require
from tidepack.adapters.kube.permissions import DELETION_COSTS, ROLES
from tidepack.manifests.crds.definitions import definitions

CHART = ROOT / "helm/tidepack"
EVERYTHING = "autoscaling.mode=keda,monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true"


def helm(*arguments):
    return subprocess.run([require("helm"), *map(str, arguments)], capture_output=True, text=True)


def render(values=""):
    done = helm(
        "template", "tidepack", CHART, "-n", "tidepack", "--set", f"settings.clusterName=test,{values}".strip(",")
    )
    assert done.returncode == 0, done.stderr
    return {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(done.stdout) if found}


@pytest.mark.parametrize("values", [(), ("--set", f"settings.clusterName=test,{EVERYTHING}")])
def test_it_passes_a_strict_lint(values):
    done = helm("lint", "--strict", CHART, *values)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("settings.region=us-east-1", "settings.clusterName"),
        ("settings.clusterName=a,workers.pak.replicas=2", "pak"),
        ("settings.clusterName=a,settings.redisPassword=secret", "redisPassword"),
        ("settings.clusterName=a,redis.external.url=redis://:secret@host", "/redis/external/url"),
    ],
)
def test_wrong_values_are_refused_by_name(values, named):
    done = helm("template", CHART, "--set", values)
    assert done.returncode and named in done.stderr


def test_the_committed_crds_are_those_of_the_readers():
    assert list(yaml.safe_load_all((CHART / "crds/tidepack.yaml").read_text())) == definitions(), "run `make crds`"


def granted(objects, role):
    return {
        (verb, group, resource, kind == "Role")
        for (kind, name), found in objects.items()
        if kind in ("Role", "ClusterRole") and name.endswith(f"-{role}")
        for rule in found["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


@pytest.mark.parametrize("costs", [False, True])
def test_each_role_is_granted_what_it_needs_and_no_more(costs):
    objects = render("settings.deletionCosts=true" if costs else "")
    for role, needed in ROLES.items():
        optional = DELETION_COSTS if costs and role == "launch" else []
        assert granted(objects, role) == {permission[:4] for permission in needed + optional}
    assert {resource for _, _, resource, _ in granted(objects, "uninstall")} == {"nodes", *["pods"] * costs}
    with_token = {name for (kind, name), found in objects.items() if found.get("automountServiceAccountToken")}
    assert with_token == {"tidepack-watcher", "tidepack-launch"}


def test_every_container_is_confined_and_kept_off_our_own_nodes():
    pods = [found["spec"]["template"]["spec"] for found in render().values() if "template" in found.get("spec", {})]
    assert len(pods) == 10
    for pod in pods:
        assert pod["securityContext"]["runAsNonRoot"] and not pod["enableServiceLinks"]
        assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        assert "'key': 'karpenter.sh/nodepool', 'operator': 'DoesNotExist'" in str(pod["affinity"]["nodeAffinity"])


def test_the_cleanup_runs_when_the_workers_have_lost_their_permissions_and_has_a_deadline():
    job = render()["Job", "tidepack-uninstall"]
    assert job["metadata"]["annotations"]["helm.sh/hook"] == "post-delete"
    assert job["spec"]["activeDeadlineSeconds"] < 300  # Helm's own timeout
    assert "priorityClassName" not in job["spec"]["template"]["spec"]  # the class is gone by then
    assert ("Job", "tidepack-uninstall") not in render("cleanup.enabled=false")


def test_an_autoscaler_owns_the_pack_workers_count():
    assert render()["Deployment", "tidepack-pack"]["spec"]["replicas"] == 2
    by_cpu, by_queue = render("autoscaling.mode=hpa"), render(EVERYTHING)
    assert "replicas" not in by_cpu["Deployment", "tidepack-pack"]["spec"]
    assert by_cpu["HorizontalPodAutoscaler", "tidepack-pack"]["spec"]["scaleTargetRef"]["name"] == "tidepack-pack"
    trigger = by_queue["ScaledObject", "tidepack-pack"]["spec"]["triggers"][0]["metadata"]
    assert (trigger["listName"], trigger["address"]) == ("tidepack:celery:pack", "tidepack-redis.tidepack.svc:6379")


def test_an_external_redis_replaces_the_bundled_one():
    objects = render("redis.external.url=sentinels://a:26379,redis.external.caSecret=ca,redis.existingSecret=mine")
    settings = yaml.safe_load(objects["ConfigMap", "tidepack-settings"]["data"]["settings.yaml"])
    assert ("StatefulSet", "tidepack-redis") not in objects
    assert (settings["redisUrl"], settings["redisCaFile"]) == ("sentinels://a:26379", "/etc/redis-ca/ca.crt")
    env = objects["Deployment", "tidepack-pack"]["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {entry["valueFrom"]["secretKeyRef"]["name"] for entry in env if "valueFrom" in entry} == {"mine"}
