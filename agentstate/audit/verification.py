"""Walks an organisation's chain, in constant memory, to the first thing that is wrong."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from django.db.models import F, TextField
from django.db.models.functions import Cast

from agentstate.accounts import scope
from agentstate.audit import chain, removal
from agentstate.audit.chain import Head
from agentstate.audit.events import content_digest
from agentstate.audit.models import Event, Link

BATCH = 500

# Compares events, which carry their content as `text`, with what the apps above hold of them.
# Gives a sentence for each one that differs, by id.
CrossCheck = Callable[[list[Event]], Mapping[int, str]]


@dataclass(frozen=True)
class Verdict:
    head: Head  # As far as the chain is whole.
    problem: str = ""
    event_id: int | None = None

    def __str__(self) -> str:
        return self.problem or f"The record is intact: {self.head.number:,} events."


def verify(organisation_id: int, *, cross_check: CrossCheck, known: Head | None = None) -> Verdict:
    """Check the chain.

    A cut or fully rewritten chain shows only against `known`, an earlier head.
    """
    chain.seal(organisation_id)
    head = Head()
    while True:
        with scope.of_organisation(organisation_id):
            following = Link.objects.filter(organisation=organisation_id, number__gt=head.number)
            links = list(following.order_by("number")[:BATCH])
            if not links:
                return _check_end(organisation_id, head, known)
            events = (
                Event.objects.filter(pk__in=[link.pk for link in links])
                .annotate(salt=F("content__salt"), text=Cast("content__body", TextField()))
                .in_bulk()
            )
            erased = _erased(organisation_id, events.values())
            disputed = cross_check([event for event in events.values() if _content_is_whole(event)])
        for link in links:
            extended = head.extended(bytes(link.digest))
            if link.number != extended.number:
                problem = (
                    f"Number {extended.number} in the chain, before event {link.pk}, was removed."
                )
                return Verdict(head, problem, link.pk)
            fault = _fault(link, events.get(link.pk), extended, is_erased=link.pk in erased)
            if fault := fault or disputed.get(link.pk):
                problem = f"Event {link.pk}, number {link.number} in the chain, {fault}."
                return Verdict(head, problem, link.pk)
            if known and known.number == extended.number and known != extended:
                problem = f"The chain was rewritten at or before number {known.number}."
                return Verdict(head, problem, link.pk)
            head = extended


def _erased(organisation_id: int, events: Iterable[Event]) -> set[int]:
    """The ids of events that lack content because a recorded erasure or removal deleted it."""
    bare = [event for event in events if vars(event)["text"] is None]
    if not bare:
        return set()
    erasures = Event.objects.filter(
        organisation=organisation_id, action=chain.ERASURE, user__in={e.user_id for e in bare}
    )
    last = dict(erasures.order_by("pk").values_list("user", "pk"))
    with_their_member = {event.pk for event in bare if event.pk < last.get(event.user_id or 0, 0)}
    return with_their_member | removal.accounted_for(organisation_id, bare)


def _fault(link: Link, event: Event | None, expected: Head, *, is_erased: bool) -> str | None:
    if event is None:
        return "was removed"
    if chain.digest_of(event) != bytes(link.digest):
        return "was altered"
    if bytes(link.hash) != expected.hash:
        return "was reordered or replaced"
    if vars(event)["text"] is None:
        return None if is_erased else "had its content removed"
    return None if _content_is_whole(event) else "had its content altered"


def _content_is_whole(event: Event) -> bool:
    salt, text = vars(event)["salt"], vars(event)["text"]
    return text is not None and content_digest(bytes(salt), text) == bytes(event.content_digest)


def _check_end(organisation_id: int, head: Head, known: Head | None) -> Verdict:
    if known and known.number > head.number:
        problem = f"The chain ends at number {head.number}, but once reached {known.number}: "
        return Verdict(head, problem + "its tail was removed.")
    strays = Event.objects.filter(organisation=organisation_id, link=None, unsealed=None)
    if stray := min(strays.values_list("pk", flat=True)[:BATCH], default=None):
        return Verdict(head, f"Event {stray} is not in the chain: it was added or unlinked.", stray)
    return Verdict(head)
