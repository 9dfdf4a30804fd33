"""Scenarios in which one refusal could stop tidepack for good."""

from benchmarks import workloads
from tests.e2e.removal_lane import is_tainted, node_of
from tests.harness.judge import DISRUPTED, NODES, is_ready
from tests.outages import admission
from tests.outages.lanes import LEAVING_SIGNS, scenario, signs_of
from tests.planning.disruption.support import pdb
from tests.planning.support import POOL


@scenario()
def a_refused_eviction_holds_up_only_its_own_pod(lane):
    lane.pool()
    # The largest pod is evicted first.
    [old] = lane.run(lane.deployment("guarded", 1, "500m"), lane.deployment())
    [guarded] = [pod["metadata"]["name"] for pod in lane.pods() if lane.apps([pod]) == ["guarded"]]

    with admission.evictions_refused(lane.api, guarded):
        lane.api.delete(f"{NODES}/{node_of(old)}")
        lane.until(lambda: len(lane.deleted) == 2 and len(lane.serving) == 3, "the other pods to move")
        lane.await_event("DrainBlocked", guarded, admission.MESSAGE)
        assert [pod["metadata"]["name"] for pod in lane.pods(on=old) if is_ready(pod)] == [guarded]
        assert lane.instance(old).state == "running"

    lane.await_replaced(old, pods=3)


@scenario()
def a_move_whose_taint_is_refused_is_called_off(lane):
    lane.pool()
    [old] = lane.run(lane.deployment(replicas=1, cpu="1500m"))
    lane.promise_untouched([old])

    with admission.taint_refused(lane.api, {POOL: lane.name}, DISRUPTED):
        lane.pool(("m5.xlarge",))  # The node drifts, and its replacement has room for one more pod.
        lane.observe(3)
        lane.api.apply(lane.deployment("late", 1, "1500m"))

        lane.until(lambda: len(lane.serving) == 2, "the pod that would fit on the replacement")
        lane.await_event("DisruptionCalledOff", f"{old['metadata']['name']}:", admission.MESSAGE)
        assert not signs_of(lane.api.get(f"{NODES}/{node_of(old)}")) & LEAVING_SIGNS
        lane.promises.clear()


@scenario()
def a_node_whose_registration_is_refused_has_an_event_and_a_deadline(lane):
    lane.api.apply(workloads.node_class(lane.name))  # If a class backs off, it is this one.
    lane.pool(node_class=lane.name)

    with admission.registration_refused(lane.api, {POOL: lane.name}):
        lane.api.apply(lane.deployment(replicas=1))
        lane.await_event("RegistrationBlocked", lane.name, admission.MESSAGE)
        lane.until(lambda: lane.instances()[0].state == "terminated", "the first instance's deadline")
        assert not lane.serving

    lane.until(lambda: lane.serving, "the pod to run on another node")


@scenario()
def empty_nodes_that_a_daemonsets_pdb_holds_stay_and_leave_the_budget_to_others(lane):
    lane.pool()
    claims = lane.run(lane.deployment(replicas=3, cpu="1500m"), lane.deployment("other", 1, "1500m"))
    [free] = [claim for claim in claims if lane.apps(lane.pods(on=claim)) == ["other"]]
    held, agent = [claim for claim in claims if claim is not free], f"{lane.name}-agent"
    for claim in held:
        lane.api.patch(f"{NODES}/{node_of(claim)}", {"metadata": {"labels": {"agent": lane.name}}})
    rules = lane.rules | {"nodeSelector": {"agent": lane.name}}
    daemons = workloads.daemon_set(agent, labels={"lane": lane.name}, **rules)
    daemons["metadata"]["namespace"] = "default"
    lane.api.apply([daemons, pdb(agent, maxUnavailable=None, minAvailable=3)])
    lane.until(lambda: len(lane.serving) == 7, "the DaemonSet's pods")
    names = {claim["metadata"]["name"] for claim in held}
    lane.promise(
        "the three NodeClaims stay",
        lambda: names <= {c["metadata"]["name"] for c in lane.claims() if "deletionTimestamp" not in c["metadata"]},
    )

    lane.change(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "1"}]})
    lane.system.scale(f"{lane.name}-web", 0)
    lane.observe()
    lane.await_kept_because(held[0], f"PDB default/{agent}")
    lane.system.scale(f"{lane.name}-other", 0)

    lane.await_gone(free)
    assert lane.apps(filter(is_ready, lane.pods())) == ["agent"] * 3
    assert not any(map(is_tainted, lane.nodes()))
