"""Calls whose tool runs in an outside program, under the same ledger and the same gates.

Each has a run, which the program holds while its function works. If it stops saying so, a worker
takes the run and finds a call that was started and has no result, as after any crash.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from accounts import clock, scope
from accounts.errors import Conflict, NotAllowed
from accounts.models import Member
from approvals import lifecycle
from approvals.policy import Approval
from conversations import cold, library
from conversations.changes import lock
from conversations.history import Tip
from conversations.messages import Call, Message
from conversations.models import Conversation
from runtime import calls, gates, invocation, ledger, runs
from runtime.gates import Demand, Gate
from runtime.leases import Lease
from runtime.ledger import Outcome
from runtime.models import CallStatus, Run, RunStatus, ToolCall
from runtime.tools import Effect, SchemaTool

HOLD = timedelta(seconds=15)
IDLE = "Waiting for its program to call again."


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
) -> tuple[ToolCall, bool]:
    """The call under this key, and whether this attempt may run it now. Asking again is safe."""
    with scope.of_organisation(member.organisation_id):
        lifecycle.require_queues(member.organisation_id, approval)
        name = f"call:{tool}:{key}"
        started = library.start(
            member, agent=agent, title=tool, key=name, private=True, archived=True
        )
        cold.thaw(conversation := lock(started.pk))
        call = conversation.calls.order_by("-created_at").first()
        # A failure changed nothing, so a new attempt is a new call, which is reviewed anew.
        if not call or (call.status == CallStatus.FAILED and _holder(call.run) != attempt):
            call = _declare(conversation, member, Call(tool, arguments), effect, reason, attempt)
        with runs.locked(run := call.run):
            if run.declaration["asked"] != _canonical(arguments, effect):
                raise Conflict("This idempotency key was used for another call.")
            is_held = run.status == RunStatus.RUNNING
            if call.status == CallStatus.STARTED and is_held and _holder(run) == attempt:
                return call, True
            is_free = not (is_held or run.paused or run.finished_at)
            may_repeat = call.status == CallStatus.STARTED and effect != "once"
            if is_free and (call.status == CallStatus.PENDING or may_repeat):
                return call, _admit(call, approval, attempt)
            return call, False


def renew(call: ToolCall, attempt: str, *, by: Member) -> None:
    _require_own(call, by)
    with runs.locked(run := call.run):
        if _holder(run) != attempt or run.status != RunStatus.RUNNING or run.claimed_at:
            raise Conflict("This attempt no longer holds the call.")
        Run.objects.filter(pk=run.pk).update(due_at=clock.after(HOLD))


def finish(
    call: ToolCall, attempt: str, *, by: Member, result: str, error_types: Sequence[str] = ()
) -> None:
    """`error_types` names the classes of the exception and of its causes, if there was one."""
    _require_own(call, by)
    status = CallStatus.FAILED if error_types else CallStatus.SUCCEEDED
    in_doubt = call.effect != "read" and invocation.names_doubt(error_types)
    with runs.locked(run := call.run):
        call.refresh_from_db(fields=["status", "unreported"])
        is_open = call.status in {CallStatus.STARTED, CallStatus.UNKNOWN} and not call.unreported
        if not (is_open and _holder(run) == attempt):
            if call.attempts and call.status != status and not in_doubt:
                ledger.keep_late_result(call, Outcome(status, result))
        elif not in_doubt:  # Even if it is late, the program knows best.
            _close(call, Outcome(status, result))
        elif call.effect == "once":
            calls.give_up_on(run, call, result)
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
            calls.give_up_on(run, call, "Its program went silent during the call.")
        else:
            runs.wait(run, "" if call.pending_request() else IDLE)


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


def _holder(run: Run) -> str:
    return str(run.declaration["attempt"])


def _canonical(arguments: Any, effect: str) -> str:
    return SchemaTool("any").parameters.digest({"effect": effect, "arguments": arguments})


def _require_own(call: ToolCall, member: Member) -> None:
    if call.run.sender_id != member.pk or not call.run.declaration:
        raise NotAllowed("Only the program that started a call reports on it.")
