"""Starting conversations, forking them, and choosing the current branch."""

import textwrap
import uuid

from django.db import transaction

from accounts.clock import Now
from accounts.errors import Conflict, Invalid, NotAllowed
from accounts.models import Member
from audit import exact
from audit.events import record
from conversations.models import Branch, Checkpoint, Conversation

_KEYS = uuid.UUID("0b1f6c0e-5d0a-4f58-9a55-6f1d3c7e2a41")


@transaction.atomic
def start(owner: Member, *, agent: str, title: str = "", key: str = "") -> Conversation:
    """The same `key` from the same member gives the same conversation."""
    conversation, created = Conversation.objects.get_or_create(
        id=uuid.uuid5(_KEYS, f"{owner.pk}:{key}") if key else uuid.uuid4(),
        defaults={
            "organisation_id": owner.organisation_id,
            "owner": owner,
            "agent": agent,
            "title": exact.clean(title),
        },
    )
    if created:
        _make_current(_add_branch(conversation, ancestry=[]))
        record_change("conversation.started", conversation, owner)
    elif conversation.agent != agent:
        raise Conflict("This idempotency key was used for a conversation with another agent.")
    return conversation


@transaction.atomic
def fork(conversation: Conversation, checkpoint_id: int, *, by: Member) -> Branch:
    require_owner(conversation, by)
    lock(conversation.pk)
    checkpoint = (
        Checkpoint.objects.select_related("branch")
        .filter(pk=checkpoint_id, branch__conversation=conversation)
        .first()
    )
    if checkpoint is None:
        raise Invalid("This conversation has no such checkpoint.", field="checkpoint")
    ancestry = [*checkpoint.branch.ancestry, [checkpoint.branch_id, checkpoint.position]]
    branch = _add_branch(conversation, ancestry)
    _make_current(branch)
    record_change("conversation.branched", conversation, by, checkpoint_id=checkpoint.pk)
    return branch


def switch(branch: Branch, *, by: Member) -> None:
    require_owner(branch.conversation, by)
    _make_current(branch)


def touch(conversation: Conversation, first_words: str) -> None:
    """Note new activity. An untitled conversation is named after its first words."""
    if not conversation.title:
        words = " ".join(exact.clean(first_words[:1000]).split())
        shortened = textwrap.shorten(words, 60, placeholder="…")
        conversation.title = words[:59] + "…" if shortened == "…" else shortened
    Conversation.objects.filter(pk=conversation.pk).update(
        title=conversation.title, updated_at=Now()
    )


def lock(conversation_id: uuid.UUID) -> Conversation:
    """Taken first by whatever changes a conversation's runs, calls or approval requests.

    With one lock ahead of all others, a stop, a decision and a worker cannot deadlock.
    """
    return Conversation.objects.select_for_update(no_key=True).get(pk=conversation_id)


def require_owner(conversation: Conversation, member: Member) -> None:
    if conversation.owner_id != member.pk:
        raise NotAllowed("Only the conversation's owner can do that.")


def record_change(
    action: str, conversation: Conversation, by: Member, checkpoint_id: int | None = None
) -> None:
    record(
        action,
        conversation.organisation_id,
        actor=by,
        user_id=conversation.owner_id,
        agent=conversation.agent,
        conversation_id=conversation.pk,
        checkpoint_id=checkpoint_id,
    )


def open_for(member: Member, conversation: Conversation) -> None:
    """An admin may read anyone's conversation, and it goes on the record."""
    if conversation.owner_id != member.pk:
        member.require_admin()
        record_change("conversation.read", conversation, member)


def _add_branch(conversation: Conversation, ancestry: list[list[int]]) -> Branch:
    last = conversation.branches.order_by("-number").values_list("number", flat=True).first()
    return conversation.branches.create(
        organisation_id=conversation.organisation_id,
        owner_id=conversation.owner_id,
        number=(last or 0) + 1,
        ancestry=ancestry,
    )


def _make_current(branch: Branch) -> None:
    branch.conversation.current_branch = branch
    branch.conversation.save(update_fields=["current_branch"])
