"""Changes to a run's state. Functions that check no right need the conversation's lock."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from typing import Any

from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import lifecycle
from agentstate.approvals.models import Status
from agentstate.audit.events import record
from agentstate.conversations import access, branches, changes, cold, library
from agentstate.conversations import artifacts as files
from agentstate.conversations.history import Tip
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Conversation
from agentstate.core import clock, exact, prepared
from agentstate.core.refusals import Conflict, Invalid, NotAllowed
from agentstate.runtime.calls import stopped_calls
from agentstate.runtime.context import remembering
from agentstate.runtime.definitions import registry
from agentstate.runtime.engine.idempotency import Submission
from agentstate.runtime.engine.wakeups import wake_on_commit
from agentstate.runtime.models import Run, RunKind, RunStatus
from agentstate.runtime.reporting import live
from agentstate.runtime.transitions import CallStatus

MAX_MESSAGE_LENGTH = 1_000_000
MAX_QUEUED = 100
PAUSED = "Paused by an admin."
SENDER_LOST_ACCESS = "Stopped: its sender can no longer take part in this conversation."


def send(
    conversation: Conversation,
    content: str,
    *,
    by: Member,
    key: str = "",
    branch: Branch | None = None,
    artifacts: Sequence[str] = (),
    agent: str = "",
    asked_with: dict[str, Any] | None = None,
    submission: Submission | None = None,
) -> Run:
    """Accept a message. It joins the transcript when the runs ahead of it have ended.

    A caller whose request says more than the message gives its `submission` in place of a `key`.
    """
    if len(content) > MAX_MESSAGE_LENGTH:
        raise Invalid(f"A message has at most {MAX_MESSAGE_LENGTH:,} characters.", field="content")
    with branches.taking_part(conversation, by) as conversation:
        attachments = files.find(conversation, list(artifacts))
        if submission is None:
            sent_files = [[file.name, file.sha256] for file in attachments]
            submission = Submission(by, key, content, {"files": sent_files})
            if sent := submission.earlier_run(conversation, branch=branch, agent=agent):
                return sent
        if not (content.strip() or artifacts):
            raise Invalid("Write a message first.", field="content")
        author = access.signature(by, conversation)
        message = Message("user", content, attachments=attachments, author=author)
        first_words = content.strip() or message.attachments[0].name
        library.touch(conversation, first_words, agent=_agent_for(conversation, agent))
        fields = {"input": message.stored(), "asked_with": asked_with, **submission.columns}
        return queue(conversation, branch or conversation.branch, by, **fields)


def go_on(branch: Branch, submission: Submission) -> Run:
    """Start a run with no message: the agent takes its next step from the branch's end."""
    with branches.taking_part(branch.conversation, submission.sender) as conversation:
        library.touch(conversation, "", agent=_agent_for(conversation, ""))
        return queue(conversation, branch, submission.sender, **submission.columns)


def stop(run: Run, *, by: Member) -> None:
    with _controlled(run, by):
        halt(run, by=by)


def may_act(run: Run) -> bool:
    """Whether the run's sender may still take part in its conversation."""
    return run.sender.is_active and access.can_take_part(run.sender, run.conversation)


def in_stopping_order(runs: QuerySet[Run]) -> QuerySet[Run]:
    """Queued runs come first, because stopping the active run would start them."""
    return runs.order_by("conversation", "-created_at")


def halt_unauthorised(among: QuerySet[Run], *, by: Member | None) -> None:
    """Stop the runs whose sender has lost the right to take part."""
    for run in in_stopping_order(among.filter(finished_at=None)):
        if not may_act(run):
            with locked(run):
                halt(run, by=by, detail=SENDER_LOST_ACCESS)


def halt(run: Run, *, by: Member | None, detail: str = "") -> None:
    if run.finished_at:
        return
    in_mid_effect = run.calls.filter(status=CallStatus.STARTED).exclude(effect="read").exists()
    if in_mid_effect and run.status == RunStatus.RUNNING:
        # Cutting it off would leave the outcome unknown. The worker stops once it is recorded.
        _update(run, stop_requested=True)
        record_change(run, "run.stop_requested", by)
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
        if not may_act(run):
            raise Conflict(f"{run.sender} sent this, and can no longer take part here.")
        if run.finished_at:
            stopped_calls.reopen(run, by=by)
        spent = dict.fromkeys(["steps", "failures", "crashes", "input_tokens", "output_tokens"], 0)
        budgets = (
            spent | {"worked": timedelta()} if run.status == RunStatus.FAILED else {"crashes": 0}
        )
        _update(run, finished_at=None, stop_requested=False, paused=False, **budgets)
        resume(run)
        record_change(run, "run.retried", by)


def can_retry(run: Run) -> bool:
    if run.kind == RunKind.PROGRAM and run.finished_at:  # Its program calls again, if it wants to.
        return False
    if run.status == RunStatus.NEEDS_ATTENTION:
        return not run.calls.filter(status=CallStatus.UNKNOWN).exists()
    if run.status not in {RunStatus.FAILED, RunStatus.CANCELLED}:
        return False
    return last_started(run.branch) == run


def last_started(branch: Branch) -> Run | None:
    return branch.runs.filter(started_at__isnull=False).order_by("-created_at").first()


def unfinished(branch: Branch, limit: int | None = None) -> list[Run]:
    """The active run, then the ones queued behind it."""
    clauses = "WHERE branch_id = $1 AND finished_at IS NULL ORDER BY created_at LIMIT $2"
    for run in (found := prepared.select(Run, clauses, branch.pk, limit)):
        run.branch = branch
    return found


def resume(run: Run) -> None:
    _release(run, RunStatus.QUEUED, due_at=clock.Now())
    wake_on_commit(run.pk)


def resume_unless_stopped(run: Run) -> None:
    if run.stop_requested:
        finish(run, RunStatus.CANCELLED)
    else:
        resume(run)


def back_off(run: Run, problem: str, delay: timedelta) -> None:
    detail, due_at = f"{problem} Trying again.", clock.after(delay)
    _release(run, RunStatus.WAITING, detail, due_at=due_at, backing_off=True)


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
        _update(run, crashes=0, input_tokens=read, output_tokens=written)


def ask_for_attention(run: Run, detail: str) -> None:
    _release(run, RunStatus.NEEDS_ATTENTION, detail)
    record_change(run, "run.needs_attention", None)


def finish(run: Run, status: RunStatus, detail: str = "", *, by: Member | None = None) -> None:
    was_active = run.started_at is not None
    _release(run, status, detail, finished_at=clock.Now())
    if was_active and status != RunStatus.COMPLETED:
        stopped_calls.close(run, by=by)
        lifecycle.close_for_run(run.conversation_id, run.pk, Status.CANCELLED, by=by)
    elif was_active and registry.memory_budget(run):
        remembering.note_answer(run)
    record_change(run, f"run.{status}", by)
    if was_active and (queued := unfinished(run.branch, 1)):
        _begin(queued[0])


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


def _agent_for(conversation: Conversation, chosen: str) -> str:
    """The agent that will answer. An imported conversation has none until its next message."""
    return registry.require(chosen or conversation.agent or next(iter(registry.agents()), "")).name


def queue(conversation: Conversation, branch: Branch, sender: Member, **fields: Any) -> Run:
    waiting = "SELECT count(*) FROM runtime_run WHERE branch_id = $1 AND finished_at IS NULL"
    ((ahead,),) = prepared.rows(waiting, branch.pk)
    if ahead > MAX_QUEUED:
        raise Conflict(f"{MAX_QUEUED} messages are queued already. Wait for the agent.")
    run = conversation.runs.create(
        branch=branch, agent=conversation.agent, sender=sender, **conversation.ownership, **fields
    )
    record_change(run, "run.queued", sender)
    if not ahead:
        _begin(run)
    live.notify_on_commit(conversation.pk)
    return run


def _begin(run: Run) -> None:
    tip = Tip.of(run.branch)
    tip.close_inherited_calls()
    if run.input:
        checkpoint = tip.append(Message.restored(run.input), run_id=run.pk)
        if registry.memory_budget(run):
            remembering.note_message(run, checkpoint)
    _update(run, input=None, started_at=clock.Now(), due_at=clock.Now())
    wake_on_commit(run.pk)


def _release(run: Run, status: RunStatus, detail: str = "", **fields: Any) -> None:
    worked = F("worked") + Coalesce(clock.Now() - F("claimed_at"), timedelta())
    fields = {"due_at": None, "backing_off": False, "claimed_at": None, "worked": worked} | fields
    _update(run, status=status, detail=exact.clean(detail), epoch=run.epoch + 1, **fields)


def _update(run: Run, **fields: Any) -> None:
    Run.objects.filter(pk=run.pk).update(**fields)
    for name, value in fields.items():
        if hasattr(value, "resolve_expression"):
            vars(run).pop(name, None)  # Django loads it again if anyone asks.
        else:
            setattr(run, name, value)
