"""Prints to the terminal. Text from users is never interpreted as markup or control codes."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tidepack.model.base import printable
from tidepack.reports.base import to_json

HOURS_PER_MONTH = 730


def print_json(value: object) -> None:
    print(json.dumps(value, default=to_json))


def say(text: str = "", style: str = "", *, error: bool = False) -> None:
    Console(stderr=error, soft_wrap=True).print(Text(printable(text), style))


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        print(f"warning: {printable(warning)}", file=sys.stderr)


def print_table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A heading that ends in a space is aligned to the right, with its column."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading.strip(), justify="right" if heading.endswith(" ") else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    if table.row_count:
        Console(width=None if sys.stdout.isatty() else 160).print(table)
        print()


def money(hourly: float) -> str:
    return f"${hourly:,.{2 if hourly >= 1 else 4}f}/h (${hourly * HOURS_PER_MONTH:,.0f}/month)"
