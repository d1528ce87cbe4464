"""Taking files out of Django's storage once the rows that named them are gone."""

import logging
from datetime import timedelta

from django.core.files.storage import default_storage

from agentstate.accounts import scope
from agentstate.core import database
from agentstate.core.errors import describe
from agentstate.jobs import queue, running
from agentstate.jobs.models import Job
from agentstate.jobs.running import JobFailed, JobLease, Postpone

logger = logging.getLogger(__name__)

_BACKUP_LOCK = 4
DURING_A_BACKUP = timedelta(seconds=2)  # Between looks at whether it has ended.


def discard(organisation_id: int, path: str) -> None:
    """Have a worker delete a file once this commits. A folder's path ends in a slash."""
    queue.add(Job.Kind.FILE_REMOVAL, organisation_id, subject=path)


def names_in(folder: str) -> list[str]:
    try:
        return default_storage.listdir(folder)[1]
    except FileNotFoundError:
        return []


def keep_files() -> None:
    """Keep workers from deleting any file until this transaction ends."""
    database.execute("SELECT pg_advisory_xact_lock_shared(%s, 0)", [_BACKUP_LOCK])


def remove_discarded() -> None:
    """Do now what is due, for a command beside which no worker may be running."""
    with scope.everywhere():
        removals = Job.objects.filter(kind=Job.Kind.FILE_REMOVAL).order_by("pk")
        job_ids = list(removals.values_list("pk", flat=True))
    for job_id in job_ids:
        running.run(job_id, remove)


def remove(lease: JobLease) -> None:
    """The handler of a file removal's job."""
    # A backup that begins after this look does not name the file; one that began before may.
    if not database.fetch_value("SELECT pg_try_advisory_xact_lock(%s, 0)", [_BACKUP_LOCK]):
        raise Postpone(DURING_A_BACKUP)
    path = lease.job.subject
    paths = [*(path + name for name in names_in(path)), path] if path.endswith("/") else [path]
    failures = []
    for file in paths:
        try:
            default_storage.delete(file)
        except Exception as error:  # The folder's other files still go.
            failures.append(error)
    if failures:
        logger.warning("Could not delete %s: %s", path, describe(failures[0]))
        cause = getattr(failures[0], "strerror", None) or type(failures[0]).__name__
        raise JobFailed(f"The storage did not delete it: {cause}.")
