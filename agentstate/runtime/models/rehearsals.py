"""Rehearsals, their findings, and the sets of chats that admins keep for them.

Every row that comes from a chat has a key to that chat, and is deleted with it.
"""

import uuid
from datetime import datetime, timedelta

from django.contrib.postgres.fields import ArrayField
from django.db import models

from agentstate.accounts import scope
from agentstate.accounts.models import Member, Organisation, unindexed_key
from agentstate.conversations.models import Conversation
from agentstate.core import clock
from agentstate.core.clock import Now
from agentstate.core.exact import ExactField
from agentstate.core.policies import NOT_FOR_MEMBERS, Policy
from agentstate.jobs.models import Job, job_key
from agentstate.runtime.models.agents import AgentVersion
from agentstate.runtime.models.runs import dollars


class ChatSet(models.Model):
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+", db_index=False)
    name = models.CharField(max_length=100)

    class Meta:
        constraints = [
            Policy(NOT_FOR_MEMBERS, name="chatset_scope"),
            models.UniqueConstraint(fields=["organisation", "name"], name="chat_set_name"),
        ]

    def __str__(self) -> str:
        return self.name


class ChatInSet(models.Model):
    organisation = unindexed_key(Organisation)
    chat_set = models.ForeignKey(ChatSet, models.CASCADE, related_name="entries", db_index=False)
    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="set_entries")

    class Meta:
        constraints = [
            Policy(NOT_FOR_MEMBERS, name="chatinset_scope"),
            models.UniqueConstraint(fields=["chat_set", "conversation"], name="once_in_a_set"),
        ]


class Rehearsal(models.Model):
    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        COMPLETED = "completed"
        STOPPED = "stopped"  # Before its end. It can go on.

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+")
    agent = models.CharField(max_length=64)
    agent_version = models.CharField(max_length=64)
    version = models.ForeignKey(AgentVersion, models.PROTECT, null=True, related_name="+")
    # None for the command, which alone has its candidate's code, and so does the work itself.
    started_by = models.ForeignKey(Member, models.PROTECT, null=True, related_name="+")
    fingerprint = models.CharField(max_length=64, blank=True)  # By which the command resumes it.
    chat_count = models.PositiveIntegerField()  # At its start.
    tries = models.PositiveSmallIntegerField()  # At each turn.

    token_budget = models.BigIntegerField()
    tokens = models.BigIntegerField(default=0)
    cost = dollars()

    status = models.CharField(max_length=9, choices=Status, default=Status.QUEUED)
    detail = models.TextField(blank=True)  # Why it waits, or has stopped.
    job = job_key()  # None once it has ended.
    advanced_at = models.DateTimeField(db_default=Now())  # When it last saved a turn.
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [Policy(NOT_FOR_MEMBERS, name="rehearsal_scope")]

    @property
    def has_ended(self) -> bool:
        return self.job_id is None

    @property
    def due_at(self) -> datetime | None:
        """When its job's wait or lease ends, read from the database.

        None once the rehearsal has ended.
        """
        with scope.of_organisation(self.organisation_id):
            job = Job.objects.filter(pk=self.job_id) if self.job_id else Job.objects.none()
            return job.values_list("due_at", flat=True).first()

    @property
    def is_unattended(self) -> bool:
        """True if the rehearsal has been due for a while and no process has claimed it."""
        due_at = self.due_at
        return bool(due_at and due_at < clock.now() - timedelta(seconds=5))


class RehearsedChat(models.Model):
    organisation = unindexed_key(Organisation)
    rehearsal = models.ForeignKey(Rehearsal, models.CASCADE, related_name="chats")
    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="rehearsals")
    has_begun = models.BooleanField(default=False)
    is_done = models.BooleanField(default=False)

    class Meta:
        constraints = [Policy(NOT_FOR_MEMBERS, name="rehearsedchat_scope")]


class RehearsedTurn(models.Model):
    organisation = unindexed_key(Organisation)
    chat = models.ForeignKey(RehearsedChat, models.CASCADE, related_name="turns", db_index=False)
    branch = models.PositiveIntegerField()  # Its number.
    position = models.PositiveIntegerField()  # Of its first recorded reply.
    # See rehearsal.findings. The kinds that it has, and the place of the gravest among all.
    kinds = ArrayField(models.CharField(max_length=20), default=list)
    rank = models.PositiveSmallIntegerField()
    comparison = ExactField()  # With masks for sensitive values.

    # The candidate's are the mean of its tries. All are None unless both sides asked a model and
    # ended the turn, since nothing else compares.
    recorded_tokens = models.BigIntegerField(null=True)
    candidate_tokens = models.BigIntegerField(null=True)
    recorded_cost, candidate_cost = dollars(), dollars()

    class Meta:
        constraints = [
            Policy(NOT_FOR_MEMBERS, name="rehearsedturn_scope"),
            models.UniqueConstraint(fields=["chat", "branch", "position"], name="rehearsed_once"),
        ]
