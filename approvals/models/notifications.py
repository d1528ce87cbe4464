"""Webhooks, and the notifications that wait for delivery."""

import uuid
from urllib.parse import urlsplit

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from agentstate.accounts.models import Member, Organisation, unindexed_key
from agentstate.approvals.models.requests import ApprovalRequest
from agentstate.conversations.models import Conversation
from agentstate.core import encryption
from agentstate.core.clock import Now
from agentstate.core.exact import ExactField
from agentstate.core.policies import NOT_FOR_MEMBERS, Policy, follows
from agentstate.jobs.models import job_key


class Topic(models.TextChoices):
    """What a webhook can subscribe to: a notification's type, or all the types `approval.*`."""

    APPROVALS = "approval.*", "A request changes"
    NO_REVIEWERS = "queue.lacks_reviewers", "A request has too few reviewers"
    UNKNOWN_OUTCOME = "tool.outcome_unknown", "An action\u2019s outcome is unknown"
    NOT_UNDONE = "undo.failed", "An action could not be undone"
    COMPLETED = "run.completed", "A run completes"
    FAILED = "run.failed", "A run fails"
    NEEDS_ATTENTION = "run.needs_attention", "A run needs attention"
    QUESTION = "run.question", "An agent asks a question"


class Webhook(models.Model):
    class Kind(models.TextChoices):
        STANDARD = "standard", "A program"
        SLACK = "slack", "Slack, as an incoming webhook"

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="webhooks")
    # The address is a secret too: whoever has Slack's can post to the channel.
    encrypted_url = encryption.EncryptedField(db_column="url")
    encrypted_secret = encryption.EncryptedField(db_column="secret")
    is_gone = models.BooleanField(default=False)  # It has answered 410.
    paused_until = models.DateTimeField(null=True)  # As its `Retry-After` asked.
    kind = models.CharField(max_length=8, choices=Kind, db_default=Kind.STANDARD.value)
    topics = ArrayField(models.TextField(), default=list)
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        ordering = ["pk"]
        constraints = [Policy(NOT_FOR_MEMBERS, name="webhook_scope")]

    @property
    def url(self) -> str:
        return _decrypted(self.encrypted_url)

    @property
    def secret(self) -> str:
        return _decrypted(self.encrypted_secret)

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc

    @property
    def lane(self) -> str:
        """The job lane of this webhook's notifications. A receiver that is down delays no other."""
        return f"webhook {self.pk}"

    @property
    def topic_labels(self) -> list[str]:
        return [topic.label for topic in Topic if topic in self.topics]


def _decrypted(ciphertext: str) -> str:
    """Decrypt, or return "" if the key is gone, so that an admin can still remove the webhook."""
    try:
        return str(encryption.decrypt(ciphertext))
    except encryption.UnknownKey:
        return ""


class Notification(models.Model):
    """The outbox: one message for one webhook or one member, until it is delivered."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    organisation = unindexed_key(Organisation)
    # It is about a request, or else about a run of `sender` in `conversation`.
    request = models.ForeignKey(ApprovalRequest, models.CASCADE, null=True, related_name="+")
    conversation = models.ForeignKey(Conversation, models.CASCADE, null=True, related_name="+")
    sender = unindexed_key(Member, null=True)
    webhook = models.ForeignKey(Webhook, models.CASCADE, null=True, related_name="+")
    recipient = models.ForeignKey(Member, models.CASCADE, null=True, related_name="+")
    payload = models.JSONField()
    words = ExactField(null=True)  # What a person is told besides, until it is delivered.
    created_at = models.DateTimeField(db_default=Now())
    job = job_key()  # None once it is delivered.
    tries = models.PositiveIntegerField(default=0)

    class Meta:
        indexes = [
            models.Index(fields=["organisation", "created_at"], name="notification_log"),
        ]
        constraints = [
            Policy(NOT_FOR_MEMBERS, name="notification_scope"),
            models.CheckConstraint(
                condition=Q(webhook__isnull=True) ^ Q(recipient__isnull=True),
                name="one_destination",
            ),
        ]


class Attempt(models.Model):
    """The delivery log."""

    notification = models.ForeignKey(Notification, models.CASCADE, related_name="attempts")
    at = models.DateTimeField(db_default=Now())
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["pk"]
        constraints = [
            Policy(follows("approvals_notification", "notification_id"), name="attempt_scope")
        ]
