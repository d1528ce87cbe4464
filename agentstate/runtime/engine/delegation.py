"""Agents as tools. Each call is a run of its own, on a transcript in the caller's conversation.

So it has the same lock, ledger, inbox, shares and retention. The call stays pending meanwhile, and
the caller holds no worker. `runs` keeps the two runs' statuses together.
"""

from agentstate.conversations import artifacts, branches
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch
from agentstate.runtime.calls import ledger, sub_agents
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.context.effects import MAX_DEPTH
from agentstate.runtime.definitions import access, registry
from agentstate.runtime.definitions.agents import SubAgent
from agentstate.runtime.definitions.tools import Tool
from agentstate.runtime.drivers import budgets
from agentstate.runtime.engine import retrying, run_queue, runs
from agentstate.runtime.models import Run, RunStatus, ToolCall
from agentstate.runtime.transitions import CallStatus

TOO_DEEP = f"Not run. Agents may call one another at most {MAX_DEPTH} deep. Do the task yourself."
NO_STEPS_LEFT = "Not run. The agent and its sub-agents have reached their limit of steps."


def start(call: ToolCall, tool: SubAgent) -> None:
    """Begin the run for a call that has passed the gates, unless it would pass a limit."""
    if call.child_id:
        _take_up(call)
    elif not _obstacle(call.run, tool):
        call.child = _new_run(call, tool)
        call.save(update_fields=["child"])
    ledger.start_waiting(call)


def _obstacle(run: Run, tool: SubAgent) -> str:
    if _depth(run) >= MAX_DEPTH:
        return TOO_DEEP
    is_served = registry.serves(tool.agent, run.organisation)
    if not is_served or tool.agent.name in access.closed_to(run.sender):
        return f"Not run. The agent {tool.agent.name} is not open to {run.sender}."
    return "" if budgets.has_room_for_sub_agent(run) else NO_STEPS_LEFT


def check(call: ToolCall, tool: Tool | None) -> Outcome | None:
    """The sub-agent's result if it has finished. Otherwise release the run to wait for it."""
    if not call.child_id:
        obstacle = _obstacle(call.run, tool) if isinstance(tool, SubAgent) else ""
        return Outcome(
            CallStatus.FAILED, obstacle or "Not run. The sub-agent could not be started."
        )
    if (child := Run.objects.get(pk=call.child_id)).finished_at:
        return sub_agents.outcome(child)
    runs.await_children(call.run)
    return None


def _new_run(call: ToolCall, tool: SubAgent) -> Run:
    parent, task = call.run, call.arguments["task"]
    chat, name = parent.conversation, tool.agent.name
    branch = branches.add(chat, name=name, caller_id=call.branch_id, call_position=call.position)
    Run.objects.filter(pk=parent.pk).update(has_children=True)
    parent.has_children = True
    return run_queue.queue(
        chat,
        branch,
        parent.sender,
        agent=name,
        input=Message("user", task, attachments=artifacts.named_in(chat, task)).stored(),
        own_context=parent.own_context,
        parent_id=parent.pk,
        root_id=parent.root_id or parent.pk,
    )


def _take_up(call: ToolCall) -> None:
    """Continue a sub-agent's run when its caller is retried, so that it repeats nothing."""
    child = Run.objects.select_for_update(no_key=True).get(pk=call.child_id or "")
    Branch.objects.filter(pk=child.branch_id).update(call_position=call.position)
    if not child.finished_at:
        Run.objects.filter(pk=child.pk).update(stop_requested=False, stopped_by=None)
    elif child.status != RunStatus.COMPLETED:
        retrying.reopen(child, by=None)


def _depth(run: Run) -> int:
    return 1 + _depth(run.parent) if run.parent else 0
