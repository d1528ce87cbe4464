"""Takes a message's calls, in order, each to its result."""

import threading
import time
from datetime import timedelta

from django.db import InterfaceError, OperationalError

from accounts import scope
from runtime import cache, gates, invocation, ledger, runs
from runtime.agents import Agent
from runtime.gates import Demand, Gate
from runtime.leases import Lease, LeaseLost
from runtime.ledger import Outcome
from runtime.models import CallStatus, RunStatus, ToolCall
from runtime.tools import Tool

MAX_ATTEMPTS = 5  # For calls that are safe to repeat. One that kills its worker must end somewhere.
# Each holds a connection. With the whole pool taken, other runs would lose their leases.
_transactions = threading.BoundedSemaphore(5)


def work_through(lease: Lease, agent: Agent) -> None:
    """Returns when all have results, or when the lease has been released to wait."""
    with scope.of_organisation(lease.run.organisation_id):
        calls = list(ledger.open_calls(lease.tip))
    for call in calls:
        call.run = lease.run
    while calls and not lease.is_released:
        call, *later = calls
        tool = agent.find_tool(call.tool)
        if call.status == CallStatus.PENDING:
            _admit(lease, agent, call, later)
        else:
            _recover(lease, tool, call, "The worker stopped during the call.")
        if tool and call.status == CallStatus.STARTED and not lease.is_released:
            _execute(lease, tool, call)
        calls = later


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
    with lease.fenced():
        match gates.check(call, demand, lease.tip):
            case Gate.OPEN if hit := _cached(demand, call):
                call.cache_hit = True
                _close(lease, call, hit)
            case Gate.OPEN:
                ledger.start(call)
            case Gate.WAITING:
                runs.wait(lease.run)
            case Outcome() as refusal:
                _close(lease, call, refusal)


def _cached(demand: Demand | Outcome, call: ToolCall) -> Outcome | None:
    lifetime = demand.tool.cache if isinstance(demand, Demand) else None
    return cache.recent_result(call, lifetime) if lifetime else None


def _execute(lease: Lease, tool: Tool, call: ToolCall) -> None:
    if tool.effect == "transactional":
        with _transactions, scope.of_organisation(call.organisation_id):
            outcome = invocation.run_tool(tool, call, lease.tip.state)
            with lease.fenced():  # If this fails, the tool's writes are rolled back with it.
                _close(lease, call, outcome)
        return

    outcome = invocation.run_tool(tool, call, lease.tip.state)
    if outcome.status != CallStatus.UNKNOWN:
        try:
            with lease.fenced():
                _close(lease, call, outcome)
        except (LeaseLost, OperationalError, InterfaceError):
            if tool.effect != "read":
                _keep_as_evidence(call, outcome)
            raise
    elif tool.effect == "idempotent" and call.attempts < MAX_ATTEMPTS:
        # Told of a failure, the model would call again under a new key.
        with lease.fenced():
            delay = timedelta(seconds=2 ** (call.attempts - 1))
            runs.wait(lease.run, f"{call.tool} did not answer. Trying again.", delay=delay)
    else:
        _resolve_doubt(lease, tool, call, outcome.content)


def _recover(lease: Lease, tool: Tool | None, call: ToolCall, cause: str) -> None:
    """The call was started, and has no result."""
    unchanged = tool is not None and tool.effect == call.effect
    if unchanged and call.effect != "once" and call.attempts < MAX_ATTEMPTS:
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


def _resolve_doubt(lease: Lease, tool: Tool | None, call: ToolCall, cause: str) -> None:
    found = invocation.reconcile(tool, call, lease.tip.state)
    with lease.fenced():
        if found:
            _close(lease, call, found, comment=f"{cause} The reconcile function found this.")
            return
        ledger.mark_unknown(call, cause)
        if lease.run.stop_requested:
            runs.finish(lease.run, RunStatus.CANCELLED)
        else:
            why = f"It is not known whether {call.tool} took effect. An admin needs to check."
            runs.ask_for_attention(lease.run, why)


def _close(lease: Lease, call: ToolCall, outcome: Outcome, comment: str = "") -> None:
    ledger.close(call, lease.tip, outcome, comment=comment)
    if lease.run.stop_requested:
        runs.finish(lease.run, RunStatus.CANCELLED)


def _keep_as_evidence(call: ToolCall, outcome: Outcome) -> None:
    """This process alone knows what happened, so it waits out a database restart to say so."""
    for pause in (1, 2, 4, 8, 16, 32):
        try:
            with scope.of_organisation(call.organisation_id):
                return ledger.keep_late_result(call, outcome)
        except (OperationalError, InterfaceError):
            time.sleep(pause)
    return None
