"""Runs `tidepack plan` and `tidepack audit` in this process, which is far quicker than starting one."""

import gc
import json

from typer.testing import CliRunner

from tests.planning.disruption.support import flat
from tidepack_workers.cli.commands import app


def invoke(*arguments, catch_exceptions=False):
    try:
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=catch_exceptions)
    finally:
        gc.unfreeze()
        gc.enable()


def tidepack(command, folder, objects, *flags):
    (path := folder / "objects.json").write_text(json.dumps({"kind": "List", "items": flat(*objects)}))
    return invoke(command, "-f", path, *flags)


def report_of(command, folder, objects, *flags):
    return json.loads(tidepack(command, folder, objects, *flags, "-o", "json").stdout)


def warned(report, text):
    """The warnings that hold the text."""
    return [warning for warning in report["warnings"] if text in warning]
