"""What every change to a conversation does: take its lock, and go on the record."""

from typing import Any
from uuid import UUID

from django.db import connection

from agentstate.accounts.models import Member, is_erased
from agentstate.audit.events import record
from agentstate.conversations.models import Conversation
from agentstate.conversations.signals import conversation_changed
from agentstate.core import database
from agentstate.core.refusals import Conflict

_LOCK = "SELECT * FROM conversations_conversation WHERE id = %s FOR NO KEY UPDATE"


class Gone(Conflict):
    pass


def lock(conversation_id: UUID) -> Conversation:
    """Lock a conversation, before any change to it or to its runs, calls or approval requests.

    With one lock ahead of all others, a stop, a decision and a worker cannot deadlock.
    """
    assert connection.in_atomic_block, "A lock lasts only as long as its transaction."
    if found := database.fetch_objects(Conversation, _LOCK, [conversation_id]):
        return found[0]
    raise Gone("This conversation has been deleted.")


def is_deleted_or_erased(conversation_id: UUID, member_id: int) -> bool:
    """True if the chat was deleted, or its member erased, while the work ran.

    It takes the chat's lock, so an erasure either shows here or will find what was stored.
    """
    try:
        lock(conversation_id)
    except Gone:
        return True
    return is_erased(member_id)


def record_change(action: str, conversation: Conversation, by: Member | None, **more: Any) -> None:
    more.setdefault("user_id", conversation.owner_id)  # With whom its content is erased.
    record(
        action,
        conversation.organisation_id,
        actor=by,
        agent=conversation.agent,
        conversation_id=conversation.pk,
        **more,
    )
    conversation_changed.send(Conversation, conversation_id=conversation.pk)
