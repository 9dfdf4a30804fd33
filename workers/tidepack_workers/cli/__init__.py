"""The `tidepack` command, which is also the kubectl plugin `kubectl tidepack`."""

import os
import shlex
import sys
from contextlib import suppress


def main(name: str = "tidepack") -> None:
    # The arrays are small: more threads would only spin, and take time from other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tidepack_workers.cli.commands import app

    try:
        app(prog_name=name, complete_var="_TIDEPACK_COMPLETE")
    except Exception as error:
        from tidepack.model.base import InputError, printable
        from tidepack.ports.errors import OutageError

        if not isinstance(error, InputError | OutageError):
            raise
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3)


def plugin() -> None:
    # Typer's completion is for the command `tidepack`, so its scripts must be written under that name.
    main("tidepack" if {"--install-completion", "--show-completion"} & set(sys.argv) else "kubectl tidepack")


def complete_plugin() -> None:
    """kubectl's own completion runs this with the words after `kubectl tidepack`, and reads a candidate a line."""
    words = sys.argv[1:] or [""]
    line = shlex.join(["tidepack", *words])
    os.environ.update(_TIDEPACK_COMPLETE="complete_bash", COMP_WORDS=line, COMP_CWORD=str(len(words)))
    with suppress(SystemExit):
        main()
    print(":0")  # Cobra's directive to complete file names if there is no candidate
