import uuid
from datetime import timedelta

import pgtrigger
from django.db import models
from django.db.models import Q

from agentstate.accounts.models import Member, Organisation, unchecked_key
from agentstate.approvals.models import ApprovalRequest
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Checkpoint, Conversation, Owned, shareable
from agentstate.core.clock import Now
from agentstate.core.exact import ExactField
from agentstate.runtime.transitions import LASTING, TRANSITIONS, CallStatus


class RunStatus(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    NEEDS_ATTENTION = "needs_attention"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class RunKind(models.TextChoices):
    AGENT = "agent"  # An agent's work on one message, up to its answer.
    PROGRAM = "program"  # One call whose tool runs in an outside program: see engine.remote.


class Run(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    kind = models.CharField(
        max_length=16, choices=RunKind, default=RunKind.AGENT, db_default=RunKind.AGENT.value
    )
    organisation = unchecked_key(Organisation)
    owner = unchecked_key(Member)
    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="runs")
    branch = models.ForeignKey(Branch, models.CASCADE, related_name="runs", db_index=False)
    agent = models.CharField(max_length=64)
    sender = models.ForeignKey(Member, models.PROTECT, related_name="+")
    input = ExactField(null=True)  # Its message, until that joins the transcript.
    asked_with = ExactField(null=True)  # What an outside protocol's request said besides.
    declaration = ExactField(null=True)  # A program's: what it asked for, and which attempt runs.
    input_digest = models.CharField(max_length=64, blank=True)
    idempotency_key = models.CharField(max_length=255, blank=True)

    status = models.CharField(max_length=15, choices=RunStatus, default=RunStatus.QUEUED)
    detail = models.TextField(blank=True)  # Why it failed, waits or needs attention.
    # Not `Positive…Field`: PostgreSQL would parse their check constraints again at every step.
    steps = models.IntegerField(default=0)
    failures = models.IntegerField(default=0)  # Failed model requests since the last step.
    crashes = models.IntegerField(default=0)  # Workers that died on it since the last step.
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    worked = models.DurationField(default=timedelta())  # Up to `claimed_at`, without its waits.
    stop_requested = models.BooleanField(default=False)
    paused = models.BooleanField(default=False)
    backing_off = models.BooleanField(default=False, db_default=False)  # It waits only to retry.

    # Each claim and each release counts the epoch up, which voids the writes of the last holder.
    epoch = models.IntegerField(default=0)
    # When a worker may take it: the end of a lease or of a wait. None: only an event wakes it.
    due_at = models.DateTimeField(null=True)
    claimed_at = models.DateTimeField(null=True)  # None while no worker has it.

    created_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True)  # None while it is queued behind another run.
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["organisation", "due_at"], condition=~Q(due_at=None), name="run_due"
            ),
            models.Index(
                fields=["organisation"], condition=~Q(claimed_at=None), name="run_claimed"
            ),
            models.Index(fields=["organisation", "status", "created_at"], name="run_by_status"),
            models.Index(fields=["organisation", "created_at", "id"], name="run_by_time"),
            models.Index(fields=["branch", "created_at"], name="run_by_branch"),
            models.Index(fields=["owner", "created_at", "id"], name="run_by_owner"),
            models.Index(fields=["branch"], condition=Q(finished_at=None), name="run_unfinished"),
        ]
        constraints = [
            *shareable("run"),
            models.UniqueConstraint(
                fields=["branch"],
                condition=Q(started_at__isnull=False, finished_at=None),
                name="one_active_run_per_branch",
            ),
            models.UniqueConstraint(
                fields=["conversation", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="message_sent_once",
            ),
        ]
        triggers = [
            # During an upgrade, a web process of release 0.1 starts programs' runs without a kind.
            pgtrigger.Trigger(
                name="kind_for_release_0_1",
                when=pgtrigger.Before,
                operation=pgtrigger.Insert,
                condition=pgtrigger.Condition("NEW.declaration IS NOT NULL"),
                func="NEW.kind := 'program'; RETURN NEW;",
            )
        ]

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class OutsideEvent(Owned):
    """Something that happened elsewhere, kept until a call that waits for it takes it."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="outside_events")
    sender = unchecked_key(Member)
    name = models.CharField(max_length=200)
    data = ExactField(null=True)
    idempotency_key = models.CharField(max_length=255, blank=True)
    created_at = models.DateTimeField(db_default=Now())
    taken_at = models.DateTimeField(null=True)

    class Meta:
        constraints = shareable("outsideevent")


MAY_HAVE_TAKEN_EFFECT = Q(status__in=["started", "unknown", "succeeded"]) & ~Q(effect="read")
CACHEABLE = Q(status="succeeded", effect="read", cache_hit=False)


def _follows_transitions() -> pgtrigger.Trigger:
    moves = (f"{old} {new} {kind}" for (old, new), kinds in TRANSITIONS.items() for kind in kinds)
    return pgtrigger.Trigger(
        name="transitions",
        when=pgtrigger.Before,
        operation=pgtrigger.UpdateOf("status"),
        func=f"""
            IF concat_ws(' ', OLD.status, NEW.status, NEW.effect) NOT IN {tuple(sorted(moves))} THEN
                RAISE EXCEPTION 'This call cannot go from % to %.', OLD.status, NEW.status;
            END IF;
            RETURN NEW;
        """,
    )


class ToolCall(models.Model):
    """The ledger. A call's result is the checkpoint at `position` on its branch."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    organisation = unchecked_key(Organisation)
    owner = unchecked_key(Member)
    conversation = unchecked_key(Conversation, related_name="calls")
    branch = unchecked_key(Branch, related_name="calls")
    run = models.ForeignKey(Run, models.CASCADE, related_name="calls")
    checkpoint_id = models.BigIntegerField()  # The message that asked for it.
    position = models.IntegerField()
    agent_version = models.CharField(max_length=64)

    tool = models.CharField(max_length=64)
    effect = models.CharField(max_length=13, blank=True)
    arguments = ExactField(null=True)  # As asked for; from the start on, as run.
    digest = models.CharField(max_length=64, blank=True)  # Recognises a repeat.
    confirmation = unchecked_key(ApprovalRequest, null=True)
    # Its confirmation warned the user that it may repeat an effect.
    confirms_repeat = models.BooleanField(default=False, db_default=False)
    approval = unchecked_key(ApprovalRequest, null=True)

    status = models.CharField(max_length=9, choices=CallStatus, default=CallStatus.PENDING)
    attempts = models.SmallIntegerField(default=0)
    progress = ExactField(null=True)  # Its last report: see engine.progress.
    cache_hit = models.BooleanField(default=False)
    created_at = models.DateTimeField(db_default=Now())
    # Both are the latest attempt's, so a duration includes no wait for a person or a retry.
    started_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    # Its run ended while the outcome was unknown, so no branch's messages tell what happened.
    unreported = models.BooleanField(default=False)
    # Its result says only that its run was stopped, so a retry of the run takes it up again.
    stopped = models.BooleanField(default=False, db_default=False)
    late_result = ExactField(null=True)  # From an attempt that was given up on.
    # It failed, but not with `DidNotHappen`: a tool can act, and then trip on the answer.
    may_have_happened = models.BooleanField(db_default=False, default=False)
    inherited_key = models.UUIDField(null=True)  # From such a failure, if it is idempotent.

    class Meta:
        indexes = [
            models.Index(
                fields=["conversation", "branch", "position"],
                condition=MAY_HAVE_TAKEN_EFFECT,
                name="call_effects",
            ),
            models.Index(fields=["digest", "started_at"], condition=CACHEABLE, name="call_cache"),
            models.Index(fields=["conversation"], condition=Q(unreported=True), name="call_untold"),
            models.Index(
                fields=["conversation"], condition=Q(may_have_happened=True), name="call_unsure"
            ),
            models.Index(
                fields=["organisation"], condition=Q(status="unknown"), name="call_unknown"
            ),
        ]
        constraints = [
            *shareable("toolcall"),
            models.UniqueConstraint(fields=["branch", "position"], name="one_call_per_result"),
        ]
        triggers = [_follows_transitions()]

    def may_become(self, status: CallStatus) -> bool:
        return self.effect in TRANSITIONS.get((self.status, status), ())

    @property
    def idempotency_key(self) -> uuid.UUID:
        return self.inherited_key or self.pk

    @property
    def can_take_effect(self) -> bool:
        """Whether it may have changed something that no rollback undoes."""
        return self.effect in LASTING

    @property
    def is_safe_to_repeat(self) -> bool:
        return self.effect in TRANSITIONS["started", "started"]

    @property
    def tries(self) -> int:
        """Attempts since it last made progress."""
        return self.attempts - int(self.progress["attempt"] - 1 if self.progress else 0)

    def result(self) -> Message | None:
        """None while it has none, or while its conversation is in cold storage."""
        found = Checkpoint.objects.filter(branch=self.branch_id, position=self.position).first()
        return found.message if found else None

    def requests(self) -> list[ApprovalRequest]:
        return [request for request in (self.confirmation, self.approval) if request]

    def pending_request(self) -> ApprovalRequest | None:
        return next((request for request in self.requests() if request.is_pending), None)
