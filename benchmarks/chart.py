"""`python -m benchmarks.chart FIGURES.json CHART.svg`: bars from {workload: {series: percent over the bound}}."""

import argparse
import json
import math
from html import escape
from pathlib import Path

TITLE = "Hourly cost over the lower bound (lower is better)"
COLOURS = ("#0072b2", "#e69f00", "#8c8c8c", "#009e73", "#cc79a7")  # told apart with colour blindness too
WIDTH, MARGIN, TOP, BAR, GAP, LETTER = 680, 16, 64, 13, 10, 7  # pixels


def draw(figures):
    series = list(dict.fromkeys(name for bars in figures.values() for name in bars))
    colour = {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(series)}
    left = 2 * MARGIN + LETTER * max(map(len, figures))
    longest = max(percent for bars in figures.values() for percent in bars.values())
    pixels = (WIDTH - left - MARGIN - 7 * LETTER) / (longest or 1)
    parts, x, y = [_text(MARGIN, 24, TITLE, 'font-size="14" font-weight="bold"')], MARGIN, TOP
    for name in series:
        parts += [_box(x, 36, 11, 11, colour[name]), _text(x + 16, 46, name)]
        x += 32 + LETTER * len(name)
    for workload, bars in figures.items():
        parts.append(_text(left - 8, y + len(bars) * BAR / 2 + 3, workload, 'text-anchor="end"'))
        for name in (name for name in series if name in bars):
            width, label = max(bars[name] * pixels, 1), f"{bars[name]:.{2 if bars[name] < 1 else 1}f}%"
            parts += [_box(left, y, width, BAR - 1, colour[name]), _text(left + width + 4, y + 10, label)]
            y += BAR
        y += GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + GAP}" '
            f'viewBox="0 0 {WIDTH} {y + GAP}" role="img" font-family="sans-serif" font-size="12" fill="#222">',
            f"<title>{TITLE}</title>",
            _box(0, 0, WIDTH, y + GAP, "#fff"),  # readable on a dark page too
            *parts,
            "</svg>\n",
        ]
    )


def _box(x, y, width, height, fill):
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def _text(x, y, words, style=""):
    return f'<text x="{x:.1f}" y="{y:.1f}"{style and " " + style}>{escape(words)}</text>'


def _is_bars(bars):
    percents = list(bars.values()) if isinstance(bars, dict) else []
    return bool(percents) and all(isinstance(p, int | float) and 0 <= p < math.inf for p in percents)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    try:
        figures = json.loads(options.figures.read_text(encoding="utf-8"))
        if not (isinstance(figures, dict) and figures and all(map(_is_bars, figures.values()))):
            raise ValueError("expected {workload: {series: percent}}, with no percent below 0")
        options.chart.write_text(draw(figures), encoding="utf-8")
    except OSError as error:
        parser.error(str(error))
    except ValueError as error:
        parser.error(f"{options.figures}: {error}")


if __name__ == "__main__":
    main()
