"""Writing to the record."""

import hashlib
import json
import os
from typing import Any
from uuid import UUID

from django.db import connection

from accounts.models import Member
from audit import exact

# One statement, and no RETURNING: whoever writes an event may have no right to read it.
_INSERT = """
WITH new AS (SELECT nextval('audit_event_id_seq') AS id),
event AS (
    INSERT INTO audit_event (
        id, organisation_id, action, actor_id, user_id, agent, tool, outcome, conversation_id,
        checkpoint_id, run_id, call_id, approval_id, facts, content_digest
    )
    SELECT id, %(organisation)s, %(action)s, %(actor)s, %(user)s, %(agent)s, %(tool)s, %(outcome)s,
        %(conversation)s, %(checkpoint)s, %(run)s, %(call)s, %(approval)s, %(facts)s, %(digest)s
    FROM new
),
content AS (
    INSERT INTO audit_content (event_id, organisation_id, salt, body)
    SELECT id, %(organisation)s, %(salt)s, %(body)s FROM new
)
INSERT INTO audit_unsealed (event_id, organisation_id) SELECT id, %(organisation)s FROM new
"""


def record(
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
) -> None:
    """Add an event, in the transaction of the change that it tells of."""
    salt, body = os.urandom(16), exact.dumps(content or {})
    with connection.cursor() as cursor:
        cursor.execute(
            _INSERT,
            {
                "organisation": organisation_id,
                "action": action,
                "actor": actor.pk if actor else None,
                "user": user_id,
                "agent": agent,
                "tool": tool,
                "outcome": str(outcome),
                "conversation": conversation_id,
                "checkpoint": checkpoint_id,
                "run": run_id,
                "call": call_id,
                "approval": approval_id,
                "facts": json.dumps(facts or {}),
                "digest": content_digest(salt, body),
                "salt": salt,
                "body": body,
            },
        )


def content_digest(salt: bytes, body: str) -> bytes:
    return hashlib.sha256(salt + body.encode()).digest()
