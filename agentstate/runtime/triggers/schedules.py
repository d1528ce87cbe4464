"""Schedules.

A tick's run and the schedule's next time commit together, under the schedule's lock. So each tick
runs once, however many schedulers there are and whenever one is killed. A tick that cannot run yet
stays due, and one run then covers all the ticks that were missed.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any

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
KEPT_DONE = 100  # Of a member's schedules that were for one time.
MAX_MISSED = 10_000  # They are counted no further.
RESTORED = "Restored from a backup. It may have run since, so check that before you resume it."
REMINDER = "It is {when}. Give me this reminder, which you set for now."
FIRST_YEAR, LAST_YEAR = 2000, 2200
UNANSWERED = "Stopped: its schedule's next run was due, and its question had no answer."
_ticks, _questions = Sweep("A schedule's tick"), Sweep("Stopping a tick that has no answer")


def create(
    *,
    agent: str,
    content: str,
    timezone: str,
    by: Member,
    cron: str = "",
    at: datetime | None = None,
    key: str = "",
    is_reminder: bool = False,
) -> Schedule:
    """The same `key` from the same member gives the same schedule."""
    at = _in_zone(at, timezone)
    terms = {"agent": agent, "content": content, "cron": cron, "at": at, "timezone": timezone}
    pk = library.id_for(by, f"schedule:{key}") if key else uuid.uuid4()
    with scope.of_member(by):
        fields = terms | {"organisation_id": by.organisation_id, "owner": by}
        if not Schedule.objects.filter(pk=pk).exists():
            ownership.check_new(Schedule, by, agent, content)
            _check_content(content)
            fields |= {"next_at": _next_time(Schedule(**terms)), "is_reminder": is_reminder}
        schedule, is_new = Schedule.objects.get_or_create(pk=pk, defaults=fields)
        if is_new:
            ownership.record_change(schedule, "created", by, facts=_timing(schedule))
        elif any(getattr(schedule, name) != value for name, value in terms.items()):
            raise Conflict("This idempotency key was used for another schedule.")
    return schedule


def change(schedule: Schedule, *, by: Member, **changes: Any) -> None:
    """Change its `content`, `cron`, `at` or `timezone`. One that is done runs at its new time."""
    ownership.require_owner(schedule, by)
    with _locked(schedule):
        before = _timing(schedule)
        replaced = {"cron": "", "at": None} if changes.get("cron") or changes.get("at") else {}
        vars(schedule).update(replaced | changes)
        schedule.at = _in_zone(schedule.at, schedule.timezone)
        _check_content(schedule.content)
        if _timing(schedule) != before:
            next_at = _next_time(schedule)
            if schedule.status in {Status.ACTIVE, Status.DONE}:
                schedule.status, schedule.next_at = Status.ACTIVE, next_at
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
            schedule.next_at = _next_time(schedule)
            schedule.save()
            ownership.record_change(schedule, "resumed", by)


def run_now(schedule: Schedule, *, by: Member) -> Run:
    ownership.require_owner(schedule, by)
    with _locked(schedule):
        schedule.require_idle()
        return _run(schedule, clock.now(), by=by)


def end_unauthorised(among: QuerySet[Schedule], *, by: Member | None) -> None:
    for schedule in (
        among.exclude(status__in=[Status.ENDED, Status.DONE]).order_by("pk").select_for_update()
    ):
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
    later = times_after(schedule, due_at)
    missed = sum(1 for _ in islice(takewhile(lambda moment: moment <= now, later), MAX_MISSED))
    try:
        _run(schedule, now, due_at=due_at, missed=missed)
    except Invalid:
        waiting = f"Waiting until an agent called {schedule.agent} is loaded."
        Schedule.objects.filter(pk=schedule.pk).exclude(detail=waiting).update(detail=waiting)
    else:
        schedule.next_at, schedule.detail = next(times_after(schedule, now), None), ""
        schedule.status = Status.ACTIVE if schedule.next_at else Status.DONE
        schedule.save(update_fields=["next_at", "detail", "status"])
        if schedule.status == Status.DONE:
            done = Schedule.objects.filter(owner=schedule.owner_id, status=Status.DONE)
            Schedule.objects.filter(pk__in=done.order_by("-at").values("pk")[KEPT_DONE:]).delete()


def times_after(schedule: Schedule, moment: datetime) -> Iterator[datetime]:
    """The later times of a schedule that repeats. One that is for one time has none."""
    return crontab.times(schedule.cron, schedule.timezone, moment) if schedule.cron else iter(())


def _run(
    schedule: Schedule,
    now: datetime,
    *,
    by: Member | None = None,
    due_at: datetime | None = None,
    missed: int = 0,
) -> Run:
    local = now.astimezone(crontab.zone(schedule.timezone))
    title = f"{library.title_from(schedule.content)} · {local.day} {local:%b, %H:%M}"
    when = _in_words(local)
    message = Message("user", schedule.content, note=f"Sent by a schedule on {when}.")
    if schedule.is_reminder:  # An agent's words must not pass for the user's.
        note = REMINDER.format(when=when)
        message = replace(message, note=note, is_payload=True, tool="set_reminder")
    run = ownership.start_run(schedule, message, title=title, private=schedule.is_reminder)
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


def _check_content(content: str) -> None:
    ownership.check_content(content)
    if not content.strip():
        raise Invalid("Write the message that it sends.", field="content")


def _in_zone(at: datetime | None, timezone: str) -> datetime | None:
    """A time with no offset is in the schedule's time zone."""
    if at and not FIRST_YEAR <= at.year <= LAST_YEAR:
        raise Invalid(f"Give a time from {FIRST_YEAR} to {LAST_YEAR}.", field="at")
    return at and at.replace(tzinfo=at.tzinfo or crontab.zone(timezone)).astimezone(UTC)


def _next_time(schedule: Schedule) -> datetime:
    now = clock.now().astimezone(crontab.zone(schedule.timezone))
    if bool(schedule.cron) == bool(schedule.at):
        raise Invalid("Give either a cron expression or one time.", field="cron")
    if schedule.at and schedule.at <= now:
        raise Invalid(f"That time has passed. It is {_in_words(now)}.", field="at")
    return schedule.at or crontab.next_time(schedule.cron, schedule.timezone, now)


def when_in_words(schedule: Schedule) -> str:
    if schedule.at:
        return f"Once, on {_in_words(schedule.at.astimezone(crontab.zone(schedule.timezone)))}"
    return f"{crontab.in_words(schedule.cron)} ({schedule.timezone})"


def _in_words(local: datetime) -> str:
    return f"{local:%A}, {local.day} {local:%B %Y at %H:%M}, {local.tzinfo} time"


def _timing(schedule: Schedule) -> dict[str, str]:
    when = {"at": schedule.at.astimezone(UTC).isoformat()} if schedule.at else {}
    return {"cron": schedule.cron, **when, "timezone": schedule.timezone}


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
