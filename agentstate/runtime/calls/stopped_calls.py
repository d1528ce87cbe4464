"""Closes the calls of a run that ends early, and reopens them if the run is retried."""

from agentstate.accounts.models import Member
from agentstate.conversations import history
from agentstate.conversations.messages import Message
from agentstate.conversations.tips import Tip
from agentstate.runtime.calls import ledger, sub_agents
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.models import Run, ToolCall
from agentstate.runtime.transitions import CallStatus

NOT_RUN = Outcome(CallStatus.CANCELLED, "Not run: the run was stopped first.")
UNCHANGED = Outcome(CallStatus.CANCELLED, "Stopped. It changed nothing.")
IN_DOUBT = Outcome(CallStatus.UNKNOWN, "Stopped. It may or may not have taken effect.")


def close(run: Run, *, by: Member | None) -> None:
    """Give every open call of the run a result that says it was stopped."""
    tip = Tip.of(run.branch)
    for call in ledger.open_calls(run.branch, tip.position):
        call.stopped = True
        if call.child:
            ledger.close(call, tip, sub_agents.stopped(call.child), by=by)
        elif call.status == CallStatus.PENDING:
            ledger.close(call, tip, NOT_RUN, by=by)
        else:
            is_unknown = call.may_become(CallStatus.UNKNOWN)
            ledger.close(call, tip, IN_DOUBT if is_unknown else UNCHANGED, by=by)


def reopen(run: Run, *, by: Member | None) -> None:
    """Repeat the stopped calls in a new message, when their run is retried.

    Otherwise the agent would take "stopped" as their result, and finish with its work half done.
    """
    tip = Tip.of(run.branch)
    last = history.exchanges(run.branch, tip.position, tip.position)
    results = {checkpoint.position: checkpoint.message for checkpoint in last}
    calls = list(run.calls.filter(stopped=True, position__in=results).order_by("position"))
    if not calls:
        return
    asking = last[0]
    asked = tuple(asking.message.calls[results[call.position].index] for call in calls)
    again = tip.append(
        Message("assistant", calls=asked), run_id=run.pk, agent_version=asking.agent_version
    )
    for position, call in enumerate(calls, start=again.position + 1):
        if call.status == CallStatus.CANCELLED:
            _repeat_call(call, again.pk, position)
        else:
            _take_up(call, tip, again.pk, position, by)


def _take_up(
    call: ToolCall, tip: Tip, checkpoint_id: int, position: int, by: Member | None
) -> None:
    """Move a call that was cut off to the new message, with its key, progress and approval.

    If it has been settled since, the agent is given the settlement. If not, an idempotent call goes
    on, and any other makes the run wait for an admin.
    """
    settlement = None if call.status == CallStatus.UNKNOWN else ledger.result_of(call) or ""
    call.checkpoint_id, call.position = checkpoint_id, position
    call.unreported = call.stopped = False
    moved = ["checkpoint_id", "position", "unreported", "stopped"]
    if call.may_become(CallStatus.STARTED):
        call.status, moved = CallStatus.STARTED, [*moved, "status"]
    call.save(update_fields=moved)
    if call.status == CallStatus.STARTED:
        ledger.record_call(call, "tool.resumed", by)
    elif settlement is not None:
        result = tip.result(call.status, settlement)
        tip.append(result, run_id=call.run_id, agent_version=call.agent_version)


def _repeat_call(call: ToolCall, checkpoint_id: int, position: int) -> None:
    """Make a copy of the call, which passes the gates like any new one."""
    same = ["organisation_id", "owner_id", "conversation_id", "branch_id", "run_id"]
    same += ["agent_version", "tool", "effect", "arguments", "child_id"]
    ToolCall.objects.create(
        checkpoint_id=checkpoint_id,
        position=position,
        progress=call.progress and call.progress | {"attempt": 1},
        **{name: getattr(call, name) for name in same},
    )
