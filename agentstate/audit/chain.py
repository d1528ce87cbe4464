"""Seals events into one hash chain for each organisation, off the hot path."""

import hashlib
import json
import re
from dataclasses import dataclass
from datetime import UTC
from typing import Any, Self

import pgtrigger

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.audit.models import Content, Event, Link, SearchEntry, Unsealed
from agentstate.core import database
from agentstate.core.connections import prepared_statements
from agentstate.core.refusals import Invalid
from agentstate.core.sweeps import Sweep
from agentstate.core.terms import query, search_for, terms

BATCH = 500
ERASURE = "audit.content_erased"
_SEALING_LOCK = 1  # The first half of an advisory lock's key; the organisation is the second.
_sealing = Sweep("Sealing an organisation's record")


@dataclass(frozen=True)
class Head:
    """The chain's last link. A copy kept elsewhere proves everything up to that link."""

    number: int = 0
    hash: bytes = bytes(32)

    def __str__(self) -> str:
        return f"{self.number}:{self.hash.hex()}"

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", text.strip("\ufeff \t\r\n").lower())
        if not found:
            raise Invalid("A head is a number, a colon and 64 hexadecimal digits.", field="head")
        return cls(int(found[1]), bytes.fromhex(found[2]))

    def extended(self, digest: bytes) -> "Head":
        return Head(self.number + 1, hashlib.sha256(self.hash + digest).digest())


def digest_of(event: Event) -> bytes:
    """This list is a stored format: it must not change. See docs/reference/formats.md."""
    covered = [
        event.pk,
        event.organisation_id,
        event.at.astimezone(UTC).isoformat(timespec="microseconds"),
        event.action,
        event.actor_id,
        event.user_id,
        event.agent,
        event.tool,
        event.outcome,
        event.conversation_id,
        event.checkpoint_id,
        event.run_id,
        event.call_id,
        event.approval_id,
        event.facts,
        bytes(event.content_digest).hex(),
    ]
    text = json.dumps(covered, default=str, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).digest()


def head(organisation_id: int) -> Head:
    last = Link.objects.filter(organisation=organisation_id).order_by("-number").first()
    return Head(last.number, bytes(last.hash)) if last else Head()


def seal_everywhere() -> None:
    with scope.everywhere(atomic=False):
        waiting = list(Unsealed.objects.values_list("organisation", flat=True).distinct())
    _sealing.run(seal, waiting)


def seal(organisation_id: int) -> None:
    while _seal_batch(organisation_id) == BATCH:
        pass


def erase_content(member: Member, *, by: Member | None) -> None:
    """Delete the content of a member's events. The chain covers only its salted digests."""
    seal(member.organisation_id)  # It also keeps the sealer from indexing what is being erased.
    search_for(query([user_term(member.pk)]))
    theirs = Event.objects.filter(organisation=member.organisation_id, user=member)
    SearchEntry.objects.filter(event__in=theirs).delete()
    with pgtrigger.ignore("audit.Content:append_only"):
        Content.objects.filter(event__in=theirs).delete()
    record(ERASURE, member.organisation_id, actor=by, user_id=member.pk)


def reviewer_term(member_id: int) -> str:
    return f"reviewer:{member_id}"  # No text splits into a term with a colon.


def user_term(member_id: int | None) -> str:
    return f"user:{member_id}"


def _seal_batch(organisation_id: int) -> int:
    with scope.of_organisation(organisation_id), prepared_statements():
        database.execute("SELECT pg_advisory_xact_lock(%s, %s)", [_SEALING_LOCK, organisation_id])
        waiting = Unsealed.objects.filter(organisation=organisation_id).order_by("pk")
        ids = list(waiting.values_list("pk", flat=True)[:BATCH])
        if not ids:
            return 0
        events = Event.objects.filter(pk__in=ids, link=None).select_related("content")
        last, links, entries = head(organisation_id), [], {}
        for event in events.order_by("pk").iterator(chunk_size=50):
            digest = digest_of(event)
            last = last.extended(digest)
            links.append(
                Link(event=event, organisation_id=organisation_id, digest=digest, **vars(last))
            )
            entries[event.pk] = _search_terms(event, event.body)
        Link.objects.bulk_create(links)
        _add_entries(organisation_id, entries)
        Unsealed.objects.filter(pk__in=ids).delete()
    return len(ids)


def index_without_content(organisation_id: int, events: list[Event]) -> None:
    _add_entries(organisation_id, {event.pk: _search_terms(event, {}) for event in events})


def _add_entries(organisation_id: int, terms_by_id: dict[int, list[str]]) -> None:
    entries = [{"id": pk, "terms": found} for pk, found in terms_by_id.items()]
    database.execute(
        "INSERT INTO audit_searchentry (event_id, organisation_id, terms)"
        " SELECT id, %s, array_to_tsvector(terms)"
        " FROM json_to_recordset(%s) AS entry(id bigint, terms text[])",
        [organisation_id, json.dumps(entries)],
    )


def _search_terms(event: Event, content: dict[str, Any]) -> list[str]:
    reviewers = [reviewer_term(member_id) for member_id in event.facts.get("reviewers", [])]
    return [
        user_term(event.user_id),
        *reviewers,
        *terms([event.action, event.agent, event.tool, content]),
    ]
