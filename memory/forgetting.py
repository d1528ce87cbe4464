"""Forgetting a memory or a past turn, together with what repeats or mentions it."""

from datetime import datetime
from uuid import UUID

from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.conversations import changes, cold
from agentstate.core import clock
from agentstate.core.refusals import Conflict
from agentstate.memory import memories, snippets, withdrawals
from agentstate.memory.mentions import Fact
from agentstate.memory.models import Kind, Memory, Recollection, Shelf, Snippet, Tombstone
from agentstate.memory.signals import forgotten
from agentstate.memory.subjects import Subject, writing


def forget(memory: Memory, *, by: Member) -> None:
    """Delete every version of a memory, and other memories with the same text.

    The turns that said, repeated or mention it are taken out of recall and distillation.
    """
    Subject.of(memory).require_changeable_by(by)
    with writing(Subject.of(memory)):
        if not (versions := list(memories.history(memory))):
            return
        withdrawals.forget(withdrawals.turns_about(versions))
        forgotten.send(Memory, versions=versions)
        memories.discard(memory, by=by)
        for copy in memories.copies_of(versions[0]):
            forget(copy, by=by)


def forget_turn(checkpoint_id: int, *, by: Member) -> None:
    """Take a past turn out of recall, with the memories made of it and the turns that repeat it."""
    with writing(Subject.named("user", by)):
        turns = Snippet.objects.filter(organisation=by.organisation_id, owner=by, shelf=Shelf.TURN)
        if not (pieces := list(turns.filter(checkpoint_id=checkpoint_id).order_by("start"))):
            raise Conflict("That is not in recall, or no longer.")
        first = pieces[0]
        cold.thaw(changes.lock(first.conversation_id or UUID(int=0)))
        text = "".join(snippets.texts(pieces).values())
        given = Recollection.objects.filter(owner=by, snippet_ids__overlap=[p.pk for p in pieces])
        facts = [Fact(text)]
        about = Q(pk__in=[piece.pk for piece in pieces]) | withdrawals.echoing(given, facts)
        about |= withdrawals.find_in_turns_and_memories(by, facts, first.kept_to)
        if first.run_id and not first.is_reply:
            about |= Q(run_id=first.run_id)
        withdrawals.forget(about)
        digest = memories.digest_of(text, None)
        for memory in memories.own(by).exclude(kind=Kind.ITEM):
            is_made_of_it = memory.checkpoint_id == checkpoint_id or first.run_id in memory.run_ids
            if (is_made_of_it and not first.is_reply) or memory.digest == digest:
                forget(memory, by=by)
        record(
            "memory.turn_forgotten",
            by.organisation_id,
            actor=by,
            user_id=by.pk,
            conversation_id=first.conversation_id,
            checkpoint_id=checkpoint_id,
        )


def came_close(member: Member) -> QuerySet[Memory]:
    """Memories that may mention a forgotten fact. Only the member can decide to delete them too."""
    return memories.own(member).exclude(came_close_at=None).order_by("-came_close_at", "pk")


def keep_near_matches(member: Member, seen_at: datetime) -> None:
    """Keep the near matches that the member saw at `seen_at`, and clear them from the list."""
    came_close(member).filter(came_close_at__lte=seen_at).update(came_close_at=None)
    withdrawals.close_to(member).filter(at__lte=seen_at).delete()


def count_from(conversation_id: UUID, member: Member) -> int:
    return memories.own(member).filter(conversation_id=conversation_id).count()


def forget_all_from(conversation_id: UUID, *, by: Member) -> None:
    for memory in memories.own(by).filter(conversation_id=conversation_id):
        forget(memory, by=by)


def erase(member: Member) -> None:
    with writing(Subject.named("user", member)):
        Snippet.objects.filter(organisation=member.organisation_id, owner=member).delete()
        Recollection.objects.filter(owner=member).delete()
        withdrawals.listed_for(member).delete()
        Tombstone.objects.filter(owner=member).delete()
        memories.all_of(member).delete()


def remove_expired(limit: int = 1000) -> None:
    with scope.everywhere():
        expired = Memory.objects.filter(expires_at__lte=clock.Now(), superseded_at=None)
        lines = list(expired.select_for_update(skip_locked=True).values_list("line")[:limit])
        Memory.objects.filter(line__in=[line for (line,) in lines]).delete()
