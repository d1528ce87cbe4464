"""Adding jobs, finding those that are due, and those that keep failing."""

from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.core import clock
from agentstate.jobs.models import Job

FAILURES_TO_REPORT = 2  # One failure is common, and the next try mends it.


def add(
    kind: Job.Kind,
    organisation_id: int,
    *,
    subject: str = "",
    lane: str = "",
    due_at: datetime | None = None,
) -> Job:
    """The job commits with the caller's transaction. By default its lane is the organisation's."""
    with scope.of_organisation(organisation_id, atomic=False):
        job = _new(kind, organisation_id, subject, lane, due_at or clock.Now())
        job.save()
    del job.due_at  # It may be an expression. Django reads it if it is used.
    return job


def add_unless_present(kind: Job.Kind, organisation_id: int, *, subject: str, due_at: Any) -> None:
    """For a kind that has at most one job for a subject. Needs the organisation's scope."""
    job = _new(kind, organisation_id, subject, "", due_at)
    Job.objects.bulk_create([job], ignore_conflicts=True)


def due() -> list[int]:
    """The next due job of each lane in which no job is running, longest overdue first."""
    held = Job.objects.filter(kind=OuterRef("kind"), lane=OuterRef("lane"), is_held=True)
    jobs = _due().exclude(Exists(held.exclude(pk=OuterRef("pk"))))
    jobs = jobs.exclude(kind=Job.Kind.COMMAND_REHEARSAL)
    first_in_lane = jobs.order_by("kind", "lane", "due_at", "pk").distinct("kind", "lane")
    with scope.everywhere():
        return [pk for _, pk in sorted(first_in_lane.values_list("due_at", "pk"))]


def next_in_lane(job: Job) -> int | None:
    jobs = _due().filter(kind=job.kind, lane=job.lane).order_by("due_at", "pk")
    with scope.everywhere():
        return jobs.values_list("pk", flat=True).first()


def failing() -> QuerySet[Job]:
    return Job.objects.filter(failures__gte=FAILURES_TO_REPORT)


def failing_in_organisation(*, by: Member) -> QuerySet[Job]:
    by.require_admin()
    return failing().filter(organisation=by.organisation_id)


def make_due(jobs: QuerySet[Job]) -> int:
    """End these jobs' waits, and return how many there were. A lease is not cut short."""
    return jobs.filter(is_held=False).update(due_at=clock.Now())


def _due() -> QuerySet[Job]:
    return Job.objects.filter(due_at__lte=clock.Now())


def _new(kind: Job.Kind, organisation_id: int, subject: str, lane: str, due_at: Any) -> Job:
    lane = lane or f"organisation {organisation_id}"
    return Job(
        organisation_id=organisation_id, kind=kind, subject=subject, lane=lane, due_at=due_at
    )
