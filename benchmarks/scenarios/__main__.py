"""Plays scenarios in the simulator, and prints each figure's mean and standard error over the seeds.

A seed draws both the scenario of a kind and its run. TIDEPACK_* variables in the environment apply to both versions.
The exit code is 1 if this tree broke an invariant, and 2 on bad input.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pydantic.alias_generators import to_snake

from benchmarks.scenarios import report
from benchmarks.scenarios.kinds import KINDS
from benchmarks.scenarios.runs import ROOT, Product, stage
from tidepack.manifests.crds.strict import suggestion
from tidepack.model.base import InputError
from tidepack_workers.settings import Settings


def _source(text):
    if text not in KINDS and not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is neither a file nor one of {', '.join(KINDS)}")
    return text


def _variable(text):
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text} is not NAME=VALUE")
    if (field := to_snake(name)) not in Settings.model_fields:
        raise argparse.ArgumentTypeError(f"{name} is no setting{suggestion(field, list(Settings.model_fields))}")
    return f"TIDEPACK_{field.upper()}", value


def _positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def _parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scenarios", description=__doc__)
    add = parser.add_argument
    add("sources", nargs="*", type=_source, metavar="KIND|FILE", help=f"the default is all of {', '.join(KINDS)}")
    add("--seeds", type=_positive, default=3, metavar="N", help="plays seeds 0 to N-1 (default: 3)")
    add(
        "--set", type=_variable, nargs="+", action="extend", default=[], metavar="NAME=VALUE", help="for this tree only"
    )
    add("--against", metavar="GIT_REF|DIR", help="also plays the same files with that version")
    add("--catalog", metavar="CSV", help="the default is the built-in sample")
    add("--cache", type=Path, metavar="DIR", help="keeps the scenario files, with their bounds, and the results")
    add("--jobs", type=_positive, default=1, metavar="N", help="runs at a time (default: 1)")
    add("-o", "--output", choices=("table", "json"), default="table")
    return parser


def _play(name, seed, products, catalog, cache):
    files = stage(KINDS[name](seed) if name in KINDS else Path(name), catalog, cache)
    return [product.play(*files, seed, cache) for product in products]


def compare(options, scratch):
    cache, products = options.cache or scratch, [Product(ROOT, dict(options.set))]
    cache.mkdir(parents=True, exist_ok=True)
    if options.against:
        products.append(Product.at(options.against, scratch))
    names, summaries = options.sources or list(KINDS), {}
    pool = ProcessPoolExecutor(options.jobs)
    try:
        for name in set(names) - set(KINDS):  # all seeds of a file share its bounds
            stage(Path(name), options.catalog, cache)
        runs = {
            name: [pool.submit(_play, name, seed, products, options.catalog, cache) for seed in range(options.seeds)]
            for name in dict.fromkeys(names)
        }
        for name, seeds in runs.items():
            summaries[name] = report.summarize(*zip(*(run.result() for run in seeds), strict=True))
            print(f"Played {name}.", file=sys.stderr, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return summaries


def main(arguments=None):
    options = _parser().parse_args(arguments)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            summaries = compare(options, Path(scratch))
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    if options.output == "json":
        print(json.dumps(summaries, indent=2))
    else:
        report.print_table(summaries)
    return int(any(sides["current"]["violations"]["mean"] for sides in summaries.values()))


if __name__ == "__main__":
    sys.exit(main())
