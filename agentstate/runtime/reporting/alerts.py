"""Who is told when a run ends or needs a person. Call these in the change's transaction."""

from collections.abc import Iterable
from itertools import chain

from django.conf import settings

from agentstate.accounts import members
from agentstate.accounts.models import Member
from agentstate.approvals import outbox
from agentstate.approvals.models import Topic
from agentstate.conversations import unread
from agentstate.runtime.models import Run, RunKind, RunStatus, ToolCall, Undo
from agentstate.runtime.transitions import CallStatus

_ENDINGS: dict[str, Topic] = {RunStatus.COMPLETED: Topic.COMPLETED, RunStatus.FAILED: Topic.FAILED}


def ended(run: Run) -> None:
    if run.status in _ENDINGS and not run.parent_id:  # A sub-agent's caller deals with its end.
        _tell_of(run, _ENDINGS[run.status], run.detail)


def question(call: ToolCall) -> None:
    _tell_of(call.run, Topic.QUESTION, str(call.arguments["question"]))


def needs_attention(run: Run) -> None:
    are_told_already = run.calls.filter(status=CallStatus.UNKNOWN).exists()
    admins = [] if are_told_already else members.admins_of(run.organisation_id)
    _tell_of(run, Topic.NEEDS_ATTENTION, run.detail, admins)


def outcome_unknown(call: ToolCall) -> None:
    run, topic = call.run, Topic.UNKNOWN_OUTCOME
    if to := outbox.destinations(
        run.organisation_id, topic, members.admins_of(run.organisation_id)
    ):
        data = {
            "id": str(call.pk),
            "tool": call.tool,
            "agent": run.agent,
            "user": run.sender.username,
            "run": str(run.pk),
            "url": f"{settings.AGENTSTATE_URL}/outcomes/{call.pk}/",
        }
        outbox.enqueue(
            to, topic.value, data, "", conversation_id=run.conversation_id, sender=run.sender
        )


def not_undone(undo: Undo) -> None:
    admins, topic = members.admins_of(undo.organisation_id), Topic.NOT_UNDONE
    if to := outbox.destinations(undo.organisation_id, topic, admins):
        data = {
            "id": str(undo.pk),
            "tool": undo.tool,
            "agent": undo.agent,
            "user": undo.sender.username,
            "url": f"{settings.AGENTSTATE_URL}/undos/?tab=failed",
        }
        outbox.enqueue(to, topic.value, data, undo.detail, sender=undo.sender)


def _tell_of(run: Run, topic: Topic, words: str, others: Iterable[Member] = ()) -> None:
    if run.kind != RunKind.AGENT:  # A program gets its call's answer; see also `not_undone`.
        return
    run, sender = run.root or run, run.sender
    unread.mark(run.conversation_id, sender)
    readers = chain([sender] if topic in sender.run_emails else [], others)
    if to := outbox.destinations(run.organisation_id, topic, readers):
        chat = f"{settings.AGENTSTATE_URL}/chats/{run.conversation_id}/"
        status = {Topic.QUESTION: RunStatus.WAITING.value}.get(topic, topic.removeprefix("run."))
        data = {
            "id": str(run.pk),
            "status": status,
            "agent": run.agent,
            "user": sender.username,
            "conversation": str(run.conversation_id),
            "url": f"{chat}?branch={run.branch.number}",
        }
        outbox.enqueue(
            to, topic.value, data, words, conversation_id=run.conversation_id, sender=sender
        )
