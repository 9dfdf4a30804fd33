"""Runs the demo from start to summary."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from rich.console import Console
from rich.live import Live
from rich.text import Text

from tidepack.model.assignments import AssignmentPhase
from tidepack.model.base import counted, printable
from tidepack.ports.errors import OutageError
from tidepack.reports.base import Json
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.serving import Simulator
from tidepack.stages.view import ClusterView
from tidepack_workers.cli.output import money, print_json, say
from tidepack_workers.demo.faults import Fault, schedule
from tidepack_workers.demo.progress import Figures, Story, figures
from tidepack_workers.demo.simulator import read_workload
from tidepack_workers.demo.stack import Stack, running_stack

_PATIENCE = 60  # seconds without any change, after which the demo gives up
_CALM = 3  # seconds without a move, after which a scale-down is over


def run(files: list[str], catalog: str | None, workers: int, as_json: bool, keep: bool, chaos: int | None) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    workload = read_workload(files, catalog)
    scales_down = not files and chaos is None
    # Consolidation would blur the figures of a scale-up that is measured alone. Nobody waits for a move to repay.
    overrides = {"min_node_age_seconds": 4 if scales_down else 3600, "restart_price": 0}
    try:
        with (
            Simulator(workload.catalog, seed=chaos or 0) as simulator,
            running_stack(simulator.url, workers, overrides) as stack,
        ):
            console, settings = Console(stderr=as_json, soft_wrap=True, highlight=False), stack.settings
            login = f"{settings.flower_user}, password {settings.flower_password.get_secret_value()}"
            console.print("Real Redis, watcher and Celery workers; simulated cluster and cloud.")
            console.print(f"Flower: http://127.0.0.1:{settings.flower_port}/tasks (user {login})")
            with Live(Text("starting…"), console=console, transient=True, auto_refresh=False) as live:
                demo = _Demo(simulator, stack, live)
                if chaos is not None:
                    demo.faults = schedule(chaos, stack.processes, simulator, own_redis=stack.own_redis)
                summary = demo.scale_up(workload.load)
                if scales_down:
                    summary["scaleDown"] = demo.scale_down()
            (print_json if as_json else _print)(summary)
            if keep:
                console.print("Still running; Ctrl-C ends it.")
                with suppress(KeyboardInterrupt):
                    while True:
                        time.sleep(1)
                        stack.processes.revive()
    except KeyboardInterrupt:
        return 130
    return int(summary["bound"] < summary["pods"] or summary["leaked"] > 0 or summary["launchedTwice"] > 0)


@dataclass
class _Demo:
    simulator: Simulator
    stack: Stack
    live: Live
    faults: list[Fault] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._story, self._view, self._started = (
            Story(self.stack.folder),
            ClusterView(self.stack.store),
            time.monotonic(),
        )
        self._struck: list[str] = []

    def scale_up(self, load: Callable[[SimulatedCluster], None]) -> Json:
        self._until(lambda _: self._books() is not None)
        self._started = time.monotonic()
        self._strike(0)
        self.simulator.ask(load)

        def done(now: Figures) -> bool:
            books = self._books()
            return now.settled and books is not None and now.bound + books[0] >= now.pods

        end = self._until(done)
        return self._summary(end) | {
            "batches": self._story.batches.copy(),
            "capacityErrors": end.capacity_errors,
            "faults": self._struck,
            "leaked": end.leaked,
            "launchedTwice": end.launched_twice,
        }

    def scale_down(self) -> Json:
        self._tell("every workload is halved", "bold")
        self.simulator.ask(lambda cluster: cluster.scale(lambda workload: workload["spec"]["replicas"] // 2))
        started, busy = time.monotonic(), time.monotonic() + 4  # the youngest node must come of age first

        def calm(now: Figures) -> bool:
            nonlocal busy
            books = self._books()
            if not books or books[1] or not now.settled or now.bound < now.pods:
                busy = max(busy, time.monotonic())
            return time.monotonic() > busy + _CALM

        end = self._until(calm)
        return self._summary(end) | {"evictions": end.evictions, "seconds": round(busy - started, 1)}

    def _summary(self, end: Figures) -> Json:
        seconds = round(time.monotonic() - self._started, 1)
        return {
            "pods": end.pods,
            "bound": end.bound,
            "nodes": end.instances,
            "hourlyCost": round(end.cost, 4),
            "seconds": seconds,
        }

    def _books(self) -> tuple[int, int] | None:
        """Pods refused and moves under way, by tidepack's own account; None while it is not ready."""
        with suppress(OutageError), self._view.current() as state:
            final = (
                t for held in state.assignments_by[AssignmentPhase.REFUSED].values() for t in held.values() if t.reason
            )
            return sum(1 for _ in final), len(state.commands)
        return None

    def _until(self, done: Callable[[Figures], bool]) -> Figures:
        last, changed, shown = None, time.monotonic(), 0.0
        while True:
            self.stack.processes.revive()
            asked = time.monotonic()
            now = self.simulator.ask(figures)
            pause = min(max(5 * (time.monotonic() - asked), 0.2), 2)  # counting a large cluster holds the simulator up
            self._strike(now.fleet_calls)
            finished = done(now)
            for line in self._story.news():
                self._tell(line)
            if now != last:
                last, changed = now, time.monotonic()
                self.live.update(Text(str(now) if now.pods else "starting…", "cyan"), refresh=True)
                if now.pods and not self.live.console.is_terminal and changed > shown + 2:
                    shown = changed
                    self._tell(str(now))
            if finished or time.monotonic() > changed + _PATIENCE:
                return now
            time.sleep(0.05 if self.faults else pause)

    def _strike(self, fleet_calls: int) -> None:
        while self.faults and self.faults[0].after_fleet_calls <= fleet_calls:
            fault = self.faults.pop(0)
            self._tell(f"fault: {fault.text}", "red")
            fault.strike()
            self._struck.append(fault.text)

    def _tell(self, line: str, style: str = "") -> None:
        self.live.console.print(
            Text.assemble((f"{time.monotonic() - self._started:5.1f}s  ", "dim"), (printable(line), style))
        )


def _print(summary: Json) -> None:
    say()
    bound = f"{summary['bound']:,} of {counted(summary['pods'], 'pod')} bound"
    say(
        f"{bound} on {counted(summary['nodes'], 'node')} in {summary['seconds']} s: {money(summary['hourlyCost'])}",
        "bold",
    )
    if down := summary.get("scaleDown"):
        left = f"{counted(down['pods'], 'pod')} on {counted(down['nodes'], 'node')}"
        say(f"Scaled down to {left} with {counted(down['evictions'], 'eviction')}: {money(down['hourlyCost'])}", "bold")
    if summary["faults"]:
        harm = f"{counted(summary['leaked'], 'instance')} leaked, {summary['launchedTwice']} launched twice"
        say(f"{counted(len(summary['faults']), 'fault')}; {harm}")
    if summary["bound"] < summary["pods"]:
        say("`tidepack plan` on the same files says why the others have no node.")
