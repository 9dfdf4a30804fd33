"""`python -m tests.outages.skewed SECONDS ARGUMENTS`: the `tidepack` command on a machine whose wall clock is wrong."""

import runpy
import sys
import time

import time_machine


def skew_clock(seconds):
    """Moves `time` and `datetime` for this process and its forks. The monotonic clock stays as it is."""
    time_machine.travel(time.time() + seconds).start()
    time.time()  # The moved clock starts to tick when it is first read.


if __name__ == "__main__":
    skew_clock(float(sys.argv.pop(1)))
    runpy.run_module("tidepack_workers", run_name="__main__")
