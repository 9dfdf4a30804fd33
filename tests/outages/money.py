"""Scenarios in which tidepack could buy nodes that nothing needs."""

from benchmarks.workloads import ZONE
from tests.e2e.removal_lane import node_of
from tests.outages.lanes import scenario


@scenario("from_an_operator", "of_their_zone")
def one_replacement_takes_the_successors_of_pods_that_gained_labels(lane, kind):
    lane.pool()
    [old] = lane.run(lane.deployment(cpu="800m"))  # The two fill a node, so no room is left beside that kept for them.
    for number, pod in enumerate(lane.pods()):
        topology = {ZONE: lane.instance(old).zone, "topology.kubernetes.io/region": "us-east-1"}
        labels = topology if kind == "of_their_zone" else {"role": "replica" if number else "primary"}
        lane.api.patch(f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}", {"metadata": {"labels": labels}})
    lane.observe(2)
    lane.promise("only one replacement is bought", lambda: len(lane.instances()) <= 2)

    lane.drift()

    [new] = lane.await_replaced(old)
    lane.observe()
    assert len(lane.pods(on=new)) == len(lane.deleted) == 2


@scenario()
def a_drifted_node_that_a_deployment_names_is_kept(lane):
    lane.pool()
    [claim] = lane.run(lane.deployment(replicas=1))
    lane.api.apply(lane.deployment("pinned", 1, nodeName=node_of(claim)))
    lane.promise_serving(2, of=2)
    lane.promise("no replacement is bought", lambda: len(lane.instances()) == 1)

    lane.drift()

    lane.observe()
    lane.await_kept_because(claim, "nodeName")
    lane.observe()
