"""Who may do what with a conversation, and sharing it through django-guardian."""

from datetime import timedelta
from uuid import UUID

from django.db.models import QuerySet

from agentstate.accounts import grants, scope
from agentstate.accounts.models import Group, Member
from agentstate.conversations import cold, readings
from agentstate.conversations.changes import lock, record_change
from agentstate.conversations.models import Conversation
from agentstate.conversations.signals import shares_changed
from agentstate.core import clock, database
from agentstate.core.refusals import Invalid, NotAllowed

RIGHTS = {"read": "Can read", "take_part": "Can take part"}
TAKING_PART = {"own", "take_part"}

_STILL_ALLOWED = """
SELECT EXISTS (SELECT FROM conversations_branch WHERE id = %s)
    AND EXISTS (SELECT FROM accounts_member WHERE id = %s AND is_active)
    AND EXISTS (SELECT FROM django_session WHERE session_key = %s AND expire_date > now())
"""


def shared_ids() -> list[UUID]:
    """The conversations that the scope's member has been granted."""
    return list(database.fetch_value("SELECT scope_conversations()"))


def right_of(member: Member, conversation: Conversation) -> str | None:
    if conversation.owner_id == member.pk:
        return "own"
    held = grants.held_by(member, conversation)
    return next((right for right in ("take_part", "read") if right in held), None)


def can_take_part(member: Member, conversation: Conversation) -> bool:
    return right_of(member, conversation) in TAKING_PART


def can_still_follow(member: Member, session_key: str | None, branch_id: int) -> bool:
    """True if an open page may still get a branch's updates. Needs the member's scope."""
    return bool(database.fetch_value(_STILL_ALLOWED, [branch_id, member.pk, session_key]))


def signature(member: Member, conversation: Conversation) -> str:
    """The `author` of the member's messages: blank for the owner, their name for a guest."""
    return "" if member.pk == conversation.owner_id else member.username


def require_part(conversation: Conversation, member: Member) -> None:
    if not can_take_part(member, conversation):
        raise NotAllowed("You can read this conversation, but not take part in it.")


def require_owner(conversation: Conversation, member: Member) -> None:
    if conversation.owner_id != member.pk:
        raise NotAllowed("Only the conversation's owner can do that.")


def open_for(
    member: Member, conversation: Conversation, *, is_use: bool = True, only_calls: bool = False
) -> None:
    """Make a conversation ready to read.

    An admin may open anyone's, which is audited. They need a reason, unless the chat was handed
    over or they see `only_calls`, which the audit record has anyway.

    Retention counts from the last use. An export or an admin's reading is not a use.
    """
    if right_of(member, conversation) is None:
        member.require_admin()
        if not only_calls and readings.needs_reason(member, conversation):
            raise readings.NeedsReason(conversation)
        record_change("conversation.read", conversation, member)
        is_use = False
    if member.service_key and not member.is_customer:
        readings.note_service_key(member, conversation)
    is_use = is_use and conversation.used_at < clock.now() - timedelta(hours=1)
    if conversation.cold_file or is_use:
        with scope.of_organisation(conversation.organisation_id):
            cold.thaw(lock(conversation.pk))
            if is_use:
                Conversation.objects.filter(pk=conversation.pk).update(used_at=clock.Now())
        conversation.cold_file = ""


def share(
    conversation: Conversation, holder: Member | Group, right: str | None, *, by: Member
) -> None:
    """Give the holder this right in place of any other. None takes their rights away."""
    require_owner(conversation, by)
    if holder == by:
        raise Invalid("This is your own conversation.", field="holder")
    set_share(conversation, holder, right, by=by)


def set_share(
    conversation: Conversation, holder: Member | Group, right: str | None, *, by: Member
) -> None:
    """`share`, for a caller that has checked its own right."""
    with scope.of_organisation(conversation.organisation_id):
        lock(conversation.pk)
        grants.replace(holder, conversation, right, among=RIGHTS)
        conversation.shared = bool(shares_of(conversation))
        conversation.save(update_fields=["shared"])
        action = "conversation.shared" if right else "conversation.unshared"
        record_change(action, conversation, by, facts=grants.facts(holder) | {"right": right})
        shares_changed.send(Conversation, conversation=conversation, by=by)


def shared_with(group: Group) -> QuerySet[Conversation]:
    return Conversation.objects.filter(group_shares__group=group.pk)


def shares_of(conversation: Conversation) -> list[tuple[Member | Group, str]]:
    return grants.listed(conversation.member_shares, conversation.group_shares)
