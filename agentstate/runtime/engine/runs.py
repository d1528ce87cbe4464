"""Changes to a run's state. Functions that check no right need the conversation's lock."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db.models import DurationField, F, QuerySet, Value
from django.db.models.functions import Coalesce

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import lifecycle
from agentstate.approvals.models import Status
from agentstate.audit.events import record
from agentstate.conversations import access, changes, cold
from agentstate.conversations.history import Tip
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Conversation
from agentstate.core import clock, database, exact
from agentstate.core.refusals import Conflict, NotAllowed
from agentstate.runtime.calls import stopped_calls
from agentstate.runtime.context import remembering
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.definitions import registry
from agentstate.runtime.engine.wakeups import wake_on_commit
from agentstate.runtime.models import TOKEN_COUNTS, Run, RunKind, RunStatus, Schedule, ToolCall
from agentstate.runtime.reporting import alerts, live
from agentstate.runtime.transitions import CallStatus

MAX_QUEUED = 100
LONG_DELAY = timedelta(minutes=1)
PAUSED = "Paused by an admin."

_WORKED = F("worked") + Coalesce(
    clock.Now() - F("claimed_at"), Value(timedelta()), output_field=DurationField()
)


def stop(run: Run, *, by: Member) -> None:
    """A guest stops only their own runs. Whoever stops someone else's is named."""
    with _controlled(run, by):
        if by.pk not in {run.sender_id, run.owner_id} and not by.is_admin:
            raise NotAllowed(f"Only {run.sender} and the chat's owner can stop this.")
        halt(run, by=by)


def lost_right(run: Run) -> str | None:
    """What the run's sender can no longer do, if they have lost a right that it needs."""
    if not (run.sender.is_active and access.can_take_part(run.sender, run.conversation)):
        return "can no longer take part in this conversation"
    if not _may_use_its_agent(run.sender, run):
        return "can no longer use this agent"
    return None


def _may_use_its_agent(member: Member, run: Run) -> bool:
    if run.parent_id and run.agent in agent_access.closed_to(member):
        return False
    return run.kind == RunKind.PROGRAM or agent_access.may_use(member, (run.root or run).agent)


def in_stopping_order(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Queued runs come first, because stopping the active run would start them."""
    return runs.order_by("conversation", "-created_at")


def halt_unauthorised(among: QuerySet[Run], *, by: Member | None) -> None:
    """Stop the runs whose sender has lost a right that they need."""
    for run in in_stopping_order(among.filter(finished_at=None)):
        if lost := lost_right(run):
            with locked(run):
                halt(run, by=by, detail=f"Stopped: its sender {lost}.")


def halt(run: Run, *, by: Member | None, detail: str = "") -> None:
    if run.finished_at:
        return
    if by and by.pk != run.sender_id:
        database.update(run, stopped_by_id=by.pk)
    at_work = [one for one in run.with_descendants() if one.status == RunStatus.RUNNING]
    started = ToolCall.objects.filter(run__in=at_work, status=CallStatus.STARTED)
    if acting := set(started.exclude(effect="read").values_list("run", flat=True)):
        # Cutting it off would leave the outcome unknown. The worker stops once it is recorded.
        database.update(run, stop_requested=True)
        record_change(run, "run.stop_requested", by)
        if run.pk not in acting:
            await_children(run)
            _halt_children(run, by)
    else:
        _keep_draft(run)
        finish(run, RunStatus.CANCELLED, detail, by=by)


def retry(run: Run, *, by: Member) -> None:
    """Go on from the last checkpoint. Nothing that has a result is done again."""
    with _controlled(run, by):
        if not can_retry(run):
            raise Conflict("Only the last run of a branch can be retried, after it failed.")
        if run.paused and not by.is_admin:
            raise NotAllowed("An admin has to resume this run.")
        if lost := lost_right(run):
            raise Conflict(f"{run.sender} sent this, and {lost}.")
        if not (by.is_admin or _may_use_its_agent(by, run)):
            raise NotAllowed("This run's agent is not open to you.")
        if run.is_triggered and run.finished_at:
            _require_idle_schedule(run)
        is_made = run.version_id or (run.finished_at and not registry.find(run.agent))
        if is_made and not run.parent_id:  # Its version may have been rolled back or withdrawn.
            version = agent_access.version_for(run.conversation, run.sender, run.agent)
            database.update(run, version_id=version and version.pk)
        reopen(run, by=by)


def _require_idle_schedule(run: Run) -> None:
    for schedule in Schedule.objects.filter(ticks__run=run).select_for_update(of=["self"]):
        schedule.require_idle()


def reopen(run: Run, *, by: Member | None) -> None:
    """`retry`, without its checks. A run that has failed gets its budgets anew."""
    if run.finished_at:
        stopped_calls.reopen(run, by=by)
    if run.status == RunStatus.FAILED:
        unspent = dict.fromkeys(["steps", "failures", *TOKEN_COUNTS], 0) | {"worked": timedelta()}
        for one in run.with_descendants():
            database.update(one, **unspent)
    not_stopped = {"stop_requested": False, "stopped_by_id": None, "paused": False}
    database.update(run, finished_at=None, crashes=0, **not_stopped)
    resume(run)
    record_change(run, "run.retried", by)


def can_retry(run: Run) -> bool:
    # Its program or its parent has had the result, and calls again if it wants to.
    if (run.kind == RunKind.PROGRAM or run.parent_id) and run.finished_at:
        return False
    if run.awaits_children:
        return False
    if run.status == RunStatus.NEEDS_ATTENTION:
        return not run.calls.filter(status=CallStatus.UNKNOWN).exists()
    if run.status not in {RunStatus.FAILED, RunStatus.CANCELLED}:
        return False
    return last_started(run.branch) == run


def last_started(branch: Branch) -> Run | None:
    return branch.runs.filter(started_at__isnull=False).order_by("created_at").last()


def unfinished(branch: Branch, limit: int | None = None) -> list[Run]:
    """The active run, then the ones queued behind it."""
    return list(branch.runs.filter(finished_at=None).order_by("created_at")[:limit])


def resume(run: Run) -> None:
    _release(run, RunStatus.QUEUED, due_at=clock.Now())
    wake_on_commit(run.pk)


def resume_unless_stopped(run: Run) -> None:
    if run.stop_requested:
        finish(run, RunStatus.CANCELLED)
    else:
        resume(run)


def back_off(run: Run, problem: str, delay: timedelta) -> None:
    due_at = clock.now() + delay
    when = f" at {due_at.astimezone(UTC):%H:%M} UTC on {due_at.astimezone(UTC):%F}"
    detail = f"{problem} Trying again{when if delay >= LONG_DELAY else ''}."
    _release(run, RunStatus.WAITING, detail, due_at=due_at, backing_off=True)


def await_children(run: Run) -> None:
    """Release the run until one of its sub-agents ends. Meanwhile it shows their status, so that
    `waiting` and `needs_attention` still mean that nothing happens without a person or an event."""
    children = list(run.children.filter(finished_at=None).order_by("created_at"))
    if not children:
        resume_unless_stopped(run)
        return
    stuck = [child for child in children if child.status == RunStatus.NEEDS_ATTENTION]
    idle = [one for one in children if one.status == RunStatus.WAITING and not one.backing_off]
    is_at_work = not stuck and len(idle) < len(children)
    shown = (stuck or children)[0]
    status = RunStatus.RUNNING if is_at_work else RunStatus(shown.status)
    detail = "" if is_at_work or not shown.detail else f"{shown.agent}: {shown.detail}"
    _release(run, status, detail, awaits_children=True)


def wait(
    run: Run, detail: str = "", *, delay: timedelta | None = None, until: datetime | None = None
) -> None:
    """Release the run for a `delay`, `until` a time, or else until `resume`."""
    _release(run, RunStatus.WAITING, detail, due_at=until if delay is None else clock.after(delay))


def lease_to_program(run: Run, period: timedelta, **fields: Any) -> None:
    """Let an outside program hold the run for a while, in place of a worker."""
    _release(run, RunStatus.RUNNING, due_at=clock.after(period), **fields)


def note_progress(run: Run, tokens: tuple[int, int] = (0, 0)) -> None:
    """Reset the count of crashes and add tokens, for a checkpoint that is not a step."""
    if run.crashes or any(tokens):
        read, written = run.input_tokens + tokens[0], run.output_tokens + tokens[1]
        database.update(run, crashes=0, input_tokens=read, output_tokens=written)


def ask_for_attention(run: Run, detail: str) -> None:
    _release(run, RunStatus.NEEDS_ATTENTION, detail)
    record_change(run, "run.needs_attention", None)
    alerts.needs_attention(run)


def finish(
    run: Run, status: RunStatus, detail: str = "", *, by: Member | None = None, output: Any = None
) -> None:
    was_active = run.started_at is not None
    _release(run, status, detail, finished_at=clock.now(), output=output)
    if was_active and status != RunStatus.COMPLETED:
        _halt_children(run, by)
        stopped_calls.close(run, by=by)
        lifecycle.close_for_run(run.conversation_id, run.pk, Status.CANCELLED, by=by)
    elif was_active and registry.memory_budget(run):
        remembering.note_answer(run)
    record_change(run, f"run.{status}", by)
    alerts.ended(run)
    for following in unfinished(run.branch, 1) if was_active else []:
        _add_message(following)
        database.update(following, input=None, started_at=clock.Now(), due_at=clock.Now())
        wake_on_commit(following.pk)
    _tell_parent(run, has_ended=True)


def record_change(run: Run, action: str, by: Member | None) -> None:
    record(
        action,
        run.organisation_id,
        actor=by,
        user_id=run.sender_id,
        agent=run.agent,
        conversation_id=run.conversation_id,
        run_id=run.pk,
        content={"detail": run.detail} if run.detail else None,
    )


@contextmanager
def locked(run: Run) -> Iterator[None]:
    with scope.of_organisation(run.organisation_id):
        cold.thaw(changes.lock(run.conversation_id))
        run.refresh_from_db(from_queryset=Run.objects.select_for_update(no_key=True))
        yield
        run.refresh_from_db()
        live.notify_on_commit(run.conversation_id)


def _halt_children(run: Run, by: Member | None) -> None:
    if run.has_children:
        for child in run.children.filter(finished_at=None).select_for_update(no_key=True):
            halt(child, by=by)


def _tell_parent(run: Run, *, has_ended: bool = False) -> None:
    """A parent that is not waiting yet will look for itself, under the same lock."""
    if not run.parent_id:
        return
    waiting = Run.objects.filter(pk=run.parent_id, awaits_children=True)
    for parent in waiting.select_for_update(no_key=True):
        if has_ended and not parent.stop_requested:
            resume(parent)
        else:
            await_children(parent)


def _keep_draft(run: Run) -> None:
    """Save what has been shown of a reply that is about to be cut off."""
    if run.status != RunStatus.RUNNING or (tip := Tip.of(run.branch)).asking:
        return
    draft = live.Draft.read(live.Draft.key_for(run.pk, run.epoch, tip.position + 1))
    if draft.get("text", "").strip():
        tip.append(Message("stopped", draft["text"], reasoning=draft["reasoning"]), run_id=run.pk)


def _controlled(run: Run, member: Member) -> AbstractContextManager[None]:
    if not member.is_admin:
        access.require_part(run.conversation, member)
    return locked(run)


def queue(conversation: Conversation, branch: Branch, sender: Member, **fields: Any) -> Run:
    ahead = branch.runs.filter(finished_at=None).count()
    if ahead > MAX_QUEUED:
        raise Conflict(f"{MAX_QUEUED} messages are queued already. Wait for the agent.")
    if fields.keys().isdisjoint({"parent_id", "declaration"}):  # Neither a sub-agent nor a program.
        # It finishes on this version, whatever is published meanwhile.
        fields["version"] = agent_access.version_for(conversation, sender)
    fields = {"agent": conversation.agent, **conversation.ownership, **fields}
    run = Run(conversation=conversation, branch=branch, sender=sender, **fields)
    if not ahead:
        run.created_at = run.started_at = run.due_at = clock.now()
        _add_message(run)
        run.input = None
        wake_on_commit(run.pk)
    run.save(force_insert=True)
    record_change(run, "run.queued", sender)
    live.notify_on_commit(conversation.pk)
    return run


def _add_message(run: Run) -> None:
    """Move the message of a run that is about to begin into the transcript."""
    tip = Tip.of(run.branch)
    tip.close_inherited_calls()
    # A schedule's message would fill recall with copies of itself.
    if run.input and registry.memory_budget(run) and not run.is_triggered:
        remembering.add_message(run, tip, Message.restored(run.input))
    elif run.input:
        tip.append(Message.restored(run.input), run_id=run.pk)


def _release(run: Run, status: RunStatus, detail: str = "", **fields: Any) -> None:
    unheld = {"due_at": None, "claimed_at": None, "backing_off": False, "awaits_children": False}
    fields = unheld | {"worked": _WORKED} | fields
    database.update(run, status=status, detail=exact.clean(detail), epoch=run.epoch + 1, **fields)
    if "finished_at" not in fields:
        _tell_parent(run)
