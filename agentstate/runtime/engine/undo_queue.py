"""Queues undos, and keeps each one's row in step with its run.

An undo changes under the lock of its action's chat, and then of its own row. The conversation of
its run is locked before both.
"""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import lifecycle
from agentstate.approvals.models import ApprovalRequest
from agentstate.conversations import changes, unread
from agentstate.conversations.models import Conversation
from agentstate.core import clock
from agentstate.runtime.calls import actions, ledger, owed_undos
from agentstate.runtime.calls.actions import Action
from agentstate.runtime.definitions import registry
from agentstate.runtime.engine import wakeups
from agentstate.runtime.models import Phase, Run, ToolCall, Undo, UndoStatus
from agentstate.runtime.models.undos import HAS_A_RUN, UNDER_WAY
from agentstate.runtime.reporting import alerts, live
from agentstate.runtime.transitions import AWAITING_RESULT, CallStatus

MAX_TRIES = 10
UNSETTLED = "It is not known whether the action took effect. It is undone if an admin finds so."
UNKNOWN = "It is not known whether its undo took effect. An admin needs to check."
AWAITS_DECISION = "Its undo is waiting for a decision."


@contextmanager
def locked(undo: Undo) -> Iterator[None]:
    with scope.of_organisation(undo.organisation_id):
        if undo.conversation_id:
            with suppress(changes.Gone):
                changes.lock(undo.conversation_id)
        undo.refresh_from_db(from_queryset=Undo.objects.select_for_update(no_key=True))
        yield
        if undo.conversation_id:
            live.notify_on_commit(undo.conversation_id)


def add(action: Action, cause: Undo.Cause, *, by: Member | None, batch: uuid.UUID) -> None:
    """Queue an action's undo. Call `look_now` once all of the batch are queued."""
    undo = action.undo
    undo.undo_tool, undo.cause, undo.batch = action.undo_tool, cause, batch
    undo.status = UndoStatus.QUEUED if action.has_happened else UndoStatus.UNSETTLED
    undo.detail = "" if action.has_happened else UNSETTLED
    undo.asked_by, undo.asked_at = by, clock.now()
    undo.run, undo.finished_at, undo.needs_admin = None, None, False
    undo.save()
    owed_undos.record_change(undo, "undo.asked", by, facts={"cause": cause})


def look_now(organisation_id: int) -> None:
    wakeups.wake_on_commit(owed_undos.look_again(organisation_id).pk, task=wakeups.JOB_TASK)


def is_busy(conversation_id: uuid.UUID) -> bool:
    """True while the chat's undos are going on without waiting for anyone."""
    ours = Undo.objects.filter(conversation=conversation_id, status__in=UNDER_WAY)
    statuses = {*ours.values_list("status", flat=True).distinct()}
    return UndoStatus.RUNNING in statuses or statuses == {UndoStatus.QUEUED}


def holds_up(call: ToolCall) -> bool:
    """True if an undo that is under way might come after this call, and reverse it too."""
    same = Undo.objects.filter(conversation=call.conversation_id, call__digest=call.digest)
    is_same_under_way = same.filter(tool=call.tool, status__in=UNDER_WAY).exists()
    return is_same_under_way or is_busy(call.conversation_id)


def after_failure(run: Run) -> None:
    """Undo a failed run's actions, if its agent asks for that. Needs its chat's lock."""
    if not ((agent := registry.for_run(run)) and agent.undo_on_failure):
        return
    found = actions.of_calls(actions.calls_of_run(run))
    left = [action for action in found if not action.undo.is_taken_up]
    for action in left:
        add(action, Undo.Cause.FAILURE, by=None, batch=run.pk)
    _fail_together(action.undo for action in left if not action.undo_tool)
    if left:
        look_now(run.organisation_id)


def after_retry(run: Run) -> None:
    """The run goes on, so the actions that its failure could not undo are meant to stand."""
    left = Undo.objects.filter(batch=run.pk, status=UndoStatus.FAILED)
    left.filter(due_at=None).delete()
    left.update(status=UndoStatus.OWED, needs_admin=False, detail="", finished_at=None)


def _fail_together(undos: Iterable[Undo]) -> None:
    for number, undo in enumerate(undos):
        fail(undo, actions.NO_UNDO, must_alert=number == 0)  # Its link leads to all of them.


def follow(run: Run) -> None:
    """Call this when an undo's run has moved, or its call has been settled."""
    if not (undo := Undo.objects.filter(pk=run.undoes).first()):  # Its member has been erased.
        return
    with locked(undo):
        if run.finished_at and not undo.conversation_id:
            Conversation.objects.filter(pk=run.conversation_id).update(expires_at=clock.Now())
        if undo.run_id != run.pk or undo.status not in {*HAS_A_RUN, UndoStatus.FAILED}:
            return
        call = run.calls.order_by("position").last()
        if call and call.status == CallStatus.SUCCEEDED:
            _complete(undo, call)
        elif call and call.status == CallStatus.UNKNOWN:
            _wait(undo, UNKNOWN, needs_admin=True)  # They are told of the unknown outcome.
        elif run.finished_at or (call and call.status not in {"pending", *AWAITING_RESULT}):
            _end_try(undo, run, call)
        elif run.phase == Phase.READY:
            undo.status, undo.detail, undo.needs_admin = UndoStatus.RUNNING, "", False
            undo.save()
        else:
            _wait(
                undo, run.detail or AWAITS_DECISION, needs_admin=run.phase == Phase.NEEDS_ATTENTION
            )
            if undo.needs_admin:
                alerts.not_undone(undo)
        look_now(undo.organisation_id)


def try_again(run: Run) -> None:
    """Queue another try at an undo that was cut off, and is now known not to have happened.

    An agent would ask for such a call anew. For an undo, nobody else would.
    """
    if run.stop_requested or Run.objects.filter(undoes=run.undoes).count() >= MAX_TRIES:
        return
    for undo in Undo.objects.filter(pk__in=[run.undoes], run=run):
        with locked(undo):
            undo.status, undo.run, undo.key = UndoStatus.QUEUED, None, uuid.uuid4()
            undo.detail, undo.needs_admin, undo.may_have_run = "", False, False
            undo.save()
            look_now(undo.organisation_id)


def fail(undo: Undo, why: str, *, needs_admin: bool = True, must_alert: bool = True) -> None:
    undo.status, undo.detail, undo.finished_at = UndoStatus.FAILED, why, clock.now()
    undo.needs_admin = needs_admin
    if not (undo.conversation_id or undo.due_at or needs_admin):  # Nobody will try again.
        undo.kept, undo.detail = None, ""
    undo.save()
    owed_undos.record_change(undo, "undo.failed", None, run_id=undo.run_id)
    if undo.conversation_id:
        unread.mark(undo.conversation_id, undo.sender)
    if needs_admin and must_alert:
        alerts.not_undone(undo)


def expire_runs_of(chat: Conversation) -> None:
    """Let retention delete the conversations of a chat's undos, which quote it."""
    ended = Run.objects.filter(undoes__in=chat.undos.values("pk"), finished_at__isnull=False)
    Conversation.objects.filter(pk__in=ended.values("conversation")).update(expires_at=clock.Now())


def _wait(undo: Undo, why: str, *, needs_admin: bool) -> None:
    undo.status, undo.detail, undo.needs_admin = UndoStatus.WAITING, why, needs_admin
    undo.save()


def _complete(undo: Undo, call: ToolCall) -> None:
    undo.status, undo.detail, undo.finished_at = UndoStatus.DONE, "", clock.now()
    undo.due_at, undo.kept, undo.needs_admin, undo.may_have_run = None, None, False, False
    undo.save()
    facts = {"cause": undo.cause, "undone_by": str(call.pk)}
    owed_undos.record_change(undo, "tool.undone", undo.asked_by, facts=facts)
    original = ToolCall.objects.filter(pk=undo.pk).values_list("confirmation", flat=True)
    for request in ApprovalRequest.objects.filter(pk__in=[undo.approval_id, *original]):
        lifecycle.note_undone(request, by=undo.asked_by)


def _end_try(undo: Undo, run: Run, call: ToolCall | None) -> None:
    if call and call.attempts:
        undo.may_have_run = call.may_have_happened or (undo.may_have_run and call.effect != "once")
        if not undo.may_have_run:  # The other system may answer a key with its last refusal.
            undo.key = uuid.uuid4()
    if undo.status == UndoStatus.FAILED:  # Only its doubt has been settled.
        undo.save()
        return
    is_turned_down = call.status != CallStatus.FAILED if call else run.phase == Phase.CANCELLED
    why = (call and ledger.result_of(call)) or run.detail or "It was stopped."
    fail(undo, why[:1000], needs_admin=not (is_turned_down and undo.cause == Undo.Cause.ASKED))
