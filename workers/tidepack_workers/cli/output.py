"""Prints to the terminal. Text from users is never interpreted as markup or control codes."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from tidepack.model.base import printable
from tidepack.reports.base import to_json
from tidepack_workers.queries import Block

HOURS_PER_MONTH = 730
_FORMULA_STARTS = tuple("=+-@")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_NOT_TEXT = re.compile(rf"true|false|[\d./-]+(e-?\d+|{_MONTH}[\d./-]*)?|{_MONTH}[\d./-]+", re.IGNORECASE)
_captured: ContextVar[list[Block] | None] = ContextVar("captured", default=None)


@contextmanager
def captured() -> Iterator[list[Block]]:
    """Collects what this thread would print, for `show` to print on another machine."""
    blocks: list[Block] = []
    token = _captured.set(blocks)
    try:
        yield blocks
    finally:
        _captured.reset(token)


def print_json(value: object) -> None:
    print_data(json.dumps(value, default=to_json))


def print_data(text: str) -> None:
    """Whole lines for a program to read."""
    show(Block("data", text))


def print_csv(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in (headings, *rows))
    print_data(text.getvalue().removesuffix("\n"))


def _csv_cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from taking text for a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def csv_name(name: str | None) -> str | None:
    """A spreadsheet would not keep a name such as `1e5`, `007`, `mar-1` or `true` as text either."""
    return f"'{name}" if name and _NOT_TEXT.fullmatch(name) else name


def say(text: str = "", style: str = "", *, error: bool = False) -> None:
    show(Block("error" if error else "text", text, style))


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        show(Block("warning", warning))


def print_table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """A heading that ends in a space is aligned to the right, with its column."""
    if cells := tuple(tuple(map(str, row)) for row in rows):
        show(Block("table", headings=tuple(headings), rows=cells))


def show(block: Block) -> None:
    if (blocks := _captured.get()) is not None:
        blocks.append(block)
    elif block.kind == "table":
        _show_table(block)
    elif block.kind == "data":
        lines = block.text.split("\n")
        print("\n".join(line if line.isprintable() else printable(line) for line in lines), flush=True)
    elif block.kind == "warning":
        print(f"warning: {printable(block.text)}", file=sys.stderr)
    else:
        Console(stderr=block.kind == "error", soft_wrap=True).print(Text(printable(block.text), block.style))


def _show_table(block: Block) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in block.headings:
        justify: JustifyMethod = "right" if heading.endswith(" ") else "left"
        table.add_column(Text(printable(heading.strip())), justify=justify, overflow="fold")
    for row in block.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)
    print()


def money(hourly: float) -> str:
    return f"${hourly:,.{2 if hourly >= 1 else 4}f}/h (${hourly * HOURS_PER_MONTH:,.0f}/month)"
