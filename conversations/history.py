"""Reads the checkpoints, messages and state on a branch."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from django.db.models import QuerySet

from agentstate.conversations import states
from agentstate.conversations.messages import Message
from agentstate.conversations.models import LAST_POSITION, Branch, Checkpoint
from agentstate.conversations.states import State
from agentstate.core import database

WINDOW = 1000  # How many of the latest messages an agent is shown.
# A branch's own last checkpoint, and those that have changed the state since the last snapshot.
_END = f"""
WITH own AS (
    SELECT max(position) AS length FROM conversations_checkpoint WHERE branch_id = %(branch)s
)
SELECT *, EXISTS (
    SELECT FROM conversations_sensitivevalue WHERE conversation_id = %(conversation)s
) AS chat_has_masks FROM conversations_checkpoint WHERE branch_id = %(branch)s
    AND position >= (SELECT length FROM own) / {states.SNAPSHOT_EVERY} * {states.SNAPSHOT_EVERY}
    AND (state_change IS NOT NULL OR position = (SELECT length FROM own))
ORDER BY position
"""
_OWN_LENGTH = "SELECT max(position) FROM conversations_checkpoint WHERE branch_id = %s"
_STRETCHES = "unnest(%s::bigint[], %s::int[], %s::int[]) stretch (branch, low, high)"
# Each range comes as one JSON text, which parses several times faster than its rows.
_PAYLOADS = f"""
SELECT (
    SELECT json_agg(payload ORDER BY position) FROM conversations_checkpoint
    WHERE branch_id = branch AND position BETWEEN low AND high
) FROM {_STRETCHES}
"""
_STEPS = f"""
SELECT (
    SELECT json_agg(json_build_array(position, created_at, state_change, payload) ORDER BY position)
    FROM conversations_checkpoint WHERE branch_id = branch AND position BETWEEN low AND high
) FROM {_STRETCHES}
"""
_ON_PATH = f"""
SELECT found.* FROM {_STRETCHES}, LATERAL (
    SELECT * FROM conversations_checkpoint
    WHERE branch_id = branch AND position BETWEEN low AND high ORDER BY position
) found ORDER BY position
"""
_LAST_SUMMARY = f"""
SELECT found.* FROM {_STRETCHES}, LATERAL (
    SELECT * FROM conversations_checkpoint
    WHERE branch_id = branch AND position BETWEEN low AND high AND covers IS NOT NULL
    ORDER BY position DESC LIMIT 1
) found ORDER BY position DESC LIMIT 1
"""


@dataclass
class Step:
    """What a prompt needs of a checkpoint. A long history loads far faster than as models."""

    position: int
    created_at: datetime
    state_change: dict[str, Any] | None
    message: Message

    @classmethod
    def of(cls, saved: Checkpoint) -> Self:
        return cls(saved.position, saved.created_at, saved.state_change, saved.message)


def path(branch: Branch, first: int = 1, last: int = LAST_POSITION) -> QuerySet[Checkpoint]:
    """The checkpoints at these positions, oldest first: one index range for each ancestor."""
    return Checkpoint.objects.filter(branch.path_filter(first, last)).order_by("position")


def read(branch: Branch, first: int = 1, last: int = LAST_POSITION) -> list[Checkpoint]:
    stretches = _stretches(branch, first, last)
    return database.fetch_objects(Checkpoint, _ON_PATH, stretches) if stretches else []


def messages(branch: Branch, first: int = 1, last: int = LAST_POSITION) -> list[Message]:
    stretches = _stretches(branch, first, last)
    rows = database.fetch_all(_PAYLOADS, stretches) if stretches else []
    return [Message.restored(payload) for (payloads,) in rows for payload in payloads or []]


def steps(branch: Branch, first: int, last: int) -> list[Step]:
    stretches = _stretches(branch, first, last)
    rows = database.fetch_all(_STEPS, stretches) if stretches else []
    return [
        Step(position, datetime.fromisoformat(at), change, Message.restored(payload))
        for (stretch,) in rows
        for position, at, change, payload in stretch or []
    ]


def length(branch: Branch) -> int:
    return database.fetch_value(_OWN_LENGTH, [branch.pk]) or branch.fork_position


def exchanges(branch: Branch, first: int, last: int) -> list[Checkpoint]:
    """Like `path`, but starting early enough that no result comes without its call."""
    checkpoints = [*read(branch, max(first, 1), last)]
    if checkpoints and (opening := checkpoints[0]).message.role == "tool":
        asked_at = opening.position - opening.message.index - 1
        checkpoints[:0] = read(branch, asked_at, opening.position - 1)
    return checkpoints


def last_from_user(branch: Branch, position: int) -> Checkpoint | None:
    size = 4
    while position > 0:
        for checkpoint in reversed(read(branch, position - size + 1, position)):
            if checkpoint.message.role == "user":
                return checkpoint
        position, size = position - size, min(4 * size, WINDOW)
    return None


def last_summary(branch: Branch, position: int) -> Checkpoint | None:
    stretches = _stretches(branch, 1, position)
    found = database.fetch_objects(Checkpoint, _LAST_SUMMARY, stretches) if stretches else []
    return found[0] if found else None


def state_at(branch: Branch, position: int) -> State:
    since_snapshot = path(branch, states.last_snapshot(position), position)
    changing = since_snapshot.filter(state_change__isnull=False)
    return states.replay(changing.values_list("state_change", flat=True))


def latest_state(branch: Branch) -> State:
    return state_with(branch, end_of(branch))


def end_of(branch: Branch) -> list[Checkpoint]:
    """The branch's last checkpoint, and those that changed the state since the last snapshot.

    Each has `chat_has_masks`, which saves `Tip.of` a query.
    """
    place = {"branch": branch.pk, "conversation": branch.conversation_id}
    return database.fetch_objects(Checkpoint, _END, place)


def state_with(branch: Branch, end: Sequence[Checkpoint]) -> State:
    changes = [checkpoint.state_change for checkpoint in end]
    position = end[-1].position if end else branch.fork_position
    has_snapshot = bool(changes) and "snapshot" in (changes[0] or {})
    is_whole = has_snapshot or not (branch.fork_position or states.last_snapshot(position))
    return states.replay(changes) if is_whole else state_at(branch, position)


def _stretches(branch: Branch, first: int, last: int) -> list[list[int]]:
    """The three parameters of `_STRETCHES`, or none if the path has no such positions."""
    return [*map(list, zip(*branch.ranges(first, last), strict=True))]
