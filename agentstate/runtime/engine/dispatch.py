"""Takes a message's calls, in order, each to its result."""

from contextlib import suppress

from agentstate.accounts import scope
from agentstate.approvals import rules
from agentstate.runtime.calls import cache, gates, ledger, suspects
from agentstate.runtime.calls.gates import Demand, Gate
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.definitions import builtin, registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.tools import SchemaTool, Tool
from agentstate.runtime.engine import attempts, isolation, readiness, runs, waiting
from agentstate.runtime.engine.leases import Lease
from agentstate.runtime.models import CallStatus, RunStatus, ToolCall
from agentstate.runtime.reporting import telemetry

# A call that ends a process of its own is to blame, so it gets fewer attempts than after a fault.
ATTEMPTS_ALONE = 2


def work_through(lease: Lease, agent: Agent) -> None:
    """Returns when all have results, or at the first that is left without one."""
    with scope.of_organisation(lease.run.organisation_id):
        calls = list(ledger.open_calls(lease.tip.branch, lease.tip.position))
    for call in calls:
        call.run = lease.run

    while calls and not (lease.is_released or lease.must_give_way):
        call, *calls = calls
        tool = agent.find_tool(call.tool)
        if call.status != CallStatus.PENDING:
            _recover(lease, tool, call)
        elif tool is None and call.effect and not agent.servers:
            readiness.lacks(lease, f"{agent.name} no longer has the tool {call.tool}.", call.tool)
        else:
            _admit(lease, agent, call, later=calls)
        if tool and call.status == CallStatus.STARTED and not lease.is_released:
            execute(lease, tool, call)
        if lease.tip.position < call.position:
            return


def execute(lease: Lease, tool: Tool, call: ToolCall) -> None:
    """Its intent is committed."""
    try:
        if not _attempt_apart(lease, tool, call):
            attempts.make(lease, tool, call)
    except isolation.Died as death:
        suspects.add(lease.run.agent, tool.name, suspects.GUILTY_FOR)
        is_open = not lease.is_released and lease.tip.position < call.position
        if is_open and not _may_try_again(tool, call, ATTEMPTS_ALONE):
            _give_up(lease, tool, call, str(death))


def _attempt_apart(lease: Lease, tool: Tool, call: ToolCall) -> bool:
    """False if it is to be made in this process."""
    name = lease.run.agent, tool.name
    must = tool.isolated or lease.run.crashes > 0 or suspects.is_guilty(*name)
    # An MCP server's tools run in that server.
    if isinstance(tool, SchemaTool) or not (must or suspects.is_suspected(*name)):
        return False
    if not isolation.is_enabled():
        return False
    with telemetry.tool_call(call) as observed:
        try:
            return isolation.run(
                lease,
                _attempt_in_child,
                call,
                may_wait=must,
                is_harmless=tool.effect == "read",
                timeout=tool.timeout,
            )
        finally:
            with scope.of_organisation(call.organisation_id), suppress(ToolCall.DoesNotExist):
                call.refresh_from_db(fields=["status", "progress"])
            observed.outcome = call.status


def _attempt_in_child(lease: Lease, call: ToolCall) -> None:
    tool = registry.require(lease.run.agent).find_tool(call.tool)
    assert tool
    attempts.make(lease, tool, call)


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
                    attempts.close(lease, call, outcome)
            case Gate.OPEN if (
                tool and tool.cache and (hit := cache.recent_result(call, tool.cache))
            ):
                ledger.answer_from_cache(call)
                attempts.close(lease, call, hit)
            case Gate.OPEN:
                ledger.inherit_key(call, lease.tip)
                ledger.start(call)
            case Gate.WAITING:
                runs.wait(lease.run)
            case Outcome() as refusal:
                attempts.close(lease, call, refusal)


def _recover(lease: Lease, tool: Tool | None, call: ToolCall) -> None:
    """The call was started, and has no result."""
    if lease.run.crashes:
        suspects.add(lease.run.agent, call.tool, suspects.SUSPECTED_FOR)
    with scope.of_organisation(call.organisation_id):
        is_blocked = rules.is_blocked(call.organisation_id, call.tool)
    if is_blocked:
        _give_up(lease, tool, call, f"It was cut off. {rules.block_notice(call.tool)}")
    elif not _may_try_again(tool, call, readiness.most_crashes() - 1):
        _give_up(lease, tool, call, "The worker stopped during the call.")
    else:
        with lease.fenced():
            if lease.run.stop_requested:
                runs.finish(lease.run, RunStatus.CANCELLED)
            else:
                ledger.start(call)


def _may_try_again(tool: Tool | None, call: ToolCall, most: int) -> bool:
    if tool is None or tool.effect != call.effect or call.effect == "once":
        return False
    return call.tries < max(most, tool.retry.attempts if tool.retry else 0)


def _give_up(lease: Lease, tool: Tool | None, call: ToolCall, cause: str) -> None:
    if call.can_take_effect:
        attempts.resolve_doubt(lease, tool, call, cause)
    else:
        with lease.fenced():
            attempts.close(lease, call, Outcome(CallStatus.FAILED, f"{cause} It changed nothing."))
