"""What is kept for front ends that speak another protocol."""

import uuid

from django.db import models

from agentstate.accounts.models import Member, Organisation
from agentstate.conversations.models import Conversation, Owned
from agentstate.core.clock import Now
from agentstate.core.exact import ExactField, Json
from agentstate.core.policies import OWNED, Policy
from agentstate.runtime.models.runs import Run


class Exchange(Owned):
    """A request that brought its whole history, and the reply. See frontends.histories."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="exchanges")
    run = models.ForeignKey(Run, models.DO_NOTHING, related_name="+")  # The reply ends with it.
    previous = models.ForeignKey("self", models.DO_NOTHING, null=True, related_name="+")
    history_digest = models.UUIDField()
    message_digest = models.UUIDField()  # Of its last message alone.
    request_digest = models.CharField(max_length=64, blank=True, db_default="")  # Of all it said.
    asked_at = models.DateTimeField(db_default=Now())  # The last time, if it was retried.
    # If its message answered a run that waited, and began none: how long the branch was then.
    answered_at = models.PositiveIntegerField(null=True)
    # If its reply has more than the run's own messages: the position after which it begins.
    reply_after = models.PositiveIntegerField(null=True)

    is_late = False  # For this request: it gets the reply of a run that ended a while ago.

    class Meta:
        indexes = [
            models.Index(fields=["owner", "history_digest"], name="exchange_by_history"),
            models.Index(fields=["owner", "message_digest"], name="exchange_by_message"),
        ]
        constraints = [Policy(OWNED, name="exchange_scope")]


class Assistant(models.Model):
    """A member's saved settings for an agent, as LangGraph's clients keep them."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+")
    owner = models.ForeignKey(Member, models.CASCADE, related_name="assistants", db_index=False)
    key = models.UUIDField(default=uuid.uuid4)  # Clients may choose it, so it is not the id.
    versions = ExactField()  # Oldest first.
    version = models.PositiveIntegerField(default=1)  # The one in use.
    created_at = models.DateTimeField(db_default=Now())
    updated_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [
            Policy(OWNED, name="assistant_scope"),
            models.UniqueConstraint(fields=["owner", "key"], name="assistant_key"),
        ]

    @property
    def settings(self) -> Json:
        return dict(self.versions[self.version - 1])
