"""Queues, the levels that members hold in them, and admins' rules for tools."""

from datetime import timedelta

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from agentstate.accounts.models import Organisation, validate_name
from agentstate.approvals.policy import MAX_LEVEL, MAX_REVIEWERS
from agentstate.core.policies import Policy, follows, in_organisation

DEFAULT_DEADLINE = timedelta(days=7)
LEVELS = {f"review_at_level_{level}": level for level in range(1, MAX_LEVEL + 1)}


class Queue(models.Model):
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="queues")
    name = models.CharField(max_length=64)
    deadline = models.DurationField(default=DEFAULT_DEADLINE)
    escalate_to = models.ForeignKey(
        "self", models.SET_NULL, null=True, blank=True, related_name="+"
    )
    slack_channel = models.CharField(max_length=32, blank=True)  # Its id.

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
    forbids_standing = models.BooleanField(default=False)  # A person decides every call.

    class Meta:
        ordering = ["tool"]
        constraints = [
            Policy(in_organisation(), name="rule_scope"),
            models.UniqueConstraint(fields=["organisation", "tool"], name="one_rule_per_tool"),
        ]
