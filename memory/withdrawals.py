"""Takes past turns out of recall, and lists them and the near matches for their owner."""

from collections.abc import Collection, Sequence
from uuid import UUID

from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import access
from agentstate.conversations.models import Checkpoint
from agentstate.core import clock, database
from agentstate.memory import keeping, mentions, snippets, tombstones
from agentstate.memory.mentions import Fact
from agentstate.memory.models import (
    CURRENT,
    Kind,
    Memory,
    Recollection,
    Shelf,
    Snippet,
    Tombstone,
    Withdrawal,
)

MAX_CLOSE = 10  # Listed for one fact.

CHECKED = 200  # Of a conversation's latest withdrawals, for each new reply.

# Whether a run was given what has gone since, and the latest withdrawn turns of its chat.
_WITHDRAWN = f"""
SELECT EXISTS (SELECT FROM memory_recollection r WHERE run_id = %s AND (
    cardinality(memory_ids) > (
        SELECT count(*) FROM memory_memory WHERE id = ANY (r.memory_ids) AND superseded_at IS NULL
    ) OR cardinality(snippet_ids) > (
        SELECT count(*) FROM memory_snippet WHERE id = ANY (r.snippet_ids) AND NOT outdated
    )
)), ARRAY(
    SELECT checkpoint_id FROM memory_withdrawal WHERE conversation_id = %s AND NOT in_recall
    ORDER BY at DESC LIMIT {CHECKED}
)
"""


def turns_about(versions: Sequence[Memory], corrected_to: str | None = None) -> Q:
    """The turns that said the memory, may have repeated it, or mention it."""
    latest = versions[0]
    given = Recollection.objects.filter(
        organisation=latest.organisation_id, memory_ids__overlap=[v.pk for v in versions]
    )
    about = Q(run_id__in=[run_id for version in versions for run_id in version.run_ids])
    if latest.kind == Kind.ITEM:  # A program's document, which recall never gives an agent.
        return about
    texts = dict.fromkeys(version.text for version in versions)
    facts = [Fact(text, corrected_to) for text in texts if text.strip()]
    if latest.owner:
        given = given.filter(owner=latest.owner)
        about |= find_in_turns_and_memories(latest.owner, facts, latest.agent, but_line=latest.line)
    return about | echoing(given, [Fact(text) for text in texts])


def find_in_turns_and_memories(
    owner: Member, facts: Sequence[Fact], kept_to: str, but_line: UUID | None = None
) -> Q:
    """A filter for the turns that mention the facts.

    It also flags memories that may mention them.
    """
    current = Memory.objects.filter(CURRENT, organisation=owner.organisation_id, owner=owner)
    others = current.filter(keeping.same_person("agent", kept_to))
    others = others.exclude(line=but_line) if but_line else others
    scores = mentions.scores(owner, Shelf.MEMORY, facts, Snippet.objects.filter(memory__in=others))
    closest = sorted(scores, key=scores.__getitem__)[-MAX_CLOSE:]
    close = [pk for pk in closest if scores[pk] >= mentions.MENTION]
    current.filter(snippets__in=close).update(came_close_at=clock.Now())
    return find_mentions(owner, facts, keeping.same_person("kept_to", kept_to))


def find_mentions(owner: Member, facts: Sequence[Fact], among: Q) -> Q:
    """A filter for the turns that mention a fact, and their replies. It also lists near matches."""
    scores = mentions.scores(owner, Shelf.TURN, facts, Snippet.objects.filter(among))
    found = [pk for pk, score in scores.items() if score >= mentions.MENTION]
    close = sorted(scores.keys() - found, key=scores.__getitem__)[-MAX_CLOSE:]
    Withdrawal.objects.bulk_create(
        _rows(Snippet.objects.filter(pk__in=close, outdated=False), in_recall=True),
        ignore_conflicts=True,
    )
    asked = Snippet.objects.filter(pk__in=found, is_reply=False).exclude(run_id=None)
    return Q(pk__in=found) | Q(run_id__in=[*asked.values_list("run_id", flat=True)], is_reply=True)


def echoing(given: QuerySet[Recollection], facts: Sequence[Fact]) -> Q:
    """A filter for replies whose agent was given a fact and may have repeated part of it."""
    replies = Snippet.objects.filter(run_id__in=given.values("run_id"), is_reply=True)
    found = snippets.with_codes(replies)
    return Q(pk__in=[pk for pk, codes in found if _shares_a_word(facts, codes)])


def forget(turns: Q) -> None:
    """Take turns out of recall, and delete their keywords and vectors."""
    _list(found := _whole_turns(turns))
    found.delete()


def outdate(turns: Q, *, but_runs: Collection[UUID] = ()) -> None:
    """Take turns out of recall, but keep their snippets so that old replies still show their
    sources.
    """
    _list(found := _whole_turns(turns).filter(outdated=False).exclude(run_id__in=but_runs))
    found.update(outdated=True, awaits_distillation=False)


def may_repeat_withdrawn_turn(reply: Checkpoint, conversation_id: UUID) -> bool:
    """Whether a reply may repeat a withdrawn turn, which its agent saw in the chat or in recall."""
    ((was_given_one, ids),) = database.fetch_all(_WITHDRAWN, [reply.run_id, conversation_id])
    if was_given_one or not ids:
        return bool(was_given_one)
    facts = [Fact(turn.message.content or "") for turn in Checkpoint.objects.filter(pk__in=ids)]
    return _shares_a_word(facts, {*snippets.codes_in(reply.message.content or "")})


def of(member: Member) -> QuerySet[Withdrawal]:
    return listed_for(member).filter(in_recall=False)


def close_to(member: Member) -> QuerySet[Withdrawal]:
    return listed_for(member).filter(in_recall=True)


def listed_for(member: Member) -> QuerySet[Withdrawal]:
    return Withdrawal.objects.filter(owner=member)


def with_turns(listed: list[Withdrawal]) -> list[tuple[Withdrawal, Checkpoint | None]]:
    """Pair each withdrawal with its turn, or with None if that is in cold storage."""
    turns = Checkpoint.objects.in_bulk([withdrawal.checkpoint_id for withdrawal in listed])
    return [(withdrawal, turns.get(withdrawal.checkpoint_id)) for withdrawal in listed]


def put_back(withdrawal: Withdrawal, *, by: Member) -> None:
    """Return a turn to recall. It stays in the list, so that it can be taken out again."""
    with scope.of_member(by):
        access.open_for(by, withdrawal.conversation)
        if of(by).filter(pk=withdrawal.pk).update(in_recall=True):
            place = {"conversation": withdrawal.conversation_id, "checkpoint_id": withdrawal.pk}
            Snippet.objects.filter(**place).delete()
            turns = Checkpoint.objects.filter(pk=withdrawal.pk)
            snippets.index_turns(turns, withdrawal.conversation)
            marks = [tombstones.for_turn(by.pk, turn.created_at, turn.position) for turn in turns]
            Tombstone.objects.filter(owner=by, pk__in=marks).delete()


def take_out(withdrawal: Withdrawal, *, by: Member) -> None:
    with scope.of_member(by):
        forget(Q(owner=by, conversation=withdrawal.conversation_id, checkpoint_id=withdrawal.pk))
        listed_for(by).filter(pk=withdrawal.pk).update(in_recall=False)


def keep_out_again(imported: Sequence[Checkpoint], owner_id: int, conversation_id: UUID) -> None:
    """Withdraw imported turns that had been forgotten before their chat was deleted."""
    marks = {
        tombstones.for_turn(owner_id, checkpoint.created_at, checkpoint.position): checkpoint
        for checkpoint in imported
    }
    if found := tombstones.among(owner_id, marks):
        places = [Q(branch_id=marks[pk].branch_id, position=marks[pk].position) for pk in found]
        forget(Q(conversation=conversation_id) & Q(*places, _connector=Q.OR))


def _shares_a_word(facts: Sequence[Fact], codes: set[int]) -> bool:
    return any(fact.shares_a_word_with(codes) for fact in facts)


def _whole_turns(pieces: Q) -> QuerySet[Snippet]:
    """All snippets of the turns that match. A turn is withdrawn and put back as a whole."""
    places = [*Snippet.objects.filter(pieces).values_list("conversation", "checkpoint_id")]
    return Snippet.objects.filter(
        conversation__in={conversation for conversation, _ in places},
        checkpoint_id__in={checkpoint for _, checkpoint in places},
    )


def _rows(found: QuerySet[Snippet], *, in_recall: bool) -> list[Withdrawal]:
    columns = ["organisation_id", "owner_id", "conversation_id", "checkpoint_id"]
    return [Withdrawal(**row, in_recall=in_recall) for row in found.values(*columns).distinct()]


def _list(found: QuerySet[Snippet]) -> None:
    Withdrawal.objects.bulk_create(
        _rows(found, in_recall=False),
        update_conflicts=True,
        unique_fields=["checkpoint_id"],
        update_fields=["at", "in_recall"],
    )
    turns = found.values_list("organisation_id", "owner_id", "at", "position")
    tombstones.add(
        (organisation_id, owner_id, tombstones.for_turn(owner_id, at, position))
        for organisation_id, owner_id, at, position in turns
    )
