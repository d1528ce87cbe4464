"""`cache=` on a read tool. The ledger is the cache, so it needs no bound, sweep or erasure."""

from datetime import timedelta

from django.db.models import Q

from agentstate.audit.models import Event
from agentstate.conversations.models import Checkpoint
from agentstate.core import clock
from agentstate.runtime.calls.ledger import Outcome
from agentstate.runtime.models import CACHEABLE, ToolCall
from agentstate.runtime.transitions import CallStatus


def recent_result(call: ToolCall, lifetime: timedelta) -> Outcome | None:
    """What the same call gave the same user lately, unless an effect of theirs has come since."""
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
    if not (earlier := same.order_by("-started_at").first()):
        return None
    since = Event.objects.filter(
        organisation=call.organisation_id, user=call.run.sender_id, at__gte=earlier.started_at
    )
    if (
        since.filter(action__startswith="tool.", facts__attempts__gt=0)
        .exclude(facts__effect="read")
        .exists()
    ):
        return None
    result = Checkpoint.objects.filter(branch=earlier.branch_id, position=earlier.position).first()
    # Files belong to the conversation that they were made in.
    if result is None or result.message.attachments:
        return None
    return Outcome(CallStatus.SUCCEEDED, result.message.content or "")
