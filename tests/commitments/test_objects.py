"""What a Commitment means, with the examples of the EC2 and Savings Plans user guides in mind."""

import pytest
from msgspec.structs import replace

from benchmarks.running import parse
from tests.commitments.support import reserved, savings_plan
from tests.planning.support import SAMPLE, A, B, L, M, S
from tidepack.manifests.common import timestamp
from tidepack.manifests.crds.commitments import read_commitment
from tidepack.model.base import InputError
from tidepack.model.records import ONLY, Kind
from tidepack.planning.capacity.billing import bill
from tidepack.state.cluster import ClusterState

TYPES = {kind.name: kind for kind in SAMPLE.types}


def state_of(*objects):
    return ClusterState([*parse(objects), (Kind.CATALOG, ONLY, SAMPLE)])


@pytest.mark.parametrize(
    ("objects", "nodes", "uncovered", "unused"),
    [
        ([reserved(M)], [(S, A), (S, B)], 0, 0),
        ([reserved(M)], [(L, A)], 0.192, 0),
        ([reserved(M)], [(S, A), ("c5.large", A)], 0.085, 0.03),
        ([reserved(M, sizeFlexible=False)], [(S, A)], 0.096, 0.06),
        ([reserved(M, zone=A)], [(M, B), (S, A)], 0.288, 0.06),
        ([reserved(M, zone=A, name="z"), reserved(M, name="a")], [(M, A), (M, B)], 0, 0),
        ([reserved(M, 0.5)], [(M, A)], 0.096, 0),
        ([savings_plan(0.1)], [(S, A)], 0, 0.028),
        ([savings_plan(0.072)], [(M, A)], 0.096, 0),
        ([savings_plan(0.1, discount="25%", instanceFamily="c5")], [(S, A)], 0.096, 0.1),
        ([savings_plan(0.1, discount="25%", rates={S: 0.05})], [(S, A), (S, B)], 0, 0),
    ],
)
def test_what_it_covers(objects, nodes, uncovered, unused):
    offerings = [TYPES[name].offering(zone, "on-demand") for name, zone in nodes]
    found = bill(offerings, state_of(*objects).snapshot().commitments, SAMPLE)
    assert (found.uncovered, sum(found.unused.values())) == pytest.approx((uncovered, unused))


def test_metal_has_the_factor_of_the_size_that_costs_the_same():
    sizes = {"i3.large": (2, 0.156), "i3.16xlarge": (64, 4.992), "i3.metal": (72, 4.992), "i3.metal-24xl": (96, 7.5)}
    types = [replace(TYPES[S], name=name, vcpus=n, on_demand_price=price) for name, (n, price) in sizes.items()]
    rates = read_commitment(reserved("i3.large")).resolved(types).rates
    assert rates == {"i3.large": 1, "i3.16xlarge": 32, "i3.metal": 32, "i3.metal-24xl": 48}
    assert read_commitment(reserved("i3.metal")).resolved(types).rates["i3.large"] == 1 / 32


def test_some_families_are_not_size_flexible():
    assert not read_commitment(reserved("g4dn.xlarge")).size_flexible


def test_a_snapshot_has_those_in_force_and_follows_changes():
    end = "2027-03-01T00:00:00Z"
    state = state_of(reserved(end=end), savings_plan(1))
    assert [found.name for found in state.snapshot(timestamp(end) - 1).commitments] == ["plan", "ri"]
    assert [found.name for found in state.snapshot(timestamp(end)).commitments] == ["plan"]
    state.set(Kind.COMMITMENT, "plan", None)
    assert state.snapshot(timestamp(end)).commitments == []


@pytest.mark.parametrize(
    ("document", "field"),
    [
        (reserved() | {"spec": {}}, "spec: set exactly one"),
        (reserved() | {"spec": reserved()["spec"] | savings_plan(1)["spec"]}, "spec: set exactly one"),
        (reserved("m5"), "spec.reservedInstances.instanceType"),
        (reserved(count=0), "spec.reservedInstances.count"),
        (reserved(count="nan"), "spec.reservedInstances.count"),
        (reserved(price="0,06"), "spec.reservedInstances.hourlyPrice"),
        (reserved(zone="us-east-1"), "spec.reservedInstances.zone"),
        (reserved(zone=A, sizeFlexible=True), "spec.reservedInstances.sizeFlexible"),
        (reserved(zones=A), "did you mean zone"),
        (reserved(end="01/03/2027"), "spec.end"),
        (savings_plan(1, instanceFamily="m5"), "spec.savingsPlan.discount"),
        (savings_plan(1, discount="0.28"), "spec.savingsPlan.discount"),
        (savings_plan(1, discount="100%"), "spec.savingsPlan.discount"),
        (savings_plan(1, discount="9%", instanceFamily=S), "spec.savingsPlan.instanceFamily"),
        (savings_plan(1, rates={S: 0}), "spec.savingsPlan.rates.m5.large"),
        (savings_plan(1, rates={S: 0.1}, instanceFamily="c5"), "of the family c5"),
    ],
)
def test_a_mistake_is_named(document, field):
    with pytest.raises(InputError, match=field):
        read_commitment(document)
