from typing import Any
from uuid import UUID

from django.dispatch import receiver

from agentstate.accounts.models import Member
from agentstate.accounts.signals import account_changed
from agentstate.approvals import signals
from agentstate.approvals.models import ApprovalRequest
from agentstate.conversations import unread
from agentstate.conversations.masks import Masks
from agentstate.conversations.models import Conversation
from agentstate.conversations.signals import (
    conversation_changed,
    shares_changed,
    taken_back,
    values_masked,
)
from agentstate.memory.models import Memory
from agentstate.memory.signals import forgotten
from agentstate.runtime.engine import runs, stopping
from agentstate.runtime.models import Run, RunStatus
from agentstate.runtime.privacy import leftovers
from agentstate.runtime.rehearsal import chats
from agentstate.runtime.reporting import live
from agentstate.runtime.triggers import schedules

_TAKES_NO_RIGHT = {"customer.added", "token.created"}  # And these are frequent.


@receiver(conversation_changed)
def tell_open_pages(conversation_id: UUID, **kwargs: Any) -> None:
    live.notify_on_commit(conversation_id, urgent=True)  # A share may have ended.


@receiver(signals.request_changed)
def wake_waiting_run(request: ApprovalRequest, **kwargs: Any) -> None:
    """A run that is not waiting yet will see the decision itself, under the same lock."""
    live.notify_on_commit(request.conversation_id or request.pk)
    if request.run_id and not request.is_pending:
        waiting = Run.objects.filter(
            pk=request.run_id, status=RunStatus.WAITING, due_at=None, paused=False
        )
        if run := waiting.first():
            runs.resume(run)


@receiver(signals.request_changed)
def mark_confirmation(request: ApprovalRequest, **kwargs: Any) -> None:
    if request.conversation_id and request.is_pending and request.is_confirmation:
        unread.mark(request.conversation_id, request.requester)


@receiver(account_changed)
def check_open_pages(user: Member | None, **kwargs: Any) -> None:
    if user:  # They may have lost a group, or their place.
        live.notify_on_commit(live.topic_of(user.pk))


@receiver(account_changed)
def check_open_feeds(action: str, organisation_id: int, **kwargs: Any) -> None:
    """All the organisation's, since a stream may depend on someone else's service key."""
    if action not in _TAKES_NO_RIGHT:
        live.notify_on_commit(live.rights_topic(organisation_id), urgent=True)


@receiver(account_changed)
def stop_runs_without_a_right(
    action: str, user: Member, actor: Member | None, **kwargs: Any
) -> None:
    if action in {"member.changed", "member.removed"}:  # A right may be their group's.
        schedules.end_unauthorised(user.schedules.all(), by=actor)
        stopping.halt_unauthorised(Run.objects.filter(sender=user), by=actor)


@receiver(shares_changed)
def stop_former_guests_runs(conversation: Conversation, by: Member, **kwargs: Any) -> None:
    stopping.halt_unauthorised(conversation.runs.exclude(sender=conversation.owner_id), by=by)


@receiver(taken_back)
def take_out_of_sets_and_reports(conversation: Conversation, **kwargs: Any) -> None:
    chats.take_back(conversation)


@receiver(values_masked)
def mask_reports(conversation: Conversation, masks: Masks, **kwargs: Any) -> None:
    chats.mask_reports(conversation, masks)


@receiver(forgotten)
def erase_from_the_record(versions: list[Memory], **kwargs: Any) -> None:
    leftovers.erase_forgotten(versions)
