from typing import Any

from django.dispatch import receiver

from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.conversations.signals import checkpoints_imported
from agentstate.memory import snippets


@receiver(checkpoints_imported)
def index_imported_turns(
    conversation: Conversation, checkpoints: list[Checkpoint], **kwargs: Any
) -> None:
    if not (conversation.private or conversation.owner.memory_paused):
        snippets.index_turns(checkpoints, conversation.pk)
