from functools import cached_property

from accounts import scope
from accounts.models import Member
from accounts.paging import following
from agentstate.browsing import Shelf
from approvals import inbox, queues
from approvals.models import Queue
from conversations.models import Conversation
from runtime import inspection, settlement

PAGE = 20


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
        pinned = self.member.conversations.filter(pinned=True, archived=False)
        return list(inspection.with_state(pinned).order_by("-updated_at")[:100])

    def recent(self, after: Conversation | None = None) -> list[Conversation]:
        with scope.of_member(self.member):  # An admin's page may be in a wider one.
            listed = Shelf(self.member, archived=False).conversations()
            listed = inspection.with_state(listed.exclude(pinned=True, owner=self.member))
            return list(following(listed, "-updated_at", after)[:PAGE])
