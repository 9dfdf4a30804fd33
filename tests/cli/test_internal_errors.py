"""A fault in tidepack has an exit code of its own, since 1 stands for a finding."""

import sys

import msgspec
import pytest

from tidepack.model.base import InputError
from tidepack_workers.answers import _failure
from tidepack_workers.cli import connection, main
from tidepack_workers.queries import Answer


def fail(monkeypatch, capsys, command, error):
    def run(*arguments):
        raise error

    monkeypatch.setattr(f"tidepack_workers.cli.{command}.run", run)
    monkeypatch.setattr(sys, "argv", ["tidepack", command, "-f", "any.yaml"])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # Typer sets its own
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code, capsys.readouterr().err


@pytest.mark.parametrize("command", ["plan", "audit", "diff"])
def test_a_bug_exits_with_4_and_shows_where_it_is(monkeypatch, capsys, command):
    code, text = fail(monkeypatch, capsys, command, ValueError("\x1b[2J"))
    assert code == 4 and "Traceback" in text and "\x1b" not in text
    assert text.splitlines()[-1].startswith("error: this is a fault in tidepack")


def test_running_out_of_memory_exits_with_4_and_one_line(monkeypatch, capsys):
    code, text = fail(monkeypatch, capsys, "plan", MemoryError())
    assert (code, text) == (4, "error: tidepack ran out of memory. Give it more, or give it a smaller input.\n")


def test_bad_input_still_exits_with_2(monkeypatch, capsys):
    assert fail(monkeypatch, capsys, "plan", InputError("no such field")) == (2, "error: no such field\n")


def test_a_fault_in_the_worker_that_answers_is_no_outage():
    with pytest.raises(RuntimeError, match="KeyError in worker-1"):
        connection._print(msgspec.json.decode(_failure("KeyError in worker-1", 4), type=Answer))
