"""Messages that a program puts into a conversation, or takes out, without a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from agentstate.accounts.models import Member
from agentstate.conversations import access, branches, history, library
from agentstate.conversations.changes import record_change
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Checkpoint
from agentstate.conversations.states import State
from agentstate.conversations.tips import Tip
from agentstate.core.refusals import Conflict
from agentstate.runtime.engine import run_queue, sending
from agentstate.runtime.models import Run


def add(branch: Branch, messages: Sequence[Message], *, by: Member) -> list[Checkpoint]:
    """Append messages, marked as imported because no agent here produced them.

    Only the text of a customer's messages is taken: they could invent a result or an instruction.
    """
    if by.is_customer:
        spoken = (
            message
            for message in messages
            if message.role == "user" or (message.is_reply and message.content)
        )
        messages = [replace(message, calls=()) for message in spoken]
    if not messages:
        return []
    for message in messages:
        sending.check_length(message.content or "")
    with branches.taking_part(branch.conversation, by) as conversation:
        require_idle(branch)
        tip = Tip.of(branch)
        tip.close_inherited_calls()
        author = access.signature(by, conversation)
        added = [tip.append(replace(message, author=author), imported=True) for message in messages]
        library.touch(conversation, messages[0].content or "", agent=conversation.agent)
        record_change("conversation.extended", conversation, by, checkpoint_id=added[-1].pk)
        return added


def change_state(branch: Branch, changes: State, *, by: Member) -> None:
    with branches.taking_part(branch.conversation, by) as conversation:
        require_idle(branch)
        state, author = history.latest_state(branch) | changes, access.signature(by, conversation)
        added = branches.replace_state(branch, state, author=author)
        record_change("conversation.extended", conversation, by, checkpoint_id=added.pk)


def leave_out(
    branch: Branch, position: int, *, by: Member, copy: Callable[[Checkpoint], Message]
) -> Branch:
    """Make a branch without one message. Checkpoints never change, so the later ones are copied."""
    with branches.taking_part(branch.conversation, by) as conversation:
        unwanted, *following = history.path(branch, position)
        if unwanted.message.role == "tool":
            raise Conflict("A call that ran stays in its conversation.")
        require_idle(branch)
        state = history.latest_state(branch)
        tip = Tip.of(without := branches.fork(conversation, unwanted.pk, by=by, before=True))
        if unwanted.message.calls:
            tip.append(replace(copy(unwanted), content=None, provider=None), imported=True)
        for checkpoint in following:
            if not checkpoint.message.is_bookkeeping:
                tip.append(copy(checkpoint), imported=True)
        if state != tip.state and not tip.asking:
            tip.append(Message("state"), state)
        return without


def after_run(run: Run, *, by: Member) -> Branch:
    """The branch for a message that follows this run.

    If other messages follow it, that is a fork.
    """
    with branches.taking_part(run.conversation, by) as conversation:
        later = run.branch.runs.filter(created_at__gt=run.created_at)
        last = run.checkpoints().last()
        is_latest = not last or not run.finished_at or last.position == history.length(run.branch)
        if is_latest and not later.exists():
            branches.make_current(run.branch)
            return run.branch
        if not (last and run.finished_at):
            raise Conflict("That response has not ended, and another follows it already.")
        return branches.fork(conversation, last.pk, by=by)


def require_idle(branch: Branch) -> None:
    if run_queue.unfinished(branch, 1):
        raise Conflict("The agent is at work in this conversation. Try again when it has ended.")
