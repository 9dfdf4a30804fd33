"""The chart as Helm renders it."""

import json
import subprocess

import pytest
import yaml
from pydantic import SecretStr
from pydantic.alias_generators import to_camel

from benchmarks.workloads import REQUIRED, ZONE, requirement
from tests.deploy import schema
from tests.harness.system import ROOT
from tests.harness.tools import require
from tidepack import __version__
from tidepack.adapters.kube.permissions import DELETION_COSTS, ROLES
from tidepack.manifests.crds.definitions import definitions
from tidepack_workers.settings import Settings, load_settings

CHART = ROOT / "helm/tidepack"
UNREACHABLE = "node.kubernetes.io/unreachable"
EVERYTHING = "autoscaling.mode=keda,monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true"


def helm(*arguments):
    return subprocess.run([require("helm"), *map(str, arguments)], capture_output=True, text=True)


def render(values="", *more, profile="split"):
    done = helm(
        "template",
        "tidepack",
        CHART,
        *more,
        "-n",
        "tidepack",
        "--set",
        f"settings.clusterName=test,profile={profile},{values}".strip(","),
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
        ("settings.clusterName=a,settings.restartPrize=1", "restartPrize"),
        ("settings.clusterName=a,settings.minSaving=lots", "minSaving"),
        ("settings.clusterName=a,settings.batchMaxPods=0", "batchMaxPods"),
        ("settings.clusterName=a,profile=tiny", "profile"),
        ("settings.clusterName=a,profile=small,autoscaling.mode=hpa", "profile: split"),
        ("settings.clusterName=a,image.digest=latest", "digest"),
        ("settings.clusterName=a,dnsPolicy=Default", "redis.external.url"),
        ("settings.clusterName=a,redis.external.url=redis://:secret@host", "/redis/external/url"),
    ],
)
def test_wrong_values_are_refused_by_name(values, named):
    done = helm("template", CHART, "--set", values)
    assert done.returncode and named in done.stderr


def test_the_committed_schema_is_that_of_the_settings():
    assert (text := schema.SCHEMA.read_text()) == schema.generated(text), "run `make schema`"


def test_every_setting_renders_as_people_give_it_and_is_then_read(tmp_path, monkeypatch):
    fields = {name: field.default for name, field in Settings.model_fields.items()}
    given = {to_camel(name): value for name, value in fields.items() if not isinstance(value, SecretStr)}
    given["hold_seconds"] = given.pop("holdSeconds") + 1
    (values := tmp_path / "values.json").write_text(json.dumps({"settings": given}))
    objects = render("settings.restartPrice=0.25,settings.limits.cpu=10,settings.softTaints=false", "-f", values)
    (written := tmp_path / "settings.yaml").write_text(
        objects["ConfigMap", "tidepack-settings"]["data"]["settings.yaml"]
    )
    monkeypatch.setenv("TIDEPACK_CONFIG", str(written))
    read = load_settings()
    assert (read.restart_price, read.limits, read.soft_taints) == (0.25, {"cpu": "10"}, False)
    assert read.hold_seconds == given["hold_seconds"]


def test_the_chart_has_the_version_of_the_code():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_a_platform_teams_values_reach_the_pods(tmp_path):
    digest, teams = "sha256:" + "0" * 64, [requirement("team", name) for name in "ab"]
    values = {
        "image": {"digest": digest},
        "podLabels": {"team": "platform", "app.kubernetes.io/name": "other"},
        "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [t]} for t in teams]}}},
        "tolerations": [{"key": UNREACHABLE, "operator": "Exists", "tolerationSeconds": 5}],
        "dnsPolicy": "Default",
        "serviceAccount": {"name": "autoscaler", "annotations": {"role": "arn"}},
    }
    (path := tmp_path / "values.json").write_text(json.dumps(values))
    objects = render("redis.external.url=redis://outside", "-f", path)
    off_our_nodes = {"key": "karpenter.sh/nodepool", "operator": "DoesNotExist"}
    for template in (found["spec"]["template"] for found in objects.values() if "template" in found.get("spec", {})):
        labels, pod = template["metadata"]["labels"], template["spec"]
        assert (labels["team"], labels["app.kubernetes.io/name"], pod["dnsPolicy"]) == (
            "platform",
            "tidepack",
            "Default",
        )
        assert pod["containers"][0]["image"] == f"tidepack:{__version__}@{digest}"
        terms = pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        assert terms == [{"matchExpressions": [off_our_nodes, team]} for team in teams]
        assert [t["tolerationSeconds"] for t in pod["tolerations"] if t["key"] == UNREACHABLE] == [5]
    launch = objects["Deployment", "tidepack-launch"]["spec"]["template"]["spec"]
    assert launch["volumes"][-1] == values["extraVolumes"][0]
    assert launch["containers"][0]["volumeMounts"][-1] == values["extraVolumeMounts"][0]
    (subject,) = objects["ClusterRoleBinding", "tidepack-tidepack-launch"]["subjects"]
    assert launch["serviceAccountName"] == subject["name"] == "autoscaler"
    annotated = {name for (kind, name), found in objects.items() if "role" in found["metadata"].get("annotations", {})}
    assert annotated == {"autoscaler", "tidepack-uninstall"}


def test_an_existing_account_is_used_and_not_made():
    objects = render("serviceAccount.create=false,serviceAccount.name=mine")
    assert objects["Deployment", "tidepack-launch"]["spec"]["template"]["spec"]["serviceAccountName"] == "mine"
    assert not {("ServiceAccount", "mine"), ("ServiceAccount", "tidepack-launch")} & objects.keys()


def test_nothing_ties_a_role_to_a_zone_unless_redis_is_given_a_volume():
    objects = render()
    deployments = {name: found["spec"] for (kind, name), found in objects.items() if kind == "Deployment"}
    assert "tidepack-redis" in deployments and "StatefulSet" not in {kind for kind, _ in objects}
    for spec in deployments.values():
        pod = spec["template"]["spec"]
        (spread,) = pod["topologySpreadConstraints"]
        assert (spread["topologyKey"], spread["whenUnsatisfiable"]) == (ZONE, "ScheduleAnyway")
        assert spread["labelSelector"] == spec["selector"]
        assert [t["tolerationSeconds"] for t in pod["tolerations"] if t["key"] == UNREACHABLE] == [30]
    assert render("redis.persistence.enabled=true")["StatefulSet", "tidepack-redis"]["spec"]["volumeClaimTemplates"]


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
    uninstall = {"nodes", "ec2nodeclasses", "nodeclaims", *["pods"] * costs}
    assert {resource for _, _, resource, _ in granted(objects, "uninstall")} == uninstall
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
    assert not [kind for kind, name in objects if name == "tidepack-redis" and kind != "NetworkPolicy"]
    assert (settings["redisUrl"], settings["redisCaFile"]) == ("sentinels://a:26379", "/etc/redis-ca/ca.crt")
    env = objects["Deployment", "tidepack-pack"]["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {entry["valueFrom"]["secretKeyRef"]["name"] for entry in env if "valueFrom" in entry} == {"mine"}


def deployments(objects):
    return {name.removeprefix("tidepack-") for kind, name in objects if kind == "Deployment"}


def test_a_first_install_is_small_and_its_controller_has_the_account_and_the_work_of_both_roles():
    objects = render("workers.launch.serviceAccountAnnotations.role=arn", profile="")
    assert deployments(objects) == {"controller", "flower", "redis"}
    template = objects["Deployment", "tidepack-controller"]["spec"]["template"]
    assert template["spec"]["serviceAccountName"] == "tidepack-launch"
    assert objects["ServiceAccount", "tidepack-launch"]["metadata"]["annotations"] == {"role": "arn"}
    lasting = (found for found in objects.values() if "helm.sh/hook" not in found["metadata"].get("annotations", {}))
    assert {subject["name"] for found in lasting for subject in found.get("subjects", ())} == {"tidepack-launch"}
    labels = template["metadata"]["labels"]
    assert objects["Service", "tidepack-watcher"]["spec"]["selector"] == labels
    assert objects["NetworkPolicy", "tidepack-watcher"]["spec"]["podSelector"]["matchLabels"] == labels


@pytest.mark.parametrize(
    "value", ["workers.pack.replicas=3", "watcher.resources.limits.memory=4Gi", "autoscaling.mode=hpa"]
)
def test_a_value_that_sizes_a_role_keeps_its_meaning(value):
    assert render(value, profile="").keys() == render(value).keys()
