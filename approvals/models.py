import uuid
from datetime import timedelta
from urllib.parse import urlsplit

import pgtrigger
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from agentstate.accounts.models import Member, Organisation, unindexed_key, validate_name
from agentstate.approvals.policy import MAX_LEVEL, MAX_REVIEWERS
from agentstate.conversations.models import Conversation
from agentstate.core import encryption
from agentstate.core.clock import Now
from agentstate.core.exact import ExactField
from agentstate.core.policies import NOT_FOR_MEMBERS, Policy, follows, in_organisation, owned
from agentstate.jobs.models import job_key

DEFAULT_DEADLINE = timedelta(days=7)
MAX_COMMENT_LENGTH = 10_000
LEVELS = {f"review_at_level_{level}": level for level in range(1, MAX_LEVEL + 1)}


class Queue(models.Model):
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="queues")
    name = models.CharField(max_length=64)
    deadline = models.DurationField(default=DEFAULT_DEADLINE)
    escalate_to = models.ForeignKey(
        "self", models.SET_NULL, null=True, blank=True, related_name="+"
    )

    class Meta:
        ordering = ["name"]
        permissions = [(name, f"Can review at level {level}") for name, level in LEVELS.items()]
        constraints = [
            Policy(in_organisation(), name="queue_scope"),
            models.UniqueConstraint(fields=["organisation", "name"], name="queue_name"),
        ]

    def __str__(self) -> str:
        return self.name


class MemberGrant(UserObjectPermissionBase):
    content_object = models.ForeignKey(Queue, models.CASCADE, related_name="member_grants")

    class Meta(UserObjectPermissionBase.Meta):
        abstract = False
        constraints = [
            Policy(follows("approvals_queue", "content_object_id"), name="membergrant_scope")
        ]


class GroupGrant(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Queue, models.CASCADE, related_name="group_grants")

    class Meta(GroupObjectPermissionBase.Meta):
        abstract = False
        constraints = [
            Policy(follows("approvals_queue", "content_object_id"), name="groupgrant_scope")
        ]


class Rule(models.Model):
    """An admin's minimum for one tool, on top of whatever its code asks for."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="rules")
    tool = models.CharField(max_length=64, validators=[validate_name])
    blocked = models.BooleanField(default=False)
    queue = models.ForeignKey(Queue, models.PROTECT, null=True, blank=True, related_name="+")
    level = models.PositiveSmallIntegerField(
        default=1, validators=[MinValueValidator(1), MaxValueValidator(MAX_LEVEL)]
    )
    reviewers = models.PositiveSmallIntegerField(
        default=1, validators=[MinValueValidator(1), MaxValueValidator(MAX_REVIEWERS)]
    )
    deadline = models.DurationField(null=True, blank=True)

    class Meta:
        ordering = ["tool"]
        constraints = [
            Policy(in_organisation(), name="rule_scope"),
            models.UniqueConstraint(fields=["organisation", "tool"], name="one_rule_per_tool"),
        ]


class Status(models.TextChoices):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    EXECUTED = "executed"
    FAILED = "failed"


OPEN = [Status.PENDING, Status.APPROVED]  # Its action may yet run.


class ApprovalRequest(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    organisation = unindexed_key(Organisation)
    requester = models.ForeignKey(Member, models.PROTECT, related_name="+", db_index=False)
    status = models.CharField(max_length=9, choices=Status, default=Status.PENDING)
    created_at = models.DateTimeField(db_default=Now())
    decided_at = models.DateTimeField(null=True)
    idempotency_key = models.CharField(max_length=255, blank=True)

    # The action. An edit or an escalation starts a new revision, and votes count for one revision.
    tool = models.CharField(max_length=64)
    arguments = ExactField()
    schema = ExactField(null=True)
    reason = ExactField()
    revision = models.PositiveIntegerField(default=1)
    digest = models.CharField(max_length=32, db_default="")  # Finds others for the same action.

    # Who decides. With no queue, the requester confirms it.
    queue = models.ForeignKey(Queue, models.PROTECT, null=True, related_name="+", db_index=False)
    level = models.PositiveSmallIntegerField(default=1)
    reviewers = models.PositiveSmallIntegerField(default=1)
    # If a rule moved it to `queue`: what the code asked for, which a reviewer must have as well.
    code_queue = models.ForeignKey(
        Queue, models.PROTECT, null=True, related_name="+", db_index=False
    )
    code_level = models.PositiveSmallIntegerField(default=1)
    # This revision's votes again, so that an inbox is counted from this table alone.
    voters = ArrayField(models.BigIntegerField(), default=list)
    due_at = models.DateTimeField()
    escalate_to = models.ForeignKey(
        Queue, models.SET_NULL, null=True, related_name="+", db_index=False
    )
    escalated = models.BooleanField(default=False)

    # Where it came from, if from a run.
    agent = models.CharField(max_length=64, blank=True)
    conversation = models.ForeignKey(Conversation, models.SET_NULL, null=True, related_name="+")
    checkpoint_id = models.BigIntegerField(null=True)
    run_id = models.UUIDField(null=True)
    call_id = models.UUIDField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["requester", "created_at"], name="request_by_requester"),
            models.Index(fields=["organisation", "created_at", "id"], name="request_by_time"),
            models.Index(
                fields=["organisation", "due_at", "id"],
                condition=Q(status="pending"),
                name="request_inbox",
            ),
            models.Index(fields=["due_at"], condition=Q(status="pending"), name="request_due"),
            models.Index(fields=["organisation", "digest"], name="request_by_action"),
        ]
        constraints = [
            Policy(
                owned("requester_id", or_else="queue_id = ANY ((SELECT scope_queues())::bigint[])"),
                name="request_scope",
            ),
            models.UniqueConstraint(
                fields=["requester", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="request_filed_once",
            ),
        ]
        triggers = [
            pgtrigger.FSM(
                name="states",
                field="status",
                transitions=[
                    *(("pending", to) for to in ["approved", "rejected", "expired", "cancelled"]),
                    *(("approved", to) for to in ["executed", "failed", "cancelled"]),
                ],
            ),
            pgtrigger.Protect(
                name="approved_as_seen",
                operation=pgtrigger.Update,
                condition=pgtrigger.Condition(
                    "OLD.tool <> NEW.tool OR (OLD.arguments::text <> NEW.arguments::text"
                    " AND (OLD.status <> 'pending' OR OLD.revision = NEW.revision))"
                ),
            ),
        ]

    @property
    def is_pending(self) -> bool:
        return self.status == Status.PENDING

    @property
    def is_open(self) -> bool:
        return self.status in OPEN

    @property
    def needed_levels(self) -> list[tuple[Queue, int]]:
        """The (queue, level) pairs that a reviewer must all have."""
        pairs = [(self.queue, self.level), (self.code_queue, self.code_level)]
        return [(queue, level) for queue, level in pairs if queue]

    @property
    def link(self) -> str:
        return f"{settings.AGENTSTATE_URL}/approvals/{self.pk}/"

    @property
    def is_graph_interrupt(self) -> bool:
        """Whether it stands for a hosted graph's interrupt, whose answer is in its arguments."""
        return bool(self.run_id and not self.call_id)

    @property
    def is_graph_question(self) -> bool:
        return self.is_graph_interrupt and self.tool == "interrupt"

    @property
    def is_graph_breakpoint(self) -> bool:
        return self.is_graph_interrupt and self.tool == "breakpoint"

    def revise(self) -> None:
        """Start a revision, in which the votes so far do not count."""
        self.revision += 1
        self.voters = []

    def votes(self) -> "models.QuerySet[Activity]":
        """The votes that count: those of this revision that were not taken back."""
        cast = self.activity.filter(kind=Activity.Kind.VOTED, revision=self.revision)
        return cast.filter(retracted=False)


class Activity(models.Model):
    """One line of a request's history: who did what, when and why."""

    class Kind(models.TextChoices):
        REQUESTED = "requested"
        VOTED = "voted"
        RETRACTED = "retracted"
        COMMENTED = "commented"
        KEPT = "kept"  # Its requester edited the message that led to it, and chose to keep it.
        EDITED = "edited"
        ESCALATED = "escalated"
        APPROVED = "approved"
        REJECTED = "rejected"
        EXPIRED = "expired"
        CANCELLED = "cancelled"
        EXECUTED = "executed"
        FAILED = "failed"

    request = models.ForeignKey(ApprovalRequest, models.CASCADE, related_name="activity")
    kind = models.CharField(max_length=9, choices=Kind)
    actor = models.ForeignKey(Member, models.PROTECT, null=True, related_name="+")
    at = models.DateTimeField(db_default=Now())
    revision = models.PositiveIntegerField()
    comment = ExactField()
    details = ExactField(null=True)
    # For a vote: it was taken back, or its reviewer lost the right to it.
    retracted = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]
        constraints = [
            Policy(follows("approvals_approvalrequest", "request_id"), name="activity_scope"),
            models.UniqueConstraint(
                fields=["request", "revision", "actor"],
                condition=Q(kind="voted", retracted=False),
                name="one_vote_per_reviewer",
            ),
        ]


class Topic(models.TextChoices):
    """What a webhook can subscribe to: a notification's type, or all the types `approval.*`."""

    APPROVALS = "approval.*", "A request changes"
    NO_REVIEWERS = "queue.lacks_reviewers", "A request has too few reviewers"
    UNKNOWN_OUTCOME = "tool.outcome_unknown", "An action\u2019s outcome is unknown"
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
