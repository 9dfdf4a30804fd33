"""What a user can ask a running tidepack, and the form of the answer. Other releases read and write both.

An answer is the command's output, ready to print. So a client need not understand a newer cluster's reports, and
shows exactly what the cluster's own `tidepack` would.
"""

from typing import Literal

import msgspec

Format = Literal["table", "json", "csv"]


class Query(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    """An argument at its default is not sent, so an older cluster refuses only a flag that was used."""

    output: Format = "table"


class StatusQuery(Query, frozen=True):
    pass


class DoctorQuery(Query, frozen=True):
    pass


class ExplainQuery(Query, frozen=True):
    kind: Literal["pod", "node", "buffer"]
    name: str  # a pod's has its namespace


class EventsQuery(Query, frozen=True):
    after: str = ""  # a place in the stream; empty is its end
    namespace: str = ""
    follow: bool = False


class HistoryQuery(Query, frozen=True):
    kind: str = ""
    name: str = ""
    namespace: str = ""
    since: str = ""
    until: str = ""
    limit: int = 2000


class SavingsQuery(Query, frozen=True):
    since: str = ""
    until: str = ""


class QuoteQuery(Query, frozen=True):
    pool: str = ""


class DiagnosisQuery(Query, frozen=True):
    name: str  # of the trial's pool and pod
    namespace: str


class Quote(msgspec.Struct, frozen=True, rename="camel"):
    """The node that `doctor --launch` would launch. The client reads this and a Diagnosis, so they only gain fields."""

    pool: str
    node_class: str
    capacity_type: str
    types: tuple[str, ...]
    hourly_price: float  # the highest of those types in any zone
    namespace: str
    pod_labels: dict[str, str]  # those that podSelector asks for


class Diagnosis(msgspec.Struct, frozen=True):
    cause: str = ""
    remedy: str = ""
    console: tuple[str, ...] = ()


# Each is answered by the function `answer` of the module of that name in tidepack_workers.cli.
COMMANDS: dict[str, type[Query]] = {
    "status": StatusQuery,
    "doctor": DoctorQuery,
    "trial.quote": QuoteQuery,
    "trial.diagnosis": DiagnosisQuery,
    "explain": ExplainQuery,
    "events": EventsQuery,
    "history": HistoryQuery,
    "savings": SavingsQuery,
}


def command_of(query: Query) -> str:
    return next(name for name, kind in COMMANDS.items() if type(query) is kind)


class Block(msgspec.Struct, frozen=True, omit_defaults=True):
    """A piece of output. A client prints the `text` of a kind that it does not know."""

    kind: str  # text, data, table, warning or error
    text: str = ""
    style: str = ""
    headings: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()


class Outcome(msgspec.Struct, frozen=True, rename="camel"):
    exit_code: int = 0
    cursor: str = ""  # for `events`: where the next Query goes on


class Answer(msgspec.Struct, frozen=True, rename="camel"):
    format: int
    version: str  # the release that answered
    outcome: Outcome = Outcome()
    blocks: tuple[Block, ...] = ()
    error: str = ""  # why the command failed, with the exit code 2 or 3
