"""Claims a job, keeps its lease while its handler works, and then ends it or puts it off.

A handler that returns is done. One that raises is tried again after a backoff, as is one whose
process dies, and no other job is held up. A kind that is to give up looks at `job.failures`.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import IntegrityError
from django.db.models import QuerySet

from agentstate.accounts import scope
from agentstate.core import clock, exact
from agentstate.core.database import OUTAGES
from agentstate.core.leases import LeaseLost, draining, renewal_interval
from agentstate.jobs import queue
from agentstate.jobs.models import Job

logger = logging.getLogger(__name__)

FIRST_RETRY = timedelta(seconds=5)
LONGEST_RETRY = timedelta(hours=1)
CRASHED = "Its process died, or lost the database."


class Postpone(Exception):
    """Raised by a handler whose work cannot be done yet, or is not finished. It is no failure."""

    def __init__(self, until: datetime | timedelta = timedelta()) -> None:
        self.due_at = clock.after(until) if isinstance(until, timedelta) else until


class JobFailed(Exception):
    """A failure whose message is shown to admins. `retry_in` replaces the usual backoff."""

    def __init__(self, sentence: str, *, retry_in: timedelta | None = None) -> None:
        super().__init__(sentence)
        self.retry_in = retry_in


class JobLease:
    def __init__(self, job: Job) -> None:
        self.job, self.lost = job, threading.Event()

    def renew(self) -> None:
        """Called last in a transaction, this lets it commit only while the lease is ours."""
        self._update(due_at=clock.after(settings.AGENTSTATE_LEASE))

    def note_progress(self) -> None:
        """Like `renew`, and earlier failures no longer count."""
        self._update(failures=0, error="", due_at=clock.after(settings.AGENTSTATE_LEASE))
        self.job.failures = 0

    def finish(self) -> None:
        """End the job in the caller's transaction, which commits only while the lease is ours."""
        with scope.of_organisation(self.job.organisation_id):
            if not self._ours().delete()[0]:
                raise LeaseLost
        self.lost.set()

    def release(self, due_at: Any, **fields: Any) -> None:
        self._update(is_held=False, epoch=self.job.epoch + 1, due_at=due_at, **fields)

    def renew_until_lost(self) -> None:
        while not self.lost.wait(renewal_interval()):
            try:
                self.renew()
            except LeaseLost:
                self.lost.set()
            except DatabaseError as error:
                logger.warning("Could not renew the lease of job %s: %s", self.job.pk, error)

    def _update(self, **fields: Any) -> None:
        with scope.of_organisation(self.job.organisation_id, atomic=False):
            is_ours = self._ours().update(**fields)
        if not is_ours:
            raise LeaseLost

    def _ours(self) -> QuerySet[Job]:
        return Job.objects.filter(pk=self.job.pk, epoch=self.job.epoch)


Handler = Callable[[JobLease], None]


def run_lane(job_id: int, handler: Handler) -> None:
    """Run a job, and then those that are due in its lane.

    It stops at a failure, so that a receiver which does not answer costs one wait at a time.
    """
    while (job := run(job_id, handler)) and (following := queue.next_in_lane(job)):
        job_id = following


def run(job_id: int, handler: Handler) -> Job | None:
    """Returns the job, unless it failed or could not be claimed."""
    if draining.is_set() or not (lease := _claim(job_id)):
        return None
    threading.Thread(target=lease.renew_until_lost, daemon=True).start()
    try:
        with suppress(LeaseLost):  # Another process has it, or it was cancelled.
            return lease.job if _succeeds(lease, handler) else None
        return None
    finally:
        lease.lost.set()


def backoff(failures: int) -> timedelta:
    """How long to wait after this many failures in a row."""
    return min(FIRST_RETRY * (1 << min(failures - 1, 20)), LONGEST_RETRY)


def _claim(job_id: int) -> JobLease | None:
    due = Job.objects.filter(pk=job_id, due_at__lte=clock.Now())
    with suppress(IntegrityError), scope.everywhere():  # Another job in its lane is held.
        if job := due.select_for_update(skip_locked=True, no_key=True).first():
            if job.is_held:
                job.failures, job.error = job.failures + 1, CRASHED
            job.is_held, job.epoch = True, job.epoch + 1
            job.due_at = clock.now() + settings.AGENTSTATE_LEASE
            job.save()
            return JobLease(job)
    return None


def _succeeds(lease: JobLease, handler: Handler) -> bool:
    try:
        handler(lease)
    except Postpone as postponed:
        lease.release(postponed.due_at)
    except KeyboardInterrupt:
        lease.release(clock.Now())
        raise
    except (LeaseLost, *OUTAGES):
        raise
    except JobFailed as failure:
        _fail(lease, str(failure), failure.retry_in)
        return False
    except Exception as error:
        logger.exception("Job %s (%s) failed.", lease.job.pk, lease.job.kind)
        _fail(lease, f"{type(error).__name__}. The server's log has the details.")
        return False
    else:
        with suppress(LeaseLost):  # The handler may have finished it with its last write.
            lease.finish()
    return True


def _fail(lease: JobLease, sentence: str, retry_in: timedelta | None = None) -> None:
    failures = lease.job.failures + 1
    due_at = clock.after(retry_in or backoff(failures))
    lease.release(due_at, failures=failures, error=exact.clean(sentence)[:500])
