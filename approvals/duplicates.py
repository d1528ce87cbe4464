"""Finds out whether a request's action has already been done or requested, for its reviewers."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Count, F, Window
from django.db.models.functions import RowNumber

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import actions, inbox
from agentstate.approvals.models import OPEN, ApprovalRequest, Status
from agentstate.audit import explorer
from agentstate.conversations.masks import unmask

COMPARED = 50  # The latest of each action's requests, and of the requester's calls of its tool.
SHOWN = 5


@dataclass(frozen=True)
class Duplicate:
    status: str  # A request's, or "unknown" for a call that may have been done.
    at: datetime
    is_same_requester: bool
    request: ApprovalRequest | None = None  # If the viewer may open it.

    @property
    def is_done(self) -> bool:
        return self.status == Status.EXECUTED


def of_several(requests: Sequence[ApprovalRequest], viewer: Member) -> dict[UUID, list[Duplicate]]:
    """Each pending request's duplicates among other requests, in any queue.

    Executed ones are first.
    """
    pending = [request for request in requests if request.is_pending]
    if not pending:
        return {}
    alike = ApprovalRequest.objects.filter(
        organisation=viewer.organisation_id,
        digest__in={request.digest for request in pending},
        status__in=[*OPEN, Status.EXECUTED],
        undone_at=None,
    )
    place = Window(RowNumber(), partition_by=F("digest"), order_by="-created_at")
    with scope.of_organisation(viewer.organisation_id):
        repeated = alike.values("digest").annotate(count=Count("*")).filter(count__gt=1)
        if not (digests := [*repeated.values_list("digest", flat=True)]):
            return {}
        latest = alike.filter(digest__in=digests).annotate(place=place).filter(place__lte=COMPARED)
        others = [*latest.order_by("place")]
        real = {other.pk: _real(other.arguments, other) for other in {*others, *pending}}
    ids = [other.pk for other in others]
    visible = {*ApprovalRequest.objects.filter(pk__in=ids).values_list("pk", flat=True)}

    def duplicates_of(request: ApprovalRequest) -> list[Duplicate]:
        same = {
            other.call_id or other.pk: Duplicate(  # A call's confirmation and review count once.
                other.status,
                other.decided_at or other.created_at,
                other.requester_id == request.requester_id,
                other if other.pk in visible else None,
            )
            for other in reversed(others)
            if (other.digest, real[other.pk]) == (request.digest, real[request.pk])
            and _is_worth_telling(other, request, viewer)
        }
        return _gravest_first([*same.values()])

    return {request.pk: duplicates_of(request) for request in pending}


def of(request: ApprovalRequest, viewer: Member) -> list[Duplicate]:
    """A request's duplicates, including the requester's calls that ran without a request."""
    if not request.is_pending:
        return []
    with scope.of_organisation(request.organisation_id):
        calls = inbox.requester_calls_to_tool(request).filter(
            outcome__in=["succeeded", "unknown"], approval_id=None
        )
        latest = [*calls.select_related("content").order_by("-at")[:COMPARED]]
        explorer.mark_undone(latest)
        wanted = _real(request.arguments, request)
        unreviewed = [
            Duplicate(Status.EXECUTED if call.outcome == "succeeded" else "unknown", call.at, True)
            for call in latest
            if not call.is_undone and _real(call.body.get("arguments"), call) == wanted
        ]
    return _gravest_first(of_several([request], viewer).get(request.pk, []) + unreviewed)


def _real(arguments: Any, place: Any) -> str:
    return actions.canonical(unmask(arguments, place))


def _is_worth_telling(other: ApprovalRequest, request: ApprovalRequest, viewer: Member) -> bool:
    if other == request or (other.call_id and other.call_id == request.call_id):
        return False
    # Or anyone could find out what others have asked for, by asking for it too.
    is_about_others = request.arguments and viewer.pk != request.requester_id
    return bool(other.requester_id == request.requester_id or is_about_others)


def _gravest_first(found: list[Duplicate]) -> list[Duplicate]:
    return sorted(found, key=lambda duplicate: (duplicate.is_done, duplicate.at))[::-1][:SHOWN]
