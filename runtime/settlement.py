"""A person says what became of a call whose outcome is unknown."""

from django.db.models import QuerySet

from accounts import scope
from accounts.errors import Conflict
from accounts.models import Member
from conversations.history import Tip
from runtime import ledger, runs
from runtime.ledger import Outcome
from runtime.models import CallStatus, ToolCall


def unknown_calls(organisation_id: int) -> QuerySet[ToolCall]:
    return ToolCall.objects.filter(organisation=organisation_id, status=CallStatus.UNKNOWN)


def count_unknown(*, by: Member) -> int:
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        return unknown_calls(by.organisation_id).count()


def settle(
    call: ToolCall, *, happened: bool, by: Member, result: str | None = None, comment: str = ""
) -> None:
    """The call is never run again: if it did not happen, the agent is told and may ask anew."""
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
        if call.unreported:  # Its run is over, and the transcript has a result already.
            ledger.conclude(call, outcome, by=by)
            ledger.record_call(call, "tool.settled", by, result=outcome.content, comment=comment)
        else:
            ledger.close(call, Tip.of(run.branch), outcome, by=by, comment=comment)
            runs.resume(run)
