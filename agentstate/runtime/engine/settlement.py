"""Settles calls whose outcome is unknown, on an admin's word or by a late result."""

from contextlib import suppress

from django.db.models import QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations.changes import Gone
from agentstate.conversations.masks import Masks
from agentstate.conversations.tips import Tip
from agentstate.core import clock
from agentstate.core.refusals import Conflict
from agentstate.runtime.calls import ledger
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.engine import runs
from agentstate.runtime.models import ToolCall
from agentstate.runtime.transitions import AWAITING_RESULT, CallStatus


def unknown_calls(organisation_id: int) -> QuerySet[ToolCall]:
    return ToolCall.objects.filter(organisation=organisation_id, status=CallStatus.UNKNOWN)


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
        said = "An admin confirmed that it took effect."
        outcome = Outcome(CallStatus.SUCCEEDED, said if result is None else result)
    else:
        said = "It was interrupted. An admin confirmed that it did not take effect."
        outcome = Outcome(CallStatus.FAILED, said if result is None else result)

    run = call.run
    with runs.locked(run):
        call.refresh_from_db()
        if call.status != CallStatus.UNKNOWN:
            raise Conflict(f"This call needs no settling: it is recorded as {call.status}.")
        call.run = run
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
    if call.unreported:  # Its run is over, and the transcript has a result already.
        outcome = ledger.masked(call, Tip.of(call.run.branch), outcome)
        ledger.set_outcome(call, outcome)
        ledger.record_call(call, "tool.settled", by, result=outcome.content, comment=comment)
        return
    tip = Tip.of(call.run.branch)
    if state_version and outcome.state is not None:  # Its worker may have migrated the state.
        tip.state_version = state_version
    ledger.close(call, tip, outcome, by=by, comment=comment)
    runs.resume_unless_stopped(call.run)
