"""The `tidepack` command."""

import os
import sys


def main() -> None:
    # The arrays are small: more threads would only spin, and take time from other workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tidepack_workers.cli.commands import app

    try:
        app(prog_name="tidepack")
    except Exception as error:
        from tidepack.model.base import InputError, printable
        from tidepack.ports.errors import OutageError

        if not isinstance(error, InputError | OutageError):
            raise
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3)
