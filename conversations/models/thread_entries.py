"""Other frameworks' journals: see conversations.thread_store."""

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from agentstate.conversations.models.tree import Conversation, Owned
from agentstate.core.exact import ExactField
from agentstate.core.policies import OWNED, Policy


class Thread(Owned):
    conversation = models.OneToOneField(Conversation, models.CASCADE, related_name="thread")
    name = models.TextField(blank=True)  # Blank for a hosted graph's, which no route reaches.
    # Where the chat last showed a message of it.
    branch_id = models.BigIntegerField(null=True)
    position = models.PositiveIntegerField(null=True, default=0)

    class Meta:
        indexes = [models.Index(fields=["owner", "id"], name="thread_by_owner")]
        constraints = [Policy(OWNED, name="thread_scope")]


class ThreadEntry(Owned):
    thread = models.ForeignKey(Thread, models.CASCADE, related_name="entries", db_index=False)
    # For a head: how far the chat had come with it.
    branch_id = models.BigIntegerField(null=True)
    position = models.PositiveIntegerField(null=True)
    is_head = models.BooleanField()  # A key has one head, and any number of other entries.
    namespace = models.TextField(db_collation="C")
    key = models.TextField(db_collation="C")
    parent = models.TextField(blank=True)
    run = models.TextField(blank=True)
    uses = ArrayField(models.IntegerField())  # Earlier parts: low, high, low, high...
    added = ArrayField(models.IntegerField())  # The numbers of the parts that came with it.
    body = ExactField()

    class Meta:
        indexes = [
            models.Index(fields=["thread", "namespace", "key"], name="entry_by_key"),
            models.Index(fields=["owner", "run"], condition=~Q(run=""), name="entry_by_run"),
        ]
        constraints = [Policy(OWNED, name="threadentry_scope")]


class ThreadPart(Owned):
    pk = models.CompositePrimaryKey("thread_id", "number")
    thread = models.ForeignKey(Thread, models.CASCADE, related_name="parts", db_index=False)
    # The checkpoint whose text belongs in the content, and where.
    checkpoint_id = models.BigIntegerField(null=True)
    digest = models.UUIDField()
    cut_at = models.PositiveIntegerField(null=True)
    # Items of lists count up from 1 and all else down from -1, so that a list is one range.
    number = models.IntegerField()
    content = models.BinaryField()

    class Meta:
        constraints = [
            Policy(OWNED, name="threadpart_scope"),
            models.UniqueConstraint(fields=["thread", "digest"], name="part_stored_once"),
        ]
