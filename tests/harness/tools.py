"""Finds the programs that the tests run."""

import os
import shutil
from pathlib import Path

import pytest

BIN = Path(__file__).resolve().parents[2] / ".tools" / "bin"


def tool(name):
    """The program's path, or None. The pinned copy wins over the system's."""
    return shutil.which(name, path=str(BIN)) or shutil.which(name)


def require(name):
    """The program's path. Without it the test is skipped, except in CI, where a skip would hide a gap."""
    path = tool(name)
    if path is None:
        message = f"{name} is in neither .tools/bin nor PATH (tests/tools.txt lists the conda-forge packages)"
        if os.environ.get("CI"):
            pytest.fail(message, pytrace=False)
        pytest.skip(message)
    return path
