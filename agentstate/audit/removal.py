"""Deletes the content of chosen events. The chain covers only its salted digests, and a further
event names those whose content has gone."""

from collections.abc import Iterable
from typing import Any

import pgtrigger
from django.db.models import Q, QuerySet

from agentstate.audit import chain
from agentstate.audit.events import record
from agentstate.audit.models import Content, Event, SearchEntry
from agentstate.core import terms

REMOVAL = "audit.content_removed"
BATCH = 1000


def remove_content(organisation_id: int, events: QuerySet[Event], *, why: str) -> None:
    """Needs the organisation's scope. Each event is still found by its action, agent and tool."""
    with_content = events.filter(organisation=organisation_id, content__isnull=False).exclude(
        action=REMOVAL
    )
    for conversation_id in {*with_content.values_list("conversation_id", flat=True)}:
        chain.seal(organisation_id)  # It also keeps the sealer from indexing what is being removed.
        while batch := list(with_content.filter(conversation_id=conversation_id)[:BATCH]):
            ids = [event.pk for event in batch]
            terms.search_for(
                terms.query({chain.user_term(event.user_id) for event in batch}, joined_by="|")
            )
            SearchEntry.objects.filter(pk__in=ids).delete()
            with pgtrigger.ignore("audit.Content:append_only"):
                Content.objects.filter(pk__in=ids).delete()
            chain.index_without_content(organisation_id, batch)
            facts = {"events": ids, "why": why}
            record(REMOVAL, organisation_id, conversation_id=conversation_id, facts=facts)


def replace_content(event: Event, masked: dict[str, Any]) -> None:
    """Replace an event's content: remove it, and record the masked copy as a new event."""
    remove_content(event.organisation_id, Event.objects.filter(pk=event.pk), why="masked")
    same = [
        "user_id",
        "agent",
        "tool",
        "conversation_id",
        "checkpoint_id",
        "run_id",
        "call_id",
        "approval_id",
    ]
    about = {name: getattr(event, name) for name in same}
    record(
        "audit.content_masked",
        event.organisation_id,
        facts={"event": event.pk},
        content=masked,
        **about,
    )


def accounted_for(organisation_id: int, bare: Iterable[Event]) -> set[int]:
    """The ids of events whose content was removed on record, in these events' conversations."""
    chats = {event.conversation_id for event in bare}
    in_chats = Q(conversation_id__in=chats - {None}) | Q(conversation_id=None)
    removals = Event.objects.filter(in_chats, organisation=organisation_id, action=REMOVAL)
    return {pk for facts in removals.values_list("facts", flat=True) for pk in facts["events"]}
