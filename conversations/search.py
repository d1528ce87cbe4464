"""Finding messages on any branch, and the passage to show for each."""

import re
from dataclasses import dataclass
from itertools import takewhile
from os.path import commonprefix
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet, TextField, prefetch_related_objects
from django.db.models.functions import Cast

from agentstate.accounts.models import Member
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Checkpoint, Conversation, Passage
from agentstate.core import database, terms
from agentstate.core.paging import following
from agentstate.core.planner import fetch
from agentstate.core.searching import TextQuery

LATELY = 50  # How many of the latest conversations are read before the index is used.
BEFORE, AFTER = 60, 180

_INDEX = """
INSERT INTO conversations_passage (
    checkpoint_id, organisation_id, owner_id, conversation_id, at, terms
) VALUES (%s, %s, %s, %s, %s, array_to_tsvector(%s::text[]))
"""


@dataclass(frozen=True)
class Hit:
    passage: Passage
    checkpoint: Checkpoint | None  # None while it is in cold storage.
    pieces: list[tuple[str, bool]]  # The text around the match, and which pieces match.


def terms_of(message: Message, conversation_id: UUID, owner_id: int) -> str:
    """A message's search terms. Two extra ones let the index filter by owner and conversation."""
    is_searched = message.is_reply or not message.is_bookkeeping
    if not (is_searched and (words := terms.terms(_text(message)))):
        return ""
    return " ".join([_owner_mark(owner_id), _conversation_mark(conversation_id), *words])


def forget(conversation_id: UUID, **only: Any) -> None:
    terms.search_for(terms.query([_conversation_mark(conversation_id)]))
    Passage.objects.filter(conversation=conversation_id, **only).delete()


def index_again(conversation: Conversation, checkpoint: Checkpoint) -> None:
    forget(conversation.pk, pk=checkpoint.pk)
    if words := terms_of(checkpoint.message, conversation.pk, conversation.owner_id):
        place = conversation.organisation_id, conversation.owner_id, conversation.pk
        database.execute(_INDEX, [checkpoint.pk, *place, checkpoint.created_at, words.split(" ")])


def holding(conversation_id: UUID, text: str) -> list[int]:
    """The ids of a conversation's checkpoints that have all the words of a text."""
    if not (wanted := TextQuery(text)):
        return []
    terms.search_for(wanted.tsquery([_conversation_mark(conversation_id)]))
    return [*Passage.objects.filter(conversation=conversation_id).values_list("pk", flat=True)]


def messages(
    member: Member,
    shared: list[UUID],
    text: str,
    *,
    size: int,
    after: int | None = None,
    **only: Any,
) -> list[Hit]:
    """Messages with all the words, newest first. If there are none, match parts of words too."""
    wanted, found = TextQuery(text), list[Passage]()
    for in_part in (False, True) if wanted.parts else (False,):
        passages = _matching(member, shared, wanted, in_part=in_part).filter(**only).defer("terms")
        if found := _page(passages, member, size, after):
            break
    prefetch_related_objects(found, "conversation")
    checkpoints = Checkpoint.objects.select_related("branch").defer("branch__ancestry")
    warm = checkpoints.in_bulk([passage.pk for passage in found])
    return [
        Hit(
            p,
            checkpoint := warm.get(p.pk),
            excerpt(_text(checkpoint.message), wanted) if checkpoint else [],
        )
        for p in found
    ]


def _page(
    passages: QuerySet[Passage], member: Member, size: int, after: int | None
) -> list[Passage]:
    last = passages.filter(pk=after).first() if after else None
    newest = following(passages, "-at", last)
    # The planner cannot tell how many of one member's messages match. So first read their latest
    # chats, where a common word fills the page; if it does not, few enough match for the index.
    lately = member.conversations.order_by("-updated_at").values_list("updated_at", flat=True)
    since = next(iter(lately[LATELY : LATELY + 1]), None)
    found = fetch(newest.filter(at__gt=since)[:size], without="bitmapscan") if since else []
    if len(found) < size:
        found = fetch(newest[:size], without="indexscan")
    return found


def conversations(
    among: QuerySet[Conversation], member: Member, shared: list[UUID], text: str, *, size: int
) -> QuerySet[Conversation]:
    """The latest conversations that have all the words in their title or in one message."""
    matching = _matching(member, shared, TextQuery(text))
    passages = matching.values_list("conversation", flat=True).distinct()
    lately = list(among.order_by("-updated_at").values_list("pk", flat=True)[: 2 * size])
    ids = fetch(passages.filter(conversation__in=lately), without="bitmapscan")
    if len(ids) < size and len(lately) == 2 * size:
        ids = fetch(passages, without="indexscan")
    if not ids and TextQuery(text).parts:
        in_part = _matching(member, shared, TextQuery(text), in_part=True)
        ids = fetch(in_part.values_list("conversation", flat=True).distinct(), without="indexscan")
    return titled(among, text) | among.filter(pk__in=ids)


def titled(among: QuerySet[Conversation], text: str) -> QuerySet[Conversation]:
    """Conversations whose title has each word, in any form or as the start of a longer word."""
    wanted = [
        # The first condition is far cheaper, and rules nearly every title out.
        Q(title_terms__contains=commonprefix([*forms]))  # noqa: RUF071 (words, not paths)
        & Q(title_terms__regex=f" ({word}|({'|'.join(forms)})( |$))")
        for word, forms in TextQuery(text).words.items()
    ]
    return among.filter(*wanted) if wanted else among.none()


def excerpt(text: str, wanted: TextQuery) -> list[tuple[str, bool]]:
    text = text[: terms.MAX_TEXT]
    spans = wanted.spans(text)
    first = next(spans, (0, 0))
    start, end = max(0, first[0] - BEFORE), first[1] + AFTER
    pieces, done = [("…" if start else "", False)], start
    for low, high in [first, *takewhile(lambda span: span[1] <= end, spans)]:
        pieces += [(text[done:low], False), (text[low:high], True)]
        done = high
    pieces += [(text[done:end], False), ("…" if end < len(text) else "", False)]
    return [(re.sub(r"\s+", " ", piece), matched) for piece, matched in pieces if piece]


def _matching(
    member: Member, shared: list[UUID], wanted: TextQuery, *, in_part: bool = False
) -> QuerySet[Passage]:
    """The matching passages.

    No index finds part of a word, so `in_part` scans the member's terms.
    """
    if not wanted:
        return Passage.objects.none()
    parts = wanted.parts if in_part else []
    theirs = [_owner_mark(member.pk), *map(_conversation_mark, shared)]
    terms.search_for(wanted.tsquery(theirs, but=parts))
    found = Passage.objects.filter(Q(owner=member) | Q(conversation__in=shared))
    found = found.alias(words=Cast("terms", TextField()))
    for part in parts:
        forms = sorted(wanted.words[part])
        found = found.filter(
            words__contains=commonprefix([part, *forms]),  # noqa: RUF071 (far cheaper than the rest)
            words__regex=f"(^| )'((?![@#])[^' ]*{part}|({'|'.join(forms)})')",
        )
    return found


def _text(message: Message) -> str:
    called = (f"{call.tool} {call.text}" for call in message.calls)
    names = (attachment.name for attachment in message.attachments)
    return " ".join(filter(None, [message.content, *called, *names]))


# No text splits into a term that starts like these.
def _owner_mark(member_id: int) -> str:
    return f"@{member_id}"


def _conversation_mark(conversation_id: UUID) -> str:
    return f"#{conversation_id.hex}"
