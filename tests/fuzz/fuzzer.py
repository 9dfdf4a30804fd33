"""Fuzzes one target in this process: `python -m tests.fuzz.fuzzer TARGET FOLDER [libFuzzer's flags]`."""

import copy
import logging
import sys
import traceback
from pathlib import Path
from random import Random

import atheris
import structlog

# The standard library's and our dependencies' parsers are traced too, since what they raise is ours to catch.
with atheris.instrument_imports(include=["tidepack", "cronsim", "tomllib", "tomli_w"]):
    from tests.fuzz.targets import TARGETS

from tests.manifests.files.test_mutations import ODD, places

# No number beyond 64 bits comes as an integer: the API server makes it a float, and a file's stays text.
_ODD = [value for value in ODD if value != 10**30]
_ODD += [2**63 - 1, -(2**63), 1e30, 1e308, "NaN", "inf", "²", "٣", "9" * 30, "9" * 5000, "a/b", "\x00"]


def _at(tree, path):
    for key in path:
        tree = tree[key]
    return tree


def _change(tree, random):
    """Changes, removes or replaces one value."""
    paths = list(places(tree))
    *path, key = random.choice(paths)
    parent, choice = _at(tree, path), random.random()
    if choice < 0.15:
        del parent[key]
    elif choice < 0.25:
        parent[key] = copy.deepcopy(_at(tree, random.choice(paths)))
    elif choice < 0.6 and isinstance(parent[key], str):
        parent[key] = atheris.Mutate(parent[key].encode(), 200).decode(errors="ignore")
    else:
        parent[key] = copy.deepcopy(random.choice(_ODD))


def _mutator(target):
    def mutate(data, most, seed):
        random = Random(seed)
        if target.tree.bytes_too and random.random() < 0.3:
            return atheris.Mutate(data, most)
        try:
            _change(tree := target.tree.load(data), random)
            changed = target.tree.dump(tree)
        except (ValueError, LookupError, TypeError, OverflowError):
            return data
        return changed if len(changed) <= most else data

    return mutate


def _keep(error, data, folder):
    """Keeps the shortest input for each place that fails, and goes on, so that one fault hides no other."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if "site-packages" not in f.filename]
    last = next(f for f in reversed(frames) if "/tidepack/" in f.filename or "/fuzz/" in f.filename)
    path = folder / f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        path.with_suffix(".txt").write_text("".join(traceback.format_exception(error, limit=-8)), errors="replace")


def main(name, folder, *flags):
    target, corpus, findings = TARGETS[name], Path(folder, "corpus"), Path(folder, "findings")
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))

    def run(data):
        try:
            target.run(data)
        except Exception as error:
            _keep(error, data, findings)

    mutator = {"custom_mutator": _mutator(target)} if target.tree else {}
    atheris.Setup([name, str(corpus), f"-artifact_prefix={findings}/", *flags], run, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
