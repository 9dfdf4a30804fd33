"""Calls that name many instances. EC2 fails such a call for one bad id, so that id is found and left out."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tidepack.adapters.aws.api import AwsError, Json
from tidepack.ports.errors import BusyError

_MAX_FAILED_CALLS = 12  # enough to halve a batch down to its first id
_INSTANCE_ID = re.compile(r"\bi-\w+")


class Answers(NamedTuple):
    replies: list[tuple[Sequence[str], Json]]  # each with the ids that it was for
    errors: dict[str, AwsError]  # by id


def call_in_batches(call: Callable[[Sequence[str]], Json], ids: Sequence[str], size: int, code: str = "") -> Answers:
    """An error whose code starts with `code` is put down to single ids, and any other is raised.

    If calls keep failing, some ids are left without an answer. Those that come first are tried first.
    """
    answers, failed_calls = Answers([], {}), 0
    waiting = [ids[start : start + size] for start in range(0, len(ids), size)]
    while waiting and failed_calls < _MAX_FAILED_CALLS:
        batch = waiting.pop(0)
        try:
            answers.replies.append((batch, call(batch)))
        except BusyError:
            if not (answers.replies or answers.errors):
                raise
            break
        except AwsError as error:
            if not error.code.startswith(code):
                raise
            failed_calls += 1
            named = set(batch if len(batch) == 1 else _INSTANCE_ID.findall(error.detail))
            answers.errors.update((name, error) for name in batch if name in named)
            rest = [name for name in batch if name not in named]
            # EC2 usually names all the bad ids at once. If it names none, or one at a time, halving is quicker.
            middle = len(rest) if failed_calls == 1 and len(rest) < len(batch) else (len(rest) + 1) // 2
            waiting[:0] = filter(None, (rest[:middle], rest[middle:]))
    return answers
