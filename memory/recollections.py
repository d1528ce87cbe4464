"""What an agent is given of memory for a step, and the record of that."""

from collections.abc import Collection, Sequence
from uuid import UUID

from django.db.models import Q

from accounts import scope
from accounts.models import Member
from conversations.models import Branch, Checkpoint
from memory import preferences, recall
from memory.models import Kind, Memory, Recollection, Shelf, Snippet
from memory.recall import Recalled

MAX_MEMORIES = 20
MAX_TURNS = 8
CLOSE = 0.3  # A turn that nobody asked for must be more than just related.


def gather(
    member: Member, agent: str, query: str, *, tokens: int, outside: Collection[int]
) -> list[Recalled]:
    """Memories are few and were worth keeping, so the best are given however far off they seem."""
    query = query.strip()[: recall.MAX_QUERY] or "?"
    looked = recall.Search(member, query, [Shelf.MEMORY, Shelf.TURN])
    known = recall.visible_to(agent).exclude(kind=Kind.PREFERENCE)
    memories = looked.best(MAX_MEMORIES, among=known, turns=False, relevance=-1)
    floor = CLOSE if looked.by_meaning else 0.1
    turns = looked.best(MAX_TURNS, outside=outside, relevance=floor)
    first = recall.within(tokens * 2 // 3, memories)
    return recall.within(tokens, [*first, *turns, *(one for one in memories if one not in first)])


def so_far(member: Member, run_id: UUID) -> list[Recalled] | None:
    """What the run was last given and is still true. None if it has been given nothing yet."""
    with scope.of_member(member):
        last = Recollection.objects.filter(run_id=run_id).order_by("-position").first()
        if last is None:
            return None
        known = recall.visible_to().filter(pk__in=last.memory_ids).exclude(kind=Kind.PREFERENCE)
        turns = Snippet.objects.filter(pk__in=last.snippet_ids, outdated=False)
        return [
            *map(Recalled.of, known.order_by("said_at")),
            *recall.of_turns(list(turns.defer("vector", "terms").order_by("at")), {}).values(),
        ]


def give(
    member: Member, found: Sequence[Recalled], *, branch: Branch, position: int, run_id: UUID
) -> list[Recalled]:
    """Add the preferences, and note that all this went into the step at the position."""
    with scope.of_member(member):
        recalled = (one for one in found if one.kind != Kind.PREFERENCE)
        given = [*map(Recalled.of, preferences.of(member)), *recalled]
        given = list({one.id or one.snippet_id: one for one in given}.values())
        recall.mark_used([one for one in given if one.kind != Kind.PREFERENCE])
        note = Recollection(
            organisation_id=member.organisation_id,
            owner=member,
            conversation_id=branch.conversation_id,
            branch_id=branch.pk,
            position=position,
            run_id=run_id,
            memory_ids=[one.id for one in given if one.id],
            snippet_ids=[one.snippet_id for one in given if not one.id],
        )
        Recollection.objects.bulk_create(
            [note],
            update_conflicts=True,
            unique_fields=["branch_id", "position"],
            update_fields=["run_id", "memory_ids", "snippet_ids"],
        )
    return given


def behind(checkpoints: Sequence[Checkpoint], viewer: Member) -> dict[int, list[Recalled]]:
    """What each reply was given, less what has been forgotten. Only its own user is shown it."""
    replies = {
        (one.branch_id, one.position): one
        for one in checkpoints
        if one.run_id and one.owner_id == viewer.pk and one.payload["role"] == "assistant"
    }
    given = ~Q(memory_ids=[], snippet_ids=[])
    runs = {one.run_id for one in replies.values() if one.run_id}
    notes = list(Recollection.objects.filter(given, owner=viewer, run_id__in=runs))
    known = Memory.objects.in_bulk({pk for note in notes for pk in note.memory_ids})
    turns = Snippet.objects.filter(pk__in={pk for note in notes for pk in note.snippet_ids})
    said = recall.of_turns(list(turns.defer("vector", "terms")), {})
    return {
        reply.pk: [
            *(Recalled.of(known[pk]) for pk in note.memory_ids if pk in known),
            *(said[pk] for pk in note.snippet_ids if pk in said),
        ]
        for note in notes
        if (reply := replies.get((note.branch_id, note.position))) and reply.run_id == note.run_id
    }
