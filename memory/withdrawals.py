"""Taking past turns out of recall, with a list of them for their owner to see and put back."""

from collections.abc import Collection, Iterable
from uuid import UUID

from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import access
from agentstate.conversations.models import Checkpoint
from agentstate.core import prepared
from agentstate.memory import snippets
from agentstate.memory.mentions import Fact
from agentstate.memory.models import Recollection, Shelf, Snippet, Withdrawal

CHECKED = 200  # Of a conversation's latest withdrawals, for each new reply.

_GIVEN_AND_GONE = """
SELECT FROM memory_recollection r WHERE run_id = $1 AND (
    cardinality(memory_ids) > (
        SELECT count(*) FROM memory_memory WHERE id = ANY (r.memory_ids) AND superseded_at IS NULL
    ) OR cardinality(snippet_ids) > (
        SELECT count(*) FROM memory_snippet WHERE id = ANY (r.snippet_ids) AND NOT outdated
    )
)
"""


def mentioning(organisation_id: int, owner_id: int, facts: Iterable[Fact], shelf: Shelf) -> Q:
    theirs = Snippet.objects.filter(organisation=organisation_id, owner=owner_id, shelf=shelf)
    if not (wanted := [fact for fact in facts if fact.words]):
        return Q(pk__in=[])
    found = snippets.with_codes(theirs)
    return Q(pk__in=[pk for pk, codes in found if any(fact.is_in(codes) for fact in wanted)])


def echoing(given: QuerySet[Recollection], text: str) -> Q:
    """Replies that were given the text, and may have repeated some of it."""
    words = {*map(snippets.code_of, snippets.stems(text))}
    replies = Snippet.objects.filter(run_id__in=given.values("run_id"), is_reply=True)
    return Q(pk__in=[pk for pk, codes in snippets.with_codes(replies) if codes & words])


def forget(turns: Q) -> None:
    """Take turns out of recall, and delete their keywords and vectors."""
    _list(found := Snippet.objects.filter(turns))
    found.delete()


def outdate(turns: Q, *, but_runs: Collection[UUID] = ()) -> None:
    """Take turns out of recall, but keep them for the replies that show they were used."""
    _list(found := Snippet.objects.filter(turns, outdated=False).exclude(run_id__in=but_runs))
    found.update(outdated=True, distil_at=None)


def may_repeat_one(reply: Checkpoint, conversation_id: UUID) -> bool:
    """Whether a reply may repeat a withdrawn turn, which its agent saw in the chat or in recall."""
    latest = "WHERE conversation_id = $1 ORDER BY at DESC LIMIT $2"
    found = prepared.select(Withdrawal, latest, conversation_id, CHECKED)
    if prepared.read(_GIVEN_AND_GONE, reply.run_id):
        return True
    if not (ids := [one.checkpoint_id for one in found]):
        return False
    codes = {*map(snippets.code_of, snippets.stems(reply.message.content or ""))}
    withdrawn = Checkpoint.objects.filter(pk__in=ids)
    return any(Fact.of(one.message.content or "").is_in(codes) for one in withdrawn)


def of(member: Member) -> QuerySet[Withdrawal]:
    return Withdrawal.objects.filter(owner=member)


def with_turns(listed: list[Withdrawal]) -> list[tuple[Withdrawal, Checkpoint | None]]:
    """Pair each withdrawal with its turn, or with None if that is in cold storage."""
    turns = Checkpoint.objects.in_bulk([one.checkpoint_id for one in listed])
    return [(one, turns.get(one.checkpoint_id)) for one in listed]


def put_back(withdrawal: Withdrawal, *, by: Member) -> None:
    with scope.of_member(by):
        access.open_for(by, withdrawal.conversation)
        if of(by).filter(pk=withdrawal.pk).delete()[0]:
            place = {"conversation": withdrawal.conversation_id, "checkpoint_id": withdrawal.pk}
            Snippet.objects.filter(**place).delete()
            turn = Checkpoint.objects.filter(pk=withdrawal.pk)
            snippets.index_turns(turn, withdrawal.conversation)


def _list(found: QuerySet[Snippet]) -> None:
    columns = ["organisation_id", "owner_id", "conversation_id", "checkpoint_id"]
    Withdrawal.objects.bulk_create(
        [Withdrawal(**row) for row in found.values(*columns).distinct()],
        update_conflicts=True,
        unique_fields=["checkpoint_id"],
        update_fields=["at"],
    )
