"""A user's message: it starts a run, or answers the question that a run has asked."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from agentstate.accounts.models import Member
from agentstate.approvals import decisions
from agentstate.approvals.models import CONFIRMATIONS, ApprovalRequest, Status
from agentstate.conversations import access, branches, library
from agentstate.conversations import artifacts as files
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Conversation
from agentstate.conversations.tips import Tip
from agentstate.core.connections import prepared_statements
from agentstate.core.refusals import Conflict, Invalid
from agentstate.runtime.calls import ledger
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.engine import run_queue, runs
from agentstate.runtime.engine.idempotency import Submission
from agentstate.runtime.models import Run, ToolCall, open_questions, requests_of
from agentstate.runtime.transitions import CallStatus

MAX_MESSAGE_LENGTH = 1_000_000
MAX_CONTEXT_LENGTH = 100_000  # Characters of JSON.


def send(
    conversation: Conversation,
    content: str,
    *,
    by: Member,
    key: str = "",
    branch: Branch | None = None,
    artifacts: Sequence[str] = (),
    agent: str = "",
    context: dict[str, Any] | None = None,
    answering: UUID | None = None,
    asked_with: dict[str, Any] | None = None,
    submission: Submission | None = None,
    may_answer: bool = True,
    client_id: str = "",
) -> Run:
    """Accept a message. It joins the transcript when the runs ahead of it have ended.

    With `answering`, the message is refused unless that call's question is still open. If
    `may_answer` is false, it is queued instead of answering a question. Pass `submission` instead
    of `key` if the request holds more than the message.
    """
    check_length(content)
    with prepared_statements(), branches.taking_part(conversation, by) as conversation:
        attachments = files.find(conversation, list(artifacts))
        if submission is None:
            rest = {"files": [[file.name, file.sha256] for file in attachments]}
            submission = Submission(
                by, key, content, rest | ({"context": context} if context else {})
            )
            if sent := submission.earlier_run(conversation, branch=branch, agent=agent):
                return sent
        if not (content.strip() or artifacts):
            raise Invalid("Write a message first.", field="content")
        branches.require_own(branch := branch or branches.current(conversation))
        branch.conversation = conversation
        author = access.signature(by, conversation)
        message = Message(
            "user", content, attachments=attachments, author=author, client_id=client_id
        )
        first_words = content.strip() or message.attachments[0].name
        conversation.agent = _agent_for(conversation, agent, by)

        active = run_queue.unfinished(branch, 1)
        question = open_questions(active[0]).first() if active and may_answer else None
        if answering and not (question and question.pk == answering):
            raise Conflict("That question is no longer open, so nothing was sent.")
        if question:
            agent_access.require_right(by, active[0].agent)  # It may not be the one they named.
            run = _answer(active[0], question, message, submission, context)
        elif active and may_answer and (request := _graph_question(active[0], by)):
            agent_access.require_right(by, active[0].agent)
            decisions.answer(request, content, by=by)
            run = _note_answer(active[0], submission, None)
        else:
            fields = {"input": message.stored(), "own_context": context, "asked_with": asked_with}
            run = run_queue.queue(conversation, branch, by, **fields, **submission.columns)
        library.touch(conversation, first_words, agent=conversation.agent)
        return run


def check_length(content: str) -> None:
    if len(content) > MAX_MESSAGE_LENGTH:
        raise Invalid(f"A message has at most {MAX_MESSAGE_LENGTH:,} characters.", field="content")


def go_on(
    branch: Branch,
    submission: Submission,
    context: dict[str, Any] | None,
    *,
    agent: str = "",
    asked_with: dict[str, Any] | None = None,
) -> Run:
    """Start a run with no message: the agent takes its next step from the branch's end."""
    with branches.taking_part(branch.conversation, submission.sender) as conversation:
        library.touch(conversation, "", agent=_agent_for(conversation, agent, submission.sender))
        fields = {"own_context": context, "asked_with": asked_with, **submission.columns}
        return run_queue.queue(conversation, branch, submission.sender, **fields)


def _answer(
    run: Run,
    question: ToolCall,
    message: Message,
    submission: Submission,
    context: dict[str, Any] | None,
) -> Run:
    """Make the message the result of the question's call, which may be a sub-agent's."""
    sender = submission.sender
    with runs.locked(asker := question.run):
        told = Outcome(CallStatus.SUCCEEDED, message.content or "", None, message.attachments)
        tip, named = Tip.of(asker.branch), message.client_id
        result = ledger.close(question, tip, told, by=sender, is_answer=True, client_id=named)
        if context and sender.pk == run.sender_id:  # Nobody else may change what it acts on.
            for affected in {run, asker}:
                Run.objects.filter(pk=affected.pk).update(
                    own_context=(affected.own_context or {}) | context
                )
        runs.resume(asker)
    return _note_answer(run, submission, result.pk)


def _graph_question(run: Run, member: Member) -> ApprovalRequest | None:
    """A hosted graph's pending question to this member, if there is one."""
    theirs = requests_of(run).filter(CONFIRMATIONS, requester=member, status=Status.PENDING)
    return next((request for request in theirs if request.is_graph_question), None)


def _note_answer(run: Run, submission: Submission, checkpoint_id: int | None) -> Run:
    chat, sender = run.conversation, submission.sender
    chat.answers.create(
        run=run, sender=sender, checkpoint_id=checkpoint_id, **chat.ownership, **submission.columns
    )
    run.refresh_from_db()
    return run


def _agent_for(conversation: Conversation, chosen: str, sender: Member) -> str:
    """The agent that will answer. An imported conversation has none until its next message."""
    if conversation.draft:
        if chosen not in {"", conversation.agent}:
            raise Invalid(f"This chat only tries a draft of {conversation.agent}.", field="agent")
        agent_access.require_right(sender, conversation.agent)
        agent_access.version_for(conversation, sender)  # Even an answer is only for admins.
        return conversation.agent
    name = chosen or conversation.agent or next(iter(agent_access.open_to(sender)), "")
    return agent_access.require(sender, name).name
