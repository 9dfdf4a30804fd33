"""One burst through the simulated cluster, with the CPU time of each process.

`compare` runs this file in a fresh process for each version, with that version's own simulator and benchmark helpers.
So it uses only those names of `simulated` that every version has.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from benchmarks import workloads
from benchmarks.e2e import simulated
from benchmarks.e2e.figures import print_stages
from tidepack_workers.settings import Settings

ROOT = Path(__file__).parents[2]
SIMULATOR = "simulator"
_ROLES = ("redis", "watcher", "launch", "pack", "beat")  # each is a word of its processes' command line


def compare(pods, against):
    today = _run(ROOT, pods)
    if not against:
        return
    print(f"  {against}:", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", "--end-of-options", against], cwd=ROOT, capture_output=True)
        if archive.returncode:
            sys.exit(f"--against: git says: {archive.stderr.decode().strip()}")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        other = _run(Path(folder), pods)
    print(
        f"  Today's share of {against}'s: {', '.join(f'{today[name] / other[name]:.0%} of {name}' for name in today)}"
    )


def _run(root, pods):
    path = os.pathsep.join(str(root / folder) for folder in ("", "pipeline", "workers"))
    with tempfile.NamedTemporaryFile() as result:
        command = [sys.executable, "-P", __file__, str(pods), result.name]
        subprocess.run(command, cwd=root, env=os.environ | {"PYTHONPATH": path}, check=True)
        return json.load(result)


def _cpu_seconds():
    spent = Counter({SIMULATOR: time.process_time()})
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            command = " ".join([child.name(), *child.cmdline()[3:]])
            spent[next((role for role in _ROLES if role in command), "other")] += sum(child.cpu_times()[:2])
    return spent


def _measure(pods):
    usual = ("reservation_seconds", "sweep_seconds", "disruption_seconds", "reap_seconds", "lease_seconds")
    with simulated._stack(**{name: Settings.model_fields[name].default for name in usual}) as (simulator, stack):
        before, started = _cpu_seconds(), time.time()
        simulator.ask(lambda cluster: cluster.load(workloads.services(pods)))
        end = simulated._await(simulator, pods)
        seconds, spent = time.time() - started, _cpu_seconds() - before
        confirmations = [msgspec.to_builtins(found) for found in stack.store.all_confirmations()]
        bound = max(found["time"] for found in confirmations) - started
        print(f"  {pods:,} pods bound in {bound:.1f} s, and all {end.instances} nodes open in {seconds:.1f} s")
        print(f"    ${end.cost:,.2f}/h; Redis peaked at {stack.store.keys.client.info()['used_memory_peak'] >> 20} MiB")
        print(f"    CPU seconds: {', '.join(f'{role} {cpu:.1f}' for role, cpu in spent.most_common())}")
        print_stages(confirmations)
    return {
        "the time to bind": bound,
        "the time to open": seconds,
        "tidepack's CPU": spent.total() - spent[SIMULATOR],
        "the simulator's CPU": spent[SIMULATOR],
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(_measure(int(sys.argv[1]))))
