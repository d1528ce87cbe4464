"""Notifications. Each is stored with its change, then delivered at least once."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage
from django.db.models import F

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import webhooks, wording
from agentstate.approvals.models import Notification, Topic, Webhook
from agentstate.conversations.models import Unread
from agentstate.core import clock
from agentstate.core.errors import describe
from agentstate.core.exact import Json
from agentstate.jobs import queue
from agentstate.jobs.models import Job
from agentstate.jobs.running import JobFailed, JobLease, Postpone

WHILE_GONE = timedelta(days=365)  # Saving the webhook ends the wait.
TIME_TO_SEE = timedelta(seconds=5)  # Whoever has the chat open needs no email about it.


def destinations(
    organisation_id: int, topic: Topic, readers: Iterable[Member]
) -> list[Webhook | Member]:
    """The webhooks that have asked for the topic, and the readers whom email can reach."""
    hooks = Webhook.objects.filter(
        organisation=organisation_id, topics__contains=[topic.value], is_gone=False
    )
    return [*hooks, *by_email(readers)]


def by_email(readers: Iterable[Member]) -> list[Webhook | Member]:
    readers = dict.fromkeys(readers) if settings.EMAIL_HOST else []
    return [reader for reader in readers if reader.email and reader.is_active]


def enqueue(to: list[Webhook | Member], kind: str, data: Json, words: str, **about: Any) -> None:
    """Queue a notification for each destination.

    Programs get only `data`; people also get `words`.
    """
    now = clock.now()
    payload = {"type": kind, "timestamp": now.isoformat(), "data": data}
    for destination in to:
        organisation_id, due_at = destination.organisation_id, now
        notification = Notification(organisation_id=organisation_id, payload=payload, **about)
        if isinstance(destination, Member):
            notification.recipient, notification.words = destination, words
            due_at = now + TIME_TO_SEE if _is_of_own_run(notification) else now
        elif destination.kind == Webhook.Kind.STANDARD:
            notification.webhook = destination
        elif wording.is_for_slack(payload):
            # A channel has many readers, so it is told of requests, but not what chats say.
            notification.webhook = destination
            notification.words = words if "request" in about else ""
        else:
            continue
        lane = notification.webhook.lane if notification.webhook else "email"
        notification.job = queue.add(
            Job.Kind.NOTIFICATION, organisation_id, lane=lane, due_at=due_at
        )
        notification.save(force_insert=True)


def deliver(lease: JobLease) -> None:
    """The handler of a notification's job."""
    with scope.of_organisation(lease.job.organisation_id):
        waiting = Notification.objects.select_related("webhook", "recipient")
        if not (notification := waiting.filter(job=lease.job).first()):
            return
        if notification.webhook:
            _require_listening(notification.webhook)
    if _has_been_seen(notification):
        return
    failure = _send(notification)
    error = ascii(describe(failure, with_type=False))[1:-1][:500] if failure else ""
    with scope.of_organisation(notification.organisation_id):
        # Nothing is updated if its webhook was removed meanwhile.
        if Notification.objects.filter(pk=notification.pk).update(
            tries=F("tries") + 1, words=notification.words if error else None
        ):
            notification.attempts.create(error=error)
        if isinstance(failure, webhooks.Undelivered):
            _apply_receiver_answer(failure, notification)
        if not error:
            lease.finish()
    if error:
        raise JobFailed("It was not delivered. The delivery log says why.")


def _require_listening(webhook: Webhook) -> None:
    if webhook.is_gone:
        raise Postpone(WHILE_GONE)
    if webhook.paused_until and webhook.paused_until > clock.now():
        raise Postpone(webhook.paused_until)


def _apply_receiver_answer(answer: webhooks.Undelivered, notification: Notification) -> None:
    """Apply a receiver's 410 or Retry-After to all of its notifications."""
    pause = clock.after(answer.retry_after) if answer.retry_after else None
    Webhook.objects.filter(pk=notification.webhook_id or 0).update(
        is_gone=answer.is_gone, paused_until=pause
    )


def retry_now(*, by: Member) -> int:
    """Make the organisation's waiting notifications due now. Returns how many had failed."""
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        Webhook.objects.filter(organisation=by.organisation_id).update(paused_until=None)
        jobs = Job.objects.filter(organisation=by.organisation_id, kind=Job.Kind.NOTIFICATION)
        queue.make_due(jobs.filter(failures=0).exclude(lane="email"))  # Those that a pause held.
        return queue.make_due(jobs.filter(failures__gt=0))


def _is_of_own_run(notification: Notification) -> bool:
    is_of_a_run = notification.payload["type"].startswith("run.")
    return is_of_a_run and notification.recipient_id == notification.sender_id


def _has_been_seen(notification: Notification) -> bool:
    """True if the member has already read the chat. The notification is then deleted."""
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
