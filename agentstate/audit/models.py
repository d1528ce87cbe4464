"""The audit record.

Its foreign keys have no constraints on purpose. If a row is removed by hand, the rows that point to
it must stay as evidence, and a backup of them must still restore.
"""

from typing import Any

import pgtrigger
from django.contrib.postgres.indexes import GinIndex
from django.contrib.postgres.search import SearchVectorField
from django.db import models
from django.db.models import Q

from agentstate.accounts.models import Member, Organisation, unindexed_key
from agentstate.core import terms
from agentstate.core.clock import Now
from agentstate.core.exact import ExactField
from agentstate.core.policies import NOT_FOR_MEMBERS, Policy, in_organisation

# Events that tell why checkpoints are gone from the database, or back in it.
REMOVALS = [f"conversation.{what}" for what in ("deleted", "frozen", "thawed")]


def _unchecked_key(to: Any, **options: Any) -> models.ForeignKey:
    return unindexed_key(to, db_constraint=False, **options)


def _append_only() -> pgtrigger.Trigger:
    # For each statement, so that one which matches no row is refused too.
    return pgtrigger.Trigger(
        name="append_only",
        level=pgtrigger.Statement,
        when=pgtrigger.Before,
        operation=pgtrigger.Update | pgtrigger.Delete | pgtrigger.Truncate,
        func="RAISE EXCEPTION 'The audit record is append-only.';",
    )


def _write_only_policies(table: str) -> list[models.BaseConstraint]:
    """Policies under which any scope can add rows, but only the organisation's scope reads them."""
    return [
        Policy(in_organisation(), name=f"{table}_write", command="INSERT"),
        Policy(NOT_FOR_MEMBERS, name=f"{table}_scope"),
    ]


def _by(*columns: str, condition: Q | None = None) -> models.Index:
    name, fields = "_".join(["event_by", *columns, "time"]), ["organisation", *columns, "at", "id"]
    return models.Index(fields=fields, name=name, condition=condition)


class Event(models.Model):
    """One thing that happened. What people, models and tools wrote is in its `content`.

    Plain ids point to the apps above: the record outlives what it tells of.
    """

    organisation = _unchecked_key(Organisation)
    at = models.DateTimeField(db_default=Now())
    action = models.TextField()
    actor = _unchecked_key(Member, null=True)  # None: an agent, the clock or the operator.
    user = _unchecked_key(Member, null=True)  # For whom, or about whom.
    agent = models.TextField(default="")
    tool = models.TextField(default="")
    outcome = models.TextField(default="")
    conversation_id = models.UUIDField(null=True)
    checkpoint_id = models.BigIntegerField(null=True)
    run_id = models.UUIDField(null=True)
    call_id = models.UUIDField(null=True)
    approval_id = models.UUIDField(null=True)
    facts = models.JSONField(default=dict)  # Counts, ids and versions: nothing personal.
    content_digest = models.BinaryField()

    sequel: "Event | None" = None  # What ended an unknown outcome: see `explorer.add_sequels`.
    is_undone = False  # See `explorer.mark_undone`.

    class Meta:
        indexes = [
            _by(),
            _by("action"),
            _by("user"),
            _by("agent", condition=~Q(agent="")),
            _by("tool", condition=~Q(tool="")),
            _by("outcome", condition=~Q(outcome="")),
            models.Index(
                fields=["conversation_id"],
                condition=~Q(conversation_id=None),
                name="event_by_conversation",
            ),
        ]
        constraints = _write_only_policies("event")
        triggers = [_append_only()]

    @property
    def body(self) -> dict[str, Any]:
        """The event's content, or {} if it was erased or is missing."""
        body = self.content.body if hasattr(self, "content") else None
        return body if isinstance(body, dict) else {}


def _of_event(name: str) -> models.OneToOneField:
    return models.OneToOneField(
        Event, models.DO_NOTHING, primary_key=True, db_constraint=False, related_name=name
    )


class Content(models.Model):
    """An event's content. It is salted and kept apart, so that erasing it breaks no chain."""

    event = _of_event("content")
    organisation = _unchecked_key(Organisation)
    salt = models.BinaryField()
    body = ExactField()

    class Meta:
        constraints = _write_only_policies("content")
        triggers = [_append_only()]


class Unsealed(models.Model):
    """An event that is not yet in the chain. Ids commit out of order, so a last id would not do."""

    event = _of_event("unsealed")
    organisation = _unchecked_key(Organisation)

    class Meta:
        constraints = _write_only_policies("unsealed")


class Link(models.Model):
    """An event's place in its organisation's hash chain."""

    event = _of_event("link")
    organisation = _unchecked_key(Organisation)
    number = models.BigIntegerField()
    digest = models.BinaryField()  # Of the event alone, to tell an altered one from a moved one.
    hash = models.BinaryField()

    class Meta:
        constraints = [
            Policy(NOT_FOR_MEMBERS, name="link_scope"),
            models.UniqueConstraint(fields=["organisation", "number"], name="link_number"),
        ]
        triggers = [_append_only()]


class SearchEntry(models.Model):
    event = _of_event("search_entry")
    organisation = _unchecked_key(Organisation)
    terms = SearchVectorField()

    class Meta:
        indexes = [GinIndex(fields=["terms"], name="searchentry_terms", gin_pending_list_limit=256)]
        constraints = terms.policies("searchentry", NOT_FOR_MEMBERS)
