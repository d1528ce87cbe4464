"""Which function does each kind of job, and how a job reaches a worker."""

import logging

from agentstate.approvals import outbox
from agentstate.approvals.evidence import sources
from agentstate.approvals.slack import delivery
from agentstate.conversations import storage
from agentstate.conversations.importing import imports
from agentstate.core.database import OUTAGES
from agentstate.documents import indexing
from agentstate.jobs import queue, running
from agentstate.jobs.models import Job
from agentstate.jobs.running import Handler, JobLease
from agentstate.memory import distillation
from agentstate.runtime.engine import undo_starts, wakeups
from agentstate.runtime.rehearsal import work

logger = logging.getLogger(__name__)

MAX_BACKLOG = 20  # Most of the queue's room is left to runs.


def _distil(lease: JobLease) -> None:
    from agentstate.runtime.llm import providers  # Slow to import, and large.

    distillation.distil(lease, providers.distil)


HANDLERS: dict[str, Handler] = {
    Job.Kind.NOTIFICATION: outbox.deliver,
    Job.Kind.IMPORT: imports.run_job,
    Job.Kind.DISTILLATION: _distil,
    Job.Kind.FILE_REMOVAL: storage.remove,
    Job.Kind.EVIDENCE: sources.run_job,
    Job.Kind.SLACK_MESSAGES: delivery.update_messages,
    Job.Kind.SLACK_BACKLOG: delivery.send_backlog,
    Job.Kind.INDEXING: indexing.run_job,
    Job.Kind.UNDO: undo_starts.run_job,
    Job.Kind.REHEARSAL: work.rehearse,
}


def wake_due() -> None:
    if due := queue.due():
        for job_id in due[: max(0, MAX_BACKLOG - wakeups.backlog())]:
            wakeups.wake(job_id, task=wakeups.JOB_TASK)


def run(job_id: int) -> None:
    try:
        running.run_lane(job_id, lambda lease: HANDLERS[lease.job.kind](lease))
    except OUTAGES as error:
        logger.warning("Job %s will go on when the database is back: %s", job_id, error)
