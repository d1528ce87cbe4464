"""Cuts memories and turns into the pieces that recall looks through."""

import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from django.db.models import QuerySet

from agentstate.conversations.messages import Message
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.core import database, searching, terms
from agentstate.memory import keeping
from agentstate.memory.models import Kind, Memory, Shelf, Snippet

SIZE = 700  # Bytes: about what a small embedding model takes in.
MAX_PER_TEXT = 20
_MAX_TERMS = 600  # An index row holds about 2,700 bytes.
_NOBODY = "-"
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
_INDEX_TURNS = f"""
INSERT INTO memory_snippet (
    organisation_id, owner_id, shelf, at, conversation_id, checkpoint_id, branch_id, position,
    run_id, is_reply, kept_to, outdated, awaits_distillation, start, "end", terms, model
)
SELECT organisation_id, owner_id, {Shelf.TURN:d}, created_at, %s, id, branch_id, position, run_id,
    is_reply, coalesce((
        SELECT agent FROM memory_keeping WHERE organisation_id = turn.organisation_id AND agent = %s
    ), %s), false, %s, start, finish, terms, ''
FROM unnest(%s::bigint[], %s::int[], %s::bool[], %s::int[], %s::int[], %s::bytea[])
    WITH ORDINALITY piece (branch_id, position, is_reply, start, finish, terms, number)
JOIN conversations_checkpoint turn USING (branch_id, position) ORDER BY number
"""


def stems(text: str, *, is_query: bool = False) -> list[str]:
    words = (term for term in terms.terms(text, is_query=is_query) if term not in _STOP_WORDS)
    return list(dict.fromkeys(map(searching.stem, words)))


def code_of(stem: str) -> int:
    """A word's stem as a number other than 0. Numbers are compared far faster than text."""
    return zlib.crc32(stem.encode("utf-8", "replace")) or 1


def codes_in(text: str, *, is_query: bool = False) -> frozenset[int]:
    return frozenset(map(code_of, stems(text, is_query=is_query)))


def packed_codes(text: str, speaker: str = _NOBODY) -> bytes:
    """A snippet's `terms`."""
    found = [speaker, *stems(text)[:_MAX_TERMS]]
    return struct.pack(f">{len(found)}I", *map(code_of, found))


def speaker_of(message: Message) -> str:
    if message.author:
        return next(iter(stems(message.author)), _NOBODY)
    return labelled_speaker(message.content or "")


def labelled_speaker(text: str) -> str:
    label = _LABEL.match(text)
    return next(iter(stems(label[1] if label else "")), _NOBODY)


def index_memory(memory: Memory) -> None:
    shelf = Shelf.ITEM if memory.kind == Kind.ITEM else Shelf.MEMORY
    about: dict[str, Any] = {"organisation_id": memory.organisation_id, "owner_id": memory.owner_id}
    also = "" if memory.kind == Kind.ITEM else memory.key
    Snippet.objects.bulk_create(
        Snippet(start=start, end=end, terms=codes, shelf=shelf, memory=memory, **about)
        for start, end, codes in _cut(memory.text, also)
    )


def index_turns(
    checkpoints: Iterable[Checkpoint],
    conversation: Conversation,
    agent: str = "",
    *,
    to_distil: bool = False,
) -> None:
    """Index what the user and the agent said. Tool results are untrusted, so never recalled."""
    pieces = [
        (checkpoint.branch_id, checkpoint.position, message.role == "assistant", *piece)
        for checkpoint in checkpoints
        if (message := checkpoint.message).role in {"user", "assistant"} and message.content
        for piece in _cut(message.content, speaker=speaker_of(message))
    ]
    if pieces:
        name = keeping.name_for(agent or conversation.agent, conversation.speaker)
        columns = map(list, zip(*pieces, strict=True))
        kept_to = name if conversation.speaker else ""
        database.execute(_INDEX_TURNS, [conversation.pk, name, kept_to, to_distil, *columns])


def cut_again(checkpoint: Checkpoint, conversation: Conversation) -> None:
    """Index a turn again after its text changed. A turn that is out of recall stays out."""
    pieces = Snippet.objects.filter(conversation=conversation, checkpoint_id=checkpoint.pk)
    if standing := pieces.values("outdated", "awaits_distillation", "kept_to").first():
        pieces.delete()
        index_turns([checkpoint], conversation)
        pieces.update(**standing)


def texts(found: Sequence[Snippet]) -> dict[int, str]:
    """Each snippet's text, by id. A turn in cold storage is left out."""
    memories = Memory.objects.filter(
        pk__in=[snippet.memory_id for snippet in found if snippet.memory_id]
    )
    turns = Checkpoint.objects.filter(
        pk__in=[snippet.checkpoint_id for snippet in found if not snippet.memory_id]
    )
    known, said = dict(memories.values_list("pk", "text")), dict(turns.values_list("pk", "payload"))
    return {
        snippet.pk: known[snippet.memory_id][snippet.start : snippet.end]
        if snippet.memory_id
        else of_turn(said[snippet.checkpoint_id or 0], snippet.start, snippet.end)
        for snippet in found
        if snippet.memory_id in known or snippet.checkpoint_id in said
    }


def of_turn(payload: dict[str, Any], start: int, end: int) -> str:
    author = f"{payload['author']}: " if "author" in payload else ""
    return f"{author}{(payload['content'] or '')[start:end]}"


def with_codes(among: QuerySet[Snippet]) -> Iterator[tuple[int, set[int]]]:
    """Each snippet's id, with the codes of its words."""
    for pk, packed in among.values_list("pk", "terms").iterator():
        yield pk, {*struct.unpack(f">{len(packed) // 4}I", packed)[1:]}


def first_piece(text: str) -> str:
    return next((text[start:end] for start, end in _spans(text) if text[start:end].strip()), "")


def _cut(text: str, also: str = "", speaker: str = _NOBODY) -> Iterator[tuple[int, int, bytes]]:
    """Each piece's start, end and terms."""
    for start, end in islice(_spans(text), MAX_PER_TEXT):
        if text[start:end].strip():
            yield start, end, packed_codes(f"{text[start:end]} {also}", speaker)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Cut a text into pieces that end with a sentence, or else with a word, where possible."""
    start = 0
    while start < len(text):
        piece = text[start : start + SIZE]
        piece = piece[: len(piece.encode("utf-8", "replace")[:SIZE].decode("utf-8", "ignore"))]
        ending = _ENDS.match(piece, len(piece) // 2) if start + len(piece) < len(text) else None
        end = start + (ending.end() if ending else len(piece))
        yield start, end
        start = end
