"""`tidepack diff`, on a dump of one simulated cluster."""

import copy
from datetime import UTC, datetime

import pytest
from structlog.testing import capture_logs

from benchmarks import workloads
from benchmarks.workloads import HOST, ZONE, requirement
from tests.conversion.support import running_node
from tests.reports.diffing import diff_of, dump_of, run_diff
from tests.reports.support import warned
from tests.simulation.support import simulation
from tidepack.manifests.files.catalog import read_catalog
from tidepack.model.base import InputError

TYPE = "node.kubernetes.io/instance-type"
POOL = workloads.pool(
    requirements=[requirement(TYPE, "m5.large"), requirement("karpenter.sh/capacity-type", "on-demand")],
    limits={"cpu": 100},
    disruption={"budgets": [{"nodes": "1"}]},
)
# The API server keeps this number a number, and a file is read as text.
CLASS = workloads.node_class(kubelet={"systemReserved": {"pid": 1000, "cpu": "0"}})


class Cluster:
    """Three nodes with one pod each, one in each zone."""

    def __init__(self, folder, dump, now):
        self.folder, self.now = folder, now
        self.dump, self.pool, self.node_class = copy.deepcopy((dump, POOL, CLASS))
        self.node = self.pool["spec"]["template"]["spec"]
        self.labels = self.pool["spec"]["template"]["metadata"]["labels"]

    def all(self, kind):
        return [found for found in self.dump if found["kind"] == kind]

    def diff(self, *more):
        return diff_of(self.folder, [self.pool, self.node_class, *more], self.dump, now=self.now)

    def run(self, *flags):
        return run_diff(self.folder, [self.pool, self.node_class], self.dump, *flags, now=self.now)


@pytest.fixture(scope="module")
def running():
    apart = workloads.pod_rule("podAntiAffinity", {"app": "web"}, HOST)
    web = workloads.deployment("web", 3, affinity=apart, topologySpreadConstraints=[workloads.spread({"app": "web"})])
    with capture_logs():
        made = simulation([POOL, web], catalog=read_catalog(None))
        made.cluster.apply(CLASS)
        made.clock.run(120)
    return dump_of(made), made.clock.time()


@pytest.fixture
def cluster(running, tmp_path):
    return Cluster(tmp_path, *running)


def fields(report):
    return [[found["field"] for found in node["fields"]] for node in report["drifted"]]


def test_the_same_objects_are_no_difference_however_they_are_spelt(cluster):
    cluster.pool["spec"]["disruption"]["consolidateAfter"] = "0s"
    cluster.node["requirements"].reverse()

    done = cluster.run()

    assert (done.exit_code, done.stdout) == (0, "The objects are as in the cluster.\n")


def test_a_change_that_drifts_nothing_is_still_a_difference(cluster):
    cluster.pool["spec"]["limits"]["cpu"] = 4

    report = cluster.diff()

    [change] = report["objects"]
    assert change["fields"] == [{"field": "spec.limits.cpu", "before": "100", "after": "4", "nodesDrifted": 0}]
    assert report["changed"] and not report["drifted"] and report["duration"] is None
    assert warned(report, "could not grow")


def test_a_default_that_is_written_out_drifts_nothing(cluster):
    cluster.node_class["spec"]["metadataOptions"] = {"httpTokens": "required"}
    assert not cluster.diff()["changed"]

    cluster.node_class["spec"]["amiFamily"] = "AL2023"
    report = cluster.diff()
    assert report["changed"] and not report["drifted"]


def test_each_node_names_only_the_fields_that_drift_it(cluster):
    cluster.pool["spec"]["weight"] = 3
    cluster.node["requirements"].append(requirement(ZONE, "us-east-1a", operator="NotIn"))
    cluster.node_class["spec"]["tags"] = {"team": "a"}

    assert sorted(fields(cluster.diff())) == [
        ["spec.tags[team]"],
        ["spec.tags[team]"],
        [f"spec.template.spec.requirements[{ZONE}]", "spec.tags[team]"],
    ]


def test_fields_that_are_valid_only_together_are_both_named(cluster):
    cluster.node_class["spec"]["instanceProfile"] = cluster.node_class["spec"].pop("role")

    assert fields(cluster.diff()) == [["spec.role", "spec.instanceProfile"]] * 3


def test_the_bill_and_the_time_of_a_larger_type(cluster):
    cluster.node["requirements"][0] = requirement(TYPE, "m5.xlarge")

    report = cluster.diff()

    assert report["hourlyChange"] == pytest.approx(3 * 0.096) and report["podsRestarted"] == 3
    assert (report["duration"]["moves"], report["duration"]["limitedBy"]) == (3, ["the budgets of pool general"])
    assert "+$0.288/h (+$210/month)" in cluster.run().stdout


def test_a_saving_needs_no_drift(cluster):
    cluster.node["requirements"][0] = requirement(TYPE, "m5.large", "c6a.large")

    report = cluster.diff()

    assert not report["drifted"] and report["hourlyChange"] < 0 and report["withChange"]["evictions"] == 3


def test_a_pod_with_nowhere_to_go_is_named_even_if_it_is_protected(cluster):
    cluster.node["taints"] = [{"key": "dedicated", "effect": "NoSchedule"}]
    cluster.all("Pod")[0]["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"}

    report = cluster.diff()

    assert [node["outcome"] for node in report["drifted"]] == ["Stays"] * 3 and not report["podsRestarted"]
    assert len(report["nowhereToGo"]) == 3 and all("dedicated" in pod["reason"] for pod in report["nowhereToGo"])
    assert sum("do-not-disrupt" in node["blocker"] for node in report["drifted"]) == 1


def test_a_class_that_does_not_exist_is_not_made_up(cluster):
    cluster.node["nodeClassRef"]["name"] = "typo"

    report = cluster.diff()

    assert len(report["nowhereToGo"]) == 3 and warned(report, "node class typo is missing")


def test_a_new_class_is_assumed_to_work(cluster):
    cluster.node["nodeClassRef"]["name"] = "next"

    report = cluster.diff(workloads.node_class("next"))

    assert fields(report) == [["spec.template.spec.nodeClassRef.name"]] * 3 and report["podsRestarted"] == 3
    assert "EC2NodeClass next" in report["unknowns"][0] and report["objects"][1]["new"]


@pytest.mark.parametrize(
    ("field", "terms", "certain"),
    [
        ("amiSelectorTerms", [{"alias": "al2023@v20260101"}], [False] * 3),
        ("subnetSelectorTerms", [{"tags": {"tier": "private"}}], [False] * 3),
        ("subnetSelectorTerms", [{"id": "subnet-us-east-1a"}, {"id": "subnet-us-east-1b"}], [True]),
        ("subnetSelectorTerms", [*CLASS["spec"]["subnetSelectorTerms"], {"id": "subnet-more"}], []),
        ("securityGroupSelectorTerms", [{"name": "other"}], [False] * 3),
        ("securityGroupSelectorTerms", [{"id": "sg-other"}], [True] * 3),
    ],
)
def test_it_says_when_it_guesses_what_a_selector_finds(cluster, field, terms, certain):
    cluster.node_class["spec"][field] = terms

    report = cluster.diff()

    assert [node["certain"] for node in report["drifted"]] == certain
    assert fields(report) == [[f"spec.{field}"]] * len(certain) and not report["withChange"]["cutShort"]
    assert any("Only AWS knows" in line for line in report["unknowns"]) == (False in certain)


def test_a_shorter_life_drifts_only_the_nodes_that_are_older(cluster):
    cluster.all("NodeClaim")[0]["spec"]["plannedAt"] = datetime.fromtimestamp(cluster.now - 7200, UTC).isoformat()
    cluster.node["expireAfter"] = "1h"

    report = cluster.diff()

    assert fields(report) == [["spec.template.spec.expireAfter"]] and report["podsRestarted"] == 1


def test_a_budget_of_zero_keeps_every_node(cluster):
    cluster.labels["team"] = "a"
    cluster.pool["spec"]["disruption"]["budgets"] = [{"nodes": "0", "reasons": ["Drifted"]}]

    report = cluster.diff()

    assert {node["blocker"] for node in report["drifted"]} == {"its pool's budgets never allow a Drifted node to go"}
    assert report["duration"] is None and not report["nowhereToGo"]


def test_closed_hours_are_waited_out(cluster):
    opened = datetime.fromtimestamp(cluster.now, UTC)
    cluster.labels["team"] = "a"
    closed = {"nodes": "0", "schedule": f"{opened.minute} {opened.hour} * * *", "duration": "8h"}
    cluster.pool["spec"]["disruption"]["budgets"].append(closed)

    assert 8 * 3600 < cluster.diff()["duration"]["seconds"] < 8 * 3600 + 300


def test_drift_from_before_is_not_laid_to_the_file_and_a_revert_spares_nodes(cluster):
    cluster.all("NodePool")[0]["spec"]["template"]["metadata"]["labels"] = {"team": "a"}
    reverted = cluster.diff()
    cluster.labels["team"], cluster.pool["spec"]["weight"] = "a", 1
    unrelated = cluster.diff()

    assert len(reverted["noLongerDrifted"]) == 3 and not reverted["drifted"]
    assert fields(unrelated) == [[]] * 3 and all(node["alreadyDrifted"] for node in unrelated["drifted"])


def test_taking_a_whole_section_out_again_is_a_revert(cluster):
    cluster.all("EC2NodeClass")[0]["spec"]["metadataOptions"] = {"httpTokens": "optional"}

    assert len(cluster.diff()["noLongerDrifted"]) == 3


def test_karpenters_nodes_of_a_pool_with_the_same_name_do_not_drift(cluster):
    cluster.dump += [*running_node("theirs", {"karpenter.sh/nodepool": "general"})]
    cluster.dump.append(workloads.pool(weight=9) | {"apiVersion": "karpenter.sh/v1"})
    cluster.labels["team"] = "a"

    report = cluster.diff()

    assert (report["nodes"], len(report["drifted"]), len(report["objects"][0]["fields"])) == (4, 3, 1)


def test_a_node_that_is_leaving_does_not_hold_the_budget_for_ever(cluster):
    cluster.all("NodeClaim")[0]["status"]["removalReason"] = "it is empty"
    cluster.labels["team"] = "a"

    report = cluster.diff()

    assert [node["outcome"] for node in report["drifted"]] == ["Replaced"] * 2 and warned(report, "removing already")


def test_without_time_it_promises_nothing(cluster):
    cluster.labels["team"] = "a"

    done = cluster.run("--max-seconds", 0)

    assert "3 not simulated" in done.stdout and "cut short" in done.stderr


@pytest.mark.parametrize("output", ["table", "json", "markdown"])
def test_user_data_is_never_shown(cluster, output):
    cluster.node_class["spec"]["userData"] = "#!/bin/sh\nlogin hunter2"

    done = cluster.run("-o", output)

    assert done.exit_code == 1 and "spec.userData" in done.stdout and "hunter2" not in done.output


def test_text_stays_text_in_markdown(cluster):
    cluster.pool["spec"]["template"]["metadata"]["annotations"] = {"note": "a|b `c`\n# @all <img src=x>"}
    cluster.dump.append({"apiVersion": "x.io/v1", "kind": "@all<b>", "metadata": {"name": "x"}})

    lines = cluster.run("-o", "markdown").stdout.splitlines()

    row = r"| `spec.template.metadata.annotations[note]` | `(default)` | `` a\|b `c`\n# @all <img src=x> `` | 3 |"
    assert f"| `NodePool general` {row}" in lines
    assert any(line.endswith("does not read: `@all<b>.x.io.`") for line in lines)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: c.pool.update(apiVersion="karpenter.sh/v1"), "NodePool general: apiVersion: .*tidepack convert"),
        (lambda c: c.pool["spec"].update(limit={}), "pools.json: NodePool general: spec.limit: unknown field"),
        (lambda c: c.pool.update(kind="Nodepool"), "did you mean NodePool"),
        (lambda c: c.node_class["spec"].update(userData="apiVersion: node.eks.aws/v9"), "userData"),
        *(
            (lambda c, kind=kind: [c.dump.remove(found) for found in c.all(kind)], f"holds no {kind}[.;]")
            for kind in ("NodeClaim", "Node", "Pod", "NodePool", "EC2NodeClass")
        ),
        (lambda c: c.all("EC2NodeClass")[0]["status"].update(subnets=[{"id": "s", "zone": "eu-west-1a"}]), "--catalog"),
    ],
)
def test_bad_input_is_refused_and_never_passes_for_no_effect(cluster, spoil, message):
    cluster.labels["team"] = "a"
    spoil(cluster)

    with pytest.raises(InputError, match=message):
        cluster.run()
