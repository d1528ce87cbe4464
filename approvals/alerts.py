"""Who is told when a request changes, or when too few people can decide it."""

from collections.abc import Iterator
from datetime import timedelta

from agentstate.accounts import members
from agentstate.accounts.models import Member
from agentstate.approvals import deciders, outbox, wording
from agentstate.approvals.models import (
    AMONG_REVIEWERS,
    TO_BE_DECIDED,
    Activity,
    ApprovalRequest,
    Notification,
    Topic,
    Webhook,
)
from agentstate.core import clock
from agentstate.core.exact import Json

Kind = Activity.Kind

BETWEEN_WARNINGS = timedelta(hours=1)  # For one queue, however many requests are stranded in it.


def request_changed(request: ApprovalRequest, kind: Activity.Kind, by: Member | None) -> None:
    if kind in AMONG_REVIEWERS:
        return
    to = outbox.destinations(request.organisation_id, Topic.APPROVALS, _readers(request, kind, by))
    if request.standing_id:  # Its purpose is to spare people, so only programs are told.
        to = [
            hook for hook in to if isinstance(hook, Webhook) and hook.kind == Webhook.Kind.STANDARD
        ]
    if to:
        words = wording.what_is_asked(request) if kind in TO_BE_DECIDED else ""
        if kind == Kind.REROUTED:
            words = f"{request.activity.latest('pk').comment}\n\n{words}"
        outbox.enqueue(to, f"approval.{kind}", _about(request), words, request=request)
    if kind in TO_BE_DECIDED and not request.is_confirmation:
        warn_if_stranded(request)


def warn_if_stranded(request: ApprovalRequest) -> None:
    if request.is_named and not request.is_with_admins:  # It goes to the admins first.
        return
    admins = members.admins_of(request.organisation_id)
    to = outbox.destinations(request.organisation_id, Topic.NO_REVIEWERS, admins)
    warned = Notification.objects.filter(
        organisation=request.organisation_id,
        created_at__gt=clock.after(-BETWEEN_WARNINGS),
        payload__type=Topic.NO_REVIEWERS.value,
        payload__data__contains={"queue": request.queue and request.queue.name},
    )
    if to and deciders.lacks_reviewers(request) and not warned.exists():
        outbox.enqueue(to, Topic.NO_REVIEWERS.value, _about(request), "", request=request)


def _readers(request: ApprovalRequest, kind: Activity.Kind, by: Member | None) -> Iterator[Member]:
    """A generator, so that nothing is looked up while email is off."""
    if kind == Kind.PASSED:
        ids = {request.passes.latest("pk").deputy_id}
    elif kind in TO_BE_DECIDED or kind == Kind.KEPT:
        ids = deciders.able_to_decide(request)
    else:
        ids = {request.requester_id} if f"approval.{kind}" in wording.EMAILS else set()
    yield from Member.objects.filter(pk__in=ids - {by and by.pk}).order_by("pk")


def _about(request: ApprovalRequest) -> Json:
    """A request's data for a webhook. Its arguments are personal, so a receiver must fetch them."""
    return {
        "id": str(request.pk),
        "status": request.status,
        "tool": request.tool,
        "agent": request.agent,
        "requester": request.requester.username,
        "queue": request.queue.name if request.queue else None,
        "by": deciders.named_in(request),
        "level": request.level,
        "revision": request.revision,
        "due_at": request.due_at.isoformat(),
        "url": request.link,
    }
