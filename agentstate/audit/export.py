"""Events as CSV or JSON Lines, a batch at a time, with no connection held in between."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.audit.events import recorded
from agentstate.audit.explorer import Query
from agentstate.audit.models import Event
from agentstate.core import exact

BATCH = 500
_AMONG_REVIEWERS = {"approval.commented", "approval.checked", "approval.objected"}
FORMATS = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}

_IDS = ["conversation_id", "checkpoint_id", "run_id", "call_id", "approval_id"]
_FACTS = ["agent_version", "attempts", "duration_ms", "cache_hit"]
_CONTENT = ["arguments", "result", "decisions", "comment"]
_HEAD = ["id", "at", "action", "actor", "user", "agent", "tool", "outcome"]
_COLUMNS = [*_HEAD, *_CONTENT, *_FACTS, *_IDS, "other"]


def export(query: Query, form: str, *, by: Member | None) -> Iterator[str]:
    if by:
        by.require_audit_reader()
    pieces = _as_csv(query) if form == "csv" else map(_json_lines, _batches(query))
    return recorded(
        pieces, "audit.exported", query.organisation_id, actor=by, facts={"format": form}
    )


def about(member: Member) -> Iterator[str]:
    """A member's own events, for their download.

    Reviewers' comments to each other are left out. A customer gets no content, which quotes calls.
    """
    for batch in _batches(Query(member.organisation_id, user=member)):
        hidden: dict[str, Any] = {"content": {}} if member.is_customer else {}
        yield _json_lines(
            event | hidden for event in batch if event["action"] not in _AMONG_REVIEWERS
        )


def described(event: Event) -> dict[str, Any]:
    return {
        "id": event.pk,
        "at": event.at.isoformat(),
        "action": event.action,
        "actor": event.actor and event.actor.username,
        "user": event.user and event.user.username,
        "agent": event.agent,
        "tool": event.tool,
        "outcome": event.outcome,
        **{name: getattr(event, name) for name in _IDS},
        "facts": event.facts,
        "content": event.body,
        **({"sequel": _sequel(event.sequel)} if event.sequel else {}),
    }


def _sequel(event: Event) -> dict[str, Any]:
    whole = described(event)
    return {name: whole[name] for name in ("id", "at", "action", "actor", "outcome")}


def _batches(query: Query) -> Iterator[list[dict[str, Any]]]:
    last = None
    while True:
        with scope.of_organisation(query.organisation_id):
            events = query.page(BATCH, after=last)
            batch = [described(event) for event in events]
        if not events:
            return
        last = events[-1]
        yield batch


def _json_lines(events: Iterable[dict[str, Any]]) -> str:
    return "".join(map(exact.line, events))


def _as_csv(query: Query) -> Iterator[str]:
    yield "\ufeff" + _lines([_COLUMNS])  # Without the mark, Excel does not read it as UTF-8.
    for batch in _batches(query):
        yield _lines(map(_row, batch))


def _row(event: dict[str, Any]) -> list[str]:
    rest = event["facts"] | event["content"]
    rest |= {"sequel": event["sequel"]} if "sequel" in event else {}
    values = event | {name: rest.pop(name, None) for name in [*_FACTS, *_CONTENT]}
    return [cell((values | {"other": rest or None})[name]) for name in _COLUMNS]


def cell(value: Any) -> str:
    """Text that no spreadsheet takes for a formula."""
    if isinstance(value, dict | list):
        return exact.dumps(value)
    text: str = exact.clean("" if value is None else str(value))
    risky = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(
        tuple("=+-@\uff1d\uff0b\uff0d\uff20")
    )
    return f"'{text}" if risky else text


def _lines(rows: Iterable[list[str]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_ALL).writerows(rows)
    return buffer.getvalue()
