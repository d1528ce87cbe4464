"""Which chats may be rehearsed on, and the sets in which admins keep them."""

from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.conversations.changes import lock, record_change
from agentstate.conversations.masks import Masks
from agentstate.conversations.models import Conversation
from agentstate.core import exact
from agentstate.core.refusals import Invalid, NotAllowed
from agentstate.runtime.models import ChatInSet, ChatSet, RehearsedTurn, Run
from agentstate.runtime.rehearsal import turns


def for_operator(organisation_id: int) -> QuerySet[Conversation]:
    """The chats that the command may rehearse on. A private chat goes to no other agent."""
    return Conversation.objects.filter(organisation=organisation_id, private=False)


def named(organisation_id: int, conversation_id: UUID) -> Conversation:
    if found := for_operator(organisation_id).filter(pk=conversation_id).first():
        return found
    raise Invalid(f"There is no chat {conversation_id}, or it is private.")


def for_admin(admin: Member) -> QuerySet[Conversation]:
    admin.require_admin()
    return for_operator(admin.organisation_id).filter(Q(handed_over=True) | Q(owner=admin))


def allowed(organisation_id: int, by: Member | None) -> QuerySet[Conversation]:
    return for_admin(by) if by else for_operator(organisation_id)


def with_agent(agent: str, *, imported: bool = False) -> Q:
    """A filter for an agent's chats.

    With `imported`, also imported chats that have no agent yet.
    """
    has_run = Exists(Run.objects.filter(conversation=OuterRef("pk")))
    theirs = Q(agent=agent) & (Q(has_run) | ~Q(import_key=""))
    return theirs | (Q(agent="") & ~Q(import_key="")) if imported else theirs


def in_set(set_id: int) -> Q:
    return Q(pk__in=ChatInSet.objects.filter(chat_set=set_id).values("conversation"))


def sets(organisation_id: int) -> QuerySet[ChatSet]:
    return ChatSet.objects.filter(organisation=organisation_id).order_by("name")


@transaction.atomic
def add_to_set(name: str, conversation: Conversation, *, by: Member) -> ChatSet:
    """The set is made if it is new."""
    by.require_admin()
    if not (name := exact.clean(" ".join(name.split()))):
        raise Invalid("Give the set a name of at most 100 characters.", field="name")
    if not lock(conversation.pk).handed_over:
        raise NotAllowed("That chat is not handed over, or has been taken back.")
    chat_set, _ = ChatSet.objects.get_or_create(organisation_id=by.organisation_id, name=name)
    _, is_new = chat_set.entries.get_or_create(
        organisation_id=by.organisation_id, conversation=conversation
    )
    if is_new:
        record_change("conversation.added_to_set", conversation, by, facts={"set": chat_set.pk})
    return chat_set


@transaction.atomic
def remove_from_set(chat_set: ChatSet, conversation: Conversation, *, by: Member) -> None:
    by.require_admin()
    if chat_set.entries.filter(conversation=conversation).delete()[0]:
        record_change("conversation.removed_from_set", conversation, by, facts={"set": chat_set.pk})


@transaction.atomic
def delete_set(chat_set: ChatSet, *, by: Member) -> None:
    by.require_admin()
    about = {"facts": {"set": chat_set.pk}, "content": {"name": chat_set.name}}
    record("set.deleted", by.organisation_id, actor=by, **about)
    chat_set.delete()


def take_back(conversation: Conversation) -> None:
    """Take the chat out of every set and report. The caller holds its lock."""
    conversation.set_entries.all().delete()
    conversation.rehearsals.all().delete()


def mask_reports(conversation: Conversation, masks: Masks) -> None:
    for turn in RehearsedTurn.objects.filter(chat__conversation=conversation):
        if (masked := turns.masked_again(turn.comparison, masks)) != turn.comparison:
            RehearsedTurn.objects.filter(pk=turn.pk).update(comparison=masked)
