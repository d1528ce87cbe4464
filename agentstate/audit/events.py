"""Writing to the record."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import UUID

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.core import database, exact

T = TypeVar("T")


def record(action: str, organisation_id: int, **about: Any) -> None:
    """Add an event. Call this in the transaction of the change that the event describes."""
    database.execute("SELECT record_event(%s)", [as_json(action, organisation_id, **about)])


def recorded(pieces: Iterable[T], action: str, organisation_id: int, **about: Any) -> Iterator[T]:
    """Record an export, then return its pieces.

    The event is written first, so that nothing leaves unrecorded. If the export then fails
    part-way, a second event says so.
    """

    def note(what: str) -> None:
        with scope.of_organisation(organisation_id):
            record(what, organisation_id, **about)

    def watched() -> Iterator[T]:
        try:
            yield from pieces
        except Exception:
            note(f"{action}_in_part")
            raise

    note(action)
    return watched()


@dataclass
class About:
    """The arguments of `record`, other than the action and the organisation."""

    actor: Member | None = None
    user_id: int | None = None
    agent: str = ""
    tool: str = ""
    outcome: str = ""
    conversation_id: UUID | None = None
    checkpoint_id: int | None = None
    run_id: UUID | None = None
    call_id: UUID | None = None
    approval_id: UUID | None = None
    facts: dict[str, Any] | None = None
    content: dict[str, Any] | None = None


def as_json(action: str, organisation_id: int, **about: Any) -> str:
    """An event as `record_event` in events.sql takes it."""
    event: dict[str, Any] = vars(About(**about)) | {
        "action": action,
        "organisation_id": organisation_id,
    }
    salt, body, actor = os.urandom(16), exact.dumps(event.pop("content") or {}), event.pop("actor")
    event |= {"actor_id": actor and actor.pk, "facts": event["facts"] or {}, "body": body}
    event |= {"salt": salt.hex(), "content_digest": rf"\x{content_digest(salt, body).hex()}"}
    return json.dumps(event, default=str)


def content_digest(salt: bytes, body: str) -> bytes:
    return hashlib.sha256(salt + body.encode()).digest()
