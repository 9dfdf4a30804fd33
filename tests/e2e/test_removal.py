"""Every way in which a node goes. The scenarios run side by side on one System, each in a pool of its own."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from benchmarks import workloads
from benchmarks.workloads import HOST, ZONE, ZONES, requirement
from tests.e2e.removal_lane import PROTECTED, RemovalLane, is_tainted, node_of
from tests.harness.judge import NODES, is_ready
from tests.harness.kubelet import Boot
from tests.harness.system import System
from tests.planning.disruption.support import pdb
from tests.planning.support import TYPE, manifest

REPAIR_SECONDS, EVICTIONS_A_SECOND, EVICTION_BURST = 5, 2, 12
SETTINGS = {"minNodeAgeSeconds": 0, "repairAfterSeconds": REPAIR_SECONDS, "evictionsPerMinute": 60 * EVICTIONS_A_SECOND}
SETTINGS |= {"drainNoticeSeconds": 1, "maxRemovedShare": 1}  # the scenarios share the cluster, and remove most of it
A_FEW_LOOKS = 3  # seconds in which a drain or a scan would have acted, if it were going to
SCENARIOS = {}


def seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def deletion_time(pod):
    return seconds(pod["metadata"]["deletionTimestamp"]) - pod["metadata"]["deletionGracePeriodSeconds"]


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@scenario
def a_spot_warning_moves_the_pods_to_another_offering(lane):
    aws = lane.system.aws
    lane.pool(("m5.large", "m6a.large", "m6i.large", "m7i.large", "r5.large", "r6a.large", "r6i.large"), "spot")
    pinned = {
        "nodeAffinity": {
            workloads.REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [requirement(ZONE, ZONES[0])]}]}
        }
    }
    [old] = lane.run(lane.deployment(affinity=pinned))
    instance = lane.instance(old)

    aws.send_message("not JSON")
    aws.interrupt("spot", "i-0123456789abcdef0")
    for _ in range(2):
        aws.interrupt("spot", instance.id)

    [new] = lane.await_replaced(old)
    assert instance.id in lane.told("SpotInterruption", old)
    offered = next(rule["values"] for rule in new["spec"]["requirements"] if rule["key"] == TYPE)
    assert len(offered) >= 5 and instance.type not in offered
    lane.await_bound_by_us(lane.pods(on=new))
    lane.until(lambda: aws.queued() == 0, "an empty queue")


@scenario
def deleting_a_node_drains_it(lane):
    lane.pool()
    [old] = lane.run(lane.deployment())
    uids = {pod["metadata"]["uid"] for pod in lane.pods()}

    lane.api.delete(f"{NODES}/{node_of(old)}")

    assert len(lane.await_replaced(old)) == 1
    assert uids <= lane.system.judge.evicted


@scenario
def deleting_a_pool_drains_its_nodes_and_replaces_none(lane):
    lane.pool()
    claims = lane.run(lane.deployment(cpu="1500m"))
    uids = {pod["metadata"]["uid"] for pod in lane.pods()}

    lane.api.delete(lane.path)

    for claim in claims:
        lane.await_gone(claim)
    assert len(claims) == 2
    assert uids <= lane.system.judge.evicted
    assert lane.claims() == []


@scenario
def deleting_a_claim_evicts_in_order_and_waits_for_pdbs_and_protected_pods(lane):
    lane.pool()
    budget = pdb(f"{lane.name}-budgeted", maxUnavailable=0)
    agent = workloads.daemon_set(f"{lane.name}-agent", labels={"lane": lane.name}, **lane.rules)
    [old] = lane.run(
        budget,
        agent,
        lane.deployment("plain", 1),
        lane.deployment("budgeted", 1),
        lane.deployment("protected", 1, protected=True),
        lane.deployment("critical", 1, priorityClassName="system-cluster-critical"),
    )

    def gone_after_a_while(count):
        lane.until(lambda: len(lane.deleted) >= count, f"{count} evictions")
        time.sleep(A_FEW_LOOKS)
        return lane.apps(list(lane.deleted.values()))

    lane.delete(old)
    assert gone_after_a_while(1) == ["plain"]
    assert (
        "node.kubernetes.io/exclude-from-external-load-balancers"
        in lane.api.get(f"{NODES}/{node_of(old)}")["metadata"]["labels"]
    )
    lane.api.delete(lane.api.path_of(budget))
    assert gone_after_a_while(2) == ["plain", "budgeted"]
    [protected] = [pod for pod in lane.pods(on=old) if PROTECTED in pod["metadata"].get("annotations", {})]
    lane.api.patch(
        lane.api.path_of(protected | {"apiVersion": "v1", "kind": "Pod"}), {"metadata": {"annotations": None}}
    )

    lane.await_replaced(old, pods=5)
    assert lane.apps(lane.deleted.values()) == ["plain", "budgeted", "protected", "agent", "critical"]


@scenario
def the_termination_grace_period_overrides_pdbs_and_protection(lane):
    lane.pool(terminationGracePeriod="10s")
    web = lane.deployment(protected=True, terminationGracePeriodSeconds=4)
    [old] = lane.run(web, pdb(f"{lane.name}-web", maxUnavailable=0))
    started = time.time()

    lane.delete(old)

    lane.await_replaced(old)
    assert len(lane.deleted) == 2
    for pod in lane.deleted.values():
        assert deletion_time(pod) >= int(started) + 10 - 4 - 1
        assert pod["metadata"]["deletionGracePeriodSeconds"] <= 4


@scenario
def the_instance_outlives_its_volume_attachments(lane):
    lane.pool()
    [old] = lane.run(lane.deployment())
    spec = {"attacher": "ebs.csi.aws.com", "nodeName": node_of(old), "source": {"persistentVolumeName": "data"}}
    attachment = manifest("VolumeAttachment", lane.name, "storage.k8s.io/v1", spec=spec)
    lane.api.apply(attachment)

    lane.delete(old)

    lane.until(lambda: not lane.pods(on=old), "an empty node")
    time.sleep(A_FEW_LOOKS)
    assert lane.instance(old).state == "running"
    lane.api.delete(lane.api.path_of(attachment))
    lane.await_replaced(old)


@scenario
def a_changed_pool_replaces_its_node_before_evicting_and_keeps_to_the_eviction_cap(lane):
    lane.pool(("m5.xlarge",))
    [old] = lane.run(lane.deployment(replicas=32))

    lane.change(template={"metadata": {"labels": {"release": "2"}}})

    [new] = lane.await_replaced(old, pods=32)
    assert "its pool's template has changed" in lane.told("Disrupting", old)
    assert [node["metadata"]["labels"]["release"] for node in lane.nodes()] == ["2"]
    times = sorted(map(deletion_time, lane.deleted.values()))
    ready = next(c for c in new["status"]["conditions"] if c["type"] == "Initialized")
    assert len(times) == 32
    assert times[0] >= seconds(ready["lastTransitionTime"])
    assert times[-1] - times[0] >= (32 - EVICTION_BURST) / EVICTIONS_A_SECOND - 2  # stamps are whole seconds
    lane.await_bound_by_us(lane.pods())


@scenario
def a_new_image_replaces_the_node(lane):
    lane.api.apply(workloads.node_class(lane.name, amiSelectorTerms=[{"alias": "bottlerocket@latest"}]))
    lane.pool(node_class=lane.name)
    [old] = lane.run(lane.deployment())

    images = lane.system.aws.publish_image("bottlerocket")

    [new] = lane.await_replaced(old)
    assert new["status"]["imageID"] in images.values()
    assert f"its image {old['status']['imageID']} is no longer selected" in lane.told("Disrupting", old)


@scenario
def an_expired_node_is_replaced_even_under_a_pdb_if_it_has_a_grace_period(lane):
    lane.pool(terminationGracePeriod="3s")
    [old] = lane.run(lane.deployment(), lane.deployment("budgeted", 1), pdb(f"{lane.name}-budgeted", maxUnavailable=0))

    lane.change(template={"spec": {"expireAfter": "1s"}})
    lane.until(lambda: lane.told("Disrupting", old), "a move")
    lane.change(template={"spec": {"expireAfter": "Never"}})

    assert len(lane.await_replaced(old, pods=3)) == 1
    assert "it has expired" in lane.told("Disrupting", old)
    assert lane.apps(lane.deleted.values()) == ["web", "web", "budgeted"]


@scenario
def a_node_that_stays_not_ready_is_replaced_unless_many_are(lane):
    lane.pool()
    apart = workloads.pod_rule("podAntiAffinity", {"lane": lane.name}, HOST)
    first, second, *_ = claims = lane.run(lane.deployment(replicas=5, affinity=apart))
    kubelets = lane.system.kubelets

    for claim in (first, second):
        kubelets.set_ready(claim["status"]["instanceID"], False)
    time.sleep(REPAIR_SECONDS + A_FEW_LOOKS)
    assert len(claims) == 5 and not lane.tainted
    kubelets.set_ready(second["status"]["instanceID"], True)

    assert len(lane.await_replaced(first, pods=5)) == 5
    assert lane.tainted == {node_of(first)}
    assert "stayed NotReady" in lane.told("Unhealthy", first)


@scenario
def a_failed_replacement_rolls_the_taint_back(lane):
    lane.pool()
    [old] = lane.run(lane.deployment())
    lane.system.duds.add(lane.name)

    lane.change(template={"metadata": {"labels": {"release": "2"}}})
    [dud] = lane.until(
        lambda: [c for c in lane.claims() if c.get("status", {}).get("instanceID") and "nodeName" not in c["status"]],
        "the replacement",
    )
    assert all(map(is_tainted, lane.nodes()))
    lane.change(disruption={"budgets": [{"nodes": "0"}]})
    lane.system.aws.terminate(dud["status"]["instanceID"])

    lane.until(lambda: len(lane.claims()) == 1 and lane.told("DisruptionCalledOff", old), "the move's end")
    assert [is_tainted(node) for node in lane.nodes()] == [False]
    assert not lane.deleted


@scenario
def a_large_node_is_split(lane):
    lane.pool(("m5.4xlarge",))
    [old] = lane.run(lane.deployment(replicas=3, cpu="3"))

    lane.pool(("m5.4xlarge", "m5.xlarge"))
    lane.change(disruption={"consolidateAfter": "0s"})

    assert [lane.instance(claim).type for claim in lane.await_replaced(old, pods=3)] == ["m5.xlarge"] * 3
    assert len(lane.deleted) == 3
    lane.await_bound_by_us(lane.pods())


@pytest.fixture(scope="module")
def system(tmp_path_factory, shared_aws):
    shared_aws.reset()
    with System(tmp_path_factory.mktemp("removal"), shared_aws, settings=SETTINGS, qps=500) as system:
        system.duds = set()  # pools whose new instances never register
        system.kubelets.behaviour = lambda instance: Boot(never_registers=bool(system.duds & {*instance.tags.values()}))
        system.api.apply(workloads.node_class())
        yield system


@pytest.fixture(scope="module")
def outcomes(system, request):
    chosen = {item.name for item in request.session.items}
    names = [name for name in SCENARIOS if f"test_scenario[{name}]" in chosen]
    lanes = {name: RemovalLane(system, f"lane{list(SCENARIOS).index(name)}") for name in names}
    with ThreadPoolExecutor(len(lanes)) as threads:
        futures = {name: threads.submit(SCENARIOS[name], lane) for name, lane in lanes.items()}
    for lane in lanes.values():
        lane.close()
    return futures


@pytest.fixture
def lane(system, request):
    lane = RemovalLane(system, request.node.name.split("_")[2])  # a word that no other test has there
    yield lane
    lane.close()


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(outcomes, name):
    outcomes[name].result()


def test_a_protected_pod_that_lands_just_before_the_taint_keeps_its_node(system, lane):
    lane.pool()
    [claim] = lane.run(lane.deployment())
    system.scale(f"{lane.name}-web", 0)
    lane.until(lambda: not lane.pods(), "an empty node")
    late = workloads.pod("late", labels={"lane": lane.name}, nodeName=node_of(claim), **lane.rules)
    late["metadata"]["annotations"] = {PROTECTED: "true"}

    # With no worker to carry it out, the move stays between the decision and the taint.
    system.kill("launch")
    try:
        lane.change(disruption={"consolidateAfter": "0s"})
        name = claim["metadata"]["name"]
        lane.until(
            lambda: any(entry.get("claims") == [name] and "move" in entry for entry in system.logs("pack")), "a move"
        )
        lane.api.apply(late)
    finally:
        system.start("launch")

    told = lane.until(lambda: lane.told("DisruptionCalledOff", claim), "the move's end")
    assert "pod default/late has do-not-disrupt" in told
    time.sleep(A_FEW_LOOKS)
    assert lane.tainted == {node_of(claim)}
    assert [is_tainted(node) for node in lane.nodes()] == [False]
    assert [is_ready(pod) for pod in lane.pods()] == [True]


def test_an_audit_reads_the_cluster_from_a_kubeconfig(system, lane):
    lane.pool(("m5.2xlarge",))
    [claim] = lane.run(lane.deployment())
    lane.pool(("m5.2xlarge", "m5.large"))

    report = json.loads(system.cli("audit", "--kubeconfig", str(system.plane.kubeconfig), "-o", "json").stdout)

    assert report["nodes"] == len(system.judge.nodes())
    assert not any(node_of(claim) in move["remove"] for move in report["moves"])
    [found] = [blocker for blocker in report["blockers"] if blocker["nodes"] == [node_of(claim)]]
    assert (found["cause"], found["hourlySaving"]) == (f"pool {lane.name} has consolidateAfter: Never", 0.288)
    [new] = [node for node in report["target"]["nodes"] if node["nodePool"] == lane.name]
    assert new["pods"] == sorted(f"default/{pod['metadata']['name']}" for pod in lane.pods())


def test_nothing_was_harmed_or_left_behind(system):
    assert system.verdict() == []
