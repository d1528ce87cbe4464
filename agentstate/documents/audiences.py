"""Who may read. These need the organisation's scope, except `of_member`."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Q

from agentstate.accounts import grants
from agentstate.accounts.grants import Holder
from agentstate.accounts.models import Group, Member
from agentstate.conversations import access
from agentstate.conversations.models import Conversation
from agentstate.core import database, exact
from agentstate.documents.models import Audience

READ = "read_documents"


@dataclass(frozen=True)
class Readers:
    holders: frozenset[Holder] = frozenset()
    all_members: bool = False
    all_customers: bool = False

    def __le__(self, other: "Readers") -> bool:
        """True if the other readers surely include these."""
        if self.all_members > other.all_members or self.all_customers > other.all_customers:
            return False
        return all(
            other.all_members and is_staff(holder) for holder in self.holders - other.holders
        )

    @property
    def names(self) -> list[str]:
        return sorted(map(grants.name_of, self.holders))

    @property
    def facts(self) -> dict[str, Any]:
        holders = sorted(map(grants.facts, self.holders), key=lambda facts: [*facts.items()])
        return {"holders": holders, "members": self.all_members, "customers": self.all_customers}

    def __str__(self) -> str:
        wide = {"every member": self.all_members, "every customer": self.all_customers}
        named = [*(words for words, is_in in wide.items() if is_in), *self.names]
        return ", ".join(named) or "nobody"


EVERY_MEMBER = Readers(all_members=True)


def ensure(organisation_id: int, readers: Readers) -> Audience:
    audience, is_new = Audience.objects.get_or_create(
        organisation_id=organisation_id,
        digest=exact.digest(readers.facts),
        defaults={"all_members": readers.all_members, "all_customers": readers.all_customers},
    )
    for holder in readers.holders if is_new else ():
        grants.replace(holder, audience, READ, among=[])
    return audience


def readers_in(audience: Audience) -> Readers:
    held = grants.listed(audience.member_grants.filter(user__is_active=True), audience.group_grants)
    holders = frozenset(holder for holder, _ in held)
    return Readers(holders, audience.all_members, audience.all_customers)


def of_member(member: Member) -> set[int]:
    return {*database.fetch_value("SELECT audiences_of(%s)", [member.pk])}


def of_holder(holder: Holder) -> set[int]:
    """A group counts as a whole, and not by its members: others may join it later."""
    if isinstance(holder, Member):
        return of_member(holder)
    is_open = Q(all_members=True) & (Q() if is_staff(holder) else Q(all_customers=True))
    found = Audience.objects.filter(is_open | Q(group_grants__group=holder.pk))
    return {*found.filter(organisation=holder.organisation_id).values_list("pk", flat=True)}


def of_chat(conversation: Conversation, sender: Member) -> set[int]:
    """The audiences that the sender and all the chat's readers are in."""
    shares = [holder for holder, _ in access.shares_of(conversation)] if conversation.shared else []
    readers = {sender, conversation.owner, *shares}
    active = (holder for holder in readers if isinstance(holder, Group) or holder.is_active)
    return of_member(sender).intersection(*(of_holder(h) for h in active if h != sender))


def is_staff(holder: Holder) -> bool:
    if isinstance(holder, Member):
        return not holder.is_customer
    return not holder.user_set.exclude(external_id="").exists()
