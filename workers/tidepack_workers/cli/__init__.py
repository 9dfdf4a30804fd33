"""The `tidepack` command, which is also the kubectl plugin `kubectl tidepack`."""

import io
import os
import shlex
import sys
import traceback
from contextlib import suppress

INTERNAL_ERROR = 4  # Python would exit with 1, which several commands use for a finding


def main(name: str = "tidepack") -> None:
    # The arrays are small: more threads would only spin, and take time from other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A name that the locale cannot spell is printed with escapes, as Python does on standard error.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from tidepack_workers.cli.commands import app

        app(prog_name=name, complete_var="_TIDEPACK_COMPLETE")
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # they hold what filled the memory
        print("error: tidepack ran out of memory. Give it more, or give it a smaller input.", file=sys.stderr)
        sys.exit(INTERNAL_ERROR)
    except Exception as error:
        sys.exit(_report(error))


def _report(error: Exception) -> int:
    """Prints the error, and returns its exit code."""
    from tidepack import __version__
    from tidepack.model.base import InputError, printable
    from tidepack.ports.errors import OutageError

    if isinstance(error, InputError | OutageError):
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3
    for line in "".join(traceback.format_exception(error)).split("\n")[:-1]:
        print(printable(line), file=sys.stderr)
    print(f"error: this is a fault in tidepack {__version__}. Please report it with the lines above.", file=sys.stderr)
    return INTERNAL_ERROR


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
