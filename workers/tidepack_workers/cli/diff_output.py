"""A diff for people: on a terminal, or in Markdown for a pull request. Both show the same lines and tables."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tidepack.model.base import counted, printable
from tidepack.reports.diff import NOT_SIMULATED, REPLACED, STAYS, DiffReport, DriftedNode, Duration
from tidepack_workers.cli.billing_output import bill_line
from tidepack_workers.cli.output import HOURS_PER_MONTH, money, print_table, say
from tidepack_workers.cli.plan import first_lines, first_names

_NO_CHANGE = "The objects are as in the cluster."
# A comment on GitHub holds 65,536 characters. The JSON has everything.
_MAX_ROWS, _MAX_CELL = 25, 300
_WORD = re.compile(r"`(?P<code>[^`]+)`(?P<stop>[.,;]?)(?!\S)|\S+")
_PLAIN = re.compile(r"\(?[A-Za-z0-9'-]+[).,;:]*")


class _Table(NamedTuple):
    title: str
    headings: Sequence[str]  # one that ends in a space is aligned to the right
    rows: list[Sequence[object]]


def print_tables(report: DiffReport) -> None:
    if not report.changed:
        say(_NO_CHANGE)
        return
    for table in _tables(report):
        say(f"{table.title}:", "bold")
        print_table(table.headings, table.rows)
    for name, value in _figures(report):
        say(f"{name + ':':<16}{value}", "bold")
    say()
    say("Not known here:")
    for unknown in report.unknowns:
        say(f"  {unknown}")


def as_markdown(report: DiffReport) -> str:
    lines = ["### tidepack diff", ""]
    if not report.changed:
        return "\n".join([*lines, _NO_CHANGE, ""])
    lines += (f"- **{name}:** {value}" for name, value in _figures(report, _prose))
    for title, headings, rows in _tables(report):
        lines += ["", f"#### {title}", "", _row(heading.strip().capitalize() for heading in headings)]
        lines.append(_row("--:" if heading.endswith(" ") else "---" for heading in headings))
        lines += (_row(_code(cell).replace("|", r"\|") if isinstance(cell, str) else cell for cell in r) for r in rows)
    for title, listed in (("Not known here", report.unknowns), ("Warnings", report.warnings)):
        if listed:
            lines += ["", f"#### {title}", "", *(f"- {_prose(line)}" for line in first_lines(listed))]
    return "\n".join([*lines, ""])


def _row(cells: Iterator[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _code(text: str) -> str:
    """In a code span, users' text cannot become a link, a mention or HTML."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`" if text else ""


def _prose(text: str) -> str:
    """Our sentence with users' names in it. Any word that Markdown or GitHub might act on goes in a code span."""

    def guarded(word: re.Match[str]) -> str:
        if word["code"]:
            return _code(word["code"]) + word["stop"]
        return word[0] if _PLAIN.fullmatch(word[0]) else _code(word[0])

    return _WORD.sub(guarded, printable(text))


def _figures(report: DiffReport, quoted: Callable[[str], str] = str) -> Iterator[tuple[str, str]]:
    assert report.with_change and report.without_change
    new, old, outcomes = report.with_change, report.without_change, [node.outcome for node in report.drifted]
    parts = ((REPLACED, "replaced"), (STAYS, "cannot go"), (NOT_SIMULATED, "not simulated"))
    fates = ", ".join(f"{outcomes.count(outcome):,} {words}" for outcome, words in parts if outcome in outcomes)
    at_most = "" if all(node.certain for node in report.drifted) else "up to "
    yield "Drifted", f"{at_most}{len(outcomes):,} of {counted(report.nodes, 'node')}{f' ({fates})' if fates else ''}"
    if report.no_longer_drifted:
        yield "Spared", f"{counted(len(report.no_longer_drifted), 'node')} that had drifted would stay"
    later = new.evictions - report.pods_restarted
    consolidation = f"; consolidation restarts {later:,}, and {old.evictions:,} restart without the change"
    yield "Restarted", counted(report.pods_restarted, "pod") + (consolidation if later or old.evictions else "")
    yield "Nowhere to go", counted(len(report.nowhere_to_go), "pod")
    if report.duration:
        yield "Time", _time(report.duration, quoted)
    change, sign = abs(report.hourly_change), "-" if report.hourly_change < 0 else "+"
    difference = f"{sign}${change:,.3f}/h ({sign}${change * HOURS_PER_MONTH:,.0f}/month)" if change else "no change"
    yield "Bill", f"{difference}: {money(new.hourly_cost)} at rest, against {money(old.hourly_cost)} without the change"
    for title, outlook in (("Billed with", new), ("Billed without", old)):
        if outlook.billing:
            yield title, bill_line(outlook.billing)


def _time(duration: Duration, quoted: Callable[[str], str]) -> str:
    hours, minutes = divmod(max(round(duration.seconds / 60), 1), 60)
    length = f"{hours:,} h {minutes} min" if hours else f"{minutes} min"
    limits = f", paced by {' and '.join(map(quoted, duration.limited_by))}" if duration.limited_by else ""
    return f"about {length}, in {counted(duration.moves, 'move')}{limits}"


def _tables(report: DiffReport) -> Iterator[_Table]:
    changes: list[Sequence[object]] = []
    for found in report.objects:
        name = f"{found.kind} {found.name}"
        if found.new:
            changes.append((name, "(all)", "(not there)", "(new)", 0))
        for field in () if found.new else found.fields:
            before, after = ("(default)" if value is None else value for value in (field.before, field.after))
            changes.append((name, field.field, before, after, field.nodes_drifted))
    alike, stranded = defaultdict(list), defaultdict(list)
    for node in report.drifted:
        alike[node.node_pool, _because(node), node.blocker or node.outcome].append(node)
    drifted: list[Sequence[object]] = [
        (pool, first_names([n.node or n.node_claim for n in nodes]), why, _fate(nodes[0]), _restarts(nodes))
        for (pool, why, _), nodes in alike.items()
    ]
    for pod in report.nowhere_to_go:
        stranded[pod.reason].append(pod.pod)
    tables = (
        _Table("Changes", ("object", "field", "now", "after", "drifts "), changes),
        _Table("Pods with nowhere to go", ("pods", "because"), [(first_names(p), why) for why, p in stranded.items()]),
        _Table("Drifted nodes", ("pool", "nodes", "because of", "outcome", "restarts "), drifted),
    )
    yield from (table._replace(rows=list(_shortened(table.rows))) for table in tables if table.rows)


def _because(node: DriftedNode) -> str:
    if node.already_drifted or not node.fields:
        return f"{'(already drifted) ' if node.already_drifted else ''}{node.cause}"
    return ("" if node.certain else "(perhaps) ") + ", ".join(found.field for found in node.fields)


def _fate(node: DriftedNode) -> str:
    return f"stays: {node.blocker}" if node.outcome == STAYS else "replaced" if node.outcome == REPLACED else "unknown"


def _restarts(nodes: list[DriftedNode]) -> int:
    return sum(len(node.pods_restarted) for node in nodes)


def _shortened(rows: list[Sequence[object]]) -> Iterator[Sequence[object]]:
    for row in rows[:_MAX_ROWS]:
        yield [f"{cell[:_MAX_CELL]}…" if isinstance(cell, str) and len(cell) > _MAX_CELL else cell for cell in row]
    if len(rows) > _MAX_ROWS:
        yield [f"… and {len(rows) - _MAX_ROWS:,} more; -o json lists them all.", *[""] * (len(rows[0]) - 1)]
