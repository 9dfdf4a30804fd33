"""What a node class and a pod's requests mean for NodeClaims, through the real stages."""

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from benchmarks import workloads
from tests.reports.test_diff import diff_of, dump_of
from tests.simulation.support import CATALOG, nodes_of, ready, simulation
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model.resources import EFA, EFA_INTERFACES, POD_ENI

TENANCY, GROUP = "karpenter.k8s.aws/instance-tenancy", "karpenter.k8s.aws/placement-group-id"
WITH_EFA = make_catalog([replace(kind, more_resources={EFA_INTERFACES: 1}) for kind in CATALOG.types])
WEB = workloads.deployment("web", 1)


@pytest.fixture(autouse=True)
def quiet():
    with capture_logs():
        yield


def started(*objects, catalog=CATALOG, **spec):
    made = simulation(objects, catalog=catalog)
    made.cluster.apply(workloads.node_class(**spec))
    made.clock.run(120)
    return made


def node_of(made, app):
    [name] = nodes_of(made.cluster, app)
    return made.cluster.api.nodes.items[name]


def claims(made):
    return [found for found in dump_of(made) if found["kind"] == "NodeClaim"]


def test_of_two_equal_nodes_only_the_one_bought_for_efa_has_it():
    apart = {"labels": {"all": "x"}, "affinity": workloads.pod_rule("podAntiAffinity", {"all": "x"}, workloads.HOST)}
    apart["nodeSelector"] = {workloads.ZONE: "us-east-1a"}
    train, web = (workloads.deployment(name, 1, more={EFA: n}, **apart) for name, n in (("train", "1"), ("web", "0")))

    made = started(train, web, catalog=WITH_EFA)

    assert [EFA in node_of(made, app)["status"]["allocatable"] for app in ("train", "web")] == [True, False]
    assert sorted(EFA in str(claim) for claim in claims(made)) == [False, True]


def test_a_type_with_no_known_branch_interfaces_is_bought_only_for_other_pods():
    unlisted = make_catalog([replace(kind, name=kind.name.replace("m5", "m99")) for kind in CATALOG.types])

    made = started(WEB, workloads.deployment("guarded", 1, "10m", more={POD_ENI: "1"}), catalog=unlisted)

    assert [len(ready(made.cluster, app)) for app in ("web", "guarded")] == [1, 0]
    assert len(claims(made)) == 1


def test_pods_with_security_groups_get_nodes_by_their_branch_interfaces():
    made = started(workloads.deployment("web", 10, "10m", more={POD_ENI: "1"}))

    assert len(ready(made.cluster, "web")) == 10
    assert sum(int(node["status"]["allocatable"][POD_ENI]) for node in made.cluster.api.nodes.items.values()) == 18


def test_a_dedicated_node_keeps_its_label_and_does_not_drift():
    made = started(workloads.pool(requirements=[workloads.requirement(TENANCY, "dedicated")]), WEB)
    node = node_of(made, "web")
    made.clock.run(400)

    assert node["metadata"]["labels"][TENANCY] == "dedicated" and node_of(made, "web")["spec"] == node["spec"]


def test_a_node_drifts_by_its_placement_group_and_not_by_a_default_or_a_name_for_the_same_group(tmp_path):
    def after(**spec):
        node_class = workloads.node_class(**spec)
        foreseen = diff_of(tmp_path, [node_class], dump_of(made), now=made.clock.time())["drifted"]
        made.cluster.apply(node_class)
        made.clock.run(400)
        return node_of(made, "web")["metadata"], len(foreseen)

    made = started(WEB, placementGroupSelector={"name": "close"})
    first = node_of(made, "web")["metadata"]

    same, foreseen = after(placementGroupSelector={"id": first["labels"][GROUP]}, kubelet={}, amiFamily="AL2023")
    assert (same["name"], foreseen) == (first["name"], 0)

    other, foreseen = after(placementGroupSelector={"name": "other"})
    assert other["name"] != first["name"] and other["labels"][GROUP] != first["labels"][GROUP] and foreseen == 1


@pytest.mark.parametrize("sync", [True, False])
def test_a_custom_image_may_register_with_karpenter_s_taint(monkeypatch, sync):
    pool = workloads.pool(taints=[{"key": "team", "effect": "PreferNoSchedule"}])
    pool["spec"]["template"]["spec"]["startupTaints"] = [{"key": "cni", "effect": "NoSchedule"}]
    made, seen = simulation([pool, WEB], timings={"node_ready_seconds": 10}), []
    register = made.cluster.api.nodes.create

    def as_its_user_data_says(node):
        node["spec"]["taints"] = [
            {"key": "karpenter.sh/unregistered", "effect": "NoExecute"},
            node["spec"]["taints"][-1],
        ]
        node["metadata"]["labels"] |= {} if sync else {"karpenter.sh/do-not-sync-taints": "true"}
        return register(node)

    monkeypatch.setattr(made.cluster.api.nodes, "create", as_its_user_data_says)
    made.cluster.api.nodes.observers.append(lambda _, new: seen.append(new))
    made.cluster.apply(workloads.node_class(amiFamily="Custom"))
    made.clock.run(120)

    registered = next(node for node in seen if "karpenter.sh/registered" in node["metadata"]["labels"])
    keys = {taint["key"] for taint in registered["spec"]["taints"] if not taint["key"].startswith("node.")}
    assert keys == ({"team", "cni"} if sync else {"team"}) and registered["spec"]["unschedulable"]
    assert len(ready(made.cluster, "web")) == 1
