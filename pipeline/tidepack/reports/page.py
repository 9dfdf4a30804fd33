"""The parts of an HTML page that holds its own scripts and loads nothing. All text is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from tidepack.model.base import printable

BLUE, GREY, ORANGE, GREEN, RED = "#1f6feb", "#8b949e", "#d9822b", "#2da44e", "#cf222e"


def page(command: str, title: str, description: str, figures: Iterable[tuple[str, str]], *parts: str) -> str:
    """`parts` are HTML, from the functions below."""
    return Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).substitute(
        command=command,
        title=text(title),
        description=text(description),
        figures="".join(f"<div><dt>{text(name)}</dt><dd>{text(value)}</dd></div>" for name, value in figures),
        body="\n".join(parts),
    )


def text(plain: str) -> str:
    return escape(printable(plain))


def heading(title: str) -> str:
    return f"<h2>{text(title)}</h2>"


def items(style: str, lines: Iterable[str]) -> str:
    return f'<ul class="{style}">{"".join(f"<li>{text(line)}</li>" for line in lines)}</ul>'


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A heading that ends in a space is aligned to the right, with its column."""
    styles = [' class="number"' if name.endswith(" ") else "" for name in headings]

    def row(tag: str, cells: Sequence[str]) -> str:
        return "".join(f"<{tag}{style}>{text(cell)}</{tag}>" for style, cell in zip(styles, cells, strict=True))

    return f"<table><tr>{'</tr><tr>'.join([row('th', headings), *(row('td', cells) for cells in rows)])}</tr></table>"


def chart(figure: Any, **config: object) -> str:
    """A Plotly figure, with the library."""
    return str(figure.to_html(full_html=False, div_id="chart", config={"displaylogo": False, **config}))
