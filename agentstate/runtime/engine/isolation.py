"""Does a piece of a run's work in a process of its own, so that it can harm no other run.

The worker keeps the lease, and the child writes under it. Children are forked from a server that
has the agents loaded and no thread, so one is cheap and inherits no lock or connection.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from typing import Any

from agentstate.conversations.tips import Tip
from agentstate.core import background
from agentstate.core.database import OUTAGES
from agentstate.core.leases import LeaseLost, draining
from agentstate.runtime.calls import suspects
from agentstate.runtime.concurrency.timeouts import TICK, Overdue
from agentstate.runtime.definitions import registry
from agentstate.runtime.engine.leases import Lease
from agentstate.runtime.models import Run

logger = logging.getLogger(__name__)

MAX_PROCESSES = 32  # For each worker.
GRACE = 3  # Seconds that a child has to end by itself.

_context = multiprocessing.get_context("forkserver")
_slots = threading.BoundedSemaphore(MAX_PROCESSES)
_enabled, _is_child = threading.Event(), threading.Event()
_reloading = threading.Event()  # The agents may have changed since the fork server loaded them.
is_enabled, is_child = _enabled.is_set, _is_child.is_set


class ChildDied(Exception):
    """The child process ended before its work did. The message says how."""


def enable(preload: str, *, is_needed: bool, is_reloading: bool = False) -> None:
    """Allow child processes. Importing `preload` must set Django up and load the agents."""
    _context.set_forkserver_preload([preload])
    _enabled.set()
    if is_reloading:
        _reloading.set()
    background.repeat(suspects.follow, every=1)
    if is_needed:  # Otherwise the server starts at its first use, and most workers never have one.
        forkserver.ensure_running()


def run(
    lease: Lease,
    work: Callable[..., None],
    *arguments: Any,
    may_wait: bool = True,
    is_harmless: bool = False,
    timeout: timedelta | None = None,
) -> bool:
    """Call `work(lease, *arguments)` in a child, then reload the lease.

    Returns False if no child could start. If `is_harmless`, losing the lease kills the child.
    """
    if not (is_enabled() and _slots.acquire(blocking=may_wait)):
        return False
    ours, theirs = _context.Pipe()
    tip = replace(lease.tip, recent=lease.tip.recent[-1:])
    given = (theirs, lease.run, tip, lease.worked, work, arguments, _reloading.is_set())
    child: Any = _context.Process(target=_work_in_child, args=given)
    try:
        try:
            with theirs:
                child.start()
            if ours.recv() == "declined":
                return False
        except (OSError, EOFError):
            logger.exception("No process could be started for run %s.", lease.run.pk)
            return False
        lease.process_id = child.pid
        death = _follow(lease, child, ours, is_harmless, timeout)
    finally:
        lease.process_id = None
        ours.close()
        _slots.release()
    lease.reload()
    if death:
        logger.warning("Run %s: %s", lease.run.pk, death)
        lease.run.crashes = lease.run.crashes or 1  # Isolate it until it makes progress.
        raise ChildDied(death)
    return True


def _follow(
    lease: Lease, child: Any, pipe: Connection, is_harmless: bool, timeout: timedelta | None
) -> str | None:
    """Wait for the child, passing news on to it. Returns how it died, if it did."""
    began, lost_at, told = time.monotonic(), None, (False, False, False)
    with suppress(OSError, EOFError):
        while not pipe.poll(TICK) and child.is_alive():
            news = (lease.lost.is_set(), lease.run.paused, draining.is_set())
            if news != told:
                with suppress(OSError):  # It has just ended.
                    pipe.send(told := news)
            now = time.monotonic()
            lost_at = lost_at or (now if is_harmless and lease.lost.is_set() else None)
            if lost_at and now > lost_at + GRACE:
                child.kill()
                return None
            if timeout and now > began + timeout.total_seconds() + GRACE:
                child.kill()
                child.join(GRACE)
                return str(Overdue(timeout))
        if pipe.poll():
            pipe.recv()
            return None
    child.join(GRACE)
    code = child.exitcode or 0
    return f"Its process ended ({signal.strsignal(-code) if code < 0 else f'exit status {code}'})."


def _work_in_child(
    pipe: Connection,
    run: Run,
    tip: Tip,
    worked: timedelta,
    work: Callable[..., None],
    arguments: tuple[Any, ...],
    must_reload: bool,
) -> None:
    _is_child.set()
    run.worked = worked
    lease = Lease(run, tip)
    threading.Thread(target=_listen_to_worker, args=[pipe, lease], daemon=True).start()
    if must_reload:
        try:
            registry.reload()
        except registry.AgentsError:
            _tell(pipe, "declined")  # Only the worker has the last agents that loaded.
            return
    _tell(pipe, "began")
    with suppress(LeaseLost, *OUTAGES):  # The worker meets these itself.
        work(lease, *arguments)
    sys.stdout.flush()
    _tell(pipe, "ended")


def _tell(pipe: Connection, news: str) -> None:
    try:
        pipe.send(news)
    except OSError:  # The worker has died.
        os._exit(0)


def _listen_to_worker(pipe: Connection, lease: Lease) -> None:
    """Follow the worker's news. The pipe closes when the work is over or the worker dies."""
    with suppress(OSError, EOFError):
        while True:
            is_lost, is_paused, is_draining = pipe.recv()
            lease.run.paused |= is_paused
            if is_lost:
                lease.lost.set()
            if is_draining:
                draining.set()
    os._exit(0)
