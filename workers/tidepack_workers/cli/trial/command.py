"""Makes the usual checks, says what the trial will cost, asks, runs it and cleans up."""

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec

from tidepack.adapters.kube import permissions
from tidepack.adapters.kube.client import Client
from tidepack.model import labels as keys
from tidepack.model.base import InputError
from tidepack.ports.clock import Clock
from tidepack.ports.errors import OutageError
from tidepack_workers import wiring
from tidepack_workers.cli import doctor
from tidepack_workers.cli.connection import Connection
from tidepack_workers.cli.doctor import DoctorReport, Finding
from tidepack_workers.cli.output import captured, say
from tidepack_workers.cli.prompt import confirmed
from tidepack_workers.cli.trial import remedies
from tidepack_workers.cli.trial.objects import PERMISSIONS, TrialObjects
from tidepack_workers.cli.trial.steps import Trial
from tidepack_workers.queries import Diagnosis, DiagnosisQuery, DoctorQuery, Query, Quote, QuoteQuery
from tidepack_workers.settings import load_settings

T = TypeVar("T")
_INTERRUPTED = 130
# While one of these fails, a node could not be launched or, worse, not be terminated.
_ESSENTIAL = ("Launch workers", "Redis", "Watcher", "RBAC", "CRDs", "AWS credentials", "EC2 permissions")


class Options(NamedTuple):
    image: str
    timeout: float
    pool: str = ""
    pod_namespace: str = ""
    yes: bool = False
    as_json: bool = False


def run(options: Options) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    return Launch(wiring.kube_client(load_settings()), Connection(cluster_named=False).ask, time, options).run()


class Launch:
    def __init__(self, client: Client, ask: Callable[[Query], object], clock: Clock, options: Options) -> None:
        if not keys.is_value(options.pod_namespace):
            raise InputError(f"--pod-namespace: {options.pod_namespace!r} is not a namespace's name")
        self._client, self._ask, self._clock, self._options = client, ask, clock, options
        self._findings: list[Finding] = []
        self._tell = partial(say, error=True)

    def run(self) -> int:
        """Returns the exit code."""
        code = 1
        if quote := self._prepare():
            self._tell(_offer(quote))
            if confirmed(yes=self._options.yes, as_json=self._options.as_json):
                code = self._try(quote)
        else:
            self._tell("Nothing was launched. Mend what failed, and run this again.")
        if self._options.as_json:
            doctor.report(self._findings, as_json=True)
        return code or int(not all(finding.ok for finding in self._findings))

    def _prepare(self) -> Quote | None:
        try:
            self._note(*self._answer(DoctorQuery(output="json"), DoctorReport).checks)
        except OutageError as error:
            self._note(Finding("Launch workers", False, str(error), "The checks and the launch both need one."))
        failed = {finding.check for finding in self._findings if not finding.ok}
        if failed.intersection(_ESSENTIAL):
            return None
        try:
            quote = self._answer(QuoteQuery(self._options.pool), Quote)
        except OutageError as error:
            remedy = remedies.remedy_for(str(error)) or "Mend that, or name another pool with --pool."
            self._note(Finding("Plan", False, str(error), remedy))
            return None
        if failed.intersection(f"{check} {quote.node_class}" for check in doctor.CLASS_CHECKS):
            return None
        quote = msgspec.structs.replace(quote, namespace=self._options.pod_namespace or quote.namespace)
        if missing := list(permissions.denied(self._client, PERMISSIONS, quote.namespace)):
            remedy = "The trial runs under your own account. Use an administrator's kubeconfig; see docs/doctor.md."
            self._note(Finding("Your account", False, f"it may not {', '.join(map(str, missing))}", remedy))
            return None
        return quote

    def _try(self, quote: Quote) -> int:
        objects, code = TrialObjects(self._client, self._clock, quote.namespace), 0
        trial = Trial(self._client, self._clock, objects, self._options.timeout)
        diagnose = partial(self._answer, DiagnosisQuery(objects.name, objects.namespace), Diagnosis)
        try:
            self._tell(f"The trial's pool and pod are called {objects.name}. Ctrl-C ends it and cleans up.")
            for finding in trial.run(quote, self._options.image, diagnose):
                self._note(finding)
        except KeyboardInterrupt:
            self._tell("Cleaning up. After another Ctrl-C, tidepack does the rest by itself.")
            code = _INTERRUPTED
        finally:
            try:
                self._note(trial.clean_up())
            except KeyboardInterrupt:
                code = _INTERRUPTED
        return code

    def _answer(self, query: Query, kind: type[T]) -> T:
        with captured() as blocks:
            self._ask(query)
        return msgspec.json.decode("".join(block.text for block in blocks if block.kind == "data"), type=kind)

    def _note(self, *findings: Finding) -> None:
        self._findings += findings
        if not self._options.as_json:
            doctor.report(list(findings), as_json=False)


def _offer(quote: Quote) -> str:
    return (
        f"This launches one {quote.capacity_type} node like those of the pool {quote.pool}: "
        f"{' or '.join(quote.types)}. It runs a pod in {quote.namespace}, and is then drained and terminated. "
        f"It costs at most ${quote.hourly_price:.4f}/h, or ${quote.hourly_price / 6:.4f} for ten minutes, and its disk."
    )
