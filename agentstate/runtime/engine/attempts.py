"""One attempt at a call whose intent is committed, and the record of what came of it."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from django.db import InterfaceError, OperationalError, connection

from agentstate.accounts import scope
from agentstate.runtime.calls import invocation, ledger
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.concurrency import timeouts
from agentstate.runtime.concurrency.timeouts import Countdown, Overdue
from agentstate.runtime.definitions.tools import DidNotHappen, Retry, Tool
from agentstate.runtime.engine import runs, settlement
from agentstate.runtime.engine.leases import Lease, LeaseLost
from agentstate.runtime.engine.progress import Interrupted
from agentstate.runtime.models import CallStatus, Run, RunStatus, ToolCall
from agentstate.runtime.reporting import telemetry

# For calls that are safe to repeat.
AFTER_A_FAULT = Retry(attempts=5)
PATIENCE = 120  # Seconds for which a result waits for the database.

# Each holds a connection. With the whole pool taken, other runs would lose their leases.
_transactions = threading.BoundedSemaphore(5)


def make(lease: Lease, tool: Tool, call: ToolCall) -> None:
    if tool.effect == "transactional":
        with _transactions, scope.of_organisation(call.organisation_id):
            outcome = _attempt_in_transaction(lease, tool, call)
            with lease.fenced():  # If this fails, the tool's writes are rolled back with it.
                _retry_or_close(lease, tool, call, outcome)
        return

    report_late = partial(_report_late, call, call.attempts, lease.tip.state_version)
    try:
        outcome = _attempt_in_time(lease, tool, call, report_late)
    except Interrupted:
        with lease.fenced():
            if lease.run.stop_requested:
                runs.finish(lease.run, RunStatus.CANCELLED)
            else:
                runs.resume(lease.run)
        return

    if outcome.status != CallStatus.UNKNOWN:
        try:
            _record(lease, tool, call, outcome)
        except LeaseLost:
            report_late(outcome)
            raise
    elif (
        tool.effect == "idempotent" and call.tries < (retry := tool.retry or AFTER_A_FAULT).attempts
    ):
        with lease.fenced():
            why = f"{call.tool} did not answer. Trying again."
            runs.wait(lease.run, why, delay=retry.delay_after(call.tries))
    else:
        # While it may still be running, the other system's "it did not happen" proves nothing.
        is_over = not isinstance(outcome.error, Overdue)
        resolve_doubt(lease, tool if is_over else None, call, outcome.content)


def close(lease: Lease, call: ToolCall, outcome: Outcome, comment: str = "") -> None:
    ledger.close(call, lease.tip, outcome, comment=comment)
    runs.note_progress(lease.run)
    if lease.run.stop_requested:
        runs.finish(lease.run, RunStatus.CANCELLED)


def resolve_doubt(lease: Lease, tool: Tool | None, call: ToolCall, cause: str) -> None:
    found = invocation.reconcile(tool, call, lease.tip.state)
    with lease.fenced():
        if found:
            close(lease, call, found, comment=f"{cause} The reconcile function found this.")
        else:
            give_up_on(lease.run, call, cause)


def give_up_on(run: Run, call: ToolCall, cause: str) -> None:
    """Nobody here can tell what became of it."""
    ledger.mark_unknown(call, cause)
    if run.stop_requested:
        runs.finish(run, RunStatus.CANCELLED)
    else:
        why = f"It is not known whether {call.tool} took effect. An admin needs to check."
        runs.ask_for_attention(run, why)


def _attempt(
    lease: Lease, tool: Tool, call: ToolCall, countdown: Countdown | None = None
) -> Outcome:
    with telemetry.tool_call(call) as observed:
        outcome = invocation.run_tool(tool, call, lease, countdown)
        observed.outcome = outcome.status
    return outcome


def _attempt_in_time(
    lease: Lease, tool: Tool, call: ToolCall, report_late: Callable[[Outcome], None]
) -> Outcome:
    """Celery's time limits do nothing in a pool of threads, and a thread cannot be killed. So an
    overdue call is left behind, to report what it comes to."""
    if not tool.timeout:
        return _attempt(lease, tool, call)
    countdown = Countdown(tool.timeout)
    attempt = timeouts.in_thread(lambda: _attempt(lease, tool, call, countdown))
    if countdown.wait_for(attempt):
        return attempt.result()
    attempt.add_done_callback(lambda late: None if late.exception() else report_late(late.result()))
    return invocation.failure(tool, Overdue(tool.timeout))


def _attempt_in_transaction(lease: Lease, tool: Tool, call: ToolCall) -> Outcome:
    if not tool.timeout:
        return _attempt(lease, tool, call)
    savepoint, began = connection.savepoint(), time.monotonic()
    with connection.cursor() as cursor:
        cursor.execute(f"SET LOCAL statement_timeout = {tool.timeout.total_seconds() * 1000:.0f}")
        outcome = _attempt(lease, tool, call, Countdown(tool.timeout))
        cursor.execute("SET LOCAL statement_timeout TO DEFAULT")
    if time.monotonic() - began < tool.timeout.total_seconds():
        return outcome
    connection.savepoint_rollback(savepoint or "")
    return invocation.failure(tool, Overdue(tool.timeout))


def _record(lease: Lease, tool: Tool, call: ToolCall, outcome: Outcome) -> None:
    try:
        if outcome.error or not ledger.close_quickly(lease, call, outcome):
            with lease.fenced():
                _retry_or_close(lease, tool, call, outcome)
    except (OperationalError, InterfaceError):
        if call.effect != "read":
            _despite_outage(partial(_record_again, lease, tool, call, outcome))
        raise


def _record_again(lease: Lease, tool: Tool, call: ToolCall, outcome: Outcome) -> None:
    with lease.fenced():
        # The write that failed may have committed, and may have changed these in memory only.
        lease.reload()
        call.refresh_from_db()
        if call.status == CallStatus.STARTED:
            call.run = lease.run
            _retry_or_close(lease, tool, call, outcome)
        if not lease.is_released:
            runs.resume(lease.run)


def _retry_or_close(lease: Lease, tool: Tool, call: ToolCall, outcome: Outcome) -> None:
    retry, is_safe = tool.retry, tool.effect != "once" or isinstance(outcome.error, DidNotHappen)
    is_due = retry and isinstance(outcome.error, retry.on) and call.tries < retry.attempts
    if retry and is_due and is_safe and not lease.run.stop_requested:
        ledger.put_back(call, outcome)
        why = f"{call.tool} failed. Trying again."
        runs.wait(lease.run, why, delay=retry.delay_after(call.tries))
    else:
        close(lease, call, outcome)


def _report_late(call: ToolCall, attempt: int, state_version: int, outcome: Outcome) -> None:
    if call.effect != "read" and outcome.status != CallStatus.UNKNOWN:
        _despite_outage(partial(settlement.take_late_result, call, attempt, outcome, state_version))


def _despite_outage(save: Callable[[], None]) -> None:
    """This process alone knows what happened, so it waits out a database restart to say so."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(OperationalError, InterfaceError):
            save()
            return
        time.sleep(0.2)
