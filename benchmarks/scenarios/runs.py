"""Plays scenario files with `tidepack simulate`, as this tree or another version has it."""

import compileall
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks import catalogs
from tidepack.manifests.files.catalog import read_catalog, write_catalog
from tidepack.model.base import InputError
from tidepack.simulation.bounds import lower_bounds
from tidepack.simulation.reader import read_scenario
from tidepack_workers.settings import CONFIG_VARIABLE, load_settings

ROOT = Path(__file__).parents[2]
_SOURCE_FOLDERS = ("pipeline", "workers")


class Product:
    """One version of tidepack, with the variables that it gets on top of the environment's."""

    def __init__(self, root, variables=None, *, simulator=True):
        self._folders, self._variables = [root.resolve() / name for name in _SOURCE_FOLDERS], variables or {}
        if simulator and not (self._folders[0] / "tidepack/simulation").is_dir():
            raise InputError(f"{root} holds no tidepack that has a simulator")
        for folder in self._folders:  # as an installed package is, so that no run pays for compiling
            compileall.compile_dir(folder, quiet=2)
        sources = [path for folder in self._folders for path in sorted(folder.rglob("*.py"))]
        self._version = _digest(*(path.read_bytes() for path in sources), sorted(self._variables.items()))

    @classmethod
    def at(cls, reference, scratch, *, simulator=True):
        """A folder is used as it is, and a commit is exported."""
        if Path(reference).is_dir():
            return cls(Path(reference), simulator=simulator)
        command = ["git", "archive", "--end-of-options", reference, *_SOURCE_FOLDERS]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise InputError(f"--against: {reference} is no folder, and git says: {archive.stderr.decode().strip()}")
        subprocess.run(["tar", "-x", "-C", scratch], input=archive.stdout, check=True)
        return cls(scratch, simulator=simulator)

    @property
    def environment(self):
        return os.environ | self._variables | {"PYTHONPATH": os.pathsep.join(map(str, self._folders))}

    def play(self, scenario, catalog, seed, cache):
        """The result of `tidepack simulate`. It is kept under a name that stands for all that it depends on."""
        kept = cache / f"result-{_digest(self._version, scenario.name, seed)}.json"
        if not kept.exists():
            arguments = ["simulate", "-f", scenario, "--catalog", catalog, "--seed", str(seed), "-o", "json"]
            command = [sys.executable, "-m", "tidepack_workers", *arguments]
            done = subprocess.run(command, env=self.environment, capture_output=True)
            if not done.stdout:  # a run with a violation has exit code 1 too, but it has a result
                raise InputError(f"tidepack simulate failed:\n{done.stderr.decode().strip()}")
            _write(kept, done.stdout)
        return json.loads(kept.read_bytes())


def stage(source, catalog_file, cache):
    """Writes a scenario or a scenario file with its lower bounds, and the catalog for it. Returns both paths."""
    content = source.read_bytes() if isinstance(source, Path) else msgspec.json.encode(source)
    catalog = read_catalog(catalog_file)
    interrupted = not isinstance(source, Path) and any(event.interrupt for event in source.events)
    if interrupted and not any(kind.spot_prices for kind in catalog.types):
        catalog = catalogs.with_spot_prices(catalog)
    table = write_catalog(catalog).encode()
    catalog_path = cache / f"catalog-{_digest(table)}.csv"
    path = cache / f"scenario-{_digest(content, table, _shared_settings())}.json"
    _write(catalog_path, table)
    if not path.exists():
        if not isinstance(source, Path):
            _write(source := path.with_suffix(".source"), content)
        scenario = read_scenario(str(source), []).scenario
        bounds = scenario.lower_bounds or lower_bounds(
            scenario, read_catalog(str(catalog_path)), load_settings(), lambda share: None
        )
        _write(path, msgspec.json.encode(replace(scenario, lower_bounds=tuple(bounds))))
    return path, catalog_path


def _shared_settings():
    """What the environment sets for both versions."""
    config = os.environ.get(CONFIG_VARIABLE)
    variables = sorted(item for item in os.environ.items() if item[0].startswith("TIDEPACK_"))
    return variables, config and Path(config).read_bytes()


def _digest(*parts):
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:20]


def _write(path, content):
    """Other processes may be using the same cache, and must not read half a file."""
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(path)
