"""Verifies the audit record, and holds the transcripts and the ledger against it."""

import json

from accounts.models import Member
from audit import exact, verification
from audit.chain import Head
from audit.models import REMOVALS, Event
from audit.verification import Verdict
from conversations.models import Checkpoint
from runtime.models import ToolCall

_AWAY = {"conversation.deleted", "conversation.frozen"}


def verify(organisation_id: int, *, by: Member | None, known: Head | None = None) -> Verdict:
    if by:
        by.require_admin()
    return verification.verify(organisation_id, witness=_disputed_calls, known=known)


def _disputed_calls(events: list[Event]) -> dict[int, str]:
    events = [event for event in events if event.action == "tool.called"]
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
        elif not isinstance(result, dict) or result.get("content") != recorded["result"]:
            disputed[event.pk] = (
                f"has a tool result that was altered in checkpoint {event.checkpoint_id}"
            )
        elif exact.dumps(ledger[event.call_id]) != exact.dumps([event.tool, recorded["arguments"]]):
            disputed[event.pk] = "has a tool call that was altered in the ledger"
    if not disputed:
        return {}
    moved = Event.objects.filter(
        action__in=REMOVALS,
        conversation_id__in={e.conversation_id for e in events if e.pk in disputed},
    )
    last = dict(moved.order_by("pk").values_list("conversation_id", "action"))
    # A cold conversation's file has its digest in the record, and is checked as it comes back.
    away = {event.pk for event in events if last.get(event.conversation_id) in _AWAY}
    return {pk: sentence for pk, sentence in disputed.items() if pk not in away}
