"""Scenarios in which a workload could lose its pods."""

import uuid
from contextlib import contextmanager

from benchmarks.workloads import HOST, pod_rule
from tests.e2e.removal_lane import PROTECTED, node_of
from tests.harness.judge import CLAIMS, NODES
from tests.outages import admission
from tests.outages.lanes import LEAVING_SIGNS, scenario, signs_of
from tests.outages.neighbours import CLUSTER_UID_TAG, foreign_instance
from tests.outages.slow_pods import READY_AFTER, annotated
from tests.planning.disruption.support import pdb

LEAST_NOTICE = 3  # of the 5 s that tidepack gives, since our two watches can lag by different amounts


@contextmanager
def _webhook_down(lane):
    with admission.pod_creation_down(lane.api, {"lane": lane.name}):
        yield

    # A ReplicaSet backs off for as long as it has failed. Any change makes it try again at once.
    def retried():
        for found in lane.api.list("/apis/apps/v1/replicasets", labelSelector=f"lane={lane.name}"):
            path = f"/apis/apps/v1/namespaces/default/replicasets/{found['metadata']['name']}"
            lane.api.patch(path, {"metadata": {"annotations": {"retry": str(uuid.uuid4())}}})
        return len(lane.serving) == 4

    lane.until(retried, "the ReplicaSet to create its pod", 1)


@contextmanager
def _never_ready(lane):
    lane.system.kubelets.failing_probes.add(f"{lane.name}-web")
    yield
    lane.system.kubelets.failing_probes.remove(f"{lane.name}-web")


def _four_replicas_stop_after_the_first_move(lane, fault, cause):
    lane.pool(("m5.xlarge",))
    lane.change(disruption={"budgets": [{"nodes": "1"}]})
    apart = {} if cause == "drift_of_one_node" else {"affinity": pod_rule("podAntiAffinity", {"lane": lane.name}, HOST)}
    claims = lane.run(lane.deployment(replicas=4, **apart))
    assert len(claims) == (4 if apart else 1)
    lane.promise_serving(3, of=4)

    with fault(lane):
        if cause == "consolidation":
            lane.pool(("m5.xlarge", "m5.large"))
            lane.change(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "1"}]})
        else:
            lane.drift()
        lane.await_event("ReplacementsNotReady", f"{lane.name}:", f"{lane.name}-web")
        assert len(lane.deleted) == 1
        [evicted] = lane.deleted.values()
        waiting = next(claim for claim in claims if not apart or node_of(claim) != evicted["spec"]["nodeName"])
        lane.await_kept_because(waiting, f"{lane.name}-web")

    lane.until(lambda: len(lane.deleted) > 1, "disruption to go on")


@scenario("drift", "drift_of_one_node", "consolidation")
def disruption_stops_while_a_webhook_on_pod_creation_is_down(lane, cause):
    _four_replicas_stop_after_the_first_move(lane, _webhook_down, cause)


@scenario("drift", "consolidation")
def disruption_stops_while_replacement_pods_are_not_ready(lane, cause):
    _four_replicas_stop_after_the_first_move(lane, _never_ready, cause)


@scenario()
def pods_that_tolerate_every_taint_move_under_their_pdb(lane):
    lane.pool()
    lane.rules["tolerations"] = [{"operator": "Exists", "effect": "NoSchedule"}]
    web = annotated(lane.deployment(replicas=3), {READY_AFTER: 2})
    [old] = lane.run(web, pdb(f"{lane.name}-web", maxUnavailable=None, minAvailable=2))
    uids, judge = {pod["metadata"]["uid"] for pod in lane.pods()}, lane.system.judge
    lane.promise_serving(2, of=3)
    lane.promise(
        "the instance is not terminated under its pods",
        lambda: old["status"]["instanceID"] not in dict(judge.terminated_in_use),
    )

    lane.drift()

    lane.await_replaced(old, pods=3)
    assert uids <= judge.evicted


@scenario()
def a_pool_that_is_deleted_with_cascade_orphan_leaves_its_nodes(lane):
    lane.pool()
    claims = lane.run(lane.deployment(cpu="1500m"))
    lane.promise_untouched(claims)

    lane.system.plane.kubectl("delete", "nodepools.tidepack.dev", lane.name, "--cascade=orphan", "--wait=false")

    lane.until(lambda: not lane.api.find(lane.path), "the pool to go")
    lane.observe()
    assert not lane.tainted
    assert [claim["metadata"].get("deletionTimestamp") for claim in lane.claims()] == [None, None]


@scenario("with_its_own_uid", "of_format_1")
def an_instance_of_another_installation_with_our_cluster_name_is_left_alone(lane, kind):
    aws = lane.system.aws
    lane.pool()  # The values were copied, so the other installation's pool has the name of one of ours.
    tags = {"tidepack.dev/nodepool": lane.name, "tidepack.dev/attempt": str(uuid.uuid4())}
    foreign = foreign_instance(aws, identified=kind == "with_its_own_uid", **tags)
    lane.promise("the foreign instance runs", lambda: [found.state for found in lane.instances()] == ["running"])
    lane.promise("the foreign instance is not adopted", lambda: not lane.claims())
    try:
        lane.await_event("ForeignInstance", foreign.id)
        lane.observe()
        assert lane.instances() == [foreign]
    finally:
        lane.promises.clear()
        aws.terminate(foreign.id)


@scenario("its_claim", "its_node")
def an_instance_of_format_1_is_ours_if_it_is_named_by(lane, witness):
    lane.pool()
    [old] = lane.run(lane.deployment())
    instance, uids = lane.instance(old), {pod["metadata"]["uid"] for pod in lane.pods()}
    lane.system.aws.update_instance(instance.id, tags={k: v for k, v in instance.tags.items() if k != CLUSTER_UID_TAG})

    if witness == "its_claim":
        lane.delete(old)
    else:  # The NodeClaim is lost. The node keeps its pods until a person deletes it.
        path = f"{CLAIMS}/{old['metadata']['name']}"
        lane.api.patch(path, {"metadata": {"finalizers": None}})
        lane.delete(old)
        lane.observe()
        assert not lane.api.find(path) and not lane.deleted
        lane.api.delete(f"{NODES}/{node_of(old)}")

    lane.until(lambda: lane.instance(old).state == "terminated", "the instance's end")
    assert uids <= lane.system.judge.evicted
    lane.until(lambda: len(lane.serving - uids) == 2, "the pods' replacements")
    cluster_uid = lane.api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"]
    assert lane.instances()[-1].tags.get(CLUSTER_UID_TAG) == cluster_uid


@scenario("in_a_move", "when_it_is_deleted")
def others_see_a_node_leave_a_few_seconds_before_its_pods_do(lane, how):
    lane.pool()
    [old] = lane.run(lane.deployment())
    name = node_of(old)
    lane.promise(
        "Karpenter's own taint is not used",
        lambda: not any("karpenter.sh/disrupted" in signs for signs in list(lane.signs_at.values())),
    )

    if how == "in_a_move":
        lane.drift()
    else:
        lane.api.delete(f"{NODES}/{name}")

    lane.await_replaced(old)
    first_eviction = min(lane.deleted_at.values())
    notice = {sign: round(first_eviction - since, 1) for sign, since in lane.signs_at[name].items()}
    assert {sign for sign, seconds in notice.items() if seconds >= LEAST_NOTICE} >= LEAVING_SIGNS, notice


@scenario()
def a_move_that_is_called_off_takes_back_every_sign_of_leaving(lane):
    lane.pool()
    [old] = lane.run(lane.deployment(replicas=4))
    path = f"{NODES}/{node_of(old)}"
    lane.promise_serving(3, of=4)

    with _never_ready(lane):  # This holds the move after its first eviction.
        lane.drift()
        lane.until(lambda: lane.deleted, "the first eviction")
        assert signs_of(lane.api.get(path)) >= LEAVING_SIGNS
        lane.api.patch(path, {"metadata": {"annotations": {PROTECTED: "true"}}})
        lane.await_event("DisruptionCalledOff", f"{old['metadata']['name']}:")

    lane.until(lambda: signs_of(lane.api.get(path)) == {"lane"}, "a node with only its pool's taint")
    lane.until(lambda: len(lane.serving) == 4, "all four pods")
