"""Builds reservations and commitments, and puts them into the snapshots of a state."""

from dataclasses import replace

from msgspec import structs

from tests.planning.support import SAMPLE, A, state_of
from tidepack.manifests.files.catalog import make_catalog
from tidepack.model.capacity_reservations import CapacityReservation
from tidepack.model.catalog import Offering
from tidepack.model.commitments import Commitment
from tidepack.model.policy import Policy
from tidepack.planning.capacity.billing import bill
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest

ID, RESERVATION_TYPE = "karpenter.k8s.aws/capacity-reservation-id", "karpenter.k8s.aws/capacity-reservation-type"
WITH_RESERVED = ("reserved", "on-demand")
PRICE = {kind.name: kind.on_demand_price for kind in SAMPLE.types}
WITH_SPOT = make_catalog(
    [structs.replace(t, spot_prices=dict.fromkeys(t.zones, PRICE[t.name] / 2)) for t in SAMPLE.types]
)


def reservation(kind, size, name="cr-1", zone=A, classes=("default",), **more):
    return CapacityReservation(name, kind, zone, size, classes, **more)


def instances(kind, count, zone=""):
    """Reserved Instances."""
    return Commitment(f"ri-{kind}{zone}", count * 0.01, count, {kind: 1}, zone=zone, order=bool(not zone))


def savings_plan(amount, shares=None, order=3):
    return Commitment(f"plan-{order}", amount, amount, price_shares=shares or {"*": 0.5}, order=order)


def fields(paid):
    return {
        "commitments": [found for found in paid if isinstance(found, Commitment)],
        "capacity_reservations": [found for found in paid if isinstance(found, CapacityReservation)],
    }


def paying(state, *paid):
    state.snapshot = lambda *args, **options: replace(type(state).snapshot(state, *args, **options), **fields(paid))
    return state


def prepared(objects, *paid, catalog=SAMPLE, unavailable=(), planner=None):
    """The context and the plan."""
    state = paying(state_of(objects, catalog, unavailable), *paid)
    pods = [pod for pod in state.pods.values() if pod.pending]
    context = (planner or Planner(Policy(min_spot_types=1))).prepare(state.snapshot(), pods)
    return context, plan(context, PlanRequest(pods), relax=True)


def planned(objects, *paid, **options):
    return prepared(objects, *paid, **options)[1]


def billed(state):
    """What the nodes cost beyond the commitments."""
    keys = "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone", "karpenter.sh/capacity-type"
    nodes = [Offering(*map(node.labels.get, keys), node.price) for node in state.state_nodes.values()]
    return bill(nodes, state.snapshot().commitments, state.catalog).uncovered
