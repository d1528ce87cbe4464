"""A summary of a branch in one query, so that readers can skip looking for what it lacks."""

from typing import NamedTuple

from agentstate.conversations.models import FIRST_TASK, Branch
from agentstate.core import prepared

_QUERY = """
SELECT reach.position,
    EXISTS (
        SELECT FROM conversations_branch WHERE conversation_id = $2 AND number BETWEEN 2 AND $4
    ),
    EXISTS (SELECT FROM conversations_artifact WHERE conversation_id = $2),
    EXISTS (SELECT FROM runtime_toolcall WHERE branch_id = $1 AND position > reach.position),
    EXISTS (SELECT FROM runtime_toolcall WHERE conversation_id = $2 AND unreported),
    (
        SELECT status FROM runtime_run WHERE branch_id = $1 AND started_at NOTNULL
        ORDER BY created_at DESC LIMIT 1
    ),
    (SELECT max(id) FROM conversations_reading WHERE conversation_id = $2)
FROM (
    SELECT coalesce(max(position), $3) AS position FROM conversations_checkpoint
    WHERE branch_id = $1
) reach
"""


class Outline(NamedTuple):
    position: int
    is_forked: bool
    has_files: bool
    has_open_calls: bool
    has_unreported_calls: bool
    last_run_status: str | None
    last_reading_id: int | None

    @property
    def may_hide_effects(self) -> bool:
        return self.is_forked or self.has_unreported_calls


def of(branch: Branch) -> Outline:
    return Outline(*reading(branch)[0])


def reading(branch: Branch) -> prepared.Rows[prepared.Row]:
    place = branch.pk, branch.conversation_id, branch.fork_position
    return prepared.read(_QUERY, *place, FIRST_TASK - 1)
