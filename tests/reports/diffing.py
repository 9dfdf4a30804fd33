"""Runs `tidepack diff` in this process, on the objects of a simulated cluster."""

import json

import time_machine
from typer.testing import CliRunner

from tidepack.simulation.objects import KINDS
from tidepack_workers.cli.commands import app


def dump_of(made):
    plurals = (*(kind.plural for kind in KINDS.values()), "nodeclaims")
    return json.loads(json.dumps([found for plural in plurals for found in made.cluster.api[plural].items.values()]))


def run_diff(folder, proposal, dump, *flags, now):
    for name, objects in (("pools.json", proposal), ("dump.json", dump)):
        (folder / name).write_text(json.dumps({"kind": "List", "items": objects}))
    arguments = ["diff", "-f", folder / "pools.json", "--dump", folder / "dump.json", "--max-seconds", 600, *flags]
    with time_machine.travel(now, tick=False):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def diff_of(folder, proposal, dump, *flags, now):
    done = run_diff(folder, proposal, dump, *flags, "-o", "json", now=now)
    assert done.exit_code in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert done.exit_code == report["changed"]
    return report
