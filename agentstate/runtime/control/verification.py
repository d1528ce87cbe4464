"""Verifies the audit record, and checks the transcripts and the ledger against it."""

import json
from typing import Any

from agentstate.accounts.models import Member
from agentstate.audit import verification
from agentstate.audit.chain import Head
from agentstate.audit.models import REMOVALS, Event
from agentstate.audit.verification import Verdict
from agentstate.conversations.masks import Masks, masks_in
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Checkpoint
from agentstate.core import exact
from agentstate.runtime.calls.ledger import MAY_QUOTE
from agentstate.runtime.context import passages
from agentstate.runtime.models import ToolCall

_WITH_A_RESULT = {"tool.called", "question.answered"}
_AWAY = {"conversation.deleted", "conversation.frozen"}


def verify(organisation_id: int, *, by: Member | None, known: Head | None = None) -> Verdict:
    if by:
        by.require_audit_reader()
    return verification.verify(organisation_id, cross_check=_disputed_calls, known=known)


def _disputed_calls(events: list[Event]) -> dict[int, str]:
    events = [event for event in events if event.action in _WITH_A_RESULT]
    checkpoints = Checkpoint.objects.filter(pk__in=[event.checkpoint_id for event in events])
    results = dict(checkpoints.values_list("pk", "payload"))
    calls = ToolCall.objects.filter(pk__in=[event.call_id for event in events])
    ledger = {row[0]: row[1:] for row in calls.values_list("pk", "tool", "arguments")}
    disputed = {}
    for event in events:
        recorded = json.loads(vars(event)["text"])
        result = results.get(event.checkpoint_id or 0)
        if result is None or event.call_id not in ledger:
            disputed[event.pk] = "tells of a tool call that was removed"
        elif "result" in recorded and _result_differs(result, recorded["result"], event):
            disputed[event.pk] = (
                f"has a tool result that was altered in checkpoint {event.checkpoint_id}"
            )
        elif "arguments" in recorded and _differ(
            [*ledger[event.call_id]], [event.tool, recorded["arguments"]], event
        ):
            disputed[event.pk] = "has a tool call that was altered in the ledger"
    away = _accounted_for([event for event in events if event.pk in disputed])
    return {pk: sentence for pk, sentence in disputed.items() if pk not in away}


def _result_differs(payload: object, recorded: Any, event: Event) -> bool:
    """Compare as much of a result as the record has, which leaves out documents' text."""
    if not isinstance(payload, dict):
        return True
    content = payload.get("content")
    if payload.get("from_documents") and isinstance(content, str):
        content = exact.dumps(passages.without_text(Message("tool", content)))
    return recorded != MAY_QUOTE and _differ(content, recorded, event)


def _differ(kept: Any, recorded: Any, event: Event) -> bool:
    """Compare two values unmasked, because a value may have been masked after the event."""
    if exact.dumps(kept) == exact.dumps(recorded):
        return False
    if not masks_in([kept, recorded]):
        return True
    masks = Masks(event)

    def unmasked(value: Any) -> str:
        is_text = isinstance(value, str)
        return exact.dumps(
            exact.parsed(masks.unmask_text(value)) if is_text else masks.unmask(value)
        )

    return unmasked(kept) != unmasked(recorded)


def _accounted_for(events: list[Event]) -> set[int]:
    """The ids of events whose conversation is recorded as deleted or in cold storage.

    A cold file's digest is in the record, and is checked when the file is restored.
    """
    conversation_ids = {event.conversation_id for event in events}
    moves = Event.objects.filter(action__in=REMOVALS, conversation_id__in=conversation_ids)
    last = dict(moves.order_by("pk").values_list("conversation_id", "action"))
    return {event.pk for event in events if last.get(event.conversation_id) in _AWAY}
