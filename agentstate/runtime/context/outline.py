"""A summary of a branch in one query, so that readers can skip looking for what it lacks."""

from typing import NamedTuple

from agentstate.conversations.models import FIRST_TASK, Branch
from agentstate.core import database

_QUERY = f"""
SELECT reach.position,
    EXISTS (
        SELECT FROM conversations_branch
        WHERE conversation_id = %(conversation)s AND number BETWEEN 2 AND {FIRST_TASK - 1}
    ),
    EXISTS (SELECT FROM conversations_artifact WHERE conversation_id = %(conversation)s),
    EXISTS (
        SELECT FROM runtime_toolcall WHERE branch_id = %(branch)s AND position > reach.position
    ),
    EXISTS (SELECT FROM runtime_toolcall WHERE conversation_id = %(conversation)s AND unreported),
    EXISTS (SELECT FROM runtime_undo WHERE conversation_id = %(conversation)s),
    (
        SELECT status FROM runtime_run WHERE branch_id = %(branch)s AND started_at IS NOT NULL
        ORDER BY created_at DESC LIMIT 1
    ),
    EXISTS (SELECT FROM conversations_feedback WHERE conversation_id = %(conversation)s),
    (SELECT max(id) FROM conversations_reading WHERE conversation_id = %(conversation)s),
    ARRAY(SELECT owner_id FROM conversations_unread WHERE conversation_id = %(conversation)s)
FROM (
    SELECT coalesce(max(position), %(fork)s) AS position FROM conversations_checkpoint
    WHERE branch_id = %(branch)s
) reach
"""


class Outline(NamedTuple):
    position: int
    is_forked: bool
    has_files: bool
    has_open_calls: bool
    has_unreported_calls: bool
    has_undos: bool
    last_run_status: str | None
    has_ratings: bool
    last_reading_id: int | None
    unread_by: list[int]  # The ids of members, as far as the scope shows them.

    @property
    def may_hide_effects(self) -> bool:
        return self.is_forked or self.has_unreported_calls or self.has_undos


def of(branch: Branch) -> Outline:
    place = {"branch": branch.pk, "conversation": branch.conversation_id}
    (row,) = database.fetch_all(_QUERY, place | {"fork": branch.fork_position})
    return Outline(*row)
