"""Means and standard errors over seeds."""

from math import sqrt
from statistics import fmean, stdev

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# By its key in the result of `tidepack simulate`: a figure's heading, and its decimal places.
_FIGURES = {
    "meanCost": ("$/h", 2),
    "meanBound": ("bound", 2),
    "evictions": ("evictions", 0),
    "meanWaitSeconds": ("wait s", 1),
    "pendingAtEnd": ("pending", 1),
    "violations": ("violations", 1),
    "nodesLaunched": ("launched", 0),
    "singleNodeShare": ("one node", 3),
    "mostRestartsPerOwnerHour": ("restarts", 1),
}


def summarize(results, reference=None):
    """Both versions played the same scenarios, so the change is taken seed by seed, which has less noise."""
    ours = _samples(results)
    sides = {"current": ours}
    if reference:
        sides["reference"] = theirs = _samples(reference)
        sides["change"] = {
            key: [one - other for one, other in zip(ours[key], theirs[key], strict=True)] for key in theirs
        }
    return {side: {key: _estimate(values) for key, values in samples.items()} for side, samples in sides.items()}


def _samples(results):
    """An older version lacks some of the figures."""
    keys = [key for key in _FIGURES if key in results[0]]
    return {key: [len(result[key]) if key == "violations" else result[key] for result in results] for key in keys}


def _estimate(values):
    error = stdev(values) / sqrt(len(values)) if len(values) > 1 else None
    return {"mean": fmean(values), "standardError": error, "values": values}


def print_table(summaries):
    table = Table("scenario", "", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading, _ in _FIGURES.values():
        table.add_column(heading, justify="right")
    for name, sides in summaries.items():
        for side, figures in sides.items():
            sign = "+" if side == "change" else ""
            cells = [_cell(figures.get(key), sign, places) for key, (_, places) in _FIGURES.items()]
            table.add_row(Text(name if side == "current" else ""), side, *cells)
    Console(width=200).print(table)


def _cell(estimate, sign, places):
    if estimate is None:
        return "-"
    error = f" ±{estimate['standardError']:.{places}f}" if estimate["standardError"] else ""
    return f"{estimate['mean']:{sign}.{places}f}{error}"
