from typing import Any

from django.dispatch import receiver

from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.conversations.signals import checkpoints_imported
from agentstate.documents import quotes


@receiver(checkpoints_imported)
def note_imported_passages(
    conversation: Conversation, checkpoints: list[Checkpoint], **kwargs: Any
) -> None:
    quotes.adopt(conversation, checkpoints)
