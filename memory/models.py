import uuid

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from pgvector.django import VectorField

from agentstate.accounts.models import Member, Organisation, unindexed_key
from agentstate.conversations.models import Conversation, Owned
from agentstate.core.clock import Now
from agentstate.core.exact import ExactField
from agentstate.core.policies import ONLY_ONES_OWN, OWNED, Policy, in_organisation

UNEXPIRED = Q(expires_at=None) | Q(expires_at__gt=Now())
CURRENT = Q(superseded_at=None) & UNEXPIRED


def _personal_or_common(table: str) -> list[models.BaseConstraint]:
    """Rows without an owner are an agent's or the organisation's. Members only read those."""
    return [
        Policy(ONLY_ONES_OWN, name=f"{table}_scope"),
        Policy(
            f"{in_organisation()} AND owner_id IS NULL", name=f"{table}_common", command="SELECT"
        ),
    ]


class Kind(models.TextChoices):
    FACT = "fact"
    DECISION = "decision"
    PREFERENCE = "preference"
    SESSION = "session"
    ITEM = "item"  # A document in a program's store.


LONG_TERM = [Kind.FACT, Kind.DECISION]


class Origin(models.TextChoices):
    PERSON = "person"
    AGENT = "agent"
    DISTILLATION = "distillation"


class Memory(models.Model):
    """One version of something known. The versions of one memory share a `line`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    line = models.UUIDField(default=uuid.uuid4, db_index=True)

    # Its subject: the owner; with no owner, the agent; with neither, the organisation.
    # One that has both is about the owner, and is kept to that agent.
    organisation = unindexed_key(Organisation)
    owner = unindexed_key(Member, null=True)
    agent = models.CharField(max_length=64, blank=True)

    kind = models.CharField(max_length=10, choices=Kind)
    namespace = ArrayField(models.TextField(), default=list)
    key = models.TextField(blank=True)
    text = ExactField()
    value = ExactField(null=True)
    digest = models.CharField(max_length=32)  # Recognises a repeat.

    origin = models.CharField(max_length=12, choices=Origin)
    author = models.ForeignKey(Member, models.PROTECT, related_name="+", db_index=False)
    # Plain ids: a memory outlives the conversation that it came from.
    conversation_id = models.UUIDField(null=True)
    checkpoint_id = models.BigIntegerField(null=True)
    run_ids = ArrayField(models.UUIDField(), default=list)  # Each turn that said it.

    said_at = models.DateTimeField(db_default=Now())  # The last time.
    created_at = models.DateTimeField(db_default=Now())
    superseded_at = models.DateTimeField(null=True)
    expires_at = models.DateTimeField(null=True)
    slides_by = models.DurationField(null=True)  # Each use moves the expiry this far ahead.
    # To a fact that was forgotten or corrected. Its owner is asked whether it should go too.
    came_close_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["organisation", "owner", "kind", "created_at"], name="memory_by_kind"
            ),
            models.Index(fields=["digest"], name="memory_repeat"),
            models.Index(
                fields=["conversation_id"], condition=~Q(conversation_id=None), name="memory_source"
            ),
            models.Index(
                fields=["expires_at"], condition=~Q(expires_at=None), name="memory_expiry"
            ),
        ]
        constraints = [
            *_personal_or_common("memory"),
            models.UniqueConstraint(
                fields=["organisation", "owner", "agent", "kind", "namespace", "key"],
                condition=Q(superseded_at=None) & ~Q(key=""),
                nulls_distinct=False,
                name="one_value_per_key",
            ),
            models.UniqueConstraint(
                fields=["line"], condition=Q(superseded_at=None), name="one_current_version"
            ),
        ]

    @property
    def audience(self) -> str:
        """A label for the agent that the memory is kept to, or "" if it is shared."""
        agent, _, speaker = self.agent.partition("~")
        return f"{agent}, with user {speaker[:6]} of your key" if speaker else agent

    @property
    def subject(self) -> str:
        return "user" if self.owner_id else "agent" if self.agent else "organisation"


class Shelf(models.IntegerChoices):
    """What a snippet is part of."""

    TURN = 1
    MEMORY = 2
    ITEM = 3


def _covering(name: str, *columns: str) -> models.Index:
    """An index that stores a member's snippets together, so that recall can scan all of them."""
    return models.Index(
        fields=["organisation", "owner", "shelf", "at"], include=["id", *columns], name=name
    )


class Snippet(models.Model):
    """A piece of a current memory or a past turn that recall can find. The text is not copied."""

    organisation = unindexed_key(Organisation)
    owner = unindexed_key(Member, null=True)
    shelf = models.SmallIntegerField(choices=Shelf)
    at = models.DateTimeField(db_default=Now())
    memory = models.ForeignKey(Memory, models.CASCADE, null=True, related_name="snippets")

    conversation = models.ForeignKey(Conversation, models.CASCADE, null=True, related_name="+")
    checkpoint_id = models.BigIntegerField(null=True)
    branch_id = models.BigIntegerField(default=0)
    position = models.PositiveIntegerField(default=0)
    run_id = models.UUIDField(null=True)
    is_reply = models.BooleanField(default=False)
    kept_to = models.CharField(max_length=64, blank=True, db_default="")  # A turn's: see Keeping.
    outdated = models.BooleanField(default=False)  # Its turn said what has since been superseded.
    awaits_distillation = models.BooleanField(default=False)

    start = models.PositiveIntegerField()
    end = models.PositiveIntegerField()
    terms = models.BinaryField()  # Its speaker's code, then its words': see snippets.code_of.
    model = models.TextField(blank=True)  # Which made the vector.
    vector = VectorField(null=True)  # Its migration makes it a halfvec where pgvector has those.

    class Meta:
        indexes = [
            _covering("snippet_terms", "branch_id", "position", "outdated", "terms"),
            _covering("snippet_vectors", "model", "vector"),
            models.Index(fields=["model", "id"], name="snippet_by_model"),
            models.Index(fields=["run_id"], condition=~Q(run_id=None), name="snippet_by_run"),
        ]
        constraints = _personal_or_common("snippet")


class Recollection(Owned):
    """The memories that an agent was given for one step. Unlike the step, this is never shared."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="+")
    branch_id = models.BigIntegerField()
    position = models.PositiveIntegerField()
    run_id = models.UUIDField(db_index=True)
    memory_ids = ArrayField(models.UUIDField(), default=list)
    snippet_ids = ArrayField(models.BigIntegerField(), default=list)  # Of turns.

    class Meta:
        indexes = [models.Index(fields=["owner"], name="recollection_by_owner")]
        constraints = [
            Policy(OWNED, name="recollection_scope"),
            models.UniqueConstraint(fields=["branch_id", "position"], name="one_per_step"),
        ]


class Withdrawal(Owned):
    """A turn that mentions what was forgotten or corrected, or comes close to it."""

    checkpoint_id = models.BigIntegerField(primary_key=True)
    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="+")
    at = models.DateTimeField(db_default=Now())
    in_recall = models.BooleanField(db_default=False)  # It only came close, or it was put back.

    class Meta:
        indexes = [models.Index(fields=["owner", "at"], name="withdrawal_by_owner")]
        constraints = [Policy(OWNED, name="withdrawal_scope")]


class Tombstone(Owned):
    """A memory's version or a turn that was forgotten. See `tombstones`."""

    id = models.UUIDField(primary_key=True)

    class Meta:
        indexes = [models.Index(fields=["owner"], name="tombstone_by_owner")]
        constraints = [Policy(OWNED, name="tombstone_scope")]


class Keeping(models.Model):
    """An admin's choice that no other agent may recall what this agent learns."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="+", db_index=False)
    agent = models.CharField(max_length=64)

    class Meta:
        constraints = [
            Policy(in_organisation(), name="keeping_scope"),
            models.UniqueConstraint(fields=["organisation", "agent"], name="kept_once"),
        ]
