"""The releases that today's code must stay compatible with, and how to run them."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness.system import ROOT, TIDEPACK
from tests.harness.tools import require

# Commits or tags. Every test in this folder runs once for each.
RELEASES = ("88404f4",)


@dataclass(frozen=True)
class Build:
    """A source tree. It runs with the dependencies that are installed today."""

    name: str
    root: Path

    @property
    def python(self):
        return "env", f"PYTHONPATH={self.root / 'pipeline'}{os.pathsep}{self.root / 'workers'}", TIDEPACK[0]

    @property
    def program(self):
        return *self.python, *TIDEPACK[1:]

    @property
    def chart(self):
        return self.root / "helm/tidepack"

    def run(self, *arguments, env=None):
        return subprocess.run([*self.program, *map(str, arguments)], env=env, capture_output=True, text=True)

    def output(self, *arguments, env=None):
        done = self.run(*arguments, env=env)
        assert done.returncode == 0, f"{self.name}: tidepack {' '.join(map(str, arguments))}: {done.stderr}"
        return done.stdout


TODAY = Build("today", ROOT)


def check_out(release, directory):
    command = [require("git"), "-C", ROOT, "archive", release, "pipeline", "workers", "helm"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        message = f"release {release} needs a clone with its history: {archive.stderr.decode().strip()}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    build = Build(release, directory)
    # Were the installed code to win, every test here would compare today with itself.
    probe = "import tidepack, tidepack_workers; print(tidepack.__file__); print(tidepack_workers.__file__)"
    origins = subprocess.check_output([*build.python, "-c", probe], text=True).splitlines()
    assert all(Path(origin).is_relative_to(directory) for origin in origins), origins
    return build
