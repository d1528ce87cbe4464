"""Finding events. Everything here needs the organisation's scope."""

from dataclasses import dataclass
from datetime import datetime

from django.db import connection
from django.db.models import Q, QuerySet, prefetch_related_objects

from accounts.models import Member
from accounts.paging import following
from accounts.planner import planned
from audit import chain, terms
from audit.models import Event, SearchEntry

MAX_SEARCH_TERMS = 32
LOOK_BACK = 40  # Pages.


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
        """Newest first."""
        events = following(self._matching(), "-at", after)
        is_search = self.text.strip() or self.reviewer
        found = self._search(events, size) if is_search else list(events[:size])
        prefetch_related_objects(found, "content", "actor", "user")
        return found

    def _search(self, events: QuerySet[Event], size: int) -> list[Event]:
        wanted = terms.terms(self.text)[:MAX_SEARCH_TERMS]
        if self.text.strip() and not wanted:
            return []
        if self.reviewer:
            wanted.append(chain.reviewer_term(self.reviewer.pk))
        chain.seal(self.organisation_id)  # Sealing indexes; this takes in the last second's events.
        terms.search_for(terms.query(wanted))
        # A common term fills the page from the latest events. For a rare one, the index is quick.
        latest = SearchEntry.objects.filter(pk__in=events.values("pk")[: size * LOOK_BACK])
        ids = planned(latest.values_list("pk", flat=True), without="bitmapscan")
        matching = Q(pk__in=ids) if len(ids) >= size else Q(search_entry__isnull=False)
        return list(events.filter(matching)[:size])

    def _matching(self) -> QuerySet[Event]:
        conditions = {
            "action": self.action,
            "user": self.user,
            "agent": self.agent,
            "tool": self.tool,
            "outcome": self.outcome,
            "at__gte": self.since,
            "at__lt": self.until,
        }
        chosen = {name: value for name, value in conditions.items() if value}
        return Event.objects.filter(organisation=self.organisation_id, **chosen)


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
