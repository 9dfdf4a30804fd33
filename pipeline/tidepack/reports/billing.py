"""What EC2 bills once commitments are applied. A report has it only if that differs from its other figures."""

from collections.abc import Iterable, Mapping

from msgspec import UNSET, UnsetType

from tidepack.model.catalog import Offering
from tidepack.planning.capacity.bill_shares import BillShare, bill_share, offering_of
from tidepack.reports.base import Report
from tidepack.state.cluster import ClusterState
from tidepack.state.nodes import StateNode


class CommitmentUse(Report):
    name: str
    cost: float
    unused: float


class Billing(Report):
    """In the unit of the report's other costs. No NodeOverlay changes these."""

    list_cost: float
    billed_cost: float  # the sum of the next two
    committed_cost: float
    uncovered_cost: float
    unused_commitment: float
    commitments: list[CommitmentUse]


def billing(
    state: ClusterState, nodes: Iterable[Offering], now: float, others: Iterable[StateNode] = ()
) -> Billing | UnsetType:
    """`others` use the commitments first, and are in no figure."""
    commitments = state.commitments_at(now)
    if not (commitments or state.overlays.pricing):
        return UNSET
    return describe_bill(bill_share(nodes, list(map(offering_of, others)), commitments, state.catalog))


def describe_bill(share: BillShare) -> Billing:
    return Billing(
        list_cost=round(share.listed, 6),
        billed_cost=round(share.billed, 6),
        committed_cost=_total(share.committed),
        uncovered_cost=round(share.uncovered, 6),
        unused_commitment=_total(share.unused),
        commitments=[
            CommitmentUse(name, round(cost, 6), round(share.unused[name], 6))
            for name, cost in sorted(share.committed.items())
        ],
    )


def _total(by_name: Mapping[str, float]) -> float:
    return round(sum(by_name.values()), 6)
