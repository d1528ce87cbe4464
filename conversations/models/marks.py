"""Rows kept beside a conversation: masked values, ratings, unread marks and admins' readings."""

from django.db import models

from agentstate.accounts.models import Member, unindexed_key
from agentstate.conversations.models.tree import Conversation, Owned, shareable
from agentstate.core.clock import Now
from agentstate.core.encryption import EncryptedField
from agentstate.core.exact import ExactField
from agentstate.core.policies import NOT_FOR_MEMBERS, OWNED, Policy


class SensitiveValue(Owned):
    """What a mask in the conversation stands for. See conversations.masks."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="sensitive_values")
    # In whose run it was marked. None for another spelling of a value that was known already.
    sender = unindexed_key(Member, null=True)
    mask = models.CharField(max_length=32)
    pair = EncryptedField()  # [mask, value], so that no value can be moved to another mask.

    class Meta:
        indexes = [
            models.Index(fields=["conversation", "id"], name="sensitivevalue_latest"),
            models.Index(fields=["sender"], name="sensitivevalue_by_sender"),
        ]
        constraints = [
            Policy(NOT_FOR_MEMBERS, name="sensitivevalue_scope"),
            models.UniqueConstraint(fields=["conversation", "mask"], name="one_value_per_mask"),
        ]


class Unread(Owned):
    """The conversation has news for `owner`, who may be a guest in it."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="unread_marks")

    class Meta:
        constraints = [
            Policy(OWNED, name="unread_scope"),
            models.UniqueConstraint(fields=["owner", "conversation"], name="unread_once"),
        ]


class Reading(Owned):
    """An admin has opened a conversation that is not theirs, and said why."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="readings")
    reader = models.ForeignKey(Member, models.PROTECT, related_name="+", db_index=False)
    reason = ExactField()
    at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = [models.Index(fields=["owner", "at"], name="reading_by_owner")]
        constraints = shareable("adminreading")


class Feedback(Owned):
    """What `owner`, who may be a guest in the conversation, thinks of one reply."""

    class Rating(models.TextChoices):
        UP = "up", "Good"
        DOWN = "down", "Bad"

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="feedback")
    checkpoint_id = models.BigIntegerField()
    agent = models.CharField(max_length=64, blank=True)
    agent_version = models.CharField(max_length=64, blank=True)
    rating = models.CharField(max_length=4, choices=Rating)
    comment = ExactField()
    given_at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["organisation", "given_at", "id"], name="feedback_recent")]
        constraints = [
            Policy(OWNED, name="feedback_scope"),
            models.UniqueConstraint(fields=["owner", "checkpoint_id"], name="rated_once"),
        ]
