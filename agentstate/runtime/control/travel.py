"""Going back to a step and trying again. Each try is a new branch."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from agentstate.accounts.models import Member
from agentstate.approvals.models import OPEN, ApprovalRequest, Status
from agentstate.conversations import branches
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.conversations.states import State
from agentstate.core.refusals import Invalid
from agentstate.runtime.control import undos
from agentstate.runtime.engine import runs, sending, stopping
from agentstate.runtime.engine.idempotency import Submission
from agentstate.runtime.models import Run


def resend(
    conversation: Conversation,
    checkpoint_id: int,
    content: str,
    *,
    by: Member,
    key: str = "",
    undo: Sequence[UUID] = (),
) -> Run:
    """Send another text in place of a user's message. Its files go with it.

    The agent begins once the chat's calls in `undo` have been undone.
    """
    submission = Submission(by, key, content, {"resend": checkpoint_id})
    with branches.taking_part(conversation, by) as conversation:
        if done := submission.earlier_run(conversation):
            return done
        checkpoint = branches.checkpoint_in(conversation, checkpoint_id)
        if (message := checkpoint.message).role != "user":
            raise Invalid("Only a user's message can be edited.", field="checkpoint")
        branch = branches.fork(conversation, checkpoint_id, by=by, before=True)
        files = [attachment.id for attachment in message.attachments]
        run = sending.send(
            conversation,
            content,
            by=by,
            branch=branch,
            artifacts=files,
            context=_context_at(checkpoint, by),
            submission=submission,
        )
        if undo:
            if conversation.calls.filter(pk__in=undo).count() < len({*undo}):
                raise Invalid("Only this conversation's calls can be undone here.", field="undo")
            if undos.ask_for_several(undo, by=by)[1]:
                runs.await_undos(run)
        return run


def withdraw(
    conversation: Conversation, request_ids: Sequence[UUID], *, by: Member
) -> list[ApprovalRequest]:
    """Stop the runs that wait on these requests. Returns the requests that are already approved."""
    with branches.taking_part(conversation, by):
        theirs = ApprovalRequest.objects.filter(
            conversation=conversation, requester=by, pk__in=request_ids
        )
        for run in Run.objects.filter(pk__in=theirs.filter(status__in=OPEN).values("run_id")):
            stopping.stop(run.root or run, by=by)
        return [*theirs.filter(status__in=[Status.APPROVED, Status.EXECUTED])]


def regenerate(conversation: Conversation, checkpoint_id: int, *, by: Member, key: str = "") -> Run:
    """Ask for a reply again. The tool results before it are kept, and not fetched again."""
    submission = Submission(by, key, None, {"regenerate": checkpoint_id})
    with branches.taking_part(conversation, by) as conversation:
        if done := submission.earlier_run(conversation):
            return done
        checkpoint = branches.checkpoint_in(conversation, checkpoint_id)
        if not checkpoint.message.is_reply or checkpoint.position == 1:
            raise Invalid("Only a reply can be regenerated.", field="checkpoint")
        branch = branches.fork(conversation, checkpoint_id, by=by, before=True)
        return sending.go_on(branch, submission, _context_at(checkpoint, by))


def resume(
    conversation: Conversation,
    checkpoint_id: int,
    *,
    by: Member,
    state: State | None = None,
    key: str = "",
) -> Run:
    """Let the agent go on from a checkpoint, with another state if one is given."""
    submission = Submission(by, key, None, {"resume": checkpoint_id, "state": state})
    with branches.taking_part(conversation, by) as conversation:
        if done := submission.earlier_run(conversation):
            return done
        branch = branches.fork(conversation, checkpoint_id, by=by, state=state)
        checkpoint = branches.checkpoint_in(conversation, checkpoint_id)
        return sending.go_on(branch, submission, _context_at(checkpoint, by))


def _context_at(checkpoint: Checkpoint, member: Member) -> dict[str, Any] | None:
    """The context that the turn was sent with, if `member` is the one who sent it."""
    run = checkpoint.run_id and Run.objects.filter(pk=checkpoint.run_id, sender=member).first()
    return run.own_context if run else None
