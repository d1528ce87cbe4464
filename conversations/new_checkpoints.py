"""Writes checkpoints to a branch."""

import json
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from agentstate.conversations.models import Branch, Checkpoint
from agentstate.core import database

_ADD = """
SELECT add_checkpoint(%s, %s, %s, %s, %s, new), coalesce(new.created_at, agentstate_now())
FROM json_populate_recordset(NULL::new_checkpoint, %s) new
"""


class NewCheckpoint(NamedTuple):
    """The type `new_checkpoint` in new_checkpoints.sql."""

    position: int
    state_version: int
    payload: str  # JSON, as `state_change` is.
    state_change: str | None
    terms: str
    agent_version: str = ""
    covers: int | None = None
    imported: bool = False
    created_at: datetime | None = None  # None is now.


def add(branch: Branch, new: list[NewCheckpoint], run_id: UUID | None = None) -> list[Checkpoint]:
    """Store checkpoints that `Tip.next` made, with their search terms."""
    place = branch.organisation_id, branch.owner_id, branch.conversation_id, branch.pk, run_id
    rows = json.dumps([checkpoint._asdict() for checkpoint in new], default=str)
    saved = database.fetch_all(_ADD, [*place, rows])
    ids = {"organisation_id": branch.organisation_id, "owner_id": branch.owner_id, "run_id": run_id}
    checkpoints = []
    for checkpoint, (pk, created_at) in zip(new, saved, strict=True):
        columns = checkpoint._asdict() | {
            "payload": json.loads(checkpoint.payload),
            "created_at": created_at,
        }
        columns["state_change"] = checkpoint.state_change and json.loads(checkpoint.state_change)
        del columns["terms"]
        checkpoints.append(Checkpoint(pk=pk, branch=branch, **ids, **columns))
    return checkpoints
