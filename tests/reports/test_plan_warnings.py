"""Manifests for which a plan would be wrong or misleading if it said nothing."""

import pytest

from benchmarks.workloads import HOST, deployment, node_class, pod, pod_rule, requirement, spread, template
from tests.manifests.files.test_catalog import CLEAN, HEADER
from tests.planning.support import INSTANCE, TYPE, B, M, bought, manifest, node, pool, refused, with_port
from tests.reports.support import report_of, tidepack, warned

ZONE_ID = "topology.k8s.aws/zone-id"


@pytest.fixture
def plan(tmp_path):
    def plan(*objects, flags=(), catalog=None):
        if catalog:
            (tmp_path / "types.csv").write_text(catalog)
            flags = (*flags, "--catalog", tmp_path / "types.csv")
        pools = [] if any(found["kind"] == "NodePool" for found in objects) else [pool()]
        return report_of("plan", tmp_path, [*pools, node_class(), *objects], *flags)

    return plan


def planned_pods(report):
    return sum(len(found["pods"]) for found in report["nodes"])


def web(replicas=None, kind="Deployment"):
    made = deployment("web", replicas) | {"kind": kind}
    if replicas is None:
        del made["spec"]["replicas"]
    return made


def hpa(least=20, most=50, kind="Deployment", **metadata):
    spec = {"scaleTargetRef": {"kind": kind, "name": "web"}, "minReplicas": least, "maxReplicas": most, "metrics": []}
    made = manifest("HorizontalPodAutoscaler", "web", "autoscaling/v2", spec=spec)
    made["metadata"] |= metadata
    return made


def scaled_object(annotations=None, **spec):
    made = manifest("ScaledObject", "web", "keda.sh/v1alpha1", spec={"scaleTargetRef": {"name": "web"}, **spec})
    made["metadata"]["annotations"] = annotations or {}
    return made


KEDAS_OWN = hpa(1, 7, ownerReferences=[{"kind": "ScaledObject", "name": "web", "controller": True}])


@pytest.mark.parametrize(
    ("objects", "usual", "most"),
    [
        ([web(), hpa()], 20, 50),
        ([hpa(), web(30)], 30, 50),
        ([web(80), hpa()], 50, 50),
        ([web(0), hpa()], 0, 0),
        ([web(2, "StatefulSet"), hpa(kind="StatefulSet")], 20, 50),
        ([web(2), hpa(namespace="other")], 2, 2),
        ([web(0), scaled_object(minReplicaCount=3, idleReplicaCount=0), KEDAS_OWN], 3, 100),
        ([web(), scaled_object({"autoscaling.keda.sh/paused-replicas": "4"}, minReplicaCount=9)], 4, 4),
    ],
)
def test_an_autoscaler_sets_the_replicas(plan, objects, usual, most):
    report = plan(*objects)
    assert planned_pods(report) == usual
    assert bool(warned(report, f"may add {most - usual} pods to 1 workload; --max-replicas")) == (most > usual)
    assert planned_pods(plan(*objects, flags=["--max-replicas"])) == most


def test_an_autoscaler_without_its_workload_is_named(plan):
    assert warned(plan(web(), hpa(kind="Rollout")), "HorizontalPodAutoscaler default/web adds no pods")


def custom(kind, group, **spec):
    return manifest(kind, "main", f"{group}/v1", namespace="ops", spec=spec)


PROMETHEUS = custom("Prometheus", "monitoring.coreos.com")


@pytest.mark.parametrize(
    "made",
    [
        PROMETHEUS,
        custom("Cluster", "postgresql.cnpg.io", instances=3),
        custom("Cache", "example.com", shards=[{"leader": {"resources": {"requests": {"cpu": 1}}}}]),
        custom("ScaledJob", "keda.sh", jobTargetRef={"template": template("job")}),
    ],
    ids=lambda made: made["kind"],
)
def test_an_object_whose_operator_makes_pods_leaves_the_total_incomplete(plan, made):
    unrelated = custom("ServiceMonitor", "monitoring.coreos.com", endpoints=[]), custom("Route", "example.com", to="a")
    report = plan(web(), made, *unrelated)
    (warning,) = warned(report, "The total is incomplete")
    name = f"{made['kind']}.{made['apiVersion'].partition('/')[0]} ops/main"
    assert (name in warning, report["incomplete"]) == (True, [name])


def test_the_table_says_so_unless_the_operators_workload_is_given(plan, tmp_path):
    assert "The total is incomplete" in tidepack("plan", tmp_path, [web(), PROMETHEUS]).stdout
    made = web(2, "StatefulSet")
    owner = {"kind": "Prometheus", "name": "main", "controller": True}
    made["metadata"] |= {"namespace": "ops", "ownerReferences": [owner]}
    report = plan(made, PROMETHEUS)
    assert (planned_pods(report), report["incomplete"]) == (2, [])


def test_a_pool_that_allows_spot_without_spot_prices(plan):
    objects = pool(capacity=("spot", "on-demand")), web()
    assert warned(plan(*objects), "Pool general allows spot, but the catalog has no spot prices")
    assert not warned(plan(*objects, catalog=CLEAN.replace("0.096,", "0.096,0.04")), "prices")
    assert not warned(plan(web(), catalog=CLEAN), "prices")


def test_the_catalog_carries_bandwidths_and_zone_ids(plan):
    ids = "us-east-1a=use1-az6 us-east-1b=use1-az1"
    catalog = (
        HEADER.replace("\n", ",ebs_bandwidth,network_bandwidth,zone_ids\n")
        + f"m5.large,amd64,2,8192,3,10,us-east-1a us-east-1b,0.096,,4750,750,{ids}\n"
        + f"m5.xlarge,amd64,4,16384,4,15,us-east-1a us-east-1b,0.192,,4750,1250,{ids}\n"
    )
    wanted = (
        requirement(INSTANCE + "ebs-bandwidth", "4750"),
        requirement(INSTANCE + "network-bandwidth", "1000", operator="Gt"),
    )
    report = plan(pool("general", *wanted, requirement(ZONE_ID, "use1-az1")), web(), catalog=catalog)
    assert (bought(report), bought(report, "zone"), report["warnings"]) == ([M], [B], [])
    assert bought(plan(pool("general", *wanted), web())) == [M]  # the built-in sample


@pytest.mark.parametrize(
    ("made", "key"),
    [
        (pool("general", requirement(INSTANCE + "ebs-bandwidth", "100", operator="NotIn")), "ebs-bandwidth"),
        (pod("p", nodeSelector={ZONE_ID: "use1-az1"}), "zone-id"),
        (pod("p", more={"aws.amazon.com/neuron": 1}), "neuron"),
    ],
)
def test_a_label_that_an_old_catalog_lacks(plan, made, key):
    (warning,) = warned(plan(made, catalog=CLEAN), "Write the catalog again")
    assert key in warning


def test_a_windows_pod_is_refused(plan):
    report = plan(pod("windows", os={"name": "windows"}), pod("linux", os={"name": "linux"}))
    assert list(refused(report)) == ["windows"]
    assert "kubernetes.io/os In [windows], but it offers linux" in refused(report)["windows"]


@pytest.mark.parametrize(
    ("made", "problem"),
    [
        (deployment("web", 3, "900m", nodeName="a"), "the node's pods ask for 2700m cpu, and it has 1930m"),
        (deployment("web", 30, "1m", nodeName="a"), "ask for 30 pods, and it has 29"),
        (with_port(deployment("web", 2, nodeName="a"), 80), "want host port 80"),
        (deployment("web", 1, nodeName="a", nodeSelector={"disk": "ssd"}), "lacks a label"),
    ],
)
def test_more_pods_with_one_node_name_than_fit_there(plan, made, problem):
    (warning,) = warned(plan(node("a"), made), "Node a is the nodeName of")
    assert problem in warning


def test_pods_that_fit_their_node_name_get_no_warning(plan):
    assert not warned(plan(node("a"), deployment("web", 2, "900m", nodeName="a")), "nodeName")


def apart(name, replicas, cpu="100m"):
    return deployment(name, replicas, cpu, affinity=pod_rule("podAntiAffinity", {"app": name}, HOST))


def test_a_rule_that_multiplies_the_cost_is_named(plan):
    over_types = deployment("web", 30, "1", topologySpreadConstraints=[spread({"app": "web"}, TYPE)])
    sizes = [f"m5.{size}" for size in ("large", "xlarge", "8xlarge", "16xlarge", "24xlarge")]
    (warning,) = warned(plan(pool(types=sizes), over_types, apart("harmless", 2)), "Topology rules raise the cost")
    assert f"the DoNotSchedule spread of default/Deployment/web on {TYPE}" in warning
    assert "harmless" not in warning


def test_a_costly_rule_is_named_beside_a_far_larger_workload(plan):
    report = plan(deployment("large", 80, "7"), apart("small", 200, "1"))
    (warning,) = warned(report, "Topology rules raise the cost")
    assert "required pod anti-affinity of default/Deployment/small" in warning


def test_two_rules_that_need_the_same_nodes_are_both_named(plan):
    (warning,) = warned(plan(apart("a", 12), apart("b", 12)), "Topology rules raise the cost from $0.19/h to $1.15/h")
    assert all(f"required pod anti-affinity of default/Deployment/{name}" in warning for name in "ab")


@pytest.mark.parametrize("made", [apart("small", 3), apart("large", 12, "1500m")])
def test_a_rule_that_adds_little_gets_no_warning(plan, made):
    assert not warned(plan(made), "Topology")
