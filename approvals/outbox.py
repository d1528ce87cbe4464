"""Notifications. Each is stored with its change, then delivered at least once."""

from datetime import timedelta

from django.conf import settings
from django.core.mail import EmailMessage
from django.db.models import F, Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import webhooks
from agentstate.approvals.models import Activity, ApprovalRequest, Notification, Webhook
from agentstate.approvals.queues import able_to_review
from agentstate.core import clock

Kind = Activity.Kind

FIRST_RETRY = timedelta(seconds=5)
LONGEST_RETRY = timedelta(hours=1)
LEASE = timedelta(minutes=1)  # If the sender dies, another tries after this long.

_SUBJECTS = {
    "approval.requested": "{tool} is waiting for your decision",
    "approval.escalated": "{tool} was escalated and is waiting for your decision",
    "approval.edited": "{tool} was edited and is waiting for your decision",
    "approval.approved": "Your request for {tool} was approved",
    "approval.rejected": "Your request for {tool} was rejected",
    "approval.expired": "Your request for {tool} expired",
}


def enqueue(request: ApprovalRequest, kind: Activity.Kind, by: Member | None) -> None:
    if kind == Kind.COMMENTED:
        return
    destinations: list[dict[str, object]] = [
        {"webhook": hook} for hook in Webhook.objects.filter(organisation=request.organisation_id)
    ]
    if settings.EMAIL_HOST:
        readers = _readers(request, kind).exclude(email="")
        destinations += [{"recipient": member} for member in readers if member != by]
    if not destinations:
        return
    # No arguments: they are personal, and a receiver with the right can fetch them.
    payload = {
        "type": f"approval.{kind}",
        "timestamp": clock.now().isoformat(),
        "data": {
            "id": str(request.pk),
            "status": request.status,
            "tool": request.tool,
            "agent": request.agent,
            "requester": request.requester.username,
            "queue": request.queue.name if request.queue else None,
            "level": request.level,
            "revision": request.revision,
            "due_at": request.due_at.isoformat(),
            "url": f"{settings.AGENTSTATE_URL}/approvals/{request.pk}/",
        },
    }
    same = {"organisation_id": request.organisation_id, "request": request, "payload": payload}
    Notification.objects.bulk_create(Notification(**same, **where) for where in destinations)


def due_destinations() -> list[int | None]:
    """The ids of the webhooks with a notification due. None among them stands for email."""
    with scope.everywhere():
        return list(_due().values_list("webhook", flat=True).distinct())


def deliver_to(webhook_id: int | None) -> None:
    """Send what is due, oldest first. Stops at a failure, so a dead receiver costs one wait."""
    while notification := _claim(webhook_id):
        error = _send(notification)
        backoff = min(FIRST_RETRY * 2 ** min(notification.tries, 20), LONGEST_RETRY)
        with scope.of_organisation(notification.organisation_id):
            # Nothing is updated if its webhook was removed meanwhile.
            if Notification.objects.filter(pk=notification.pk).update(
                due_at=clock.after(backoff) if error else None, tries=F("tries") + 1
            ):
                notification.attempts.create(error=error)
        if error:
            return


def retry_now(*, by: Member) -> int:
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        ours = Notification.objects.filter(organisation=by.organisation_id)
        return ours.filter(due_at__isnull=False, tries__gt=0).update(due_at=clock.Now())


def _readers(request: ApprovalRequest, kind: Activity.Kind) -> QuerySet[Member]:
    if kind in {Kind.REQUESTED, Kind.ESCALATED, Kind.EDITED}:
        return able_to_review(request)
    told = f"approval.{kind}" in _SUBJECTS
    return Member.objects.filter(Q(pk=request.requester_id if told else None))


def _due() -> QuerySet[Notification]:
    return Notification.objects.filter(due_at__lte=clock.Now())


def _claim(webhook_id: int | None) -> Notification | None:
    with scope.everywhere():
        due = _due().filter(webhook=webhook_id).select_related("webhook", "recipient")
        unclaimed = due.select_for_update(skip_locked=True, of=["self"])
        if notification := unclaimed.order_by("due_at").first():
            Notification.objects.filter(pk=notification.pk).update(due_at=clock.after(LEASE))
        return notification


def _send(notification: Notification) -> str:
    """Send one notification. Returns the error, or "" if there was none."""
    try:
        if notification.webhook:
            webhooks.post(notification.webhook, str(notification.pk), notification.payload)
        elif notification.recipient:
            _mail(notification, notification.recipient)
    except Exception as error:  # Whatever it is, it goes in the log and is tried again.
        return ascii(str(error) or type(error).__name__)[1:-1][:500]
    return ""


def _mail(notification: Notification, recipient: Member) -> None:
    if not settings.EMAIL_HOST:
        raise ConnectionError("EMAIL_URL is not set.")
    data = notification.payload["data"]
    subject = _SUBJECTS[notification.payload["type"]].format(tool=data["tool"])
    body = f"{subject}.\n\nRequested for: {data['requester']}\n\n{data['url']}\n"
    # The same id on every try lets a mail client drop a duplicate.
    headers = {"Message-ID": f"<{notification.pk}@agentstate>", "Auto-Submitted": "auto-generated"}
    EmailMessage(subject, body, to=[recipient.email], headers=headers).send()
