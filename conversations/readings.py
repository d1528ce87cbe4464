"""An admin gives a reason to read a chat that was not handed over, and its owner sees that."""

from datetime import timedelta

from django.db.models import QuerySet

from agentstate.accounts import grants, scope
from agentstate.accounts.models import ApiKey, Member
from agentstate.conversations import unread
from agentstate.conversations.changes import lock, record_change
from agentstate.conversations.models import Conversation, Reading
from agentstate.core import clock
from agentstate.core.refusals import Invalid, NotAllowed

LASTS = timedelta(hours=1)
MAX_REASON = 500


class NeedsReason(NotAllowed):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__("To read a chat that was not handed over, an admin must give a reason.")
        self.conversation_id = conversation.pk


def needs_reason(member: Member, conversation: Conversation) -> bool:
    if not member.is_admin or conversation.handed_over or conversation.owner_id == member.pk:
        return False
    return not (grants.held_by(member, conversation) or _recent(member, conversation).exists())


def give_reason(conversation: Conversation, reason: str, *, by: Member) -> None:
    """Record an admin's reason, which lets them read the chat for an hour."""
    by.require_admin()
    if not 0 < len(reason := " ".join(reason.split())) <= MAX_REASON:
        raise Invalid(f"Say why, in up to {MAX_REASON} characters.", field="reason")
    with scope.of_organisation(conversation.organisation_id):
        if needs_reason(by, lock(conversation.pk)):  # Or else this is a second click.
            _add(conversation, by, reason)
            unread.mark(conversation.pk, conversation.owner)


def note_service_key(member: Member, conversation: Conversation) -> None:
    """Tell a member who signs in here when an admin's service key reads their chat as them."""
    with scope.of_organisation(conversation.organisation_id):
        if Member.objects.filter(pk=member.pk, last_login__isnull=False).exists():
            key = ApiKey.objects.select_related("owner").get(digest=member.service_key)
            if key.owner != member and not _recent(key.owner, conversation).exists():
                lock(conversation.pk)
                reason = f"A program acted as {member}, with the service key “{key.label}”."
                _add(conversation, key.owner, reason)


def of_chats_of(owner: Member) -> QuerySet[Reading]:
    return Reading.objects.filter(owner=owner).order_by("-at")


def _recent(reader: Member, conversation: Conversation) -> QuerySet[Reading]:
    return conversation.readings.filter(reader=reader, at__gt=clock.after(-LASTS))


def _add(conversation: Conversation, reader: Member, reason: str) -> None:
    conversation.readings.create(reader=reader, reason=reason, **conversation.ownership)
    record_change("conversation.reason_given", conversation, reader, content={"reason": reason})
