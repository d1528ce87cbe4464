"""What requests to models have used and cost: by month, and one by one."""

from django.db import models

from agentstate.accounts.models import Member, Organisation, unindexed_key
from agentstate.conversations.models import Owned
from agentstate.core.policies import OWNED, Policy
from agentstate.runtime.models.runs import Run, counter, dollars


class Spending(models.Model):
    """What one member's use of one agent and model came to in a month. It holds no content."""

    organisation = unindexed_key(Organisation)
    owner = unindexed_key(Member, null=True)  # None once they are erased.
    month = models.DateField()  # Its first day, in UTC.
    agent = models.CharField(max_length=64)
    model = models.CharField(max_length=200)
    requests, input_tokens, output_tokens = counter(), counter(), counter()
    cached_tokens, cache_write_tokens, reasoning_tokens = counter(), counter(), counter()
    cost = dollars()

    class Meta:
        constraints = [
            Policy(OWNED, name="spending_scope"),
            models.UniqueConstraint(
                fields=["organisation", "month", "owner", "agent", "model"], name="spending_once"
            ),
        ]


class ModelCall(Owned):
    """One request to a model, for the run's timeline. It holds no content."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="model_calls")
    model = models.CharField(max_length=200)
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField()
    has_failed = models.BooleanField()
    input_tokens, output_tokens, cached_tokens = counter(), counter(), counter()
    cost = dollars()

    class Meta:
        constraints = [Policy(OWNED, name="modelcall_scope")]
