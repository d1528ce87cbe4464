"""A member's conversations: starting, listing and updating them."""

import textwrap
import uuid
from datetime import timedelta
from typing import Any

from django.db import transaction

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import access, branches
from agentstate.conversations.changes import record_change
from agentstate.conversations.models import Conversation, Retention
from agentstate.core import clock, exact, prepared
from agentstate.core.refusals import Conflict
from agentstate.core.terms import terms

_KEYS = uuid.UUID("0b1f6c0e-5d0a-4f58-9a55-6f1d3c7e2a41")
_PINNED = "WHERE owner_id = $1 AND pinned AND NOT archived ORDER BY updated_at DESC LIMIT 100"
_NEXT = "(updated_at, id) < ($2, $3) ORDER BY updated_at DESC, id DESC LIMIT {size}"
# Only its owner pins or archives a chat, and only for themselves.
_RECENT = f"""
WHERE id = ANY ((SELECT scope_conversations()) || ARRAY(
    SELECT id FROM conversations_conversation
    WHERE owner_id = $1 AND NOT pinned AND NOT archived AND {_NEXT}
)) AND NOT (owner_id = $1 AND (pinned OR archived)) AND {_NEXT}
"""


@transaction.atomic
def start(
    owner: Member,
    *,
    agent: str,
    title: str = "",
    key: str = "",
    private: bool = False,
    ephemeral: bool = False,
    lifetime: timedelta | None = None,
    **fields: Any,
) -> Conversation:
    """The same `key` from the same member gives the same conversation."""
    if ephemeral and not lifetime:
        lifetime = Retention.of(owner.organisation_id).ephemeral_for
    is_private = private or bool(lifetime)
    conversation, created = Conversation.objects.get_or_create(
        id=id_for(owner, key) if key else uuid.uuid4(),
        defaults={
            "organisation_id": owner.organisation_id,
            "owner": owner,
            "agent": agent,
            "expires_at": clock.now() + lifetime if lifetime else None,
            "private": is_private,
            **titled(title),
            **fields,
        },
    )
    if created:
        branches.make_current(branches.add(conversation))
        record_change("conversation.started", conversation, owner)
    elif conversation.agent != agent:
        raise Conflict("This idempotency key was used for a conversation with another agent.")
    elif (conversation.private, bool(conversation.expires_at)) != (is_private, bool(lifetime)):
        raise Conflict("This idempotency key was used for another kind of conversation.")
    elif (conversation.context or {}) != (fields.get("context") or {}):
        raise Conflict("This idempotency key was used for a conversation with another context.")
    return conversation


def find(conversation_id: uuid.UUID) -> Conversation | None:
    return with_id(conversation_id).first()


def with_id(conversation_id: uuid.UUID) -> prepared.Rows[Conversation]:
    return prepared.select(Conversation, "WHERE id = $1", conversation_id)


def read_ahead(conversation_id: uuid.UUID, branch_number: int | None = None) -> None:
    """What it takes to find a conversation and its branch, and to open it."""
    with_id(conversation_id)
    branches.with_number(conversation_id, branch_number)
    clock.reading()


def pinned(member: Member) -> prepared.Rows[Conversation]:
    return prepared.select(Conversation, _PINNED, member.pk)


def recent(member: Member, size: int, after: Conversation | None) -> prepared.Rows[Conversation]:
    """The member's own that are not pinned, and those shared with them, latest first."""
    before = (after.updated_at, after.pk) if after else ("infinity", uuid.UUID(int=0))
    with scope.of_member(member):  # An admin's page may be in a wider scope.
        return prepared.select(Conversation, _RECENT.format(size=size), member.pk, *before)


def id_for(owner: Member, key: str) -> uuid.UUID:
    return uuid.uuid5(_KEYS, exact.dumps([owner.pk, key]))


@transaction.atomic
def update(conversation: Conversation, *, by: Member, **changes: Any) -> None:
    """Change its `title`, `metadata`, `pinned` or `archived`."""
    access.require_owner(conversation, by)
    renaming = titled(changes["title"]) | {"wants_title": False} if "title" in changes else {}
    prepared.update(conversation, **changes | renaming)
    facts = {name: new if isinstance(new, bool) else "changed" for name, new in changes.items()}
    record_change("conversation.arranged", conversation, by, facts=facts)


def suggest_title(conversation: Conversation, title: str) -> None:
    """Replace a title that was made of the first words, unless its owner has chosen one since."""
    unnamed = Conversation.objects.filter(pk=conversation.pk, wants_title=True)
    if unnamed.update(wants_title=False, **titled(title_from(title))):
        record_change("conversation.arranged", conversation, None, facts={"title": "changed"})


def touch(conversation: Conversation, first_words: str, *, agent: str) -> None:
    """Note a new message. An untitled conversation is named after its first words."""
    title = titled(conversation.title or title_from(first_words))
    times = {"updated_at": clock.NOW, "used_at": clock.NOW}
    prepared.update(conversation, agent=agent, archived=False, **times, **title)


def title_from(text: str) -> str:
    line = " ".join(text.strip()[:1000].partition("\n")[0].split())
    shortened = textwrap.shorten(line, 60, placeholder="…")
    return line[:59] + "…" if shortened == "…" else shortened  # One long word, as in Chinese.


def titled(title: str) -> dict[str, Any]:
    title = exact.clean(" ".join(title.split()))[:200]
    return {"title": title, "title_terms": "".join(f" {term}" for term in terms(title))}
