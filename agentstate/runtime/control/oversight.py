"""What an admin can see of the organisation's runs, and do to them."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Exists, OuterRef, Prefetch, Q, QuerySet
from django.db.models.functions import TruncDate

from agentstate.accounts.models import Member
from agentstate.core import clock
from agentstate.core.refusals import Conflict
from agentstate.runtime.engine import retrying, runs
from agentstate.runtime.models import Phase, Run, RunKind, RunStatus, ToolCall
from agentstate.runtime.reporting.run_events import record_run_event
from agentstate.runtime.transitions import CallStatus

RESTORED = "Restored from a backup. It may have done more since; an admin must check and resume it."
OVERDUE = timedelta(seconds=30)

# A run in one of these phases is paused when a worker next has it at a checkpoint.
_PAUSED_LATER = {
    Phase.BEHIND_ANOTHER,
    Phase.HELD_BY_WORKER,
    Phase.HELD_BY_PROGRAM,
    Phase.NEEDS_ATTENTION,
}


def groups() -> dict[str, Q]:
    stuck = Q(status=RunStatus.NEEDS_ATTENTION) | Q(due_at__lt=clock.after(-OVERDUE))
    unfinished = Q(finished_at=None)
    return {
        "running": unfinished & Q(status__in=[RunStatus.RUNNING, RunStatus.QUEUED]) & ~stuck,
        "waiting": unfinished & Q(status=RunStatus.WAITING) & ~stuck,
        "stuck": unfinished & stuck,
        "paused": unfinished & Q(paused=True),
        "failed": Q(status=RunStatus.FAILED),
        "all": Q(),
    }


def of(admin: Member, group: str) -> QuerySet[Run]:
    admin.require_admin()
    return Run.objects.filter(groups()[group], organisation=admin.organisation_id)


def by_day(admin: Member, since: datetime) -> list[dict[str, Any]]:
    """How many runs began on each day that had any, and how many of those have failed."""
    days = of(admin, "all").filter(created_at__gte=since).values(day=TruncDate("created_at"))
    figures = days.annotate(runs=Count("*"), failures=Count("pk", filter=groups()["failed"]))
    return [dict(row) for row in figures.order_by("day")]


def open_calls() -> Prefetch:
    """Prefetch `open_calls` on each run: its calls that have started and have no known outcome."""
    begun = ToolCall.objects.filter(status__in=[CallStatus.STARTED, CallStatus.UNKNOWN])
    return Prefetch("calls", begun.order_by("position"), to_attr="open_calls")


def cut_off_in_paused_runs(admin: Member) -> QuerySet[ToolCall]:
    """Started actions in paused runs that lost their worker. Their outcome is checked on resume."""
    idle = of(admin, "paused").exclude(kind=RunKind.PROGRAM).exclude(phase=Phase.HELD_BY_WORKER)
    return ToolCall.objects.filter(run__in=idle, status=CallStatus.STARTED, effect="once")


def pause(run: Run, *, by: Member) -> None:
    """Pause a run and its sub-agents, each at its next checkpoint."""
    by.require_admin()
    with runs.locked(run):
        if run.finished_at:
            raise Conflict("This run has ended.")
        if not run.paused:
            Run.objects.filter(pk=run.pk).update(paused=True)
            if run.phase not in _PAUSED_LATER:
                runs.pause(run)
            record_run_event(run, "run.paused", by)
        for child in run.children.filter(finished_at=None):
            pause(child, by=by)


def resume(run: Run, *, by: Member) -> None:
    by.require_admin()
    with runs.locked(run):
        if not run.paused:
            raise Conflict("This run is not paused.")
        Run.objects.filter(pk=run.pk).update(paused=False)
        is_held = run.started_at and not run.finished_at and run.status != RunStatus.RUNNING
        if is_held and not run.calls.filter(status=CallStatus.UNKNOWN).exists():
            runs.resume(run)
        record_run_event(run, "run.resumed", by)
        for child in run.children.filter(finished_at=None, paused=True):
            resume(child, by=by)


def cancel(run: Run, *, by: Member) -> None:
    by.require_admin()
    with runs.locked(run):
        if run.finished_at:
            raise Conflict(f"Too late: this run has ended already, as {run.status}.")
        runs.halt(run, by=by)


def resumable(admin: Member) -> QuerySet[Run]:
    """The stuck runs that an admin can resume without settling a call first."""
    in_doubt = ToolCall.objects.filter(run=OuterRef("pk"), status=CallStatus.UNKNOWN)
    return of(admin, "stuck").filter(~Exists(in_doubt), phase=Phase.NEEDS_ATTENTION)


def resume_or_retry(run: Run, *, by: Member) -> None:
    by.require_admin()
    with runs.locked(run):
        if run.paused and not run.finished_at:
            resume(run, by=by)
        elif retrying.can_retry(run):
            retrying.retry(run, by=by)
        elif run.phase == Phase.AWAITING_SUB_AGENTS:
            raise Conflict("It goes on by itself once its sub-agents do.")
        elif run.status == RunStatus.NEEDS_ATTENTION:
            raise Conflict("An unknown outcome has to be settled first.")
        else:
            raise Conflict("Only a run that is paused, stuck or the last to fail can go on.")


def hold_restored() -> int:
    """Pause every unfinished run after a restore. Needs the scope of every organisation."""
    unfinished = Run.objects.filter(finished_at=None)
    unfinished.filter(started_at__isnull=False).update(
        phase=Phase.NEEDS_ATTENTION,
        status=RunStatus.NEEDS_ATTENTION,
        detail=RESTORED,
        due_at=None,
        claimed_at=None,
    )
    return unfinished.update(paused=True)
