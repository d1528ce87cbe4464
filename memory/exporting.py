from collections.abc import Iterator
from typing import Any

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations.models import Checkpoint
from agentstate.core import exact
from agentstate.core.paging import following
from agentstate.memory import withdrawals
from agentstate.memory.memories import all_of
from agentstate.memory.models import UNEXPIRED, Recollection, Snippet, Tombstone, Withdrawal

BATCH = 500
_FIELDS = [
    *["id", "line", "kind", "namespace", "key", "text", "value", "origin", "agent"],
    *["conversation_id", "checkpoint_id", "created_at", "superseded_at", "expires_at"],
]


def memories(member: Member) -> Iterator[str]:
    """Every version of each of the member's memories, as JSON Lines."""
    theirs = all_of(member).filter(UNEXPIRED)
    for batch in _batches(member, theirs):
        yield _lines({name: getattr(memory, name) for name in _FIELDS} for memory in batch)


def out_of_recall(member: Member) -> Iterator[str]:
    """The member's withdrawn turns, by time and position, so that an import can
    withdraw them too."""
    for batch in _batches(member, withdrawals.of(member), "checkpoint_id"):
        with scope.of_member(member):
            turns = Checkpoint.objects.filter(pk__in=[withdrawal.pk for withdrawal in batch])
            places = [*turns.order_by("pk").values("created_at", "position")]
        yield _lines({"out_of_recall": place} for place in places)


def index(member: Member) -> Iterator[str]:
    """The member's recall index, and the record of which memories each step was given."""
    named = ["id", "memory_id", "checkpoint_id", "start", "end", "model", "vector"]
    snippets = Snippet.objects.filter(organisation=member.organisation_id, owner=member)
    for batch in _batches(member, snippets):
        yield _lines({name: getattr(row, name) for name in named} for row in batch)
    named = ["conversation_id", "run_id", "position", "memory_ids", "snippet_ids"]
    for batch in _batches(member, Recollection.objects.filter(owner=member)):
        yield _lines({name: getattr(row, name) for name in named} for row in batch)

    named = ["conversation_id", "checkpoint_id", "at", "in_recall"]
    for batch in _batches(member, Withdrawal.objects.filter(owner=member), "checkpoint_id"):
        yield _lines({"withdrawn": {name: getattr(row, name) for name in named}} for row in batch)
    for batch in _batches(member, Tombstone.objects.filter(owner=member)):
        yield _lines({"forgotten": tombstone.pk} for tombstone in batch)


def _batches(member: Member, rows: Any, order: str = "id") -> Iterator[list[Any]]:
    last = None
    while True:
        with scope.of_member(member):
            batch = list(following(rows, order, last)[:BATCH])
        if not batch:
            return
        last = batch[-1]
        yield batch


def _lines(documents: Iterator[dict[str, Any]]) -> str:
    return "".join(map(exact.line, documents))
