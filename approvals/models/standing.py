"""A reviewer's approval in advance of a tool's calls."""

import uuid

from django.db import models
from django.db.models import Q

from agentstate.accounts.models import Member, Organisation, unindexed_key
from agentstate.core.clock import Now
from agentstate.core.exact import ExactField
from agentstate.core.policies import Policy, owned


class StandingApprovals(models.Manager["StandingApproval"]):
    def active(self) -> "models.QuerySet[StandingApproval]":
        return self.filter(state=StandingApproval.State.ACTIVE, until__gt=Now())


class StandingApproval(models.Model):
    class State(models.TextChoices):
        ACTIVE = "active"
        EXPIRED = "expired"  # Never stored: it follows from `until`.
        SUSPENDED = "suspended"  # By an objection.
        REVOKED = "revoked"
        LAPSED = "lapsed"  # Its reviewer has lost a right.

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    organisation = unindexed_key(Organisation)
    reviewer = models.ForeignKey(Member, models.PROTECT, related_name="+")
    tool = models.CharField(max_length=64)
    when = ExactField()  # See approvals.conditions.
    per_day = models.PositiveIntegerField()
    sum_per_day = ExactField()  # For each argument, the most that its values may add up to.
    until = models.DateTimeField()
    # The reviewer's level by queue's id, when they gave it. A later promotion does not widen it.
    levels = models.JSONField()
    state = models.CharField(max_length=9, choices=State, default=State.ACTIVE)
    created_at = models.DateTimeField(db_default=Now())

    objects = StandingApprovals()

    class Meta:
        indexes = [
            models.Index(
                fields=["organisation", "tool"], condition=Q(state="active"), name="standing_active"
            )
        ]
        constraints = [Policy(owned("reviewer_id"), name="standingapproval_scope")]
