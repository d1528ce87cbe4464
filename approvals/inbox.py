"""What a reviewer gets to see."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import deciders
from agentstate.approvals.deciders import is_reviewing, why_not_allowed
from agentstate.approvals.models import (
    AMONG_REVIEWERS,
    CONFIRMATIONS,
    Activity,
    ApprovalRequest,
    Queue,
    Status,
)
from agentstate.approvals.queues import levels_of
from agentstate.audit import explorer
from agentstate.audit.models import Event
from agentstate.conversations import access, history, readings
from agentstate.conversations.changes import record_change
from agentstate.conversations.masks import masks_in, unmask
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.core.refusals import NotAllowed
from agentstate.documents import quotes

PAGE = 40


def waiting_for(member: Member, levels: dict[Queue, int]) -> QuerySet[ApprovalRequest]:
    """The pending requests on which a member with these levels can vote now.

    Those that they have passed on are left out.
    """
    pending = ApprovalRequest.objects.filter(
        organisation=member.organisation_id, status=Status.PENDING
    )
    reviews, as_one = deciders.decidable_by(member, levels), {member.pk}
    passed_to_them, passed_on = list[UUID](), list[UUID]()
    for link in deciders.links_of(member):
        if link.request_id:
            (passed_to_them if link.deputy_id == member.pk else passed_on).append(link.request_id)
            continue
        as_one |= {link.principal_id, link.deputy_id}
        if link.deputy_id == member.pk:
            reviews |= deciders.decidable_by(link.principal, levels_of(link.principal))
    reviews |= Q(pk__in=passed_to_them)
    reviews &= ~deciders.asked_by(member) & ~Q(pk__in=passed_on)
    has_voted = Q(voters__overlap=[*as_one]) | Q(voted_for__overlap=[*as_one])
    return pending.filter(reviews | Q(CONFIRMATIONS, requester=member)).exclude(has_voted)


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
    lines = request.activity.select_related("actor", "on_behalf_of")
    return lines if is_reviewing(request, viewer) else lines.exclude(kind__in=AMONG_REVIEWERS)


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
    related_calls: list[Event] | None
    needs_reason: bool  # An admin who is no reviewer of it must say why they read the chat.
    is_cut_short: bool  # The rest may quote documents that the viewer may not read.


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
        was_reviewed = Q(
            approval_id__in=[other.pk for other in other_requests if not other.is_confirmation]
        )
        latest = calls.filter(shown | was_reviewed).select_related("content").order_by("-at")[:5]
        # Whoever is named, or stands in for someone, is asked about this request alone.
        sees_calls = viewer.is_admin or viewer.pk == request.requester_id
        related_calls = [*latest] if sees_calls or request.queue in levels_of(viewer) else None
        explorer.mark_undone(related_calls or [])
        transcript, lead_up = (
            _transcripts(request, before) if open_chat(request, viewer) else ([], [])
        )
        is_cut_short = False
        if transcript and (since := hidden_since(request, viewer)):
            is_cut_short = transcript[-1].created_at >= since
            transcript = [step for step in transcript if step.created_at < since]
            lead_up = [step for step in lead_up if step.created_at < since]
        must_say_why = needs_reason(request, viewer)
        return Background(
            transcript, lead_up, other_requests, related_calls, must_say_why, is_cut_short
        )


def hidden_since(request: ApprovalRequest, viewer: Member) -> datetime | None:
    """When the request's chat was first given a passage that the viewer may not read.

    Any later message may quote it. Needs the organisation's scope.
    """
    chat = request.conversation
    if not chat or viewer.is_admin or access.right_of(viewer, chat):
        return None
    return quotes.hidden_since(chat.pk, viewer)


def needs_reason(request: ApprovalRequest, viewer: Member) -> bool:
    """Whether the viewer is an admin who does not review the request, so must give a reason."""
    chat = request.conversation
    return bool(
        chat and readings.needs_reason(viewer, chat) and not deciders.is_asked(request, viewer)
    )


def open_chat(request: ApprovalRequest, viewer: Member) -> bool:
    """Whether the viewer may read the chat up to the request. A reviewer's reading is recorded.

    Needs the organisation's scope.
    """
    if not (request.checkpoint_id and (chat := request.conversation)):
        return False
    # Having asked gives no right to read: the requester may have been a guest.
    if access.right_of(viewer, chat):
        return True
    if not is_reviewing(request, viewer) or needs_reason(request, viewer):
        return False
    record_change("conversation.read", chat, viewer, approval_id=request.pk)
    return True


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
