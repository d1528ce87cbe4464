"""Finding events. Everything here needs the organisation's scope."""

from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID

from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet, prefetch_related_objects

from agentstate.accounts.models import Member
from agentstate.audit import chain
from agentstate.audit.models import Event, SearchEntry
from agentstate.core import terms
from agentstate.core.paging import following
from agentstate.core.planner import fetch
from agentstate.core.searching import TextQuery

LOOK_BACK = 40  # Pages of the latest events that a search reads before it uses the index.
# What can follow a call that ended with its outcome unknown, or that failed after it had acted.
SEQUELS = ["tool.settled", "tool.resumed"]
IN_DOUBT = ["unknown", "failed"]


@dataclass(frozen=True)
class Query:
    organisation_id: int
    action: str = ""
    user: Member | None = None
    agent: str = ""
    tool: str = ""
    version: str = ""  # The agent's.
    outcome: str = ""
    reviewer: Member | None = None
    since: datetime | None = None
    until: datetime | None = None
    text: str = ""

    def page(self, size: int, *, after: Event | None = None) -> list[Event]:
        """A page of the matching events, newest first."""
        events = following(self._matching(), "-at", after)
        found = self._search(events, size) if self._is_search else list(events[:size])
        prefetch_related_objects(found, "content", "actor", "user")
        add_sequels(found)
        mark_undone(found)
        return found

    def action_ids(self, limit: int) -> list[UUID]:
        """The ids of the latest matching calls that do more than read, and that were attempted."""
        events = replace(self, action="tool.called")._matching().order_by("-at", "-pk")
        events = events.exclude(facts__effect="read").exclude(facts__attempts=0)
        found = self._search(events, limit) if self._is_search else events[:limit]
        return [*dict.fromkeys(event.call_id for event in found if event.call_id)]

    @property
    def _is_search(self) -> bool:
        return bool(self.text.strip() or self.reviewer)

    def _search(self, events: QuerySet[Event], size: int) -> list[Event]:
        if not (wanted := TextQuery(self.text)) and self.text.strip():
            return []
        reviewed = [[chain.reviewer_term(self.reviewer.pk)]] if self.reviewer else []
        chain.seal(self.organisation_id)  # Sealing indexes; this takes in the last second's events.
        terms.search_for(wanted.tsquery(*reviewed))
        # A common term fills the page from the latest events. For a rare one, the index is quick.
        latest = SearchEntry.objects.filter(pk__in=events.values("pk")[: size * LOOK_BACK])
        ids = fetch(latest.values_list("pk", flat=True), without="bitmapscan")
        matching = Q(pk__in=ids) if len(ids) >= size else Q(search_entry__isnull=False)
        return list(events.filter(matching)[:size])

    def _matching(self) -> QuerySet[Event]:
        conditions = {
            "action": self.action,
            "user": self.user,
            "agent": self.agent,
            "tool": self.tool,
            "facts__contains": self.version and {"agent_version": self.version},
            "at__gte": self.since,
            "at__lt": self.until,
        }
        chosen = {name: value for name, value in conditions.items() if value}
        return Event.objects.filter(self._outcome(), organisation=self.organisation_id, **chosen)

    def _outcome(self) -> Q:
        """Match a call by its final outcome, even if that was settled later."""
        if not self.outcome:
            return Q()
        if self.action != "tool.called":
            return Q(outcome=self.outcome)
        later = Event.objects.filter(organisation=self.organisation_id, action__in=SEQUELS)
        as_recorded = Q(outcome=self.outcome)
        if self.outcome in IN_DOUBT:
            ended = later.filter(call_id=OuterRef("call_id"), pk__gt=OuterRef("pk"))
            as_recorded &= Q(~Exists(ended))
        if self.outcome == "unknown":
            return as_recorded
        settled = list(later.filter(outcome=self.outcome).values_list("call_id", flat=True))
        return as_recorded | Q(outcome__in=IN_DOUBT, call_id__in=settled)


def add_sequels(events: list[Event]) -> None:
    """Attach to each call that was in doubt the later event that settled or resumed it."""
    open_ended = [
        event for event in events if event.action == "tool.called" and event.outcome in IN_DOUBT
    ]
    if not open_ended:
        return
    later = Event.objects.filter(
        organisation=open_ended[0].organisation_id,
        action__in=SEQUELS,
        call_id__in=[event.call_id for event in open_ended],
    )
    sequels = list(later.select_related("actor", "user", "content").order_by("pk"))
    for event in open_ended:
        ours = (
            sequel for sequel in sequels if sequel.call_id == event.call_id and sequel.pk > event.pk
        )
        event.sequel = next(ours, None)


def mark_undone(events: list[Event]) -> None:
    """Set `is_undone` on the events of calls that have been undone."""
    if calls := [event for event in events if event.action == "tool.called"]:
        undone = Event.objects.filter(
            organisation=calls[0].organisation_id,
            action="tool.undone",
            at__gte=min(event.at for event in calls),
            call_id__in=[event.call_id for event in calls],
        )
        ids = {*undone.values_list("call_id", flat=True)}
        for event in calls:
            event.is_undone = event.call_id in ids


def distinct(organisation_id: int, column: str) -> list[str]:
    """The values of an indexed column, by one index probe each rather than by a scan."""
    name = connection.ops.quote_name(column)
    next_value = (
        f"SELECT min({name}) FROM audit_event WHERE organisation_id = %(id)s"
        f" AND NOT ({name} = '') AND {name} > {{}}"
    )
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH RECURSIVE found(value) AS (({next_value.format(repr(''))})"
            f" UNION ALL SELECT ({next_value.format('value')}) FROM found WHERE value IS NOT NULL)"
            " SELECT value FROM found WHERE value IS NOT NULL LIMIT 200",
            {"id": organisation_id},
        )
        return [value for (value,) in cursor.fetchall()]
