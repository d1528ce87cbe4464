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
from agentstate.approvals.policy import Approval
from agentstate.audit.models import Event
from agentstate.conversations import cold, library
from agentstate.conversations.changes import lock
from agentstate.conversations.history import Tip
from agentstate.conversations.messages import Call, Message
from agentstate.conversations.models import Conversation
from agentstate.core import clock
from agentstate.core.refusals import Conflict, NotAllowed
from agentstate.runtime.calls import gates, ledger
from agentstate.runtime.calls.gates import Demand, Gate
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.definitions.tools import Effect, SchemaTool
from agentstate.runtime.engine import attempts, runs, settlement
from agentstate.runtime.engine.leases import Lease
from agentstate.runtime.models import CallStatus, Run, RunStatus, ToolCall
from agentstate_client import doubt

HOLD = timedelta(seconds=15)
IDLE = "Waiting for its program to call again."


class Answer(NamedTuple):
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
    effect: Effect = "once",
    approval: Approval | None = None,
    reason: str = "",
    agent: str = "program",
) -> Answer:
    """The call under this key. Asking again is safe."""
    with scope.of_organisation(member.organisation_id):
        lifecycle.require_queues(member.organisation_id, approval)
        name = f"call:{tool}:{key}"
        started = library.start(
            member, agent=agent, title=tool, key=name, private=True, archived=True
        )
        cold.thaw(conversation := lock(started.pk))
        call = conversation.calls.order_by("-created_at").first()
        if not call and (done := _deleted(member, conversation.pk, tool)):
            _require_same(_canonical(done.call.arguments, done.call.effect), arguments, effect)
            transaction.set_rollback(True)  # Its conversation stays deleted.
            return done
        # The program has seen the failure, so a new attempt is a new call, which is reviewed anew.
        if not call or (call.status == CallStatus.FAILED and _holder(call.run) != attempt):
            call = _declare(conversation, member, Call(tool, arguments), effect, reason, attempt)
        with runs.locked(run := call.run):
            _require_same(run.declaration["asked"], arguments, effect)
            is_lent = _is_lent(run)
            yours = call.status == CallStatus.STARTED and is_lent and _holder(run) == attempt
            is_free = not (is_lent or run.paused or run.finished_at)
            may_repeat = call.status == CallStatus.STARTED and effect != "once"
            if is_free and (call.status == CallStatus.PENDING or may_repeat):
                yours = _admit(call, approval, attempt)
            return Answer(call, yours, ledger.result_of(call))


def renew(call: ToolCall, attempt: str, *, by: Member) -> None:
    _require_own(call, by)
    with runs.locked(run := call.run):
        if not (_is_lent(run) and _holder(run) == attempt):
            raise Conflict("This attempt no longer holds the call.")
        Run.objects.filter(pk=run.pk).update(due_at=clock.after(HOLD))


def finish(
    call: ToolCall, attempt: str, *, by: Member, result: str, error_types: Sequence[str] = ()
) -> None:
    """`error_types` has the `doubt.signs` of the exception, if there was one."""
    _require_own(call, by)
    status = CallStatus.FAILED if error_types else CallStatus.SUCCEEDED
    in_doubt = call.effect != "read" and doubt.is_in_doubt(error_types)
    with runs.locked(run := call.run):
        call.refresh_from_db(fields=["status", "unreported", "attempts"])
        is_open = call.status in {CallStatus.STARTED, CallStatus.UNKNOWN} and not call.unreported
        if not (is_open and _holder(run) == attempt):
            if call.attempts and call.status != status and not in_doubt:
                number = call.attempts if _holder(run) == attempt else 0
                settlement.take_late_result(call, number, Outcome(status, result))
                call.refresh_from_db()
        elif not in_doubt:  # Even if it is late, the program knows best.
            call.finished_at = None
            _close(call, Outcome(status, result))
        elif call.effect == "once":
            attempts.give_up_on(run, call, result)
        else:
            runs.wait(run, IDLE)


def tend(lease: Lease) -> None:
    """A worker has the run: the program went silent, or someone has decided."""
    run = lease.run
    with lease.fenced():
        call = ledger.open_calls(run.branch, lease.tip.position).first()
        if call is None:  # An admin has settled it.
            runs.finish(run, RunStatus.COMPLETED)
            return
        call.run = run
        if refused := next((one for one in call.requests() if not one.is_open), None):
            _close(call, gates.refusal(refused))
        elif call.status != CallStatus.PENDING and call.effect == "once":
            attempts.give_up_on(run, call, "Its program went silent during the call.")
        else:
            runs.wait(run, "" if call.pending_request() else IDLE)


def _deleted(member: Member, conversation_id: UUID, tool: str) -> Answer | None:
    """A call that took effect, and went with its conversation. The audit record outlives that, so
    its key stays spent."""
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
    return Answer(call, False, done.body.get("result"))


def _require_same(asked: str, arguments: dict[str, Any], effect: str) -> None:
    if asked != _canonical(arguments, effect):
        raise Conflict("This idempotency key was used for another call.")


def _declare(
    conversation: Conversation,
    member: Member,
    call: Call,
    effect: Effect,
    reason: str,
    attempt: str,
) -> ToolCall:
    declaration = {"asked": _canonical(call.data, effect), "attempt": attempt}
    run = runs.queue(conversation, conversation.branch, member, declaration=declaration)
    tip = Tip.of(run.branch)
    asking = tip.append(Message("assistant", reason or None, (call,)), run_id=run.pk)
    entry = ledger.entry(run, call, tip.position + 1, "", SchemaTool(call.tool, effect=effect))
    ledger.enter([entry], asking.pk)
    return entry


def _admit(call: ToolCall, approval: Approval | None, attempt: str) -> bool:
    run, tool = call.run, SchemaTool(call.tool, effect=call.effect)
    match gates.check(call, Demand(tool, call.arguments, approval), Tip.of(run.branch)):
        case Gate.OPEN:
            ledger.start(call)
            runs.lend(run, HOLD, declaration=run.declaration | {"attempt": attempt})
            return True
        case Gate.WAITING:
            runs.wait(run)
        case Outcome() as refusal:
            _close(call, refusal)
    return False


def _close(call: ToolCall, outcome: Outcome) -> None:
    ledger.close(call, Tip.of(call.run.branch), outcome)
    runs.finish(call.run, RunStatus.COMPLETED)


def _is_lent(run: Run) -> bool:
    """To a program. A worker only tends the run, so a program need not wait for one to let go."""
    return run.status == RunStatus.RUNNING and not run.claimed_at


def _holder(run: Run) -> str:
    return str(run.declaration["attempt"])


def _canonical(arguments: Any, effect: str) -> str:
    return SchemaTool("any").parameters.digest({"effect": effect, "arguments": arguments})


def _require_own(call: ToolCall, member: Member) -> None:
    if call.run.sender_id != member.pk or not call.run.declaration:
        raise NotAllowed("Only the program that started a call reports on it.")
