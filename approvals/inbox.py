"""What a reviewer gets to see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals.decisions import is_reviewing, why_not_allowed
from agentstate.approvals.models import Activity, ApprovalRequest, Queue, Status
from agentstate.approvals.queues import levels_of
from agentstate.audit.models import Event
from agentstate.conversations import access, history, readings
from agentstate.conversations.changes import record_change
from agentstate.conversations.masks import masks_in, unmask
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.core.refusals import NotAllowed

PAGE = 40


def waiting_for(member: Member, levels: dict[Queue, int]) -> QuerySet[ApprovalRequest]:
    """The pending requests on which a member with these levels can vote now."""
    within_level = [Q(queue=queue, level__lte=level) for queue, level in levels.items()]
    as_coded = [Q(code_queue=queue, code_level__lte=level) for queue, level in levels.items()]
    reviews = Q(*within_level, _connector=Q.OR) & ~Q(requester=member) if levels else Q(pk=None)
    reviews &= Q(*as_coded, code_queue=None, _connector=Q.OR)
    pending = ApprovalRequest.objects.filter(
        organisation=member.organisation_id, status=Status.PENDING
    )
    mine = reviews | Q(queue=None, requester=member)
    return pending.filter(mine).exclude(voters__contains=[member.pk])


def moved_to(request_id: UUID, member: Member) -> ApprovalRequest | None:
    """The request, if it moved from one of the member's queues to a queue that they cannot see."""
    with scope.of_organisation(member.organisation_id):
        if not (
            request := ApprovalRequest.objects.select_related("queue").filter(pk=request_id).first()
        ):
            return None
        while_theirs = Event.objects.filter(
            organisation=member.organisation_id,
            user=request.requester_id,
            at__gte=request.created_at,
            approval_id=request_id,
            facts__queue__in=[queue.name for queue in levels_of(member)],
        )
        return request if while_theirs.exists() else None


def history_of(request: ApprovalRequest, viewer: Member) -> QuerySet[Activity]:
    """The request's history. Reviewers' comments are hidden from the requester."""
    lines = request.activity.select_related("actor")
    return lines if is_reviewing(request, viewer) else lines.exclude(kind=Activity.Kind.COMMENTED)


def as_shown_to(viewer: Member, request: ApprovalRequest, value: Any) -> Any:
    """A value from the request, unmasked only for a viewer who may decide the request now."""
    is_revealed = (
        request.is_pending and masks_in(value) and why_not_allowed(request, viewer) is None
    )
    return unmask(value, request) if is_revealed else value


def arguments_at(request: ApprovalRequest, revision: int) -> dict[str, Any]:
    later = request.activity.filter(kind=Activity.Kind.EDITED, revision__gt=revision).first()
    return dict(later.details["before"] if later and later.details else request.arguments)


def left_behind(requests: Sequence[ApprovalRequest]) -> set[UUID]:
    """The ids of pending requests whose chat has continued on another branch, as after an edit."""
    pending = [request for request in requests if request.is_pending and request.checkpoint_id]
    if not pending:
        return set()
    with scope.of_organisation(pending[0].organisation_id):
        asked = Checkpoint.objects.select_related("branch__conversation").defer("payload")
        found = asked.in_bulk([request.checkpoint_id for request in pending])
        branches = {pk: checkpoint.branch.topmost for pk, checkpoint in found.items()}
        return {
            request.pk
            for request in pending
            if (branch := branches.get(request.checkpoint_id))
            and branch.conversation.current_branch_id != branch.pk
        }


def requester_calls_to_tool(request: ApprovalRequest) -> QuerySet[Event]:
    """The audit events of the requester's calls to the request's tool."""
    return Event.objects.filter(
        organisation=request.organisation_id,
        user=request.requester_id,
        action="tool.called",
        tool=request.tool,
    )


@dataclass
class Background:
    transcript: list[Checkpoint]
    lead_up: list[Checkpoint]  # If a sub-agent asks: the chat itself, up to the call to it.
    other_requests: list[ApprovalRequest]
    related_calls: list[Event]
    needs_reason: bool  # An admin who is no reviewer of it must say why they read the chat.


def background(request: ApprovalRequest, viewer: Member, *, before: int | None) -> Background:
    """The transcript and the requester's other requests. A reviewer sees nothing else of theirs."""
    if viewer.pk != request.requester_id and not is_reviewing(request, viewer):
        raise NotAllowed("This request is not in one of your queues.")
    # In the viewer's own scope: their queues only.
    others = ApprovalRequest.objects.filter(requester=request.requester_id).exclude(pk=request.pk)
    other_requests = list(others.order_by("-created_at")[:10])
    with scope.of_organisation(request.organisation_id):
        calls = requester_calls_to_tool(request).exclude(approval_id=request.pk)
        # Of private chats only this one's. A deleted chat may have been private.
        open_chats = Conversation.objects.filter(private=False).values("pk")
        shown = Q(conversation_id__in=open_chats) | Q(conversation_id=request.conversation_id)
        was_reviewed = Q(approval_id__in=[other.pk for other in other_requests if other.queue_id])
        related_calls = list(
            calls.filter(shown | was_reviewed).select_related("content").order_by("-at")[:5]
        )
        chat = request.conversation
        transcript, lead_up = list[Checkpoint](), list[Checkpoint]()
        # Having asked gives no right to read: the requester may have been a guest.
        has_right = chat and access.right_of(viewer, chat)
        serves_queue = viewer.pk != request.requester_id and request.queue in levels_of(viewer)
        needs_reason = bool(chat and not serves_queue and readings.needs_reason(viewer, chat))
        if chat and (has_right or is_reviewing(request, viewer)) and not needs_reason:
            transcript, lead_up = _transcripts(request, before)
            if transcript and not has_right:
                record_change("conversation.read", chat, viewer, approval_id=request.pk)
        return Background(transcript, lead_up, other_requests, related_calls, needs_reason)


def _transcripts(
    request: ApprovalRequest, before: int | None
) -> tuple[list[Checkpoint], list[Checkpoint]]:
    asked = (
        Checkpoint.objects.filter(pk=request.checkpoint_id or 0).select_related("branch").first()
    )
    if asked is None:
        return [], []
    last = asked.position if before is None else min(asked.position, before - 1)
    branch, called_at = asked.branch, 0
    while branch.caller:
        branch, called_at = branch.caller, (branch.call_position or 1) - 1
    lead_up = history.exchanges(branch, called_at - PAGE + 1, called_at) if called_at else []
    return history.exchanges(asked.branch, last - PAGE + 1, last), lead_up
