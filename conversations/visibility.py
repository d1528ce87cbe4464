"""How much of an agent's work a reader is shown. A customer sees only what the agent allows."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace

from agentstate.conversations.messages import Call, Message
from agentstate.conversations.models import Checkpoint

ASKS_THE_USER = "ask_user"  # Its arguments are a question for them, and its result is their answer.


@dataclass(frozen=True)
class Visibility:
    # Calls' arguments and results, and what may quote them: reasoning, summaries and sub-agents.
    calls: bool = True
    state: bool = True

    @property
    def is_whole(self) -> bool:
        return self.calls and self.state

    def of_checkpoints(self, checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
        """Copies of the checkpoints without the hidden parts.

        Positions and tools' names are kept.
        """
        return [*checkpoints] if self.is_whole else [*map(self._of_checkpoint, checkpoints)]

    def of_message(self, message: Message) -> Message:
        if self.calls or message.role == "user" or message.tool == ASKS_THE_USER:
            return message
        if message.is_reply:
            calls = (
                call if call.tool == ASKS_THE_USER else Call(call.tool, {}, call.id)
                for call in message.calls
            )
            return replace(message, calls=tuple(calls), reasoning="", provider=None)
        return replace(message, content="", note="", attachments=())

    def _of_checkpoint(self, checkpoint: Checkpoint) -> Checkpoint:
        shown = copy.copy(checkpoint)
        shown.message = self.of_message(checkpoint.message)
        shown.payload = shown.message.stored()
        shown.state_change = checkpoint.state_change if self.state else None
        shown.covers = checkpoint.covers if self.calls else None
        return shown


WHOLE = Visibility()
