"""One HTML page of a run. It holds its own scripts and loads nothing."""

from collections import Counter
from typing import Any

from plotly import graph_objects as go
from plotly.subplots import make_subplots

from tidepack.reports.page import BLUE, GREEN, GREY, ORANGE, RED, chart, items, page, text
from tidepack.simulation.result import Result, figures
from tidepack.simulation.run import Simulation

_BARS = 120
_VIOLATIONS_SHOWN = 100


def render_page(title: str, simulation: Simulation, result: Result) -> str:
    unit, seconds = ("hours", 3600) if simulation.scenario.seconds > 4 * 3600 else ("minutes", 60)
    titles = ("Cost against the lower bound", "Nodes, from launch to end", "Longest wait for a node", "Evictions")
    figure = make_subplots(
        4, shared_xaxes=True, row_heights=[3, 4, 1.5, 1.5], vertical_spacing=0.055, subplot_titles=titles
    )
    for row, traces in enumerate((_costs, _nodes, _waits, _evictions), 1):
        figure.add_traces(traces(simulation, result, seconds), rows=row, cols=1)
    for row, label in enumerate(("$/h", "node, in order of launch", "seconds", "pods"), 1):
        figure.update_yaxes(title_text=label, rangemode="tozero", row=row)
    figure.update_xaxes(range=[0, simulation.scenario.seconds / seconds], showticklabels=True)
    figure.update_xaxes(title_text=f"{unit} from the start", row=4)
    if warm_up := simulation.scenario.warm_up_seconds:
        figure.add_vrect(0, warm_up / seconds, fillcolor=GREY, opacity=0.12, line_width=0)
    legend = {"orientation": "h", "y": 1.07, "x": 0}
    figure.update_layout(template="plotly_white", height=1000, margin={"l": 60, "r": 10, "t": 70}, legend=legend)
    violations = [f"{v.invariant} at {v.at:,.0f} s: {v.subject}: {v.message}" for v in result.violations]
    broken, warnings = items("violations", violations[:_VIOLATIONS_SHOWN]), items("warnings", result.warnings)
    return page("simulate", title, simulation.scenario.description, figures(result), broken, chart(figure), warnings)


def _costs(simulation: Simulation, result: Result, unit: int) -> list[Any]:
    start, end = simulation.scenario.warm_up_seconds, simulation.scenario.seconds
    times = [(start + (step + 0.5) * (end - start) / len(result.costs)) / unit for step in range(len(result.costs))]
    lines = [("lower bound", result.lower_bounds, GREY, None), ("tidepack", result.costs, BLUE, "tonexty")]
    if result.billed_costs:
        lines.append(("billed, with commitments", result.billed_costs, GREEN, None))
    if result.recorded:
        lines.append(("recorded", result.recorded.costs, ORANGE, None))
    return [
        go.Scatter(
            x=times,
            y=values,
            name=name,
            mode="lines",
            line_color=color,
            fill=fill,
            fillcolor="rgba(31, 111, 235, 0.12)",
            hovertemplate="$%{y:,.2f}/h",
        )
        for name, values, color, fill in lines
    ]


def _nodes(simulation: Simulation, result: Result, unit: int) -> list[Any]:
    traces, rows = [], list(enumerate(zip(simulation.cluster.ec2.machines.values(), result.nodes, strict=True), 1))
    for capacity_type, color in (("on-demand", BLUE), ("spot", GREEN), ("reserved", ORANGE)):
        if own := [(row, m, life) for row, (m, life) in rows if m.request.capacity_type == capacity_type]:
            labels = [
                text(f"{m.instance.instance_type} in {m.instance.zone}, pool {m.request.pool}, ${m.price:g}/h")
                for _, m, _ in own
            ]
            bars = go.Bar(
                y=[row for row, _, _ in own],
                base=[began / unit for _, _, (_, began, _) in own],
                x=[(ended - began) / unit for _, _, (_, began, ended) in own],
                hovertext=labels,
                hoverinfo="text",
                orientation="h",
                width=0.9,
                offset=-0.45,
                name=f"{capacity_type} node",
                marker={"color": color, "opacity": 0.65, "line_width": 0},
            )
            traces.append(bars)
    return traces


def _waits(simulation: Simulation, result: Result, unit: int) -> list[Any]:
    """By the time at which each pod was created."""
    end, longest = simulation.scenario.seconds, dict[int, float]()
    for pod in simulation.history.pods.values():
        bar = int(pod.created * _BARS / end)
        longest[bar] = max(longest.get(bar, 0), round(pod.wait(end), 1))
    return [_bars(longest, end / _BARS / unit, ORANGE, "%{y} s")]


def _evictions(simulation: Simulation, result: Result, unit: int) -> list[Any]:
    end = simulation.scenario.seconds
    moments = (pod.evicted for pod in simulation.history.pods.values() if pod.evicted is not None)
    return [_bars(dict(Counter(int(moment * _BARS / end) for moment in moments)), end / _BARS / unit, RED, "%{y}")]


def _bars(heights: dict[int, float], width: float, color: str, hover: str) -> Any:
    return go.Bar(
        x=[(bar + 0.5) * width for bar in heights],
        y=list(heights.values()),
        width=0.9 * width,
        marker={"color": color, "line_width": 0},
        showlegend=False,
        hovertemplate=f"{hover}<extra></extra>",
    )
