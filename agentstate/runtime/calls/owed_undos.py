"""Makes an expiry owed, in the transaction that records its action's success."""

from datetime import datetime
from typing import Any

from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.jobs import queue
from agentstate.jobs.models import Job
from agentstate.runtime.calls import actions
from agentstate.runtime.models import ToolCall, Undo, UndoStatus
from agentstate.runtime.transitions import CallStatus


def note_outcome(call: ToolCall) -> None:
    undo = Undo.objects.filter(pk=call.pk).first()
    if undo and undo.status == UndoStatus.UNSETTLED:
        look_again(call.organisation_id)
    if call.status == CallStatus.SUCCEEDED and call.undo_after:
        assert call.finished_at
        undo, review = undo or actions.new_undo(call), call.approval
        undo.undo_tool, undo.due_at = call.undo_tool, call.finished_at + call.undo_after
        undo.status = undo.status if undo.is_taken_up else UndoStatus.OWED
        # A standing approval was given before anyone could see this expiry.
        undo.is_covered = bool(review and review.undo_after and not review.standing_id)
        undo.save()
        record_change(undo, "undo.owed", None, facts={"due_at": undo.due_at.isoformat()})
        look_again(call.organisation_id, at=undo.due_at)


def look_again(organisation_id: int, *, at: datetime | None = None) -> Job:
    """Add a job that starts whichever of the organisation's undos are ready by then."""
    return queue.add(Job.Kind.UNDO, organisation_id, due_at=at)


def record_change(undo: Undo, action: str, by: Member | None, **more: Any) -> None:
    more["facts"] = {"undo_tool": undo.undo_tool, **more.get("facts", {})}
    record(
        action,
        undo.organisation_id,
        actor=by,
        user_id=undo.sender_id,
        agent=undo.agent,
        tool=undo.tool,
        conversation_id=undo.conversation_id,
        call_id=undo.call_id,
        approval_id=undo.approval_id,
        **more,
    )
