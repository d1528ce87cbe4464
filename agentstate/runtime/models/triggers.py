"""Schedules and inbound hooks, and what each has started."""

import uuid

from django.conf import settings
from django.db import models
from django.db.models import Q

from agentstate.accounts.models import Member, Organisation, unindexed_key
from agentstate.conversations.models import Conversation
from agentstate.core.clock import Now
from agentstate.core.encryption import EncryptedField
from agentstate.core.exact import ExactField
from agentstate.core.policies import OWNED, Policy, follows
from agentstate.core.refusals import Conflict
from agentstate.runtime.models.runs import Run

UNFINISHED = Q(run__isnull=False, run__finished_at=None)  # Of ticks.


class Trigger(models.Model):
    """Something that sends an agent messages in its owner's name."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+")
    owner = models.ForeignKey(Member, models.CASCADE, related_name="%(class)ss")
    agent = models.CharField(max_length=64)
    content = ExactField()  # What its owner asks of the agent.
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        abstract = True


class Schedule(Trigger):
    class Status(models.TextChoices):
        ACTIVE = "active"
        PAUSED = "paused"
        ENDED = "ended"  # Its owner has lost the right to its agent.
        DONE = "done"  # It was for one time, and has run.

    cron = models.CharField(max_length=200, blank=True)
    at = models.DateTimeField(null=True)  # One time, in place of `cron`.
    is_reminder = models.BooleanField(default=False)  # An agent wrote its content, not its owner.
    timezone = models.CharField(max_length=64)
    status = models.CharField(max_length=6, choices=Status, default=Status.ACTIVE)
    detail = models.TextField(blank=True)  # Why it does not run.
    next_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["next_at"], condition=~Q(next_at=None), name="schedule_due")
        ]
        constraints = [
            Policy(OWNED, name="schedule_scope"),
            models.CheckConstraint(
                condition=Q(status="active") ^ Q(next_at=None), name="due_while_active"
            ),
            models.CheckConstraint(condition=Q(cron="") ^ Q(at=None), name="cron_or_one_time"),
        ]

    def is_at_work(self) -> bool:
        return self.ticks.filter(UNFINISHED).exists()

    def require_idle(self) -> None:
        """Call this with its row locked."""
        if self.is_at_work():
            raise Conflict("This schedule's last run has not ended, and two never run at once.")


def _started_run() -> "models.ForeignKey[Run | None, Run | None]":
    """A key to the run that was started. It becomes NULL when that run's chat is deleted."""
    return models.ForeignKey(Run, models.SET_NULL, null=True, related_name="+")


class Tick(models.Model):
    """One time at which a schedule ran."""

    schedule = models.ForeignKey(Schedule, models.CASCADE, related_name="ticks", db_index=False)
    due_at = models.DateTimeField(null=True)  # None if it was run by hand.
    missed = models.PositiveIntegerField(default=0)  # Later ticks that it also stands for.
    run = _started_run()
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [
            Policy(follows("runtime_schedule", "schedule_id"), name="tick_scope"),
            models.UniqueConstraint(fields=["schedule", "due_at"], name="each_tick_once"),
        ]


class Hook(Trigger):
    secret = EncryptedField()
    # With an `event`, it starts no run, but delivers that event to a conversation.
    event = models.CharField(max_length=200, blank=True)
    conversation = models.ForeignKey(Conversation, models.CASCADE, null=True, related_name="+")

    class Meta:
        constraints = [Policy(OWNED, name="hook_scope")]

    @property
    def url(self) -> str:
        return f"{settings.AGENTSTATE_URL}/hooks/{self.pk}/"


class Delivery(models.Model):
    """A message that a hook accepted. It outlives its chat, so that a repeat starts nothing."""

    hook = models.ForeignKey(Hook, models.CASCADE, related_name="deliveries", db_index=False)
    message_id = models.CharField(max_length=255)
    conversation = unindexed_key(Conversation, null=True, db_constraint=False)
    run = _started_run()
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = [models.Index(fields=["hook", "id"], name="delivery_by_hook")]
        constraints = [
            Policy(follows("runtime_hook", "hook_id"), name="delivery_scope"),
            models.UniqueConstraint(fields=["hook", "message_id"], name="delivered_once"),
        ]
