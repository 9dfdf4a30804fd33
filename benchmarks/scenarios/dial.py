"""Plays a scenario file at several restart prices, with and without deletion costs, and plots bill against restarts."""

import argparse
import tempfile
from pathlib import Path

from plotly import graph_objects as go

from benchmarks.scenarios import report
from benchmarks.scenarios.runs import ROOT, Product, stage

PRICES = (0, 0.0005, 0.002, 0.005, 0.02)
SERIES = {"default": "false", "deletionCosts": "true"}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scenarios.dial", description=__doc__)
    parser.add_argument("scenario", type=Path)
    parser.add_argument("--catalog", metavar="CSV")
    parser.add_argument("--seeds", type=int, default=3, metavar="N")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps the results")
    parser.add_argument("--html", type=Path, metavar="FILE", help="where the plot goes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (cache := options.cache or Path(scratch)).mkdir(parents=True, exist_ok=True)
        files, summaries = stage(options.scenario, options.catalog, cache), {}
        for name, costs in SERIES.items():
            for price in PRICES:
                product = Product(ROOT, {"TIDEPACK_RESTART_PRICE": str(price), "TIDEPACK_DELETION_COSTS": costs})
                results = [product.play(*files, seed, cache) for seed in range(options.seeds)]
                summaries[name, price] = report.summarize(results)
    report.print_table({f"{name}, ${price:g}": summary for (name, price), summary in summaries.items()})
    if options.html:
        _plot(summaries).write_html(options.html)


def _plot(summaries):
    figure = go.Figure()
    for name in SERIES:
        points = [summaries[name, price]["current"] for price in PRICES]
        figure.add_scatter(
            x=[point["evictions"]["mean"] for point in points],
            y=[point["meanCost"]["mean"] for point in points],
            error_y={"array": [point["meanCost"]["standardError"] for point in points], "thickness": 1},
            text=[f"${price:g}" for price in PRICES],
            textposition="top right",
            mode="lines+markers+text",
            name=name,
        )
    figure.update_xaxes(title_text="evictions", rangemode="tozero")
    figure.update_yaxes(title_text="mean cost, $/h")
    return figure.update_layout(template="plotly_white", title_text="Bill against restarts, by restartPrice")


if __name__ == "__main__":
    main()
