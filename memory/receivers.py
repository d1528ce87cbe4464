from typing import Any

from django.dispatch import receiver

from agentstate.accounts.models import Member
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.conversations.signals import checkpoints_imported, memory_found
from agentstate.memory import importing, snippets


@receiver(checkpoints_imported)
def index_imported_turns(
    conversation: Conversation, checkpoints: list[Checkpoint], **kwargs: Any
) -> None:
    if not (conversation.private or conversation.owner.memory_paused):
        snippets.index_turns(checkpoints, conversation.pk)


@receiver(memory_found)
def restore_memory(record: dict[str, Any], owner: Member, **kwargs: Any) -> bool:
    return importing.restore(record, owner)
