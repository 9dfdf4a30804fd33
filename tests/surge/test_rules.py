"""Who surges, what a scan and an audit make of that, and the permission that it takes."""

import pytest

from benchmarks.workloads import HOST, ZONE, deployment, pod_rule, spread
from tests.deploy.test_chart import render
from tests.planning.disruption.support import cluster, decide, node, pdb, pod, pool
from tests.planning.support import L, manifest
from tests.reports.support import report_of, tidepack
from tests.surge.support import DETACHED, SURGE, annotated
from tidepack.manifests.core.pods import read_pod
from tidepack.model.base import InputError
from tidepack.model.policy import Policy
from tidepack.planning.disruption.surge import SurgeRules

OWN = {"app": "web"}
NOTE = '{"replicaSet":"web-abc","replicaSetUid":"1","ready":1,"since":1767225600,"format":1}'


def replica(**spec):
    made = pod("web-abc-x", "a", app="web", **spec)
    made["metadata"]["labels"]["pod-template-hash"] = "abc"
    made["metadata"]["ownerReferences"][0]["name"] = "web-abc"
    return made


def web(value="true", **spec):
    made = deployment("web", 1)
    made["spec"] |= spec
    return made if value is None else annotated(made, value)


def verdict(*objects):
    """Whether the pod on node `a` surges, and what keeps it from that."""
    state = cluster(node("a", L), *objects)
    rules, (found,) = SurgeRules(state, Policy()), state.pods_on["a"].values()
    return rules.applies_to(found), rules.obstacle(found)


def claim(mode):
    return manifest("PersistentVolumeClaim", "data", namespace="default", spec={"accessModes": [mode]})


@pytest.mark.parametrize(
    ("own", "namespace", "of_pool", "surges"),
    [
        (None, None, None, False),
        ("true", "false", "false", True),
        ("false", "true", "true", False),
        (None, "true", "false", True),
        (None, "false", "true", False),
        (None, None, "true", True),
        (" True ", None, None, True),
        (True, None, None, True),  # unquoted in YAML
        ("no", "true", None, False),
    ],
)
def test_the_nearest_annotation_decides(own, namespace, of_pool, surges):
    defaults = ((manifest("Namespace", "default"), namespace), (pool(), of_pool))
    objects = [made if value is None else annotated(made, value) for made, value in defaults]
    assert verdict(web(own), replica(), *objects) == (surges, "")


def test_the_annotation_counts_in_the_template_too():
    made = web(None)
    made["spec"]["template"]["metadata"]["annotations"] = {SURGE: "true"}
    assert verdict(made, replica()) == (True, "")


def test_opting_a_pool_in_drifts_no_node():
    hashes = {cluster(made).pools["general"].template_hash for made in (pool(), annotated(pool()))}
    assert len(hashes) == 1


MOUNT = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


@pytest.mark.parametrize(
    ("objects", "obstacle"),
    [
        ([web("ture"), replica()], "its Deployment has tidepack.dev/surge: 'ture'"),
        ([web(strategy={"type": "Recreate"}), replica()], "Recreate"),
        ([web(strategy={"rollingUpdate": {"maxSurge": "0%"}}), replica()], "maxSurge: 0"),
        ([web(), replica(**MOUNT), claim("ReadWriteOnce")], "default/data serves one node"),
        ([web(), replica(**MOUNT), claim("ReadWriteOncePod")], "default/data serves one node"),
        ([web(), replica(**MOUNT), claim("ReadWriteMany")], ""),
        ([web(), replica(tolerations=[{"operator": "Exists"}])], "tolerates"),
        ([web(), replica(priority=-100)], "minPriority"),
        ([web(), replica(affinity=pod_rule("podAntiAffinity", OWN, ZONE))], "anti-affinity"),
        ([web(), replica(affinity=pod_rule("podAntiAffinity", OWN, HOST))], ""),
        ([web(), replica(affinity=pod_rule("podAffinity", {"app": "cache"}, HOST))], "required affinity"),
        ([web(replicas=2), replica(topologySpreadConstraints=[spread(OWN)])], "required spread"),
        ([web(), replica(topologySpreadConstraints=[spread(OWN)])], ""),
    ],
)
def test_a_pod_surges_only_if_its_successor_can_run_beside_it(objects, obstacle):
    surges, why = verdict(*objects)
    assert surges == (not obstacle) and obstacle in why


def test_a_scan_looks_past_a_pdb_only_if_one_more_pod_satisfies_it():
    def kept(owner, **status):
        budget = pdb("web", allowed=0)
        budget["status"] |= status
        return decide(cluster(node("a", L), owner, replica(), budget))[1].get("a", "")

    assert kept(web(), currentHealthy=1, desiredHealthy=1) == ""
    assert kept(web(), currentHealthy=1, desiredHealthy=2).endswith("allows no disruption of pod default/web-abc-x")
    assert kept(web(strategy={"type": "Recreate"})).endswith("because its Deployment has strategy: Recreate")


def detached(note=NOTE, kind="Deployment"):
    made = replica(annotations={DETACHED: note})
    made["metadata"]["ownerReferences"][0] |= {"kind": kind, "name": "web"}
    return made


def test_a_node_whose_only_pod_is_detached_is_not_empty():
    decision, kept = decide(cluster(node("a", L), detached()))
    assert decision is None and "given back" in kept["a"]


def test_format_1_of_the_annotation_is_read_and_a_stray_one_means_nothing():
    found = read_pod(detached())
    assert (found.shape.owner, found.detached.ready, found.movable) == ("ReplicaSet/web-abc", 1, False)
    assert read_pod(detached("{")).movable and read_pod(detached(kind="ReplicaSet")).movable


@pytest.mark.parametrize("owner", [[web(None)], []])
def test_an_audit_shows_what_opting_in_would_free(tmp_path, owner):
    objects = [pool(), node("a", L), replica(), pdb("web", allowed=0)]
    before = report_of("audit", tmp_path, objects + owner)
    after = report_of("audit", tmp_path, [*objects, web()])
    (blocker,) = before["blockers"]
    assert SURGE in blocker["change"] and not blocker["estimated"] and after["blockers"] == []
    assert blocker["hourlySaving"] == pytest.approx(before["reachableCost"] - after["reachableCost"])
    assert blocker["hourlySaving"] > 0


def test_an_audit_does_not_suggest_it_where_it_cannot_work(tmp_path):
    objects = [pool(), node("a", L), replica(), pdb("web", allowed=0), web(None, strategy={"type": "Recreate"})]
    (blocker,) = report_of("audit", tmp_path, objects)["blockers"]
    assert SURGE not in blocker["change"]


def test_a_bad_max_surge_is_refused_by_its_place(tmp_path):
    with pytest.raises(InputError, match=r"Deployment default/web: spec\.strategy\.rollingUpdate\.maxSurge"):
        tidepack("plan", tmp_path, [web(strategy={"rollingUpdate": {"maxSurge": "many"}})])


@pytest.mark.parametrize(("values", "granted"), [("", False), ("settings.surge=true", True)])
def test_the_chart_grants_the_patch_of_pods_only_while_the_setting_is_on(values, granted):
    roles = [found for (kind, _), found in render(values).items() if kind == "ClusterRole"]
    rules = [rule for role in roles for rule in role["rules"] if "pods" in rule["resources"]]
    assert any("patch" in rule["verbs"] for rule in rules) == granted
