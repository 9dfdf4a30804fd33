"""Drawn batches on the sample catalog: a plan keeps within the supply, and an ample one changes nothing."""

import random
from collections import Counter

import pytest

from benchmarks import workloads
from tests.planning.support import SAMPLE, state_of
from tidepack.model.addresses import AddressSupply
from tidepack.model.nodeclasses import Image, ResolvedNodeClass, Subnet
from tidepack.model.policy import Policy
from tidepack.model.quotas import QUOTAS, QuotaReading, QuotaSupply, quota_of
from tidepack.model.records import ONLY, Kind
from tidepack.planning.capacity.ledger import pods_with_addresses
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.stages.provisioning.commit import guards
from tidepack.state.cluster import ClusterState

SUBNETS = tuple(Subnet(f"subnet-{zone[-1]}{number}", zone) for zone in workloads.ZONES for number in (1, 2))


def planned(objects, free=None, vcpus=None):
    state = ClusterState(state_of(objects, SAMPLE, ()).records(), live=True)
    images = Image("ami-1", "amd64"), Image("ami-2", "arm64")
    state.set(
        Kind.RESOLVED, "default", ResolvedNodeClass(state.node_classes["default"].spec_hash, "", SUBNETS, (), images)
    )
    if free:
        state.set(Kind.ADDRESSES, ONLY, AddressSupply(free))
        state.set(Kind.QUOTAS, ONLY, QuotaSupply(dict.fromkeys(QUOTAS, QuotaReading(vcpus))))
    pods = [pod for pod in state.pods.values() if pod.pending]
    context = Planner(Policy()).prepare(state.snapshot(), pods)
    return context, plan(context, PlanRequest(pods), relax=True)


def services(seed):
    """With an odd seed, the pool may buy spot too."""
    categories = workloads.requirement("karpenter.k8s.aws/instance-category", "c", "m", "r")
    capacity = workloads.requirement("karpenter.sh/capacity-type", "on-demand", *["spot"][: seed % 2])
    return [workloads.pool(requirements=[categories, capacity]), *workloads.services(120, seed)[1:]]


@pytest.mark.parametrize("seed", range(2))
def test_an_ample_supply_changes_no_plan(seed):
    def nodes(*supply):
        return [(node.options, [pod.uid for pod in node.pods]) for node in planned(services(seed), *supply)[1].nodes]

    assert nodes({subnet.id: 4000 for subnet in SUBNETS}, 5000) == nodes()


@pytest.mark.parametrize("seed", range(2, 4))
def test_a_plan_holds_whichever_options_its_nodes_come_as(seed):
    draw = random.Random(seed)
    free, quota = {subnet.id: draw.choice((0, 11, 27, 59, 123)) for subnet in SUBNETS}, draw.choice((16, 64, 640))
    context, made = planned(services(seed), free, quota)
    offerings, needed, vcpus = context.offerings, Counter(), Counter()
    for node in made.nodes:
        pods = pods_with_addresses(node.requests)
        needed[node.subnet] += max(context.ledger.of_offering(option, pods).needed for option in node.options)
        vcpus[quota_of(node.types[0], node.target.capacity_type)] += max(
            offerings.type_of(o).vcpus for o in node.options
        )
    assert made.nodes and max(vcpus.values()) <= quota
    assert all(count <= free[subnet] for subnet, count in needed.items())
    assert all(grant.amount <= grant.ceiling for grant in guards(context, made, 0, {}).grants)
