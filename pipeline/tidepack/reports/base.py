"""What all reports have in common."""

from typing import Any

import msgspec

FORMAT = 1  # see docs/compatibility.md
Json = dict[str, Any]


class Report(msgspec.Struct, rename="camel"):
    """A report, or a part of one. Its fields are public JSON keys, in order. A field that is UNSET is left out."""


def to_json(report: Report) -> Json:
    # The hook turns the planner's NumPy scalars into Python's numbers.
    document: Json = msgspec.to_builtins(report, enc_hook=lambda number: number.item())
    return document
