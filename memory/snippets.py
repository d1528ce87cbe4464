"""Cuts memories and turns into the pieces that recall looks through."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from functools import lru_cache
from itertools import islice
from typing import Any
from uuid import UUID

import snowballstemmer
from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL

from audit import terms
from conversations.messages import Message
from conversations.models import Checkpoint
from memory.models import Kind, Memory, Shelf, Snippet

SIZE = 700  # Bytes: about what a small embedding model takes in.
MAX_PER_TEXT = 20
_MAX_TERM_BYTES = 2400  # An index row holds about 2,700.
_LABEL = re.compile(r"(\w{1,32}): ")  # As in a transcript: "Name: words".
_ENDS = re.compile(r".*[.!?。\n]\s*|.*\s", re.DOTALL)
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about after all also am an and any are as at be been being but by can could did do does
        for from had has have he her hers him his how i if in into is it its me my no not of on or
        our s she so t than that the their them then there these they this those to us was we were
        what when where which who whom whose why will with would you your""",
    )
)


def stems(text: str) -> list[str]:
    return list(dict.fromkeys(_stem(term) for term in terms.terms(text) if term not in _STOP_WORDS))


def index_memory(memory: Memory) -> None:
    shelf = Shelf.ITEM if memory.kind == Kind.ITEM else Shelf.MEMORY
    about = {"organisation_id": memory.organisation_id, "owner_id": memory.owner_id}
    also = "" if memory.kind == Kind.ITEM else memory.key
    Snippet.objects.bulk_create(_cut(memory.text, also, shelf=shelf, memory=memory, **about))


def index_turns(
    checkpoints: Iterable[Checkpoint], conversation_id: UUID, distil_in: timedelta | None = None
) -> None:
    """Only what the two sides said. Tool results are nobody's word, so they are never recalled."""
    Snippet.objects.bulk_create(
        snippet
        for one in checkpoints
        if (message := one.message).role in {"user", "assistant"} and message.content
        for snippet in _cut(
            message.content,
            shelf=Shelf.TURN,
            organisation_id=one.organisation_id,
            owner_id=one.owner_id,
            at=one.created_at,
            conversation_id=conversation_id,
            checkpoint_id=one.pk,
            branch_id=one.branch_id,
            position=one.position,
            run_id=one.run_id,
            is_reply=message.role == "assistant",
            speaker=_speaker(message),
            distil_at=distil_in and one.created_at + distil_in,
        )
    )


def texts(found: Sequence[Snippet]) -> dict[int, str]:
    """By id. A turn in cold storage has none."""
    memories = Memory.objects.filter(pk__in=[one.memory_id for one in found if one.memory_id])
    turns = Checkpoint.objects.filter(
        pk__in=[one.checkpoint_id for one in found if not one.memory_id]
    )
    whole: dict[Any, tuple[str, str]] = {
        pk: ("", t) for pk, t in memories.values_list("pk", "text")
    }
    for pk, said in turns.values_list("pk", "payload"):
        whole[pk] = (f"{said['author']}: " if "author" in said else "", said["content"] or "")
    return {
        one.pk: known[0] + known[1][one.start : one.end]
        for one in found
        if (known := whole.get(one.memory_id or one.checkpoint_id))
    }


def holding_any(among: QuerySet[Snippet], words: Sequence[str]) -> list[int]:
    holds = RawSQL("terms @@ %s::tsquery", [terms.query(words, joined_by="|")], BooleanField())
    return list(among.filter(holds).values_list("pk", flat=True)) if words else []


def _cut(text: str, also: str = "", **fields: Any) -> Iterator[Snippet]:
    for start, end in islice(_stretches(text), MAX_PER_TEXT):
        if text[start:end].strip():
            found = _fitting(stems(f"{text[start:end]} {also}"))
            yield Snippet(start=start, end=end, terms=terms.query(found, joined_by=""), **fields)


def _stretches(text: str) -> Iterator[tuple[int, int]]:
    """They end with a sentence, or else with a word, where they can."""
    start = 0
    while start < len(text):
        piece = text[start : start + SIZE]
        piece = piece[: len(piece.encode("utf-8", "replace")[:SIZE].decode("utf-8", "ignore"))]
        ending = _ENDS.match(piece, len(piece) // 2) if start + len(piece) < len(text) else None
        end = start + (ending.end() if ending else len(piece))
        yield start, end
        start = end


def _fitting(found: list[str]) -> Iterator[str]:
    room = _MAX_TERM_BYTES
    for term in sorted(found, key=len, reverse=True):
        if (room := room - len(term.encode()) - 4) >= 0:
            yield term


def _speaker(message: Message) -> str:
    label = _LABEL.match(message.content or "")
    return next(iter(stems(message.author or (label[1] if label else ""))), "")


@lru_cache(maxsize=50_000)
def _stem(term: str) -> str:
    # A stemmer keeps state, so threads cannot share one.
    return str(snowballstemmer.stemmer("english").stemWord(term)) if term.isascii() else term
