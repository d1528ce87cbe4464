"""The end of a branch, where the next message is added."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any, Self
from uuid import UUID

from django.utils import timezone

from agentstate.conversations import history, new_checkpoints, search, states
from agentstate.conversations.history import WINDOW
from agentstate.conversations.masks import Masks
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Checkpoint
from agentstate.conversations.new_checkpoints import NewCheckpoint
from agentstate.conversations.states import State
from agentstate.core import exact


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
        end, masks = history.end_of(branch), Masks(branch, sender_id)
        if not end or vars(end[-1])["chat_has_masks"]:
            masks.catch_up()
        if not end or end[-1].message.role == "tool":
            return cls.at(branch, end[-1].position if end else branch.fork_position, masks)
        return cls._after(end[-1:], branch, history.state_with(branch, end), masks)

    @classmethod
    def at(cls, branch: Branch, position: int, masks: Masks) -> Self:
        state = history.state_at(branch, position)
        return cls._after(history.exchanges(branch, position, position), branch, state, masks)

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
        (checkpoint,) = new_checkpoints.add(
            self.branch, [self.next(message, state, **more)], run_id
        )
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
        earlier = history.messages(self.branch, first, last)
        self.recent[:0] = map(self.masks.unmask_message, earlier) if self.masks else earlier

    def window(self) -> list[Message]:
        """The latest messages, without leading results whose calls are outside the window."""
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
    """A tip that starts at any position of a branch and keeps new messages only in memory."""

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
