from typing import Any

from django.dispatch import receiver

from agentstate.accounts.models import Member
from agentstate.conversations.masks import Masks
from agentstate.conversations.models import Checkpoint, Conversation
from agentstate.conversations.signals import checkpoints_imported, memory_found, values_masked
from agentstate.memory import importing, memories, snippets, withdrawals
from agentstate.memory.models import Memory


@receiver(checkpoints_imported)
def index_imported_turns(
    conversation: Conversation, checkpoints: list[Checkpoint], **kwargs: Any
) -> None:
    if not (conversation.private or conversation.owner.memory_paused):
        # A reply's sources have readers of their own.
        snippets.index_turns([c for c in checkpoints if not c.message.citations], conversation)
        withdrawals.keep_out_again(checkpoints, conversation.owner_id, conversation.pk)


@receiver(memory_found)
def restore_memory(record: dict[str, Any], owner: Member, **kwargs: Any) -> bool | str:
    return importing.restore(record, owner)


@receiver(values_masked)
def keep_values_out_of_recall(
    conversation: Conversation, checkpoints: list[Checkpoint], masks: Masks, **kwargs: Any
) -> None:
    for checkpoint in checkpoints:
        snippets.cut_again(checkpoint, conversation)
    for memory in Memory.objects.filter(conversation_id=conversation.pk):
        if masks.mask(memory.text) != memory.text:
            memories.discard(memory, by=conversation.owner)
