"""The conditions of Commitments, and how much of each the cluster uses."""

from collections.abc import Iterator

from tidepack.manifests.common import Document, format_time
from tidepack.model.catalog import Catalog
from tidepack.model.commitments import Commitment
from tidepack.model.records import Kind
from tidepack.planning.capacity.bill_shares import offering_of
from tidepack.planning.capacity.billing import bill
from tidepack.state.cluster import ClusterState

_NOTICE_SECONDS = 30 * 86400


def commitment_statuses(state: ClusterState, now: float) -> dict[str, tuple[str, Document]]:
    """By `kind/name`, why each is not Ready, and the rest of its status."""
    not_in_force: Document = dict.fromkeys(("hourlyCost", "unusedHourlyCost"))  # a null removes the field
    statuses = {name: (problem, not_in_force) for name, problem in state.problems_of(Kind.COMMITMENT).items()}
    if state.commitments:
        nodes = map(offering_of, state.state_nodes.values())
        unused = bill(nodes, state.commitments_at(now), state.catalog).unused
        for found in state.commitments:
            figures = {
                "hourlyCost": round(found.hourly_cost, 4),
                "unusedHourlyCost": round(unused.get(found.name, 0), 4),
            }
            statuses[found.name] = (
                _problem(found, state.catalog, now),
                figures if found.name in unused else not_in_force,
            )
    return {f"{Kind.COMMITMENT}/{name}": status for name, status in statuses.items()}


def commitment_warnings(state: ClusterState, now: float) -> Iterator[str]:
    for found in state.commitments:
        if problem := _problem(found, state.catalog, now):
            yield f"Commitment {found.name}: {problem}."
        elif 0 < found.ends < now + _NOTICE_SECONDS:
            yield f"Commitment {found.name} ends at {format_time(found.ends)}, and its nodes then cost the list price."


def _problem(commitment: Commitment, catalog: Catalog, now: float) -> str:
    if 0 < commitment.ends <= now:
        return f"spec.end: it ended at {format_time(commitment.ends)}, so it no longer counts"
    if catalog.types and not any(commitment.rate(kind, zone) for kind in catalog.types for zone in kind.zones):
        return "spec: its instance type, family, rates or zone match nothing in the catalog, so all of it is unused"
    return ""
