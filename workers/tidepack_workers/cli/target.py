"""The part of `tidepack status` that shows the target layout and steering."""

from itertools import islice

from tidepack.model.base import counted
from tidepack.reports.status import StatusReport
from tidepack_workers.cli.output import money, print_table, say

_MOST_ROWS = 20  # one policy can refuse thousands of pods; `-o json` has them all


def print_target(report: StatusReport) -> None:
    target, steering = report.target, report.steering
    rows = ((n.node or n.claim, f"{n.hourly_price:,.3f}", n.pods, n.since, n.waits_for) for n in target.surplus)
    print_table(("surplus node", "$/h ", "pods ", "since", "why it is still there"), rows)
    print_table(("not steered", "why"), islice(steering.refused.items(), _MOST_ROWS))
    say(f"Target:     {counted(target.nodes, 'node')} at {money(target.hourly_cost)}, {len(target.surplus):,} surplus")
    if excess := report.excess:
        largest_first = sorted(excess.by_cause.items(), key=lambda item: -item[1])
        causes = ", ".join(f"{cause} ${amount:,.3f}" for cause, amount in largest_first if amount) or "none"
        say(f"Excess:     ${excess.total:,.3f}/h over a bound of ${excess.bound:,.3f}/h: {causes}")
    marks = counted(steering.tainted_nodes, "node"), counted(steering.pods_with_deletion_cost, "pod")
    refused = f", {len(steering.refused):,} refused" if steering.refused else ""
    say(f"Steering:   soft taints on {marks[0]}, deletion costs on {marks[1]}{refused}")
