"""A branch's runs take turns: one is active, and the others are queued behind it.

Changing the queue needs the conversation's lock.
"""

from datetime import datetime
from typing import Any

from agentstate.accounts.models import Member
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Conversation
from agentstate.conversations.tips import Tip
from agentstate.core import clock, database
from agentstate.core.refusals import Conflict
from agentstate.runtime.context import remembering
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.definitions import registry
from agentstate.runtime.engine.wakeups import wake_on_commit
from agentstate.runtime.models import Phase, Run
from agentstate.runtime.reporting import live
from agentstate.runtime.reporting.run_events import record_run_event

MAX_QUEUED = 100

_UNFINISHED = """
SELECT * FROM runtime_run WHERE branch_id = %s AND finished_at IS NULL ORDER BY created_at LIMIT %s
"""
_AHEAD = """
SELECT count(*), agentstate_now() FROM runtime_run WHERE branch_id = %s AND finished_at IS NULL
"""


def unfinished(branch: Branch, limit: int | None = None) -> list[Run]:
    """The active run, then the ones queued behind it."""
    runs = database.fetch_objects(Run, _UNFINISHED, [branch.pk, limit])
    for run in runs:
        run.branch = branch
    return runs


def last_started(branch: Branch) -> Run | None:
    return branch.runs.filter(started_at__isnull=False).order_by("created_at").last()


def queue(conversation: Conversation, branch: Branch, sender: Member, **fields: Any) -> Run:
    ahead, now = database.fetch_all(_AHEAD, [branch.pk])[0]
    if ahead > MAX_QUEUED:
        raise Conflict(f"{MAX_QUEUED} messages are queued already. Wait for the agent.")
    if fields.keys().isdisjoint({"parent_id", "declaration"}):  # Neither a sub-agent nor a program.
        # It finishes on this version, whatever is published meanwhile.
        fields["version"] = agent_access.version_for(conversation, sender)
    fields = {"agent": conversation.agent, "created_at": now, **conversation.ownership, **fields}
    run = Run(conversation=conversation, branch=branch, sender=sender, **fields)
    if not ahead:
        vars(run).update(_start(run, now))
    run.save(force_insert=True)
    record_run_event(run, "run.queued", sender)
    live.notify_on_commit(conversation.pk, live.queued(run.pk))
    return run


def start_next(branch: Branch) -> None:
    """Call this when the branch's active run has ended."""
    for run in unfinished(branch, 1):
        database.update(run, **_start(run, clock.now()))


def _start(run: Run, now: datetime) -> dict[str, Any]:
    """Move the run's message into the transcript. Returns the changes for the caller to save."""
    tip = Tip.of(run.branch)
    tip.close_inherited_calls()
    # A schedule's message would fill recall with copies of itself.
    if run.input and registry.memory_budget(run) and not run.is_triggered:
        remembering.add_message(run, tip, Message.restored(run.input))
    elif run.input:
        tip.append(Message.restored(run.input), run_id=run.pk)
    wake_on_commit(run.pk)
    return {"phase": Phase.READY, "input": None, "started_at": now, "due_at": now}
