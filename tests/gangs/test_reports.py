"""Gangs in the commands that read files."""

import pytest

from benchmarks import workloads
from tests.gangs.support import CATALOG, A, B, World, consumers, gpu_pool, job, kueue_job, pod_group, request
from tests.reports.diffing import diff_of, dump_of
from tests.reports.support import report_of
from tidepack.manifests.crds.conversion import convert
from tidepack.manifests.files.inventory import read_inventory
from tidepack.model.base import InputError
from tidepack_workers.cli import plan as command


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "read_catalog", lambda _: CATALOG)
    return lambda *objects: report_of("plan", tmp_path, [workloads.node_class(), *objects])


def test_plan_puts_a_gang_in_the_zone_that_all_of_its_pods_can_use(plan):
    pinned = kueue_job("launcher", 1, total=3, group="train", nodeSelector={workloads.ZONE: B})

    report = plan(gpu_pool(), kueue_job(count=2, total=3), pinned, job("other", 1))

    zones = {pod: node["zone"] for node in report["nodes"] for pod in node["pods"]}
    assert zones == {"default/train-0": B, "default/train-1": B, "default/launcher-0": B, "default/other-0": A}


@pytest.mark.parametrize("gang", [[kueue_job(count=4)], pod_group(count=4), request(count=4)])
def test_plan_buys_all_of_a_gang_or_none(plan, gang):
    whole, short = (plan(gpu_pool(limits={"nvidia.com/gpu": gpus}), *gang) for gpus in (4, 3))

    assert (len(whole["nodes"]), len(short["nodes"]), len(short["unschedulable"])) == (4, 0, 4)
    assert "No zone has room for all of" in short["unschedulable"][0]["reason"]


def test_plan_counts_a_request_and_its_pods_once_and_names_what_is_missing(plan):
    report = plan(gpu_pool(), *request(count=2), consumers(count=2), request("bare")[1], pod_group("lost", 1)[1])

    assert len(report["nodes"]) == 3
    assert "PodTemplate default/bare is not there" in str(report["warnings"])
    assert "PodGroup default/lost is not given" in str(report["warnings"])


def test_plan_gives_the_pods_beyond_a_minimum_what_is_left(plan):
    report = plan(gpu_pool(limits={"nvidia.com/gpu": 3}), *pod_group(count=4, minimum=2))

    assert (len(report["nodes"]), len(report["unschedulable"])) == (3, 1)


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (request(count=0)[1], r"gang.yaml: ProvisioningRequest default/train: spec.podSets\[0\].count"),
        (request(count=10**9)[1], "the limit is 16,384"),
        (request(parameters={"ValidUntilSeconds": "1h"})[1], "spec.parameters.ValidUntilSeconds"),
        (pod_group(minimum="many")[0], "PodGroup default/train: spec.minMember"),
        (pod_group()[0] | {"spec": {"minMembers": 2}}, "spec.minMembers.*minMember"),
    ],
)
def test_a_bad_declaration_is_refused_by_its_field(document, said):
    with pytest.raises(InputError, match=said):
        read_inventory([("gang.yaml", document)])


def test_convert_and_plan_pass_over_what_is_not_theirs(plan):
    other = pod_group()[0] | {"apiVersion": "scheduling.run.ai/v2alpha2"}

    converted, losses = convert(("gang.yaml", found) for found in (*request(), *pod_group(), other))

    assert (converted, losses) == ([], [])
    assert "PodGroup.scheduling.run.ai" in str(plan(gpu_pool(), other)["warnings"])


def test_audit_and_diff_leave_a_running_gang_alone(tmp_path):
    world = World(*pod_group(count=2)).settles(A, 2)
    dump = dump_of(world.run)
    drifted = gpu_pool(labels={"version": "2"})

    audit = report_of("audit", tmp_path, dump)
    diff = diff_of(tmp_path, [drifted], dump, now=world.run.clock.time())

    assert "PodGroup default/train is a gang" in str(audit)
    assert "it runs pods of PodGroup default/train, which is a gang" in str(diff)
