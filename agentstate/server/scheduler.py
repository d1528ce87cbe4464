"""Periodic tasks, each in a thread of its own. Any number of schedulers may run."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import redis
from django.core.management import call_command

from agentstate.accounts import scope
from agentstate.approvals import lifecycle, outbox
from agentstate.audit import chain
from agentstate.conversations import storage
from agentstate.conversations.importing import jobs
from agentstate.core import activity, background
from agentstate.core.database import OUTAGES
from agentstate.memory import distillation, forgetting, vectors
from agentstate.runtime.engine import wakeups
from agentstate.runtime.privacy import retention
from agentstate.runtime.rehearsal import jobs as rehearsals
from agentstate.runtime.rehearsal import work
from agentstate.runtime.triggers import schedules
from agentstate.server.idling import Idling

logger = logging.getLogger(__name__)


class Notifier:
    """Sends notifications. Each destination has its own thread, so a dead one delays no other."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(max_workers=32, thread_name_prefix="courier")
        self._busy: dict[int | None, Future[bool]] = {}

    def dispatch(self) -> None:
        self._busy = {where: job for where, job in self._busy.items() if not job.done()}
        for where in outbox.due_destinations():
            if where not in self._busy:
                self._busy[where] = self._threads.submit(_attempt, outbox.deliver_to, where)


class Task:
    def __init__(self, work: Callable[[], None], every: float) -> None:
        self.work, self.every, self.at_work = work, every, threading.Lock()

    def run_if(self, awake: threading.Event) -> None:
        awake.wait()
        with self.at_work:
            _attempt(self.work)

    def run_unless_at_work(self) -> bool:
        if not self.at_work.acquire(timeout=1):
            return False
        try:
            return _attempt(self.work)
        finally:
            self.at_work.release()


def start_tasks() -> None:
    """What falls due by the clock must also be in `idling._NEXT_DUE`, or it may wait an hour."""
    tasks = [
        Task(wakeups.wake_due, 0.5),
        Task(schedules.run_due, 1),
        Task(lifecycle.enforce_deadlines, 1),
        Task(chain.seal_everywhere, 1),
        Task(Notifier().dispatch, 1),
        Task(jobs.run_due, 1),
        Task(work.wake_due, 1),
        Task(storage.remove_discarded, 2),
        Task(_embed, 1),
        Task(_distil, 5),
        Task(forgetting.remove_expired, 30),
        Task(retention.enforce_everywhere, 30),
        Task(rehearsals.remove_old, 600),
        Task(_clear_sessions, 3600),
    ]
    # Not embedding, which would lower the priority of the thread that runs the last round.
    others = [task for task in tasks if task.work is not _embed]
    idling = Idling(last_round=lambda: all(task.run_unless_at_work() for task in others))
    threading.Thread(target=idling.run_forever, daemon=True).start()
    for task in tasks:
        background.repeat(partial(task.run_if, idling.awake), every=task.every)


def _embed() -> None:
    # On Linux this is the one thread's priority. Nobody waits for it, and it can take a core.
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
    vectors.fill()


def _distil() -> None:
    def ask(*asked: Any) -> str:
        from agentstate.runtime.llm import providers  # Slow to import, and large.

        return providers.distil(*asked)

    distillation.distil_due(ask)


def _clear_sessions() -> None:
    with scope.everywhere():
        call_command("clearsessions")


def _attempt(task: Callable[..., None], *arguments: object) -> bool:
    try:
        with activity.unnoticed():
            task(*arguments)
    except (*OUTAGES, redis.RedisError) as error:
        logger.warning("%s will try again: %s", task.__name__, error)
    except Exception:
        logger.exception("%s failed.", task.__name__)
    else:
        return True
    return False
