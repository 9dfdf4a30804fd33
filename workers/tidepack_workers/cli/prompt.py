"""Asks before a command changes something."""

import sys

import typer

from tidepack_workers.cli.output import say


def confirmed(*, yes: bool, as_json: bool) -> bool:
    """Only a person at a terminal is asked."""
    if yes or (sys.stdin.isatty() and not as_json and typer.confirm("Go ahead?", err=True)):
        return True
    say("Nothing was changed. Confirm at the prompt, or with --yes.", error=True)
    return False
