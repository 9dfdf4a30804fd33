"""An audit on one HTML page, in dollars a month, for someone who does not run the cluster."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from plotly import graph_objects as go

from tidepack.model.base import counted
from tidepack.reports.audit import AuditReport
from tidepack.reports.auditing.held_back import BlockerReport
from tidepack.reports.page import BLUE, GREY, chart, heading, items, page, table

_MAX_BLOCKERS, _MAX_WARNINGS = 8, 12
_METHOD = (
    "Each figure is EC2's price for the nodes, from the catalog, at the load of this moment. Discounts count only if "
    "the catalog has them. Disks and traffic are left out.",
    "“With tidepack” comes from running its moves on a copy of the cluster until none is left, under today's pools, "
    "disruption budgets and protections. Nothing in the cluster was changed.",
    "“Full repack” places every pod that may be evicted afresh, whatever the pools' policies say. No layout of these "
    "pods costs less than the lower bound.",
)
_BILLED = (
    "The figures at the top are what EC2 bills at the load of this moment. Reserved Instances and Savings Plans count "
    "in full, used or not. The chart and the table also count NodeOverlays' prices. Disks and traffic are left out."
)


def render_page(report: AuditReport, now: float, hours_per_month: int, sample_prices: bool) -> str:
    def monthly(hourly: float) -> str:
        return f"${hourly * hours_per_month:,.0f}"

    today, later, method = report.current_cost, report.reachable_cost, _METHOD
    if billing := report.billing:
        today, later, method = billing.current.billed_cost, billing.reachable.billed_cost, (_BILLED, *_METHOD[1:])
    saving, reachable = today - later, report.reachable
    share = saving / today if today else 0
    if saving * hours_per_month >= 0.5:
        title = (
            f"tidepack would save {'at least ' if reachable.cut_short else ''}{monthly(saving)} a month ({share:.0%})"
        )
    elif reachable.cut_short:
        title = "The audit was cut short before it found a saving"
    else:
        title = "tidepack would save nothing with today's settings"
    taken = datetime.fromtimestamp(now, UTC)
    figures = [
        ("Today", f"{monthly(today)} a month, {counted(report.nodes, 'node')}"),
        ("With tidepack", f"{monthly(later)} a month, {counted(reachable.nodes, 'node')}"),
        ("Saving in a year", monthly(12 * max(saving, 0))),
        ("To get there", f"{counted(reachable.evictions, 'pod restart')}, in {counted(reachable.moves, 'move')}"),
    ]
    if billing and billing.current.commitments:
        now_unused, later_unused = (monthly(found.unused_commitment) for found in (billing.current, billing.reachable))
        figures.append(("Unused commitments", f"{now_unused} a month today, {later_unused} with tidepack"))
    parts = [items("violations", ["These are sample prices, not this account's."])] if sample_prices else []
    parts.append(chart(_costs(report, hours_per_month), staticPlot=True))
    if blockers := [blocker for blocker in report.blockers if blocker.hourly_saving * hours_per_month >= 0.5]:
        rows = _blocker_rows(blockers, [monthly(blocker.hourly_saving) for blocker in blockers])
        parts += heading("What holds back more"), table(("A month ", "Cause", "To free it"), rows)
    parts += heading("How this was worked out"), items("warnings", [*method, *_first_warnings(report.warnings)])
    return page("audit", title, f"An audit of one cluster's nodes, on {taken:%Y-%m-%d at %H:%M} UTC.", figures, *parts)


def _costs(report: AuditReport, hours_per_month: int) -> Any:
    hourly = (report.current_cost, report.reachable_cost, report.achievable_cost, report.lower_bound)
    bars = go.Bar(
        y=["Today", "With tidepack", "Full repack", "Lower bound"],
        x=[cost * hours_per_month for cost in hourly],
        orientation="h",
        marker={"color": [GREY, BLUE, BLUE, GREY], "opacity": [1, 1, 0.45, 0.45]},
        texttemplate="$%{x:,.0f}",
        textposition="outside",
        cliponaxis=False,
    )
    return go.Figure(bars).update_layout(
        template="plotly_white",
        height=240,
        font_size=14,
        margin={"l": 120, "r": 70, "t": 10, "b": 50},
        xaxis={"title": "dollars a month", "tickformat": "$,.0f", "rangemode": "tozero"},
        yaxis={"autorange": "reversed", "ticksuffix": "  "},
    )


def _blocker_rows(blockers: Sequence[BlockerReport], amounts: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    for blocker, amount in zip(blockers[:_MAX_BLOCKERS], amounts, strict=False):
        cause = blocker.cause + "".join(f"; also, {other}" for other in blocker.together_with)
        yield f"about {amount}" if blocker.estimated else amount, cause, blocker.change
    if len(blockers) > _MAX_BLOCKERS:
        yield "", f"… and {len(blockers) - _MAX_BLOCKERS:,} smaller ones", ""


def _first_warnings(warnings: Sequence[str]) -> Iterator[str]:
    yield from warnings[:_MAX_WARNINGS]
    if len(warnings) > _MAX_WARNINGS:
        yield f"… and {counted(len(warnings) - _MAX_WARNINGS, 'more warning')}, which `tidepack audit -o json` lists."
