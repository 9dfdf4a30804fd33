"""A VPC CNI that gives no addresses on cordoned nodes, as it does by default."""

import pytest

from benchmarks.workloads import pod
from tests.supply.account import aws_node, pool
from tidepack.manifests.core.cni import read_pod_network

UNSET = {"AWS_MANAGE_ENIS_NON_SCHEDULABLE": ""}


@pytest.mark.parametrize(("env", "serves"), [({}, True), (UNSET, False), (UNSET | {"ENABLE_IPv6": "true"}, True)])
def test_whether_it_serves_cordoned_nodes(env, serves):
    assert read_pod_network(aws_node(**env)["spec"]["template"]).serves_cordoned_nodes is serves


@pytest.mark.parametrize(("env", "binder"), [({}, "tidepack"), (UNSET, "scheduler")])
def test_a_hold_is_lifted_and_no_other_is_made_once_it_has_been_seen(start, env, binder):
    rig = start(pool(), aws_node(**env))
    rig.cluster.kubelets.ready_seconds = lambda machine: float("inf")
    rig.load(pod("first", "1500m"))
    rig.run(3)
    [first] = rig.state.nodes
    assert rig.state.nodes[first].held  # the CNI has had no pod yet

    rig.refresh()
    rig.sweep(2)
    rig.load(pod("second", "1500m"))
    rig.run(3)

    assert [node.cordoned for node in rig.state.nodes.values()] == [binder == "tidepack"] * 2
    assert len(rig.events("BindingLeftToScheduler")) == (binder == "scheduler")
    for name in list(rig.state.nodes):
        rig.cluster.kubelets.set_ready(name, "True")
    rig.settle(1)
    assert [confirmation.bound_by for confirmation in rig.confirmations()] == [binder] * 2
