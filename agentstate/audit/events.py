"""Writing to the record."""

import hashlib
import json
import os
from typing import Any
from uuid import UUID

from agentstate.accounts.models import Member
from agentstate.core import exact, prepared


def record(action: str, organisation_id: int, **about: Any) -> None:
    """Add an event, in the transaction of the change that it tells of."""
    prepared.call("record_event", as_json(action, organisation_id, **about))


def as_json(
    action: str,
    organisation_id: int,
    *,
    actor: Member | None = None,
    user_id: int | None = None,
    agent: str = "",
    tool: str = "",
    outcome: str = "",
    conversation_id: UUID | None = None,
    checkpoint_id: int | None = None,
    run_id: UUID | None = None,
    call_id: UUID | None = None,
    approval_id: UUID | None = None,
    facts: dict[str, Any] | None = None,
    content: dict[str, Any] | None = None,
) -> str:
    """An event as the database's `record_event` takes it."""
    salt, body = os.urandom(16), exact.dumps(content or {})
    return json.dumps(
        {
            "organisation_id": organisation_id,
            "action": action,
            "actor_id": actor.pk if actor else None,
            "user_id": user_id,
            "agent": agent,
            "tool": tool,
            "outcome": outcome,
            "conversation_id": conversation_id,
            "checkpoint_id": checkpoint_id,
            "run_id": run_id,
            "call_id": call_id,
            "approval_id": approval_id,
            "facts": facts or {},
            "content_digest": rf"\x{content_digest(salt, body).hex()}",
            "salt": salt.hex(),
            "body": body,
        },
        default=str,
    )


def content_digest(salt: bytes, body: str) -> bytes:
    return hashlib.sha256(salt + body.encode()).digest()
