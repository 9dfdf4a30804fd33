"""Runs `tidepack plan` and `tidepack audit` in this process, which is far quicker than starting one."""

import gc
import json

from typer.testing import CliRunner

from tests.planning.disruption.support import flat
from tidepack_workers.cli.commands import app


def tidepack(command, folder, objects, *flags):
    (path := folder / "objects.json").write_text(json.dumps({"kind": "List", "items": flat(*objects)}))
    try:
        return CliRunner().invoke(app, [command, "-f", str(path), *map(str, flags)], catch_exceptions=False)
    finally:
        gc.unfreeze()
        gc.enable()


def report_of(command, folder, objects, *flags):
    return json.loads(tidepack(command, folder, objects, *flags, "-o", "json").stdout)


def warned(report, text):
    """The warnings that hold the text."""
    return [warning for warning in report["warnings"] if text in warning]
