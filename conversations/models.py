import uuid
from collections.abc import Iterator
from functools import cached_property

import pgtrigger
from django.db import models

from accounts.clock import Now
from accounts.models import Member, Organisation, unchecked_key
from accounts.policies import OWNED, Policy
from audit.exact import ExactField
from conversations.messages import Message

LAST_POSITION = 2**31 - 1


class Conversation(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+")
    owner = models.ForeignKey(Member, models.CASCADE, related_name="conversations", db_index=False)
    agent = models.CharField(max_length=64)
    title = models.CharField(max_length=200, blank=True)
    current_branch = models.ForeignKey("Branch", models.DO_NOTHING, null=True, related_name="+")
    created_at = models.DateTimeField(db_default=Now())
    updated_at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = [models.Index(fields=["owner", "updated_at", "id"], name="conversation_recent")]
        constraints = [Policy(OWNED, name="conversation_scope")]

    @property
    def branch(self) -> "Branch":
        assert self.current_branch, "A conversation gets its first branch as it is created."
        return self.current_branch


class Branch(models.Model):
    """A path from the root of the tree. It holds only the checkpoints made after its fork."""

    organisation = unchecked_key(Organisation)
    owner = unchecked_key(Member)
    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="branches")
    number = models.PositiveIntegerField()
    # [[branch id, last position taken from it], ...], from the root down.
    ancestry = models.JSONField(default=list)
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [
            Policy(OWNED, name="branch_scope"),
            models.UniqueConstraint(fields=["conversation", "number"], name="branch_number"),
        ]

    def __str__(self) -> str:
        return f"Branch {self.number}"

    @property
    def fork_position(self) -> int:
        return int(self.ancestry[-1][1]) if self.ancestry else 0

    def ranges(self, first: int = 1, last: int = LAST_POSITION) -> Iterator[tuple[int, int, int]]:
        """Where this path's positions are stored, as (branch id, from, to)."""
        start = 1
        for branch_id, end in [*self.ancestry, [self.pk, LAST_POSITION]]:
            if start <= last and end >= first:
                yield branch_id, max(start, first), min(end, last)
            start = end + 1

    def holds(self, branch_id: int, position: int) -> bool:
        return any(found == branch_id for found, _, _ in self.ranges(position, position))


class Checkpoint(models.Model):
    """What one step added. Positions count from 1 along a path, with no gaps."""

    organisation = unchecked_key(Organisation)
    owner = unchecked_key(Member)
    branch = models.ForeignKey(Branch, models.CASCADE, related_name="checkpoints", db_index=False)
    created_at = models.DateTimeField(db_default=Now())
    run_id = models.UUIDField(null=True)
    position = models.PositiveIntegerField()
    state_version = models.PositiveSmallIntegerField(default=1)
    agent_version = models.CharField(max_length=64, blank=True)
    payload = ExactField()
    state_change = ExactField(null=True)  # See conversations.state.

    class Meta:
        constraints = [
            Policy(OWNED, name="checkpoint_scope"),
            models.UniqueConstraint(fields=["branch", "position"], name="checkpoint_position"),
        ]
        triggers = [pgtrigger.Protect(name="immutable", operation=pgtrigger.Update)]

    @cached_property
    def message(self) -> Message:
        return Message.restored(self.payload)
