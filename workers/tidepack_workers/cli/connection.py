"""Takes a query to a running tidepack: straight to its Redis if that is configured, or else through the API server."""

import os
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from tidepack.adapters.kube import queries
from tidepack.adapters.kube.client import Client
from tidepack.manifests.crds.queries import QuerySpec
from tidepack.model.base import InputError
from tidepack.ports.errors import OutageError
from tidepack_workers import wiring
from tidepack_workers.cli import INTERNAL_ERROR
from tidepack_workers.cli.output import show, warn
from tidepack_workers.queries import Answer, DoctorQuery, EventsQuery, Format, Outcome, Query, command_of
from tidepack_workers.settings import load_settings

if TYPE_CHECKING:
    from tidepack_workers.answers import Installation

_RETRY_SECONDS, _POLL_SECONDS = 2, 0.2


class Connection:
    def __init__(self, *, cluster_named: bool) -> None:
        """A cluster that a flag names beats a Redis that the environment names."""
        self._settings = settings = load_settings()
        named = cluster_named or bool(os.environ.get(wiring.CONTEXT_VARIABLE))
        configured = any(name.startswith(("redis_", "simulator_")) for name in settings.model_fields_set)
        self.direct = configured and not named
        self._may_fall_back = not (configured or named)

    @cached_property
    def _client(self) -> Client:
        return wiring.kube_client(self._settings)

    @cached_property
    def _installation(self) -> "Installation":
        from tidepack_workers.answers import Installation  # it imports the planner and Celery, which is slow

        return Installation(self._settings)

    def default_namespace(self) -> str:
        return ("" if self.direct else self._client.context_namespace()) or "default"

    def ask(self, query: Query) -> Outcome:
        """Prints the answer."""
        if not self.direct:
            try:
                answer = self._through_api_server(query)
            except (InputError, OutageError):
                # redisUrl has a default, which those who run Redis on this machine have never had to set.
                self.direct = self._may_fall_back and self._default_redis_is_in_use()
                if not self.direct:
                    raise
            else:
                self._may_fall_back = False
                return _print(answer)
        return self._installation.answer(query)

    def _through_api_server(self, query: Query) -> Answer:
        installation = self._settings.namespace if "namespace" in self._settings.model_fields_set else ""
        stored = queries.ask(self._client, QuerySpec(command_of(query), msgspec.to_builtins(query), installation))
        with suppress(msgspec.DecodeError):
            if (answer := msgspec.json.decode(stored, type=Answer)).format == 1:
                return answer
        raise OutageError("the cluster's answer is in a format that this release cannot read; upgrade this command")

    def _default_redis_is_in_use(self) -> bool:
        keys = wiring.keyspace(self._settings)
        with suppress(OutageError), keys.reaching() as client:
            return bool(client.exists(keys.prefix + "meta"))
        return False


def _print(answer: Answer) -> Outcome:
    if answer.error and answer.outcome.exit_code == INTERNAL_ERROR:
        raise RuntimeError(answer.error)
    if answer.error:
        raise (InputError if answer.outcome.exit_code == 2 else OutageError)(answer.error)
    for block in answer.blocks:
        show(block)
    return answer.outcome


def run_doctor(connection: Connection, output: Format) -> int:
    """That no launch worker can be asked is itself a finding."""
    try:
        return connection.ask(DoctorQuery(output=output)).exit_code
    except OutageError as error:
        from tidepack_workers.cli.doctor import Finding, report

        remedy = "The other checks run in a launch worker. `kubectl exec` runs `tidepack doctor` there too."
        return report([Finding("Launch workers", False, str(error), remedy)], output == "json")


def run_events(connection: Connection, query: EventsQuery, follow: bool) -> None:
    """Asks for one page after another."""
    with suppress(KeyboardInterrupt):
        cursor = connection.ask(query).cursor  # a failure of the first call ends the command
        while follow or cursor != query.after:
            query = replace(query, after=cursor, follow=follow)
            try:
                cursor = connection.ask(query).cursor
            except OutageError as error:
                if not follow:
                    raise
                warn([str(error)])
                time.sleep(_RETRY_SECONDS)
            if follow and cursor == query.after:
                time.sleep(_POLL_SECONDS)
