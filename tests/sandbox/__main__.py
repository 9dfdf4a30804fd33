"""Runs tidepack on a real Kubernetes control plane, with stand-ins for EC2 and the kubelets, until it is stopped."""

import argparse
import math
import signal
import sys
from pathlib import Path

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def seconds(text):
    if not 0 <= (value := float(text)) < math.inf:
        raise ValueError(text)
    return value


def stop(*_):
    # One signal often arrives twice, from the terminal and from make, and the second must not cut the clean-up short.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def main():
    parser = argparse.ArgumentParser(prog="sandbox", description=__doc__)
    parser.add_argument("directory", metavar="DIR", type=Path, help="where the kubeconfig and the logs are kept")
    parser.add_argument(
        "-f",
        "--filename",
        metavar="FILE",
        action="append",
        required=True,
        help="manifests or a scenario; only NodePools and EC2NodeClasses are applied",
    )
    parser.add_argument("--catalog", metavar="CSV", help="the types, zones and prices to offer (default: us-east-1)")
    parser.add_argument(
        "--boot-seconds", metavar="N", type=seconds, default=30, help="from a launch to its Node (default: 30)"
    )
    parser.add_argument("--settings", metavar="FILE", help="a YAML file of tidepack's settings")
    parser.add_argument(
        "--fault", choices=("access-entry", "image", "subnets"), help="a mistake for `tidepack doctor --launch` to find"
    )
    parser.add_argument(
        "--profile", choices=("small", "split"), default="small", help="as in the chart (default: small)"
    )
    arguments = parser.parse_args()
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    try:
        from tests.sandbox.run import run  # Importing the harness makes temporary files, so the handlers come first.

        return run(
            arguments.directory,
            arguments.filename,
            arguments.catalog,
            arguments.boot_seconds,
            arguments.settings,
            arguments.fault,
            arguments.profile,
        )
    except KeyboardInterrupt:
        return 0


if __name__ == "__main__":
    sys.exit(main())
