"""Tracks use of the database, so that the scheduler can stop polling while nobody uses it.

The scheduler keeps a mark in Valkey, which others remove before they use the database.
So a Valkey that is down or has lost its data makes the installation look busy, never idle.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from django.conf import settings

from agentstate.core import valkey

AT_MOST_EVERY = 1  # Seconds between a process's reports.

_MARK, _IDLE = "agentstate:untouched", "agentstate:idle"
_is_noticed: ContextVar[bool] = ContextVar("is_noticed", default=True)
_reported_at = -float("inf")
_retrying = threading.Lock()


def report() -> None:
    """Report activity. Call it before using the database, so that a kill cannot lose the report."""
    global _reported_at
    if _is_noticed.get() and time.monotonic() > _reported_at + AT_MOST_EVERY and settings.REDIS_URL:
        _reported_at = time.monotonic()
        if not (_retrying.locked() or _remove_mark()) and _retrying.acquire(blocking=False):
            threading.Thread(target=_retry, daemon=True).start()


@contextmanager
def unnoticed() -> Iterator[None]:
    """Do not count this block as activity. For polling, which would otherwise prevent idling."""
    token = _is_noticed.set(False)
    try:
        yield
    finally:
        _is_noticed.reset(token)


def mark() -> bytes | None:
    """A token that changes after any activity. None if Valkey cannot be reached."""
    with suppress(*valkey.OUTAGES), valkey.client().pipeline() as pipeline:
        pipeline.set(_MARK, secrets.token_hex(8), nx=True)
        pipeline.get(_MARK)
        found: bytes = pipeline.execute()[1]
        return found
    return None


def declare_idle(since: bytes) -> None:
    """Announce that the installation is idle. The announcement expires unless it is repeated."""
    with suppress(*valkey.OUTAGES):
        valkey.client().set(_IDLE, since, ex=3)


def idle_since() -> bytes | None:
    """While the installation is idle, the `mark` with which that began. Otherwise None."""
    with suppress(*valkey.OUTAGES):
        since: Any = settings.REDIS_URL and valkey.client().get(_IDLE)
        return since or None
    return None


def _remove_mark() -> bool:
    with suppress(*valkey.OUTAGES):
        valkey.client().delete(_MARK, _IDLE)
        return True
    return False


def _retry() -> None:
    """Keep trying to report. The scheduler may still reach Valkey, though this process cannot."""
    while not _remove_mark():
        time.sleep(AT_MOST_EVERY)
    _retrying.release()
