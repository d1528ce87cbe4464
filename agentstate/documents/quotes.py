"""What a chat has been given of documents, and whom that must not reach.

A model may repeat a passage anywhere in what it says later. So the rules here are about whole
chats, and not about single replies. All need the organisation's scope.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Case, F, Max, Min, QuerySet, When

from agentstate.accounts import grants, scope
from agentstate.accounts.grants import Holder
from agentstate.accounts.models import Member
from agentstate.conversations import access
from agentstate.conversations.changes import lock
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.core import exact
from agentstate.core.refusals import Conflict
from agentstate.documents import audiences
from agentstate.documents.models import Audience, Passage, Retrieval, Version


class QuotesMore(Conflict):
    """A chat that is to be shared has quoted documents that its new reader may not read."""

    def __init__(self, holder: Holder, documents: list[str]) -> None:
        self.holder, self.documents = grants.name_of(holder), documents
        super().__init__(
            f"This chat has quoted documents that {self.holder} may not read: "
            f"{', '.join(documents)}. To share it all the same, set despite_documents."
        )


def give(
    conversation_id: UUID, passages: Sequence[Passage], sender: Member, **call: UUID
) -> dict[int, Passage]:
    """Record that a chat gets these passages, and number them. `call` has `run_id` and `call_id`.

    It checks again under the chat's lock, so a share either counts here or warns of these.
    A passage keeps its number throughout a chat, so no number ever means another.
    """
    conversation = lock(conversation_id)
    allowed, given = audiences.of_chat(conversation, sender), {}
    versions = Version.objects.filter(pk__in=[passage.version_id for passage in passages])
    locked = versions.select_for_update(no_key=True, of=["self"]).order_by("pk")
    open_to = dict(locked.values_list("pk", "document__audience"))
    earlier = conversation.retrievals.filter(version__in=open_to)
    numbers = {
        row[:2]: row[2] for row in earlier.values_list("version", "passage_number", "number")
    }
    last, rows = conversation.retrievals.aggregate(last=Max("number", default=0))["last"], []
    for passage in (passage for passage in passages if open_to.get(passage.version_id) in allowed):
        if not (number := numbers.get((passage.version_id, passage.number))):
            number = last = last + 1
        given[number] = passage
        rows.append(_row(conversation, number, passage.version, passage.number, **call))
    Retrieval.objects.bulk_create(rows)
    return given


def passages_in(result: Any) -> list[dict[str, Any]]:
    """The passages in the data of a result that is `from_documents`. It may have been imported."""
    listed = result.get("passages") if isinstance(result, dict) else None
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []


def adopt(conversation: Conversation, checkpoints: Iterable[Checkpoint]) -> None:
    """Record the passages in imported messages, if they are of this organisation's documents."""
    for message in (step.message for step in checkpoints if step.message.from_documents):
        for passage in passages_in(message.data):
            named = Version.objects.filter(
                document__collection__name=exact.clean(str(message.data.get("collection"))),
                document__name=exact.clean(str(passage.get("document"))),
                document__current=F("pk"),
                organisation=conversation.organisation_id,
            )
            if version := named.first():
                _row(conversation, 0, version, 0).save()


def copy(original: Conversation, made: Conversation) -> None:
    rows = [*original.retrievals.all()]
    for row in rows:
        row.pk, row.conversation = None, made
        row.run_id = row.call_id = row.cited_by = None
    Retrieval.objects.bulk_create(rows)


def share(
    conversation: Conversation,
    holder: Holder,
    right: str | None,
    *,
    by: Member,
    despite: Sequence[str] | bool = False,
) -> None:
    """`access.share`, unless the chat has quoted more than the holder may read.

    `despite` is True, or the names of the documents of which the owner has been warned.
    """
    access.require_owner(conversation, by)
    with scope.of_organisation(conversation.organisation_id):
        is_new = right and holder not in dict(access.shares_of(lock(conversation.pk)))
        if is_new and despite is not True and holder != by:
            quoted = _outside(conversation.pk, audiences.of_holder(holder))
            if (names := {*quoted.values_list("name", flat=True)}) - {*(despite or [])}:
                raise QuotesMore(holder, sorted(names))
        access.share(conversation, holder, right, by=by)


def hidden_since(conversation_id: UUID, reader: Member) -> datetime | None:
    """When the chat was first given a passage that this member may not read."""
    first: datetime | None = _outside(conversation_id, audiences.of_member(reader)).aggregate(
        first=Min("at")
    )["first"]
    return first


def may_read(retrieval: Retrieval, reader: Member) -> bool:
    assert retrieval.conversation_id
    outside = _outside(retrieval.conversation_id, audiences.of_member(reader))
    return not outside.filter(pk=retrieval.pk).exists()


def has_any(conversation_id: UUID) -> bool:
    return Retrieval.objects.filter(conversation=conversation_id).exists()


def was_given_to(conversation_id: UUID, call_id: UUID) -> bool:
    return Retrieval.objects.filter(conversation=conversation_id, call_id=call_id).exists()


def has_restricted(conversation_id: UUID) -> bool:
    """True if the chat was given a passage that not every member may read."""
    return _outside(conversation_id, Audience.objects.filter(all_members=True)).exists()


def _outside(conversation_id: UUID, allowed: Any) -> QuerySet[Retrieval]:
    """The chat's passages that these audiences may not read.

    A replaced version must also have been open to them: its successor may have dropped a secret.
    """
    given = Retrieval.objects.filter(conversation=conversation_id).alias(
        now=Case(When(version=None, then="audience"), default="version__document__audience"),
        then=Case(When(version__document__current=F("version"), then="now"), default="audience"),
    )
    return given.exclude(now__in=allowed, then__in=allowed)


def _row(
    conversation: Conversation, number: int, version: Version, passage: int, **call: UUID
) -> Retrieval:
    return Retrieval(
        organisation_id=conversation.organisation_id,
        conversation=conversation,
        number=number,
        version=version,
        passage_number=passage,
        name=version.document.name,
        audience_id=version.document.audience_id,
        **call,
    )
