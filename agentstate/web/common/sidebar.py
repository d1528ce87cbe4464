from functools import cached_property
from uuid import UUID

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import inbox, queues
from agentstate.approvals.models import Queue
from agentstate.conversations.models import Conversation
from agentstate.core import prepared
from agentstate.runtime.control import inspection
from agentstate.runtime.engine import settlement

PAGE = 20

_PINNED = "WHERE owner_id = $1 AND pinned AND NOT archived ORDER BY updated_at DESC LIMIT 100"
_NEXT = (
    f"NOT archived AND (updated_at, id) < ($2, $3) ORDER BY updated_at DESC, id DESC LIMIT {PAGE}"
)
_RECENT = f"""
WHERE id = ANY ((SELECT scope_conversations()) || ARRAY(
    SELECT id FROM conversations_conversation WHERE owner_id = $1 AND NOT pinned AND {_NEXT}
)) AND {_NEXT}
"""


class Sidebar:
    """Lazy, so that a fragment that does not show it does not pay for it."""

    page_size = PAGE

    def __init__(self, member: Member) -> None:
        self.member = member

    @cached_property
    def levels(self) -> dict[Queue, int]:
        return queues.levels_of(self.member)

    @cached_property
    def waiting(self) -> int:
        """Counted to just past what the badge can show."""
        return inbox.waiting_for(self.member, self.levels)[:100].count()

    @cached_property
    def unknown_outcomes(self) -> int:
        return settlement.count_unknown(by=self.member) if self.member.is_admin else 0

    @cached_property
    def pinned(self) -> list[Conversation]:
        return _with_status(prepared.select(Conversation, _PINNED, self.member.pk))

    def recent(self, after: Conversation | None = None) -> list[Conversation]:
        before = (after.updated_at, after.pk) if after else ("infinity", UUID(int=0))
        with scope.of_member(self.member):  # An admin's page may be in a wider one.
            return _with_status(prepared.select(Conversation, _RECENT, self.member.pk, *before))


def _with_status(conversations: list[Conversation]) -> list[Conversation]:
    statuses = inspection.statuses([conversation.pk for conversation in conversations])
    for conversation in conversations:
        vars(conversation)["run_status"] = statuses.get(conversation.pk)
    return conversations
