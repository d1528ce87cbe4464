"""Reading a branch's path, and adding to its end."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import dropwhile
from typing import Any, NamedTuple, Self
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from agentstate.conversations import search, states
from agentstate.conversations.masks import Masks
from agentstate.conversations.messages import Message
from agentstate.conversations.models import LAST_POSITION, Branch, Checkpoint
from agentstate.conversations.states import State
from agentstate.core import database, exact

WINDOW = 1000  # How many of the latest messages an agent is shown.
# A branch's own last checkpoint, and those that have changed the state since the last snapshot.
_END = f"""
WITH own AS (
    SELECT max(position) AS length FROM conversations_checkpoint WHERE branch_id = %(branch)s
)
SELECT * FROM conversations_checkpoint WHERE branch_id = %(branch)s
    AND position >= (SELECT length FROM own) / {states.SNAPSHOT_EVERY} * {states.SNAPSHOT_EVERY}
    AND (state_change IS NOT NULL OR position = (SELECT length FROM own))
ORDER BY position
"""
# Each range comes as one JSON text, which parses several times faster than its rows.
_PAYLOADS = """
SELECT (
    SELECT json_agg(payload ORDER BY position) FROM conversations_checkpoint
    WHERE branch_id = branch AND position BETWEEN low AND high
) FROM unnest(%s::bigint[], %s::int[], %s::int[]) stretch (branch, low, high)
"""
_ADD = """
SELECT add_checkpoint(%s, %s, %s, %s, %s, new), coalesce(new.created_at, agentstate_now())
FROM json_populate_recordset(NULL::new_checkpoint, %s) new
"""


def path(branch: Branch, first: int = 1, last: int = LAST_POSITION) -> QuerySet[Checkpoint]:
    """The checkpoints at these positions, oldest first: one index range for each ancestor."""
    return Checkpoint.objects.filter(branch.path_filter(first, last)).order_by("position")


def read(branch: Branch, first: int = 1, last: int = LAST_POSITION) -> list[Checkpoint]:
    return list(path(branch, first, last))


def messages(branch: Branch, first: int = 1, last: int = LAST_POSITION) -> list[Message]:
    columns = [*map(list, zip(*branch.ranges(first, last), strict=True))]
    rows = database.fetch_all(_PAYLOADS, columns) if columns else []
    return [Message.restored(payload) for (payloads,) in rows for payload in payloads or []]


def length(branch: Branch) -> int:
    own = Checkpoint.objects.filter(branch=branch.pk).order_by("-position")
    return own.values_list("position", flat=True).first() or branch.fork_position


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
    return path(branch, 1, position).filter(covers__isnull=False).last()


def state_at(branch: Branch, position: int) -> State:
    since_snapshot = path(branch, states.last_snapshot(position), position)
    changing = since_snapshot.filter(state_change__isnull=False)
    return states.replay(changing.values_list("state_change", flat=True))


def latest_state(branch: Branch) -> State:
    return state_with(branch, end_of(branch))


def end_of(branch: Branch) -> list[Checkpoint]:
    """For most branches, all that it takes to know their length and their state."""
    return list(Checkpoint.objects.raw(_END, {"branch": branch.pk}))


def state_with(branch: Branch, end: Sequence[Checkpoint]) -> State:
    changes = [one.state_change for one in end]
    position = end[-1].position if end else branch.fork_position
    has_snapshot = bool(changes) and "snapshot" in (changes[0] or {})
    is_whole = has_snapshot or not (branch.fork_position or states.last_snapshot(position))
    return states.replay(changes) if is_whole else state_at(branch, position)


class NewCheckpoint(NamedTuple):
    """The type `new_checkpoint` in history.sql."""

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
    for one, (pk, created_at) in zip(new, saved, strict=True):
        columns = one._asdict() | {"payload": json.loads(one.payload), "created_at": created_at}
        columns["state_change"] = one.state_change and json.loads(one.state_change)
        del columns["terms"]
        checkpoints.append(Checkpoint(pk=pk, branch=branch, **ids, **columns))
    return checkpoints


@dataclass
class Tip:
    """The end of a branch, with all that it takes to add the next checkpoint.

    Its state and messages hold sensitive values as they are. It masks them as they are stored.
    """

    branch: Branch
    position: int
    state: State
    masks: Masks
    asking: Message | None = None  # The last message, while some of its calls lack a result.
    answered: int = 0
    recent: list[Message] = field(default_factory=list)  # Those read or added so far.
    state_version: int = 1
    in_memory: list[Checkpoint] = field(default_factory=list)  # An `UnsavedTip`'s latest ones.
    loaded_at: Checkpoint | None = None  # The last checkpoint, as of when the tip was loaded.
    _stored: State | None = None  # The last checkpoint's state, if `state` has moved on from it.

    @classmethod
    def of(cls, branch: Branch, sender_id: int | None = None) -> Self:
        end, masks = end_of(branch), Masks.of(branch, sender_id)
        if not end or end[-1].message.role == "tool":
            return cls.at(branch, end[-1].position if end else branch.fork_position, masks)
        return cls._after(end[-1:], branch, state_with(branch, end), masks)

    @classmethod
    def at(cls, branch: Branch, position: int, masks: Masks) -> Self:
        state = state_at(branch, position)
        return cls._after(exchanges(branch, position, position), branch, state, masks)

    @classmethod
    def _after(cls, last: Sequence[Checkpoint], branch: Branch, state: State, masks: Masks) -> Self:
        position = last[-1].position if last else 0
        tip = cls(branch, position, masks.unmask(state) if masks else state, masks)
        for checkpoint in last:
            tip._follow(checkpoint.message)
            tip.state_version, tip.loaded_at = checkpoint.state_version, checkpoint
        return tip

    def upgrade(self, state: State, version: int) -> None:
        """Replace the state with a migrated one. The next checkpoint stores it."""
        self._stored, self.state, self.state_version = self.state, state, version

    def next(self, message: Message, state: State | None = None, **columns: Any) -> NewCheckpoint:
        """The checkpoint that would add this message. Call `advance` once it is stored."""
        if self.asking and (message.role, message.index) != ("tool", self.answered):
            raise ValueError("Every call needs its result, in order, before anything else.")
        if message.calls and message.role != "assistant":
            raise ValueError("Only the assistant makes calls.")
        if message.role == "tool" and not self.asking:
            raise ValueError("A result needs a call.")
        position, change = self.position + 1, self._change_to(state)
        message = self.masks.mask_message(message)
        documents = exact.dumps(message.stored()), exact.dumps(change) if change else None
        terms = search.terms_of(message, self.branch.conversation_id, self.branch.owner_id)
        return NewCheckpoint(position, self.state_version, *documents, terms, **columns)

    def result(self, outcome: str, content: str, **more: Any) -> Message:
        """The result of the first call that has none."""
        assert self.asking
        return self.asking.result(self.answered, outcome, content, **more)

    def advance(self, message: Message, state: State | None = None) -> None:
        self.position, self._stored = self.position + 1, None
        if state is not None:
            self.state = self.masks.unmask(state) if self.masks else state
        self._follow(message)

    def append(
        self, message: Message, state: State | None = None, run_id: UUID | None = None, **more: Any
    ) -> Checkpoint:
        (checkpoint,) = add(self.branch, [self.next(message, state, **more)], run_id)
        self.advance(message, state)
        return checkpoint

    def close_inherited_calls(self) -> None:
        """Cancel the calls that a fork has cut off from their results. They never run here."""
        while self.asking:
            text = "This branch began before the call had a result. It was not run here."
            self.append(self.result("cancelled", text))

    @property
    def has_window(self) -> bool:
        return len(self.recent) >= min(WINDOW, self.position)

    def read_window(self) -> None:
        first, last = self.position - WINDOW + 1, self.position - len(self.recent)
        earlier = messages(self.branch, first, last)
        self.recent[:0] = map(self.masks.unmask_message, earlier) if self.masks else earlier

    def window(self) -> list[Message]:
        """The latest messages, less any results whose calls fall outside."""
        spoken = (message for message in self.recent[-WINDOW:] if message.is_spoken)
        return list(dropwhile(lambda message: message.role == "tool", spoken))

    def _change_to(self, state: State | None) -> Any:
        before = self.state if self._stored is None else self._stored
        after = self.state if state is None else state
        return self.masks.mask(states.change(self.position + 1, before, after))

    def _follow(self, message: Message) -> None:
        self.recent.append(message := self.masks.unmask_message(message))
        if len(self.recent) > 2 * WINDOW:
            del self.recent[:-WINDOW]
        if message.calls:
            self.asking, self.answered = message, 0
        elif self.asking:
            self.answered += 1
            if self.answered == len(self.asking.calls):
                self.asking = None


class UnsavedTip(Tip):
    """Goes on from any position of a branch, in memory alone."""

    def append(
        self, message: Message, state: State | None = None, run_id: UUID | None = None, **more: Any
    ) -> Checkpoint:
        checkpoint = Checkpoint(
            position=self.position + 1,
            payload=self.masks.mask_message(message).stored(),
            state_change=self._change_to(state),
            created_at=timezone.now(),
            **more,
        )
        self.in_memory.append(checkpoint)
        self.advance(message, state)
        return checkpoint
