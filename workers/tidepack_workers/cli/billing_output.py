"""The billed cost and the unused commitment, for people."""

from collections.abc import Callable

from tidepack.reports.billing import Billing
from tidepack_workers.cli.output import money, print_table


def bill_line(billing: Billing, amount: Callable[[float], str] = money) -> str:
    if not billing.commitments:
        return f"{amount(billing.billed_cost)} at EC2's prices, without NodeOverlays"
    unused = f"{amount(billing.unused_commitment)} of the commitments is unused"
    return f"{amount(billing.billed_cost)}, against {amount(billing.list_cost)} at list prices; {unused}"


def print_commitments(billing: Billing, unit: str = "$/h") -> None:
    rows = (
        (use.name, f"{use.cost:,.3f}", f"{use.unused:,.3f}", f"{1 - use.unused / use.cost:.0%}" if use.cost else "–")
        for use in billing.commitments
    )
    print_table(("commitment", f"{unit} ", f"unused {unit} ", "used "), rows)
