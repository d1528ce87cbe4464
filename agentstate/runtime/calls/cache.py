"""`cache=` on a read tool. The ledger is the cache, so there is nothing more to erase."""

from datetime import timedelta

from django.db.models import Q

from agentstate.audit.models import Event
from agentstate.conversations import history
from agentstate.conversations.masks import masks_in
from agentstate.conversations.states import State
from agentstate.core import clock
from agentstate.documents import quotes
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.models import CACHEABLE, Run, ToolCall
from agentstate.runtime.transitions import CallStatus

LOOK_BACK = 20  # Calls with the same arguments, whose contexts may differ.


def recent_result(call: ToolCall, lifetime: timedelta) -> Outcome | None:
    """A recent result of the same call, unless the user has made a call with effects since."""
    same = ToolCall.objects.filter(
        CACHEABLE,
        digest=call.digest,
        tool=call.tool,
        agent_version=call.agent_version,
        run__agent=call.run.agent,
        run__sender=call.run.sender_id,
        started_at__gt=clock.after(-lifetime),
    )
    # Nothing passes into or out of a private or shared chat.
    here, chat = Q(conversation=call.conversation_id), call.run.conversation
    same = same.filter(
        here if chat.private or chat.shared else here | Q(conversation__private=False)
    )
    latest = same.select_related("run__conversation").order_by("-started_at")[:LOOK_BACK]
    if not (
        earlier := next(
            (cached for cached in latest if _has_same_caller(cached.run, call.run)), None
        )
    ):
        return None
    since = Event.objects.filter(
        organisation=call.organisation_id, user=call.run.sender_id, at__gte=earlier.started_at
    )
    attempts = since.filter(action__startswith="tool.", facts__attempts__gt=0)
    if attempts.exclude(facts__effect="read").exists():
        return None
    if _state_before(earlier) != _state_before(call):  # The tool may have read it.
        return None
    if quotes.was_given_to(earlier.conversation_id, earlier.pk):  # A right may have gone since.
        return None
    # Files belong to the conversation that they were made in.
    if not (result := earlier.result()) or result.attachments:
        return None
    if earlier.conversation_id != call.conversation_id and masks_in(result.content):  # So do masks.
        return None
    return Outcome(CallStatus.SUCCEEDED, result.content or "")


def _has_same_caller(earlier: Run, run: Run) -> bool:
    is_same_speaker = earlier.conversation.speaker == run.conversation.speaker
    return is_same_speaker and earlier.context == run.context


def _state_before(call: ToolCall) -> State:
    return history.state_at(call.branch, call.position - 1)
