"""Imports, and periods of retention."""

import math
import uuid
from datetime import timedelta

from django.db import models

from agentstate.accounts.models import Organisation
from agentstate.conversations.models.tree import Owned
from agentstate.core.clock import Now
from agentstate.core.policies import OWNED, Policy, in_organisation
from agentstate.jobs.models import job_key


class Import(Owned):
    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        COMPLETED = "completed"
        FAILED = "failed"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=200)
    status = models.CharField(max_length=9, choices=Status, default=Status.QUEUED)
    detail = models.TextField(blank=True)
    progress = models.FloatField(default=0)
    added = models.PositiveIntegerField(default=0)
    updated = models.PositiveIntegerField(default=0)
    unchanged = models.PositiveIntegerField(default=0)
    broken = models.PositiveIntegerField(default=0)
    memories = models.PositiveIntegerField(default=0)  # Added.
    notes = models.JSONField(default=list)  # What was left out, as sentences.
    problems = models.JSONField(default=list)  # The first hundred, as sentences.
    created_at = models.DateTimeField(db_default=Now())
    job = job_key()  # None once it has ended.

    class Meta:
        constraints = [Policy(OWNED, name="import_scope")]

    @property
    def handled(self) -> int:
        return self.added + self.updated + self.unchanged + self.broken

    @property
    def summary(self) -> str:
        counts = {
            "updated": self.updated,
            "already here": self.unchanged,
            "could not be read": self.broken,
        }
        others = "".join(f", {count:,} {words}" for words, count in counts.items() if count)
        added = f"{self.added:,} conversation{'' if self.added == 1 else 's'}"
        if self.memories:
            added += f" and {self.memories:,} memor{'y' if self.memories == 1 else 'ies'}"
        return f"{added} added{others}."

    @property
    def path(self) -> str:
        return f"{self.organisation_id}/imports/{self.pk}"


QUOTES_FOR = timedelta(days=90)


class DeletedConversation(Owned):
    """A deleted chat that the audit record and requests still quote. See `Retention.quotes_for`."""

    conversation_id = models.UUIDField()
    deleted_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [Policy(OWNED, name="deletedconversation_scope")]


class Retention(models.Model):
    """An organisation's periods, counted from a conversation's last use. None is never."""

    organisation = models.OneToOneField(
        Organisation, models.CASCADE, primary_key=True, related_name="+"
    )
    cold_after = models.DurationField(null=True)
    delete_after = models.DurationField(null=True)
    ephemeral_for = models.DurationField(default=timedelta(hours=24))
    # From a conversation's deletion until its calls' arguments and results leave the record.
    quotes_for = models.DurationField(default=QUOTES_FOR)

    class Meta:
        constraints = [Policy(in_organisation(), name="retention_scope")]

    @property
    def notice(self) -> str:
        """The notice for someone who deletes a chat or starts a temporary one."""
        days = math.ceil(self.quotes_for / timedelta(days=1))
        period = f"{days:,} more day{'' if days == 1 else 's'}"
        return f"Its tool calls stay in the admins\u2019 audit record for {period}."

    @classmethod
    def of(cls, organisation_id: int) -> "Retention":
        return cls.objects.filter(pk=organisation_id).first() or cls(pk=organisation_id)
