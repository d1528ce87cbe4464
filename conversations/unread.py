"""Marks on the conversations in which something has happened that a member has not seen."""

from uuid import UUID

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations.models import Unread

COUNTED = 100


def mark(conversation_id: UUID, member: Member) -> None:
    unread = Unread(
        organisation_id=member.organisation_id, owner=member, conversation_id=conversation_id
    )
    Unread.objects.bulk_create([unread], ignore_conflicts=True)


def clear(conversation_id: UUID, member: Member) -> None:
    Unread.objects.filter(owner=member, conversation=conversation_id).delete()


def clear_all(member: Member) -> None:
    Unread.objects.filter(owner=member).delete()


def latest(member: Member) -> set[UUID]:
    """The ids of the member's latest unread chats that they can still read and have not
    archived."""
    # The join leaves out the conversations that row-level security hides.
    marks = Unread.objects.filter(owner=member, conversation__archived__isnull=False)
    marks = marks.exclude(conversation__owner=member, conversation__archived=True)
    with scope.of_member(member, atomic=False):
        return {*marks.order_by("-pk").values_list("conversation", flat=True)[:COUNTED]}
