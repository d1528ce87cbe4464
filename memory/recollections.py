"""Chooses the memories that an agent is given for a step, and records that choice."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations.models import Branch, Checkpoint
from agentstate.core import database
from agentstate.memory import preferences, recall, snippets
from agentstate.memory.models import Kind, Memory, Recollection, Shelf
from agentstate.memory.recall import Recalled

MAX_MEMORIES = 20
MAX_TURNS = 8
CLOSE = 0.3  # A turn that nobody asked for must be more than just related.
# `bulk_create` could do this, but only inside a transaction.
_NOTE = """
INSERT INTO memory_recollection (
    organisation_id, owner_id, conversation_id, branch_id, position, run_id, memory_ids, snippet_ids
) VALUES (%s, %s, %s, %s, %s, %s, %s::uuid[], %s::bigint[])
ON CONFLICT (branch_id, position) DO UPDATE
SET run_id = excluded.run_id, memory_ids = excluded.memory_ids, snippet_ids = excluded.snippet_ids
"""


class Note(NamedTuple):
    """What the step at a position was given."""

    position: int
    memory_ids: list[UUID]
    snippet_ids: list[int]


def search_for(
    member: Member, agent: str, message: str, conversation_id: UUID
) -> recall.MemoryQuery:
    query = message.strip()[: recall.MAX_QUERY] or "?"
    shelves, gist = [Shelf.MEMORY, Shelf.TURN], snippets.first_piece(message)
    return recall.MemoryQuery(member, query, shelves, agent, conversation_id, gist)


def gather(memory_query: recall.MemoryQuery, agent: str, *, tokens: int) -> list[Recalled]:
    """Choose what a step is given. The best memories are included even if they seem unrelated."""
    memories: Sequence[Recalled] = []
    if memory_query.has_memories:
        known = recall.visible_to(agent).exclude(recall.not_for(memory_query.member))
        known = known.exclude(kind=Kind.PREFERENCE)
        memories = memory_query.best(MAX_MEMORIES, among=known, turns=False, relevance=-1)
    turns = memory_query.best(MAX_TURNS, relevance=CLOSE if memory_query.by_meaning else 0.1)
    first = recall.within(tokens * 2 // 3, memories)
    return recall.within(
        tokens, [*first, *turns, *(memory for memory in memories if memory not in first)]
    )


def latest_in(run_id: UUID, agent: str) -> list[Recalled] | None:
    """The memories that the run was last given and that are still current. None if it got none."""
    if last := Recollection.objects.filter(run_id=run_id).order_by("position").last():
        known = recall.visible_to(agent).exclude(kind=Kind.PREFERENCE).order_by("said_at")
        return [*_read(known, last.memory_ids, recall.of_turns(last.snippet_ids, agent))]
    return None


def was_given_any(run_id: UUID) -> bool:
    return Recollection.objects.filter(run_id=run_id).exists()


def give(
    member: Member,
    found: Sequence[Recalled],
    *,
    agent: str,
    branch: Branch,
    position: int,
    run_id: UUID,
) -> list[Recalled]:
    """Add the preferences, and record that the step at `position` was given all of these."""
    with scope.of_member(member, atomic=False):
        recalled = (hit for hit in found if hit.kind != Kind.PREFERENCE)
        given = [*map(Recalled.of, preferences.of(member, agent)), *recalled]
        given = [*_by_id(given).values()]
        recall.mark_used(member, [hit for hit in given if hit.kind != Kind.PREFERENCE])
        place = member.organisation_id, member.pk, branch.conversation_id, branch.pk, position
        memory_ids = [memory.id for memory in given if memory.id]
        snippet_ids = [turn.snippet_id for turn in given if not turn.id]
        database.execute(_NOTE, [*place, run_id, memory_ids, snippet_ids])
    return given


def noted(
    notes: Sequence[Note],
    agent: str,
    *,
    since: datetime | None = None,
    at_hand: Sequence[Recalled] = (),
) -> dict[int, list[Recalled]]:
    """The memories that each step was given, if they are still current or were so at `since`.

    Those `at_hand` have just been read, and are not read again.
    """
    found = _by_id(at_hand)
    snippet_ids = {pk for note in notes for pk in note.snippet_ids if pk not in found}
    found |= _by_id(recall.of_turns(snippet_ids, agent, even_outdated=bool(since)))
    if memory_ids := {pk for note in notes for pk in note.memory_ids if pk not in found}:
        visible = recall.visible_since(since, agent) if since else recall.visible_to(agent)
        found |= _by_id(_read(visible, memory_ids, []))
    return {
        note.position: [found[pk] for pk in note.memory_ids + note.snippet_ids if pk in found]
        for note in notes
    }


def notes_along(branch: Branch, first: int, last: int) -> list[Note]:
    on_path = Recollection.objects.filter(branch.path_filter(first, last))
    return sorted(map(Note._make, on_path.values_list(*Note._fields)))


def as_noted(given: Sequence[Recalled]) -> list[Recalled]:
    """In the order in which `noted` returns them later, so that a prompt's beginning is stable."""
    return sorted(given, key=lambda hit: not hit.id)


def only_the_new(given: dict[int, list[Recalled]]) -> dict[int, list[Recalled]]:
    new: dict[int, list[Recalled]] = defaultdict(list)
    seen = set()
    for position, found in given.items():
        for hit in found:
            if (name := hit.id or hit.snippet_id) not in seen:
                seen.add(name)
                new[position].append(hit)
    return dict(new)


def given_to(checkpoints: Sequence[Checkpoint], viewer: Member) -> dict[int, list[Recalled]]:
    """The memories that each reply was given, except forgotten ones.

    Only the chat's owner gets any.
    """
    replies = {
        (checkpoint.branch_id, checkpoint.position): checkpoint
        for checkpoint in checkpoints
        if checkpoint.run_id
        and checkpoint.owner_id == viewer.pk
        and checkpoint.payload["role"] == "assistant"
    }
    if not replies:
        return {}
    runs = {reply.run_id for reply in replies.values() if reply.run_id}
    notes = Recollection.objects.filter(run_id__in=runs)
    snippet_ids = {pk for note in notes for pk in note.snippet_ids}
    turns = recall.of_turns(snippet_ids, None, even_outdated=True)
    memory_ids = {pk for note in notes for pk in note.memory_ids}
    found = _by_id(_read(Memory.objects.all(), memory_ids, turns))
    return {
        reply.pk: [found[pk] for pk in note.memory_ids + note.snippet_ids if pk in found]
        for note in notes
        if (reply := replies.get((note.branch_id, note.position))) and reply.run_id == note.run_id
    }


def _read(
    among: QuerySet[Memory], memory_ids: Collection[UUID], turns: Sequence[Recalled]
) -> Sequence[Recalled]:
    """Load these memories, and append the turns."""
    return [*map(Recalled.of, among.filter(pk__in=memory_ids)), *turns] if memory_ids else turns


def _by_id(found: Sequence[Recalled]) -> dict[UUID | int | None, Recalled]:
    return {hit.id or hit.snippet_id: hit for hit in found}
