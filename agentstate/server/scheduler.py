"""Periodic tasks, each in a thread of its own. Any number of schedulers may run."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import redis
from django.core.management import call_command

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import lifecycle, outbox
from agentstate.audit import chain
from agentstate.conversations import storage
from agentstate.conversations.importing import jobs
from agentstate.core import background
from agentstate.core.database import OUTAGES
from agentstate.memory import distillation, memories, vectors
from agentstate.runtime.engine import wakeups
from agentstate.runtime.privacy import retention
from agentstate.runtime.rehearsal import jobs as rehearsals
from agentstate.runtime.rehearsal import work
from agentstate.runtime.triggers import schedules

logger = logging.getLogger(__name__)


class Notifier:
    """Sends notifications. Each destination has its own thread, so a dead one delays no other."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(max_workers=32, thread_name_prefix="courier")
        self._busy: dict[int | None, Future[None]] = {}

    def dispatch(self) -> None:
        self._busy = {where: job for where, job in self._busy.items() if not job.done()}
        for where in outbox.due_destinations():
            if where not in self._busy:
                self._busy[where] = self._threads.submit(_attempt, outbox.deliver_to, where)


def start_tasks() -> None:
    tasks: list[tuple[Callable[[], None], float]] = [
        (wakeups.wake_due, 0.5),
        (schedules.run_due, 1),
        (lifecycle.enforce_deadlines, 1),
        (chain.seal_everywhere, 1),
        (Notifier().dispatch, 1),
        (jobs.run_due, 1),
        (work.wake_due, 1),
        (storage.remove_discarded, 2),
        (_embed, 1),
        (_distil, 5),
        (memories.remove_expired, 30),
        (retention.enforce_everywhere, 30),
        (rehearsals.remove_old, 600),
        (_clear_sessions, 3600),
    ]
    for task, interval in tasks:
        background.repeat(partial(_attempt, task), every=interval)


def _embed() -> None:
    # On Linux this is the one thread's priority. Nobody waits for it, and it can take a core.
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
    vectors.fill()


def _distil() -> None:
    def ask(instructions: str, material: str, member: Member) -> str:
        from agentstate.runtime.llm import providers  # Slow to import, and large.

        return providers.distil(instructions, material, member)

    distillation.distil_due(ask)


def _clear_sessions() -> None:
    with scope.everywhere():
        call_command("clearsessions")


def _attempt(task: Callable[..., None], *arguments: object) -> None:
    try:
        task(*arguments)
    except (*OUTAGES, redis.RedisError) as error:
        logger.warning("%s will try again: %s", task.__name__, error)
    except Exception:
        logger.exception("%s failed.", task.__name__)
