"""Marks on the conversations in which something has happened that a member has not seen."""

from uuid import UUID

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations.models import Unread
from agentstate.core import prepared

COUNTED = 100

_MARK = """
INSERT INTO conversations_unread (organisation_id, owner_id, conversation_id) VALUES ($1, $2, $3)
ON CONFLICT DO NOTHING
"""
_ON_ONE = "FROM conversations_unread WHERE owner_id = $1 AND conversation_id = $2"
_LATEST = """
SELECT conversation_id FROM conversations_unread mark
JOIN conversations_conversation chat ON chat.id = conversation_id
WHERE mark.owner_id = $1 AND NOT (archived AND chat.owner_id = $1) ORDER BY mark.id DESC LIMIT $2
"""


def mark(conversation_id: UUID, member: Member) -> None:
    prepared.write(_MARK, member.organisation_id, member.pk, conversation_id)


def clear(conversation_id: UUID, member: Member) -> None:
    prepared.write(f"DELETE {_ON_ONE}", member.pk, conversation_id)


def marks_on(conversation_id: UUID, member: Member) -> prepared.Rows[prepared.Row]:
    return prepared.read(f"SELECT {_ON_ONE}", member.pk, conversation_id)


def clear_all(member: Member) -> None:
    Unread.objects.filter(owner=member).delete()


def latest(member: Member) -> set[UUID]:
    """Of the conversations that the member can still read, and has not archived."""
    with scope.of_member(member):
        return {pk for (pk,) in prepared.read(_LATEST, member.pk, COUNTED)}
