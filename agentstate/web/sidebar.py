from functools import cached_property

from accounts.models import Member
from approvals import inbox, queues
from approvals.models import Queue
from conversations.models import Conversation
from runtime import settlement


class Sidebar:
    """Lazy, so that a fragment that does not show it does not pay for it."""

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
    def conversations(self) -> list[Conversation]:
        return list(self.member.conversations.order_by("-updated_at", "-pk")[:100])
