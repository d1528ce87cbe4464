"""Settles calls whose outcome is unknown, on an admin's word or by a late result."""

from contextlib import suppress

from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations.changes import Gone
from agentstate.conversations.masks import Masks
from agentstate.conversations.tips import Tip
from agentstate.core import clock
from agentstate.core.refusals import Conflict
from agentstate.runtime.calls import ledger
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.engine import runs, undo_queue
from agentstate.runtime.models import ToolCall, UndoStatus
from agentstate.runtime.models.calls import UNSURE_WITH_UNDO
from agentstate.runtime.transitions import AWAITING_RESULT, CallStatus


def unknown_calls(organisation_id: int) -> QuerySet[ToolCall]:
    """Also the calls that raised but may have acted, if an undo depends on the answer."""
    awaits_undo = Q(undo_after__isnull=False) | Q(undo__status=UndoStatus.UNSETTLED)
    in_doubt = Q(status=CallStatus.UNKNOWN) | (UNSURE_WITH_UNDO & awaits_undo)
    return ToolCall.objects.filter(in_doubt, organisation=organisation_id)


def count_unknown(*, by: Member) -> int:
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        return unknown_calls(by.organisation_id).count()


def settle(
    call: ToolCall, *, happened: bool, by: Member, result: str | None = None, comment: str = ""
) -> None:
    """Record whether the call took effect. If it did not, the agent is told and may call again."""
    by.require_admin()
    if happened:
        outcome = Outcome(CallStatus.SUCCEEDED, ledger.CONFIRMED if result is None else result)
    else:
        said = "It was interrupted. An admin confirmed that it did not take effect."
        outcome = Outcome(CallStatus.FAILED, said if result is None else result)

    run = call.run
    with runs.locked(run):
        call.refresh_from_db()
        if not call.is_in_doubt:
            raise Conflict(f"This call needs no settling: it is recorded as {call.status}.")
        call.run = run
        if run.undoes and not (happened or run.finished_at):
            undo_queue.try_again(run)
        _conclude(call, outcome, by=by, comment=Masks.of(call).mask_text(comment))


def take_late_result(
    begun: ToolCall, attempt: int, outcome: Outcome, state_version: int | None = None
) -> None:
    """Keep the result of an attempt that was given up on.

    It also settles the call, unless the call is settled already or another attempt has begun.
    """
    with scope.of_organisation(begun.organisation_id), suppress(Gone, ToolCall.DoesNotExist):
        call = ToolCall.objects.get(pk=begun.pk)
        with runs.locked(run := call.run):
            call.refresh_from_db()
            call.run = run
            if run.sender.erased:
                return
            ledger.keep_late_result(call, outcome)
            if call.status in AWAITING_RESULT and call.attempts == attempt:
                call.finished_at = clock.now()
                _conclude(call, outcome, "Its result came late.", state_version=state_version)


def _conclude(
    call: ToolCall,
    outcome: Outcome,
    comment: str,
    *,
    by: Member | None = None,
    state_version: int | None = None,
) -> None:
    if call.unreported or call.status == CallStatus.FAILED:  # The transcript has a result already.
        call.unreported |= outcome.status == CallStatus.SUCCEEDED
        outcome = ledger.masked(call, Tip.of(call.run.branch), outcome)
        ledger.set_outcome(call, outcome, by=by)
        ledger.record_call(call, "tool.settled", by, result=outcome.content, comment=comment)
        if call.run.undoes:
            undo_queue.follow(call.run)
        return
    tip = Tip.of(call.run.branch)
    if state_version and outcome.state is not None:  # Its worker may have migrated the state.
        tip.state_version = state_version
    ledger.close(call, tip, outcome, by=by, comment=comment)
    runs.resume_unless_stopped(call.run)
