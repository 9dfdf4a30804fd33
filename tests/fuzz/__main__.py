"""`make fuzz`: runs each target in a process of its own, under caps on time and memory."""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.fuzz.targets import TARGETS

_MEGABYTES, _SECONDS_AN_INPUT, _INPUT_BYTES = 1024, 10, 16384


def fuzz(name, folder, seconds, seed):
    """Returns whether it found nothing. The corpus stays, so the next run goes on from it."""
    findings, log = folder / "findings", folder / "log"
    shutil.rmtree(findings, ignore_errors=True)
    for made in (findings, folder / "corpus"):
        made.mkdir(parents=True, exist_ok=True)
    caps = {
        "max_total_time": seconds,
        "timeout": _SECONDS_AN_INPUT,
        "rss_limit_mb": _MEGABYTES,
        "max_len": _INPUT_BYTES,
    }
    flags = [f"-{flag}={value}" for flag, value in (caps | {"seed": seed, "print_final_stats": 1}).items()]
    with log.open("wb") as output:
        command = [sys.executable, "-m", "tests.fuzz.fuzzer", name, folder, *flags]
        code = subprocess.run(command, stdout=output, stderr=output).returncode
    inputs = re.findall(rb"number_of_executed_units: (\d+)", log.read_bytes())
    found = sorted(path for path in findings.iterdir() if not path.suffix)
    ending = f", and it ended early; see {log}" if code else ""
    print(f"{name}: {int(inputs[-1]) if inputs else 0:,} inputs, {len(found)} findings{ending}", flush=True)
    for path in found:
        print(f"  {path}")
    return not (found or code)


def main():
    parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"all by default: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=40, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="0 draws one")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    options = parser.parse_args()
    if unknown := set(options.targets) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    clean = [fuzz(name, options.folder / name, options.seconds, options.seed) for name in options.targets or TARGETS]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
