"""Takes a message's calls, in order, each to its result."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from django.db import InterfaceError, OperationalError, connection

from accounts import scope
from conversations.history import Tip
from runtime import builtin, cache, gates, invocation, ledger, readiness, runs, telemetry, waiting
from runtime.agents import Agent
from runtime.gates import Demand, Gate
from runtime.leases import Lease, LeaseLost
from runtime.ledger import Outcome
from runtime.models import CallStatus, Run, RunStatus, ToolCall
from runtime.progress import Interrupted
from runtime.tools import DidNotHappen, Retry, Tool

# For calls that are safe to repeat. One that kills its worker must end somewhere.
AFTER_A_FAULT = Retry(attempts=5)
PATIENCE = 120  # Seconds for which a result waits for the database.

# Each holds a connection. With the whole pool taken, other runs would lose their leases.
_transactions = threading.BoundedSemaphore(5)


def work_through(lease: Lease, agent: Agent) -> None:
    """Returns when all have results, or when the run must wait or give way."""
    with scope.of_organisation(lease.run.organisation_id):
        calls = list(ledger.open_calls(lease.tip.branch, lease.tip.position))
    for call in calls:
        call.run = lease.run

    while calls and not (lease.is_released or lease.must_give_way):
        call, *later = calls
        tool = agent.find_tool(call.tool)
        if call.status != CallStatus.PENDING:
            _recover(lease, tool, call, "The worker stopped during the call.")
        elif tool is None and call.effect and not agent.servers:
            readiness.lacks(lease, f"{agent.name} no longer has the tool {call.tool}.", call.tool)
        else:
            _admit(lease, agent, call, later)
        if tool and call.status == CallStatus.STARTED and not lease.is_released:
            execute(lease, tool, call)
        calls = later


def execute(lease: Lease, tool: Tool, call: ToolCall) -> None:
    """Its intent is committed."""
    if tool.effect == "transactional":
        with _transactions, scope.of_organisation(call.organisation_id):
            outcome = _attempt_in_transaction(lease, tool, call)
            with lease.fenced():  # If this fails, the tool's writes are rolled back with it.
                _retry_or_close(lease, tool, call, outcome)
        return

    try:
        outcome = (
            _attempt_in_time(lease, tool, call) if tool.timeout else _attempt(lease, tool, call)
        )
    except Interrupted:
        with lease.fenced():
            if lease.run.stop_requested:
                runs.finish(lease.run, RunStatus.CANCELLED)
            else:
                runs.resume(lease.run)
        return

    if outcome.status != CallStatus.UNKNOWN:
        try:
            if outcome.error or not ledger.close_quickly(lease, call, outcome):
                with lease.fenced():
                    _retry_or_close(lease, tool, call, outcome)
        except LeaseLost:
            _insist(_keep_as_evidence, call, outcome)
            raise
        except (OperationalError, InterfaceError):
            _insist(partial(_close_if_held, lease, tool), call, outcome)
            raise
    elif (
        tool.effect == "idempotent" and call.tries < (retry := tool.retry or AFTER_A_FAULT).attempts
    ):
        # Told of a failure, the model would call again under a new key.
        with lease.fenced():
            why = f"{call.tool} did not answer. Trying again."
            runs.wait(lease.run, why, delay=retry.delay_after(call.tries))
    else:
        # While it may still be running, the other system's "it did not happen" proves nothing.
        is_over = not isinstance(outcome.error, invocation.Overdue)
        _resolve_doubt(lease, tool if is_over else None, call, outcome.content)


def give_up_on(run: Run, call: ToolCall, cause: str) -> None:
    """Nobody here can tell what became of it."""
    ledger.mark_unknown(call, cause)
    if run.stop_requested:
        runs.finish(run, RunStatus.CANCELLED)
    else:
        why = f"It is not known whether {call.tool} took effect. An admin needs to check."
        runs.ask_for_attention(run, why)


def _resolve_doubt(lease: Lease, tool: Tool | None, call: ToolCall, cause: str) -> None:
    found = invocation.reconcile(tool, call, lease.tip.state)
    with lease.fenced():
        if found:
            _close(lease, call, found, comment=f"{cause} The reconcile function found this.")
        else:
            give_up_on(lease.run, call, cause)


def _admit(lease: Lease, agent: Agent, call: ToolCall, later: list[ToolCall]) -> None:
    demand = gates.assess(agent, call, lease.tip.state)
    if later and isinstance(demand, Demand):
        with lease.fenced():
            must_wait = gates.check(call, demand, lease.tip) is Gate.WAITING
        # Their requests are filed now, so that reviewers can decide them all in one sitting.
        for other in later if must_wait else []:
            its_demand = gates.assess(agent, other, lease.tip.state)
            with lease.fenced():
                gates.check(other, its_demand, lease.tip)

    tool = demand.tool if isinstance(demand, Demand) else None
    with lease.fenced():
        match gates.check(call, demand, lease.tip):
            case Gate.OPEN if lease.run.paused:
                pass
            case Gate.OPEN if isinstance(tool, builtin.Wait):
                if outcome := waiting.check(call, tool):
                    _close(lease, call, outcome)
            case Gate.OPEN if (
                tool and tool.cache and (hit := cache.recent_result(call, tool.cache))
            ):
                ledger.answer_from_cache(call)
                _close(lease, call, hit)
            case Gate.OPEN:
                ledger.start(call)
            case Gate.WAITING:
                runs.wait(lease.run)
            case Outcome() as refusal:
                _close(lease, call, refusal)


def _attempt(lease: Lease, tool: Tool, call: ToolCall) -> Outcome:
    with telemetry.tool_call(call) as observed:
        outcome = invocation.run_tool(tool, call, lease)
        observed.outcome = outcome.status
    return outcome


def _attempt_in_time(lease: Lease, tool: Tool, call: ToolCall) -> Outcome:
    """Celery's time limits do nothing in a pool of threads, and a thread cannot be killed. So an
    overdue call is left behind, and what it comes to is kept as evidence."""
    assert tool.timeout
    attempt: Future[Outcome] = invocation.in_thread(lambda: _attempt(lease, tool, call))
    try:
        return attempt.result(tool.timeout.total_seconds())
    except TimeoutError:
        attempt.add_done_callback(
            lambda late: (
                None if late.exception() else _insist(_keep_as_evidence, call, late.result())
            )
        )
        return invocation.overdue(tool)


def _attempt_in_transaction(lease: Lease, tool: Tool, call: ToolCall) -> Outcome:
    if not tool.timeout:
        return _attempt(lease, tool, call)
    savepoint, began = connection.savepoint(), time.monotonic()
    with connection.cursor() as cursor:
        cursor.execute(f"SET LOCAL statement_timeout = {tool.timeout.total_seconds() * 1000:.0f}")
        outcome = _attempt(lease, tool, call)
        cursor.execute("SET LOCAL statement_timeout TO DEFAULT")
    if time.monotonic() - began < tool.timeout.total_seconds():
        return outcome
    connection.savepoint_rollback(savepoint or "")
    return invocation.overdue(tool)


def _retry_or_close(lease: Lease, tool: Tool, call: ToolCall, outcome: Outcome) -> None:
    retry, is_safe = tool.retry, tool.effect != "once" or isinstance(outcome.error, DidNotHappen)
    is_due = retry and isinstance(outcome.error, retry.on) and call.tries < retry.attempts
    if retry and is_due and is_safe and not lease.run.stop_requested:
        ledger.put_back(call, outcome)
        why = f"{call.tool} failed. Trying again."
        runs.wait(lease.run, why, delay=retry.delay_after(call.tries))
    else:
        _close(lease, call, outcome)


def _recover(lease: Lease, tool: Tool | None, call: ToolCall, cause: str) -> None:
    """The call was started, and has no result."""
    unchanged = tool is not None and tool.effect == call.effect
    most = max(AFTER_A_FAULT.attempts, tool.retry.attempts if tool and tool.retry else 0)
    if unchanged and call.effect != "once" and call.tries < most:
        with lease.fenced():
            if lease.run.stop_requested:
                runs.finish(lease.run, RunStatus.CANCELLED)
            else:
                ledger.start(call)
    elif call.effect in {"read", "transactional"}:
        with lease.fenced():
            _close(lease, call, Outcome(CallStatus.FAILED, f"{cause} It changed nothing."))
    else:
        _resolve_doubt(lease, tool, call, cause)


def _close(lease: Lease, call: ToolCall, outcome: Outcome, comment: str = "") -> None:
    ledger.close(call, lease.tip, outcome, comment=comment)
    runs.note_progress(lease.run)
    if lease.run.stop_requested:
        runs.finish(lease.run, RunStatus.CANCELLED)


def _insist(save: Callable[[ToolCall, Outcome], None], call: ToolCall, outcome: Outcome) -> None:
    """This process alone knows what happened, so it waits out a database restart to say so."""
    if call.effect == "read" or outcome.status == CallStatus.UNKNOWN:
        return
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(OperationalError, InterfaceError):
            save(call, outcome)
            return
        time.sleep(0.2)


def _keep_as_evidence(call: ToolCall, outcome: Outcome) -> None:
    with scope.of_organisation(call.organisation_id):
        ledger.keep_late_result(call, outcome)


def _close_if_held(lease: Lease, tool: Tool, call: ToolCall, outcome: Outcome) -> None:
    try:
        with lease.fenced():
            # The write that failed may have committed, and may have changed these in memory only.
            lease.run.refresh_from_db()
            call.refresh_from_db()
            if call.status == CallStatus.STARTED:
                lease.tip, call.run = Tip.of(lease.tip.branch), lease.run
                _retry_or_close(lease, tool, call, outcome)
            if not lease.is_released:
                runs.resume(lease.run)
    except LeaseLost:
        _keep_as_evidence(call, outcome)
