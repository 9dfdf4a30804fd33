"""Reads --since and --until."""

import re
from contextlib import suppress

from tidepack.manifests.common import duration, timestamp
from tidepack.model.base import InputError
from tidepack.model.history import DAY

_DAYS = re.compile(r"(\d{1,5}(?:\.\d+)?)d(.*)", re.ASCII)


def time_range(since: str, until: str, now: float) -> tuple[float, float]:
    start, end = _moment("--since", since, now), _moment("--until", until, now) if until else now
    if start >= end:
        raise InputError(f"--since: {since[:40]} is not before {f'--until {until[:40]}' if until else 'now'}")
    return start, end


def _moment(flag: str, text: str, now: float) -> float:
    text = text.strip()
    days = _DAYS.fullmatch(text)
    with suppress(InputError):
        if (seconds := duration((days[2] or "0") if days else text)) is not None:
            return max(now - seconds - (float(days[1]) * DAY if days else 0), 0)
    with suppress(InputError):
        if text:
            return max(timestamp(text), 0)
    raise InputError(
        f"{flag}: {text[:40]!r} is neither a duration such as 24h or 7d, nor a time such as 2026-01-31T12:00Z"
    )
