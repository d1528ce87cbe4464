from uuid import UUID

from django.utils.functional import cached_property

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import inbox, queues, standing
from agentstate.approvals.models import Queue
from agentstate.conversations import library, unread
from agentstate.conversations.models import Conversation
from agentstate.runtime.control import inspection, undos
from agentstate.runtime.engine import settlement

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
        """How many requests wait for the member. The count stops at 100, past the badge's limit."""
        return inbox.waiting_for(self.member, self.levels)[:100].count()

    @cached_property
    def to_check(self) -> int:
        return standing.to_check(self.member, self.levels).count()

    @cached_property
    def unknown_outcomes(self) -> int:
        return settlement.count_unknown(by=self.member) if self.member.is_admin else 0

    @cached_property
    def failed_undos(self) -> int:
        with scope.of_organisation(self.member.organisation_id):
            return undos.of(self.member, "failed").count()

    @cached_property
    def unread(self) -> set[UUID]:
        return unread.latest(self.member)

    @cached_property
    def pinned(self) -> list[Conversation]:
        return inspection.add_statuses(library.pinned(self.member))

    @cached_property
    def latest(self) -> list[Conversation]:
        return self.recent()

    @property
    def listed(self) -> list[Conversation]:
        return self.pinned + self.latest

    def recent(self, after: Conversation | None = None) -> list[Conversation]:
        return inspection.add_statuses(library.recent(self.member, PAGE, after))
