"""Notifications. Each is stored with its change, then delivered at least once."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage
from django.db.models import F, Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import webhooks, wording
from agentstate.approvals.models import Notification, Topic, Webhook
from agentstate.conversations.models import Unread
from agentstate.core import clock
from agentstate.core.exact import Json

FIRST_RETRY = timedelta(seconds=5)
LONGEST_RETRY = timedelta(hours=1)
LEASE = timedelta(minutes=1)  # If the sender dies, another tries after this long.
TIME_TO_SEE = timedelta(seconds=5)  # Whoever has the chat open needs no email about it.


def destinations(
    organisation_id: int, topic: Topic, readers: Iterable[Member]
) -> list[Webhook | Member]:
    """The webhooks that have asked for the topic, and the readers whom email can reach."""
    hooks = Webhook.objects.filter(
        organisation=organisation_id, topics__contains=[topic.value], is_gone=False
    )
    readers = dict.fromkeys(readers) if settings.EMAIL_HOST else []
    return [*hooks, *(one for one in readers if one.email and one.is_active)]


def enqueue(to: list[Webhook | Member], kind: str, data: Json, words: str, **about: Any) -> None:
    """Programs get `data`, which holds nobody's words. People also get `words`."""
    now = clock.now()
    payload = {"type": kind, "timestamp": now.isoformat(), "data": data}
    for one in to:
        notification = Notification(organisation_id=one.organisation_id, payload=payload, **about)
        if isinstance(one, Member):
            notification.recipient, notification.words = one, words
            notification.due_at = now + TIME_TO_SEE if _is_of_own_run(notification) else now
        elif one.kind == Webhook.Kind.STANDARD:
            notification.webhook = one
        elif wording.is_for_slack(payload):
            # A channel has many readers, so it is told of requests, but not what chats say.
            notification.webhook, notification.words = one, words if "request" in about else ""
        else:
            continue
        notification.save(force_insert=True)


def due_destinations() -> list[int | None]:
    """The ids of the webhooks with a notification due. None among them stands for email."""
    with scope.everywhere():
        return list(_due().values_list("webhook", flat=True).distinct())


def deliver_to(webhook_id: int | None) -> None:
    """Send what is due, oldest first. Stops at a failure, so a dead receiver costs one wait."""
    while notification := _claim(webhook_id):
        if _has_been_seen(notification):
            continue
        failure = _send(notification)
        error = ascii(str(failure) or type(failure).__name__)[1:-1][:500] if failure else ""
        backoff = min(FIRST_RETRY * 2 ** min(notification.tries, 20), LONGEST_RETRY)
        with scope.of_organisation(notification.organisation_id):
            # Nothing is updated if its webhook was removed meanwhile.
            if Notification.objects.filter(pk=notification.pk).update(
                due_at=clock.after(backoff) if error else None,
                tries=F("tries") + 1,
                words=notification.words if error else None,
            ):
                notification.attempts.create(error=error)
            if isinstance(failure, webhooks.Undelivered):
                _heed(failure, notification)
        if error:
            return


def _heed(answer: webhooks.Undelivered, notification: Notification) -> None:
    """What a receiver asks holds for all its notifications."""
    pause = clock.after(answer.retry_after) if answer.retry_after else None
    Webhook.objects.filter(pk=notification.webhook_id or 0).update(
        is_gone=answer.is_gone, paused_until=pause
    )


def retry_now(*, by: Member) -> int:
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        Webhook.objects.filter(organisation=by.organisation_id).update(paused_until=None)
        ours = Notification.objects.filter(organisation=by.organisation_id)
        return ours.filter(due_at__isnull=False, tries__gt=0).update(due_at=clock.Now())


def _due() -> QuerySet[Notification]:
    resting = Webhook.objects.filter(Q(is_gone=True) | Q(paused_until__gt=clock.Now()))
    return Notification.objects.filter(due_at__lte=clock.Now()).exclude(webhook__in=resting)


def _claim(webhook_id: int | None) -> Notification | None:
    with scope.everywhere():
        due = _due().filter(webhook=webhook_id).select_related("webhook", "recipient")
        unclaimed = due.select_for_update(skip_locked=True, of=["self"])
        if notification := unclaimed.order_by("due_at").first():
            Notification.objects.filter(pk=notification.pk).update(due_at=clock.after(LEASE))
        return notification


def _is_of_own_run(notification: Notification) -> bool:
    is_of_a_run = notification.payload["type"].startswith("run.")
    return is_of_a_run and notification.recipient_id == notification.sender_id


def _has_been_seen(notification: Notification) -> bool:
    """If so, it is deleted."""
    if not _is_of_own_run(notification):
        return False
    where = {"conversation": notification.conversation_id, "owner": notification.sender_id}
    with scope.of_organisation(notification.organisation_id):
        if is_seen := not Unread.objects.filter(**where).exists():
            notification.delete()
    return is_seen


def _send(notification: Notification) -> Exception | None:
    """Send one notification. Returns the error, if there is one."""
    try:
        if hook := notification.webhook:
            is_slack = hook.kind == Webhook.Kind.SLACK
            body = wording.for_slack(notification) if is_slack else notification.payload
            webhooks.post(hook, str(notification.pk), body)
        elif notification.recipient:
            _mail(notification, notification.recipient)
    except Exception as error:  # Whatever it is, it goes in the log and is tried again.
        return error
    return None


def _mail(notification: Notification, recipient: Member) -> None:
    if not settings.EMAIL_HOST:
        raise ConnectionError("EMAIL_URL is not set.")
    # The same id on every try lets a mail client drop a duplicate.
    headers = {"Message-ID": f"<{notification.pk}@agentstate>", "Auto-Submitted": "auto-generated"}
    EmailMessage(*wording.for_email(notification), to=[recipient.email], headers=headers).send()
