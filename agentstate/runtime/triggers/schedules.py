"""Schedules.

A tick's run and the schedule's next time commit together, under the schedule's lock. So each tick
runs once, however many schedulers there are and whenever one is killed. A tick that cannot run yet
stays due, and one run then covers all the ticks that were missed.
"""

import uuid
import zoneinfo
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import islice, takewhile

from django.db.models import Exists, OuterRef, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals.models import Status as RequestStatus
from agentstate.conversations import library
from agentstate.conversations.messages import Message
from agentstate.core import clock
from agentstate.core.refusals import Conflict, Invalid, NotAllowed
from agentstate.core.sweeps import Sweep
from agentstate.runtime.engine import runs
from agentstate.runtime.models import (
    UNFINISHED,
    Run,
    RunStatus,
    Schedule,
    Tick,
    open_questions,
    requests_of,
)
from agentstate.runtime.triggers import cron as crontab
from agentstate.runtime.triggers import ownership

Status = Schedule.Status

HISTORY = 500  # Ticks that are kept for each schedule. The audit record has them all.
MAX_MISSED = 10_000  # They are counted no further.
RESTORED = "Restored from a backup. It may have run since, so check that before you resume it."
UNANSWERED = "Stopped: its schedule's next run was due, and its question had no answer."
_ticks, _questions = Sweep("A schedule's tick"), Sweep("Stopping a tick that has no answer")


def create(
    *, agent: str, content: str, cron: str, timezone: str, by: Member, key: str = ""
) -> Schedule:
    """The same `key` from the same member gives the same schedule."""
    terms = {"agent": agent, "content": content, "cron": cron, "timezone": timezone}
    pk = library.id_for(by, f"schedule:{key}") if key else uuid.uuid4()
    with scope.of_member(by):
        if not Schedule.objects.filter(pk=pk).exists():
            ownership.check_new(Schedule, by, agent, content)
        next_at = _checked_next_time(content, cron, timezone)
        fields = terms | {"organisation_id": by.organisation_id, "owner": by, "next_at": next_at}
        schedule, is_new = Schedule.objects.get_or_create(pk=pk, defaults=fields)
        if is_new:
            ownership.record_change(schedule, "created", by, facts=_timing(schedule))
        elif any(getattr(schedule, name) != value for name, value in terms.items()):
            raise Conflict("This idempotency key was used for another schedule.")
    return schedule


def change(schedule: Schedule, *, by: Member, **changes: str) -> None:
    """Change its `content`, `cron` or `timezone`."""
    ownership.require_owner(schedule, by)
    with _locked(schedule):
        before = _timing(schedule)
        vars(schedule).update(changes)
        next_at = _checked_next_time(schedule.content, schedule.cron, schedule.timezone)
        if schedule.next_at and _timing(schedule) != before:
            schedule.next_at = next_at
        schedule.save()
        ownership.record_change(schedule, "changed", by, facts=_timing(schedule))


def pause(schedule: Schedule, *, by: Member) -> None:
    ownership.require_owner_or_admin(schedule, by)
    with _locked(schedule):
        if schedule.status == Status.ACTIVE:
            why = "" if by.pk == schedule.owner_id else "An admin paused it."
            _stop(schedule, Status.PAUSED, why, by)


def resume(schedule: Schedule, *, by: Member) -> None:
    """Resume a schedule from its next time. Ticks that it missed do not run."""
    ownership.require_owner(schedule, by)
    with _locked(schedule):
        ownership.require_access(schedule)
        if schedule.status != Status.ACTIVE:
            schedule.status, schedule.detail = Status.ACTIVE, ""
            schedule.next_at = crontab.next_time(schedule.cron, schedule.timezone, clock.now())
            schedule.save()
            ownership.record_change(schedule, "resumed", by)


def run_now(schedule: Schedule, *, by: Member) -> Run:
    ownership.require_owner(schedule, by)
    with _locked(schedule):
        schedule.require_idle()
        return _run(schedule, clock.now(), by=by)


def end_unauthorised(among: QuerySet[Schedule], *, by: Member | None) -> None:
    for schedule in among.exclude(status=Status.ENDED).order_by("pk").select_for_update():
        _end_if_unauthorised(schedule, by)


def hold_restored() -> int:
    """Needs the scope of every organisation."""
    active = Schedule.objects.filter(status=Status.ACTIVE)
    return active.update(status=Status.PAUSED, next_at=None, detail=RESTORED)


def run_due() -> None:
    with scope.everywhere():
        waiting = Tick.objects.filter(schedule__in=_due(), run__status=RunStatus.WAITING)
        asking = [
            tick.run
            for tick in waiting.select_related("run")
            if tick.run and tick.run.open_question
        ]
    _questions.run(_stop_if_unanswered, asking)
    at_work = Exists(Tick.objects.filter(UNFINISHED, schedule=OuterRef("pk")))
    with scope.everywhere():
        due = list(_due().filter(~at_work).order_by("next_at").only("organisation"))
    _ticks.run(_tick_if_still_due, due)


def _stop_if_unanswered(run: Run) -> None:
    """Stop a run that waits on a question.

    Questions have no deadline, so it would block the schedule.
    """
    with runs.locked(run):
        is_in_review = requests_of(run).filter(status=RequestStatus.PENDING).exists()
        if run.status == RunStatus.WAITING and open_questions(run).exists() and not is_in_review:
            runs.halt(run, by=None, detail=UNANSWERED)


def _tick_if_still_due(listed: Schedule) -> None:
    with scope.of_organisation(listed.organisation_id):
        # Another scheduler may have it, or have had it since it was listed.
        if schedule := _due().select_for_update(skip_locked=True).filter(pk=listed.pk).first():
            _tick(schedule)


def _tick(schedule: Schedule) -> None:
    assert schedule.next_at
    if _end_if_unauthorised(schedule, None) or schedule.is_at_work():
        return
    now, due_at = clock.now(), schedule.next_at
    later = crontab.times(schedule.cron, schedule.timezone, due_at)
    missed = sum(1 for _ in islice(takewhile(lambda moment: moment <= now, later), MAX_MISSED))
    try:
        _run(schedule, now, due_at=due_at, missed=missed)
    except Invalid:
        waiting = f"Waiting until an agent called {schedule.agent} is loaded."
        Schedule.objects.filter(pk=schedule.pk).exclude(detail=waiting).update(detail=waiting)
    else:
        schedule.next_at = crontab.next_time(schedule.cron, schedule.timezone, now)
        schedule.detail = ""
        schedule.save(update_fields=["next_at", "detail"])


def _run(
    schedule: Schedule,
    now: datetime,
    *,
    by: Member | None = None,
    due_at: datetime | None = None,
    missed: int = 0,
) -> Run:
    local = now.astimezone(zoneinfo.ZoneInfo(schedule.timezone))
    title = f"{library.title_from(schedule.content)} · {local.day} {local:%b, %H:%M}"
    when = f"{local:%A}, {local.day} {local:%B %Y at %H:%M}, {schedule.timezone} time"
    message = Message("user", schedule.content, note=f"Sent by a schedule on {when}.")
    run = ownership.start_run(schedule, message, title=title)
    schedule.ticks.create(due_at=due_at, missed=missed, run=run)
    Tick.objects.filter(pk__in=schedule.ticks.order_by("-pk").values("pk")[HISTORY:]).delete()
    about = {"run_id": run.pk, "conversation_id": run.conversation_id, "facts": {"missed": missed}}
    ownership.record_change(schedule, "ran", by, **about)
    return run


def _end_if_unauthorised(schedule: Schedule, by: Member | None) -> bool:
    try:
        ownership.require_access(schedule)
    except NotAllowed:
        _stop(schedule, Status.ENDED, f"Its owner lost the right to use {schedule.agent}.", by)
    return schedule.status == Status.ENDED


def _stop(schedule: Schedule, status: Schedule.Status, detail: str, by: Member | None) -> None:
    schedule.status, schedule.detail, schedule.next_at = status, detail, None
    schedule.save(update_fields=["status", "detail", "next_at"])
    ownership.record_change(schedule, status, by)


def _checked_next_time(content: str, cron: str, timezone: str) -> datetime:
    ownership.check_content(content)
    if not content.strip():
        raise Invalid("Write the message that it sends.", field="content")
    return crontab.next_time(cron, timezone, clock.now())


def _timing(schedule: Schedule) -> dict[str, str]:
    return {"cron": schedule.cron, "timezone": schedule.timezone}


def _due() -> QuerySet[Schedule]:
    return Schedule.objects.filter(next_at__lte=clock.Now())


@contextmanager
def _locked(schedule: Schedule) -> Iterator[None]:
    with scope.of_organisation(schedule.organisation_id):
        try:
            schedule.refresh_from_db(from_queryset=Schedule.objects.select_for_update())
        except Schedule.DoesNotExist:
            raise Conflict("This schedule has been deleted.") from None
        yield
