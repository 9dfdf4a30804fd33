"""`tidepack simulate`."""

import gc
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.progress import Progress

from tidepack.manifests.files.catalog import read_catalog
from tidepack.model.base import InputError
from tidepack.simulation.autoscaler.faults import NO_FAULTS, FaultRates
from tidepack.simulation.bounds import lower_bounds
from tidepack.simulation.reader import read_scenario
from tidepack.simulation.result import Result, figures, summarize
from tidepack.simulation.run import Simulation
from tidepack_workers.cli.output import print_json, print_table, say, warn
from tidepack_workers.cli.pages import check_writable, write_page
from tidepack_workers.cli.plan import SAMPLE_NOTE, first_lines
from tidepack_workers.logs import configure_logging
from tidepack_workers.settings import load_settings


def run(
    files: list[str],
    catalog_file: str | None,
    boot_seconds: float | None,
    seed: int,
    fault_seed: int | None,
    html_file: str | None,
    as_json: bool,
) -> int:
    if not files:
        raise InputError("name the scenario with -f FILE, and any further manifests after it")
    if boot_seconds != boot_seconds:  # NaN passes the option's range
        raise InputError("--boot-seconds: expected a number")
    settings = load_settings()
    # The stages' logs would bury the result, so they are shown only when a level is asked for.
    configure_logging(settings.log_level if "log_level" in settings.model_fields_set else "critical")
    catalog, (scenario, warnings) = read_catalog(catalog_file), read_scenario(files[0], files[1:])
    if boot_seconds is not None:
        scenario = replace(scenario, timings=replace(scenario.timings, boot_seconds=boot_seconds))
    if html_file:
        check_writable(html_file)
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)  # as in a worker, whose view is just as large and long-lived
    rates = NO_FAULTS if fault_seed is None else FaultRates()
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bounds = scenario.lower_bounds or lower_bounds(scenario, catalog, settings, _bar(progress, "Lower bounds"))
        simulation = Simulation(scenario, catalog, settings, seed, rates, fault_seed or 0)
        simulation.run(_bar(progress, "Simulating"))
    result = summarize(simulation, bounds, warnings if catalog_file else [SAMPLE_NOTE, *warnings])
    if html_file:
        from tidepack.simulation.page import render_page

        write_page(html_file, render_page(Path(files[0]).name, simulation, result))
    simulation.clock.close()
    if as_json:
        print_json(msgspec.to_builtins(result))
    else:
        _print(result)
    warn(first_lines(result.warnings))
    return int(bool(result.violations))


def _bar(progress: Progress, title: str) -> Callable[[float], None]:
    task = progress.add_task(title, total=1)
    return lambda share: progress.update(task, completed=share)


def _print(result: Result) -> None:
    print_table(("figure", "value"), figures(result))
    for line in first_lines([f"{v.invariant} at {v.at:,.0f} s: {v.subject}: {v.message}" for v in result.violations]):
        say(line, "red")
