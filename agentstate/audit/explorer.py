"""Finding events. Everything here needs the organisation's scope."""

from dataclasses import dataclass
from datetime import datetime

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
# What can follow a call that ended with its outcome unknown.
SEQUELS = ["tool.settled", "tool.resumed"]


@dataclass(frozen=True)
class Query:
    organisation_id: int
    action: str = ""
    user: Member | None = None
    agent: str = ""
    tool: str = ""
    outcome: str = ""
    reviewer: Member | None = None
    since: datetime | None = None
    until: datetime | None = None
    text: str = ""

    def page(self, size: int, *, after: Event | None = None) -> list[Event]:
        """A page of the matching events, newest first."""
        events = following(self._matching(), "-at", after)
        is_search = self.text.strip() or self.reviewer
        found = self._search(events, size) if is_search else list(events[:size])
        prefetch_related_objects(found, "content", "actor", "user")
        add_sequels(found)
        return found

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
        if self.outcome == "unknown":
            ended = later.filter(call_id=OuterRef("call_id"), pk__gt=OuterRef("pk"))
            return Q(~Exists(ended), outcome="unknown")
        settled = list(later.filter(outcome=self.outcome).values_list("call_id", flat=True))
        return Q(outcome=self.outcome) | Q(outcome="unknown", call_id__in=settled)


def add_sequels(events: list[Event]) -> None:
    """Attach to each call of unknown outcome the later event that settled or resumed it."""
    open_ended = [
        event for event in events if (event.action, event.outcome) == ("tool.called", "unknown")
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
