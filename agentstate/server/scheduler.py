"""Periodic tasks, each in a thread of its own. Any number of schedulers may run."""

import logging
import os
import threading
from collections.abc import Callable
from functools import partial

import redis
from django.core.management import call_command

from agentstate.accounts import scope
from agentstate.approvals import lifecycle
from agentstate.audit import chain
from agentstate.core import activity, background, database
from agentstate.core.database import OUTAGES
from agentstate.documents import indexing
from agentstate.http import mcp_clients
from agentstate.memory import forgetting, vectors
from agentstate.runtime.engine import wakeups
from agentstate.runtime.privacy import retention
from agentstate.runtime.rehearsal import lifecycle as rehearsals
from agentstate.runtime.triggers import schedules
from agentstate.server import jobs
from agentstate.server.idling import Idling

logger = logging.getLogger(__name__)


class Task:
    """`next_due` is a query for when it next has work. It is far cheaper than a pass."""

    def __init__(self, work: Callable[[], None], every: float, next_due: str = "") -> None:
        self.work, self.every, self.next_due = work, every, next_due
        self.at_work = threading.Lock()

    def run_if(self, awake: threading.Event) -> None:
        awake.wait()
        with self.at_work:
            self._attempt()

    def run_unless_at_work(self) -> bool:
        if not self.at_work.acquire(timeout=1):
            return False
        try:
            return self._attempt()
        finally:
            self.at_work.release()

    def _attempt(self) -> bool:
        try:
            with activity.unnoticed():
                if not self.next_due or self._is_due():
                    self.work()
        except (*OUTAGES, redis.RedisError) as error:
            logger.warning("%s will try again: %s", self.work.__name__, error)
        except Exception:
            logger.exception("%s failed.", self.work.__name__)
        else:
            return True
        return False

    def _is_due(self) -> bool:
        with scope.everywhere(atomic=False):
            return bool(database.fetch_value(f"SELECT ({self.next_due}) <= agentstate_now()"))


def start_tasks() -> None:
    """New work that falls due by the clock should be a job, which idling already knows of."""
    tasks = [
        Task(wakeups.wake_due, 0.5, "SELECT min(due_at) FROM runtime_run WHERE due_at NOTNULL"),
        Task(schedules.run_due, 1, "SELECT min(next_at) FROM runtime_schedule"),
        Task(
            lifecycle.enforce_deadlines,
            1,
            "SELECT min(due_at) FROM approvals_approvalrequest WHERE status = 'pending'",
        ),
        Task(chain.seal_everywhere, 1, "SELECT agentstate_now() FROM audit_unsealed LIMIT 1"),
        Task(
            jobs.wake_due, 1, "SELECT min(due_at) FROM jobs_job WHERE kind <> 'command_rehearsal'"
        ),
        Task(_embed, 1),
        Task(forgetting.remove_expired, 30),
        Task(retention.enforce_everywhere, 30),
        Task(rehearsals.remove_old, 600),
        Task(indexing.follow_model, 600),
        Task(_clear_sessions, 3600),
        Task(mcp_clients.remove_unused, 3600),
    ]
    # Not embedding, which would lower the priority of the thread that runs the last round.
    others = [task for task in tasks if task.work is not _embed]
    idling = Idling(
        next_due=[task.next_due for task in tasks if task.next_due],
        last_round=lambda: all(task.run_unless_at_work() for task in others),
    )
    threading.Thread(target=idling.run_forever, daemon=True).start()
    for task in tasks:
        background.repeat(partial(task.run_if, idling.awake), every=task.every)


def _embed() -> None:
    # On Linux this is the one thread's priority. Nobody waits for it, and it can take a core.
    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
    vectors.fill()


def _clear_sessions() -> None:
    with scope.everywhere():
        call_command("clearsessions")
