"""Identifies the person behind a key that many people share, and so whose memory a chat uses."""

import hashlib
from dataclasses import dataclass

from agentstate.conversations.models import Conversation
from agentstate.core import exact


@dataclass(frozen=True)
class Speaker:
    """What a request says of the person who is writing."""

    name: str = ""  # The client's own for them.
    chat: str = ""  # The client's own for the chat.
    instructions: str = ""  # With no name, system messages may be all that tells people apart.
    is_one_of_many: bool = False  # The key or the client is known to serve many people.

    @property
    def digest(self) -> str:
        """A digest that identifies the speaker. It is blank for the key's own member."""
        said = ["name", self.name] if self.name else ["instructions", self.instructions]
        return hashlib.sha256(exact.dumps(said).encode()).hexdigest()[:16] if said[1] else ""

    @property
    def is_unknown(self) -> bool:
        return self.is_one_of_many and not self.name

    def join(self, conversation: Conversation) -> None:
        """Record who writes in a named chat.

        If a second person does, the chat's memory is turned off.
        """
        chats = Conversation.objects.filter(pk=conversation.pk)
        if not conversation.runs.exists():
            chats.update(speaker=self.digest, private=conversation.private or self.is_unknown)
        elif self.name and self.digest != conversation.speaker:
            chats.update(private=True)
