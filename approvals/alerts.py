"""Who is told when a request changes, or when too few people can decide it."""

from datetime import timedelta

from django.db.models import QuerySet

from agentstate.accounts import members
from agentstate.accounts.models import Member
from agentstate.approvals import outbox, queues, wording
from agentstate.approvals.models import Activity, ApprovalRequest, Notification, Status, Topic
from agentstate.core import clock
from agentstate.core.exact import Json

Kind = Activity.Kind

TO_BE_DECIDED = {Kind.REQUESTED, Kind.ESCALATED, Kind.EDITED}
BETWEEN_WARNINGS = timedelta(hours=1)  # For one queue, however many requests are stranded in it.


def request_changed(request: ApprovalRequest, kind: Activity.Kind, by: Member | None) -> None:
    if kind == Kind.COMMENTED:
        return
    readers = _readers(request, kind).exclude(pk=by.pk if by else 0)
    if to := outbox.destinations(request.organisation_id, Topic.APPROVALS, readers):
        words = wording.what_is_asked(request) if kind in TO_BE_DECIDED else ""
        outbox.enqueue(to, f"approval.{kind}", _about(request), words, request=request)
    if kind in TO_BE_DECIDED and request.queue:
        _warn_if_stranded(request)


def reviewers_changed(organisation_id: int) -> None:
    for queue in queues.stranded(organisation_id):
        pending = ApprovalRequest.objects.filter(
            organisation=organisation_id, status=Status.PENDING, queue=queue
        )
        terms = queues.WHO_DECIDES
        for request in pending.order_by(*terms, "due_at").distinct(*terms):
            _warn_if_stranded(request)


def _warn_if_stranded(request: ApprovalRequest) -> None:
    admins = members.admins_of(request.organisation_id)
    to = outbox.destinations(request.organisation_id, Topic.NO_REVIEWERS, admins)
    warned = Notification.objects.filter(
        organisation=request.organisation_id,
        created_at__gt=clock.after(-BETWEEN_WARNINGS),
        payload__type=Topic.NO_REVIEWERS.value,
        payload__data__queue=str(request.queue),
    )
    if to and queues.lacks_reviewers(request) and not warned.exists():
        outbox.enqueue(to, Topic.NO_REVIEWERS.value, _about(request), "", request=request)


def _readers(request: ApprovalRequest, kind: Activity.Kind) -> QuerySet[Member]:
    if kind in TO_BE_DECIDED or kind == Kind.KEPT:
        return queues.able_to_review(request)
    is_told = f"approval.{kind}" in wording.EMAILS
    return Member.objects.filter(pk=request.requester_id) if is_told else Member.objects.none()


def _about(request: ApprovalRequest) -> Json:
    """A request's data for a webhook. Its arguments are personal, so a receiver must fetch them."""
    return {
        "id": str(request.pk),
        "status": request.status,
        "tool": request.tool,
        "agent": request.agent,
        "requester": request.requester.username,
        "queue": request.queue.name if request.queue else None,
        "level": request.level,
        "revision": request.revision,
        "due_at": request.due_at.isoformat(),
        "url": request.link,
    }
