"""Runs a small suite of its own under xdist, with one slot, and reads the order in which its tests ran."""

import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.harness import process

ROOT = Path(__file__).parents[2]
PRELUDE = """
import signal, time
from pathlib import Path
import pytest
from tests.harness.process import wait_for
from tests.harness.slots import slots

def note(word):
    with open("order", "a") as file:
        print(word, file=file)
"""
# It ends only after every light file has run, so a schedule that lets light tests wait for the slot never ends.
HEAVY = """
def test_heavy():
    note("start")
    wait_for(lambda: Path("order").read_text().count("light") == 6, 40)
    time.sleep(0.3)
    note("end")
"""
LIGHT = """
def test_light():
    note("light")
"""
WAITING = """
def test_the_slot_is_taken():
    wait_for(lambda: "start" in Path("order").read_text(), 40)

@pytest.mark.timeout(3)
def test_waits_for_longer_than_its_timeout():
    note("asks")
    with slots.hold(), slots.hold():
        note("got")
    assert signal.getitimer(signal.ITIMER_REAL)[0] > 0, "the timeout was not resumed"
"""
HOLDING = """
def test_holds():
    note("start")
    wait_for(lambda: "asks" in Path("order").read_text(), 40)
    time.sleep(4)
    note("end")
"""


def run_suite(folder, files):
    (folder / "order").touch()
    (folder / "pytest.ini").write_text("[pytest]\naddopts = --import-mode=importlib -p tests.harness.scheduling\n")
    for name, text in files.items():
        (folder / "tests" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "tests" / name).write_text(PRELUDE + text)
    env = os.environ | {"TEST_SLOTS": "1", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-n", "2", "--dist", "loadfile"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return (folder / "order").read_text().split()


def test_heavy_files_take_turns_while_light_ones_go_on(tmp_path):
    files = {f"e2e/test_{n}.py": HEAVY for n in range(3)} | {f"light/test_{n}.py": LIGHT for n in range(6)}
    heavy = [word for word in run_suite(tmp_path, files) if word != "light"]
    assert heavy == ["start", "end"] * 3


def test_the_wait_for_a_slot_does_not_count_against_a_timeout(tmp_path):
    order = run_suite(tmp_path, {"e2e/test_holding.py": HOLDING, "test_waiting.py": WAITING})
    assert order == ["start", "asks", "end", "got"]


@pytest.mark.parametrize(("load", "seconds"), [(0.5, 11), (4, 21), (100, 31)])
def test_a_wait_lasts_longer_on_an_overloaded_machine(monkeypatch, load, seconds):
    monkeypatch.setattr(process, "os", SimpleNamespace(getloadavg=lambda: [load], cpu_count=lambda: 2))
    monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=count().__next__, sleep=lambda _: None))
    with pytest.raises(TimeoutError, match=f"waited {seconds} s"):
        process.wait_for(lambda: False, 10)
