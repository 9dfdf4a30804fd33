"""`tidepack record`."""

import math
import os
import signal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from tidepack.adapters.kube.client import Client, NotFoundError
from tidepack.adapters.kube.reflector import Change
from tidepack.adapters.kube.watches import Watches, check_access
from tidepack.manifests.common import at, duration
from tidepack.manifests.files.catalog import read_catalog
from tidepack.manifests.kinds import Resource
from tidepack.model.base import InputError, counted
from tidepack.ports.errors import OutageError, RefusedError
from tidepack.recording.recorder import Recorder, Recording
from tidepack.recording.resources import OPTIONAL, REQUIRED, full_name
from tidepack.recording.script import WARM_UP_SECONDS
from tidepack.simulation.scenario import MAX_SECONDS
from tidepack_workers import wiring
from tidepack_workers.cli.output import say, warn
from tidepack_workers.cli.plan import SAMPLE_NOTE
from tidepack_workers.settings import load_settings

_SAVE_SECONDS = 60  # between two saves, which is as much as a crash can lose
_SAVE_SHARE = 0.05  # the most of its time that a large recording spends on saving
_GAP_SECONDS = 5  # a watch that is back sooner gets no warning


def run(file: str, length: str, catalog_file: str | None) -> None:
    with at("--for"):
        seconds, longest = duration(length), MAX_SECONDS - WARM_UP_SECONDS
        if not seconds or not 1 <= seconds <= longest:
            raise InputError(f"a recording lasts from 1s to {longest // 3600}h")
    _check_writable(file)
    recorder, client = Recorder(read_catalog(catalog_file)), wiring.kube_client(load_settings())
    resources = _readable_resources(client)
    warn([] if catalog_file else [SAMPLE_NOTE])
    with Watches(client, resources) as watches:
        scenario = _Session(recorder, watches, resources, file).record(seconds).scenario
    recorded, events = _clock_time(scenario.seconds - scenario.warm_up_seconds), counted(len(scenario.events), "event")
    say(f"Wrote {file}: {recorded} with {events}, and {counted(recorder.pods.created, 'pod')} created.")


def _readable_resources(client: Client) -> list[Resource]:
    readable, refusals = [], {}
    for resource in (*REQUIRED, *OPTIONAL):
        try:
            check_access(client, resource)
            readable.append(resource)
        except NotFoundError:
            if resource in REQUIRED:
                raise
        except RefusedError as error:
            refusals[resource] = error
    if missing := [resource for resource in REQUIRED if resource in refusals]:
        names = ", ".join(map(full_name, missing))
        raise RefusedError(f"a recording needs to list and watch {names} in the whole cluster: {refusals[missing[0]]}")
    warn(f"You may not list and watch {full_name(resource)}, so {OPTIONAL[resource]}." for resource in refusals)
    return readable


class _Session:
    def __init__(self, recorder: Recorder, watches: Watches, resources: list[Resource], file: str) -> None:
        self._recorder, self._watches, self._file = recorder, watches, file
        self._unlisted = set(resources)
        self._down_since: dict[Resource, float] = {}
        self._warned: set[str] = set()
        self._stopping = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it
                signal.signal(number, self._stop)

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def record(self, seconds: float) -> Recording:
        while self._unlisted:
            if self._stopping:
                waiting = ", ".join(sorted(map(full_name, self._unlisted)))
                raise OutageError(f"nothing was recorded, since the first list of {waiting} had not arrived")
            self._take_changes()
        end, console = self._recorder.start + seconds, Console(stderr=True)
        say(f"Recording for {_clock_time(seconds)}. Ctrl-C ends it early and keeps the file.", error=True)
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            task, save_at = progress.add_task("", total=seconds), self._recorder.start
            while (now := self._watches.now()) < end and not self._stopping:
                status = self._status(now, seconds)
                progress.update(task, completed=now - self._recorder.start, description=status)
                if now >= save_at:
                    if not self._save_interim():
                        break
                    save_at = now + max(_SAVE_SECONDS, (self._watches.now() - now) / _SAVE_SHARE)
                    if not console.is_terminal:
                        say(status, error=True)
                self._take_changes(end)
            self._take_changes(end)
            end = min(end, self._watches.now())
            recording = self._recorder.recording(end)
            _write(self._file, recording)
        for resource in list(self._down_since):
            self._close_gap(end, resource)
        self._warn(recording.warnings)
        return recording

    def _save_interim(self) -> bool:
        """Returns whether there is room for more."""
        recording = self._recorder.recording(self._watches.now())
        try:
            _write(self._file, recording)
        except InputError as error:  # a full disk may have room again by the end
            self._warn([f"{error}. The recording goes on, and the next save tries again."])
        return not recording.full

    def _take_changes(self, end: float = math.inf) -> None:
        for now, resource, change in self._watches.take(timeout=0.2):
            if now <= end:
                self._take(now, resource, change)

    def _take(self, now: float, resource: Resource, change: Change) -> None:
        for key, value, problem in change.objects:
            self._recorder.observe(now, resource, key, value)
            if problem:
                self._warn([f"{resource.name} {key} is left out: {problem}"])
        if change.listed is not None:
            self._recorder.observe_list(now, resource, change.listed)
            if self._unlisted == {resource}:
                self._recorder.start = now
            self._unlisted.discard(resource)
        if change.current is False:
            self._down_since.setdefault(resource, now)
        elif change.current and resource in self._down_since:
            self._close_gap(now, resource)

    def _close_gap(self, now: float, resource: Resource) -> None:
        since = self._down_since.pop(resource)
        # An outage drops every watch, so only the last one to come back reports it.
        if now - since > _GAP_SECONDS and not any(other - since < _GAP_SECONDS for other in self._down_since.values()):
            when = _clock_time(max(since - self._recorder.start, 0))
            self._warn([f"A watch was down for {now - since:,.0f} s from {when}. Changes then are late or missing."])

    def _status(self, now: float, seconds: float) -> str:
        recorder = self._recorder
        return (
            f"{_clock_time(now - recorder.start)} of {_clock_time(seconds)}: "
            f"{counted(len(recorder.nodes), 'node')} at ${recorder.nodes.hourly_cost():,.2f}/h, "
            f"{counted(recorder.pods.created, 'pod')} created{', reconnecting' if self._down_since else ''}"
        )

    def _warn(self, warnings: Iterable[str]) -> None:
        new = [warning for warning in warnings if warning not in self._warned]
        self._warned.update(new)
        warn(new)


def _clock_time(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


@contextmanager
def _output_errors(file: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"--output: {file}: {error.strerror}") from None


def _check_writable(file: str) -> None:
    with _output_errors(file):
        path = Path(os.path.realpath(file))
        if file == "-" or file.endswith("/") or (os.path.exists(file) and not path.is_file()):
            raise InputError(f"--output: {file}: name a regular file, since it is rewritten as the recording grows")
        if path.exists():
            path.open("ab").close()
        tempfile.TemporaryFile(dir=path.parent).close()


def _write(file: str, recording: Recording) -> None:
    """Replaces the file in one step, so that it always holds a whole scenario."""
    path = Path(os.path.realpath(file))
    with _output_errors(file), tempfile.TemporaryDirectory(prefix=".tidepack-", dir=path.parent) as directory:
        draft = Path(directory, path.name)
        draft.write_bytes(msgspec.json.encode(recording.scenario) + b"\n")
        draft.replace(path)
