"""Answers a query from Redis: for the command line, or in a launch worker for a user who has only a kubeconfig."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import msgspec

from tidepack import __version__
from tidepack.adapters.kube.responder import Answers, Responder
from tidepack.adapters.redis.clock import ClusterClock
from tidepack.adapters.redis.store import RedisStore
from tidepack.manifests.crds.queries import QuerySpec
from tidepack.model.base import InputError
from tidepack.planning.planner import Planner
from tidepack.ports.errors import OutageError
from tidepack.stages.view import ClusterView
from tidepack_workers import wiring
from tidepack_workers.broker import make_app
from tidepack_workers.cli import INTERNAL_ERROR
from tidepack_workers.cli.output import captured
from tidepack_workers.queries import COMMANDS, Answer, EventsQuery, Outcome, Query, command_of
from tidepack_workers.settings import Settings


@dataclass
class Installation:
    """A running tidepack, as a process that can reach its Redis sees it. Each part is made at its first use."""

    settings: Settings
    shared_view: Callable[[], ClusterView] | None = None  # a worker's own, so that it holds the mirror only once

    @cached_property
    def store(self) -> RedisStore:
        return RedisStore(wiring.keyspace(self.settings))

    @cached_property
    def view(self) -> ClusterView:
        return self.shared_view() if self.shared_view else ClusterView(self.store)

    @cached_property
    def clock(self) -> ClusterClock:
        return ClusterClock(self.store.keys)

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.settings)

    @cached_property
    def celery(self) -> Any:
        return make_app(self.settings)

    def answer(self, query: Query) -> Outcome:
        """Prints the command's output."""
        outcome: Outcome = resolve_name(f"tidepack_workers.cli.{command_of(query)}:answer")(self, query)
        return outcome


def responder(installation: Installation) -> Responder:
    answers = Answers(
        answer=lambda spec, may_wait: answer_spec(installation, spec, may_wait),
        failure=lambda problem: _failure(problem, 3),
        fault=lambda problem: _failure(problem, INTERNAL_ERROR),
        is_slow=lambda spec: spec.command in ("doctor", "trial.diagnosis"),
    )
    settings = installation.settings
    return Responder(wiring.kube_client(settings), settings.namespace, f"{socket.gethostname()}-{os.getpid()}", answers)


def answer_spec(installation: Installation, spec: QuerySpec, may_wait: bool) -> bytes | None:
    """None if `events` has nothing new yet, and the Query may wait for it."""
    try:
        query = _read(spec)
        with captured() as blocks:
            outcome = installation.answer(query)
    except (InputError, OutageError) as error:
        return _failure(str(error), 2 if isinstance(error, InputError) else 3)
    if may_wait and isinstance(query, EventsQuery) and query.follow and outcome.cursor == query.after:
        return None
    return msgspec.json.encode(Answer(1, __version__, outcome, tuple(blocks)))


def _read(spec: QuerySpec) -> Query:
    if spec.command not in COMMANDS:
        raise InputError(f"the cluster runs tidepack {__version__}, which cannot answer `{spec.command}`")
    try:
        return msgspec.convert(spec.arguments, COMMANDS[spec.command])
    except msgspec.ValidationError as error:
        raise InputError(f"the cluster runs tidepack {__version__}, which does not take these flags: {error}") from None


def _failure(problem: str, exit_code: int) -> bytes:
    return msgspec.json.encode(Answer(1, __version__, Outcome(exit_code), error=problem))
