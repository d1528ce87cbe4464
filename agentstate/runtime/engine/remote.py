"""Calls whose tool runs in an outside program, under the same ledger and the same gates.

Each has a run, which the program holds while its function works. If it stops saying so, a worker
takes the run and finds a call that was started and has no result, as after any crash.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.db import transaction

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import lifecycle
from agentstate.approvals.models import ApprovalRequest, Status
from agentstate.approvals.policy import Approval
from agentstate.audit.models import Event
from agentstate.conversations import cold, library
from agentstate.conversations.changes import lock
from agentstate.conversations.messages import Call, Message
from agentstate.conversations.models import Conversation
from agentstate.conversations.tips import Tip
from agentstate.core import clock
from agentstate.core.refusals import Conflict, NotAllowed
from agentstate.runtime.calls import gates, ledger
from agentstate.runtime.calls.gates import ValidCall
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.definitions.tools import SchemaTool
from agentstate.runtime.engine import calls, run_queue, runs, settlement
from agentstate.runtime.engine.leases import Lease
from agentstate.runtime.models import Phase, Run, RunKind, RunStatus, ToolCall
from agentstate.runtime.transitions import AWAITING_RESULT, CallStatus, EffectKind

HOLD = timedelta(seconds=15)
IDLE = "Waiting for its program to call again."
_REFUSED = {CallStatus.REJECTED, CallStatus.EXPIRED, CallStatus.CANCELLED}


class CallState(NamedTuple):
    call: ToolCall
    yours: bool  # Whether this attempt may run it now.
    result: str | None


def start(
    member: Member,
    tool: str,
    arguments: dict[str, Any],
    *,
    key: str,
    attempt: str,
    effect: EffectKind = "once",
    approval: Approval | None = None,
    approved_in: UUID | None = None,
    reason: str = "",
    agent: str = "program",
) -> CallState:
    """Find or make the call with this key, and start it if it may run. Asking twice is safe."""
    with scope.of_organisation(member.organisation_id):
        lifecycle.require_queues(member.organisation_id, approval)
        # By its request, so that one approval covers one call.
        name = f"approved call:{approved_in}" if approved_in else f"call:{tool}:{key}"
        started = library.start(
            member, agent=agent, title=tool, key=name, private=True, archived=True
        )
        cold.thaw(conversation := lock(started.pk))
        call = conversation.calls.order_by("-created_at").first()
        if not call and (done := _deleted(member, conversation.pk, tool)):
            if done.call.arguments is not None:  # Or retention has erased them.
                _require_same(_canonical(done.call.arguments, done.call.effect), arguments, effect)
            transaction.set_rollback(True)  # Its conversation stays deleted.
            return done
        if not call or _is_new_call(call, attempt):
            call = _declare(conversation, member, Call(tool, arguments), effect, reason, attempt)
            if approved_in:
                call.approval = _approval_of(call, approved_in, member)
                call.save(update_fields=["approval"])
        with runs.locked(run := call.run):
            _require_same(run.declaration["asked"], arguments, effect)
            yours = call.status == CallStatus.STARTED and _is_held_by(run, attempt)
            is_free = not (run.phase == Phase.HELD_BY_PROGRAM or run.paused or run.finished_at)
            may_start = call.status != CallStatus.UNKNOWN and call.may_become(CallStatus.STARTED)
            if is_free and may_start:
                valid = ValidCall(SchemaTool(tool, effect=effect), call.arguments, approval)
                if yours := calls.admit(call, Tip.of(run.branch), valid):
                    declaration = run.declaration | {"attempt": attempt}
                    runs.lease_to_program(run, HOLD, declaration=declaration)
            if call.status in _REFUSED:
                Run.objects.filter(pk=run.pk).update(
                    declaration=run.declaration | {"told": attempt}
                )
            return CallState(call, yours, ledger.result_of(call))


def _is_new_call(call: ToolCall, attempt: str) -> bool:
    """True if this attempt counts as a new call, with a new review.

    That is so once the program has been told that its earlier call was refused or failed.
    """
    if call.status in _REFUSED:
        return bool(call.run.declaration.get("told", attempt) != attempt)
    return call.status == CallStatus.FAILED and _holder(call.run) != attempt


def _approval_of(call: ToolCall, request_id: UUID, member: Member) -> ApprovalRequest:
    own = ApprovalRequest.objects.filter(pk=request_id, requester=member, run_id=None)
    request = own.filter(status=Status.APPROVED, tool=call.tool).first()
    if request is None or request.arguments != call.arguments:
        raise Conflict(
            "That is not an approved request of yours for this tool and these arguments."
        )
    return request


def renew(call: ToolCall, attempt: str, *, by: Member) -> None:
    _require_own(call, by)
    with runs.locked(run := call.run):
        if not _is_held_by(run, attempt):
            raise Conflict("This attempt no longer holds the call.")
        Run.objects.filter(pk=run.pk).update(due_at=clock.after(HOLD))


def finish(
    call: ToolCall, attempt: str, *, by: Member, result: str, error_types: Sequence[str] = ()
) -> None:
    """Take the program's result. `error_types` has the `doubt.signs` of its exception, if any."""
    _require_own(call, by)
    status = ledger.status_of_failure(call, error_types) if error_types else CallStatus.SUCCEEDED
    with runs.locked(run := call.run):
        call.refresh_from_db(fields=["status", "unreported", "attempts"])
        is_open = call.status in AWAITING_RESULT and not call.unreported
        if not (is_open and _holder(run) == attempt):
            if call.attempts and status not in {call.status, CallStatus.UNKNOWN}:
                number = call.attempts if _holder(run) == attempt else 0
                settlement.take_late_result(call, number, Outcome(status, result))
                call.refresh_from_db()
        elif status != CallStatus.UNKNOWN:  # Even if it is late, the program knows best.
            call.finished_at = None
            calls.close(call, Tip.of(run.branch), Outcome(status, result))
        elif call.is_safe_to_repeat:
            runs.wait(run, Phase.AWAITING_PROGRAM, IDLE)
        else:
            calls.give_up(call, Tip.of(run.branch), result)


def check_on(lease: Lease) -> None:
    """Check an outside program's run, because the program went silent or a request was decided."""
    run = lease.run
    with lease.fenced():
        call = ledger.open_calls(run.branch, lease.tip.position).first()
        if call is None:  # An admin has settled it.
            runs.finish(run, RunStatus.COMPLETED)
            return
        call.run = run
        if refused := next((request for request in call.requests() if not request.is_open), None):
            calls.refuse(call, lease.tip, gates.refusal(refused))
        elif call.may_become(CallStatus.STARTED) and call.pending_request():
            runs.wait(run, Phase.AWAITING_DECISION)
        elif call.may_become(CallStatus.STARTED):
            runs.wait(run, Phase.AWAITING_PROGRAM, IDLE)
        else:
            calls.give_up(call, lease.tip, "Its program went silent during the call.")


def _deleted(member: Member, conversation_id: UUID, tool: str) -> CallState | None:
    """A finished call whose conversation was deleted, rebuilt from the audit record."""
    events = Event.objects.filter(
        organisation=member.organisation_id, conversation_id=conversation_id
    )
    if not (deletion := events.filter(action="conversation.deleted").order_by("at").last()):
        return None
    ends = events.filter(action__in=["tool.called", "tool.settled"], tool=tool, at__lte=deletion.at)
    done = ends.filter(outcome=CallStatus.SUCCEEDED).exclude(facts__effect="read").last()
    if not done:
        return None
    call = ToolCall(
        pk=done.call_id,
        run=Run(pk=done.run_id, sender=member),
        conversation_id=conversation_id,
        approval_id=done.approval_id,
        tool=tool,
        arguments=done.body.get("arguments"),
        status=CallStatus.SUCCEEDED,
        **{name: done.facts[name] for name in ("effect", "attempts")},
        **dict.fromkeys(["created_at", "started_at", "finished_at"], done.at),
    )
    return CallState(call, False, done.body.get("result"))


def _require_same(asked: str, arguments: dict[str, Any], effect: str) -> None:
    if asked != _canonical(arguments, effect):
        raise Conflict("This idempotency key was used for another call.")


def _declare(
    conversation: Conversation,
    member: Member,
    call: Call,
    effect: EffectKind,
    reason: str,
    attempt: str,
) -> ToolCall:
    asked = {"asked": _canonical(call.data, effect), "attempt": attempt}
    branch = conversation.branch
    run = run_queue.queue(conversation, branch, member, kind=RunKind.PROGRAM, declaration=asked)
    tip = Tip.of(run.branch)
    asking = tip.append(Message("assistant", reason or None, (call,)), run_id=run.pk)
    entry = ledger.entry(run, call, tip.position + 1, "", SchemaTool(call.tool, effect=effect))
    ledger.enter([entry], asking.pk)
    return entry


def _is_held_by(run: Run, attempt: str) -> bool:
    return run.phase == Phase.HELD_BY_PROGRAM and _holder(run) == attempt


def _holder(run: Run) -> str:
    return str(run.declaration["attempt"])


def _canonical(arguments: Any, effect: str) -> str:
    return SchemaTool("any").parameters.digest({"effect": effect, "arguments": arguments})


def _require_own(call: ToolCall, member: Member) -> None:
    if call.run.sender_id != member.pk or call.run.kind != RunKind.PROGRAM:
        raise NotAllowed("Only the program that started a call reports on it.")
